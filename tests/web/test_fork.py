import re
import subprocess
from collections import defaultdict

import pytest

from spanreplay.providers.replies import REMARKS
from spanreplay.recording.assembly.gap_kinds import KINDS
from spanreplay.recording.notices import WORDS
from spanreplay.web.views.sentences import with_field_names
from tests.support.recordings import asks, call, run, says
from tests.support.stand_in import Answer
from tests.support.stored import store_corpus, store_recording
from tests.support.strict_provider import chat_reply

POLICY = 'Be kind.\r\nPOLICY: don\'t refund after 30 days; $(it) is "firm".'


def arguments_in(page):
    """What a real shell makes of the command that the page shows."""
    script = 'spanreplay() { printf "%s\\0" "$@"; }\n' + page.all(".command pre")[0].raw_text
    return subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")[:-1]


def test_a_changed_prompt_is_rerun_and_compared(live_site, model, refund):
    assert f"Sends to {model.url}/v1" in live_site.get(f"/runs/{refund}/steps/3/fork").text
    assert model.requests == []

    page = live_site.rerun(refund, 3, prompt=POLICY)

    assert page.path == f"/compare/{refund}/{live_site.store.children(refund)[0]}"
    assert page.texts("h1") == ["✗Diverged at step 3"]
    assert [request["messages"][0]["content"] for request in model.requests] == [POLICY.replace("\r", "")]
    again = live_site.get(page.link("Edit the fork"))
    assert again.all("form.fork")[0].values()["prompt"] == POLICY


@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("step", "edits"),
    [
        (1, {"prompt": POLICY, "input": "-- refund A-1042", "model": "gpt-4o", "temperature": "", "stop": "END"}),
        (2, {"result": "{'it': \"is gone\"}", "mode": "deterministic", "no_pin": "on", "stub-1": "no=way"}),
        (2, {"result": "{}", "ignore": "request_id, sent_at", "max_steps": "9"}),
        (2, {"result": "\x1b[31m1 isn't\t\\n2\n\u200fשלום!", "prompt": "", "stop": "1", "seed": "None"}),
        (3, {"result": '{"tool_calls": [{"name": "refund_order", "arguments": {"amount": 1}}]}', "on_miss": "error"}),
        (
            1,
            {
                "result": '{"tool_calls": [{"name": "lookup_order", "arguments": {"order_id": "B-7"}}]}',
                **dict.fromkeys(("similar", "borrow", "simulate"), "on"),
                "read_only": "lookup_*, get_*",
                "simulator_model": "gpt-4o",
                "on_miss": "error",
            },
        ),
    ],
)
def test_the_command_line_does_the_same(live_site, model, cli, refund, step, edits):
    rerun = live_site.rerun(refund, step, **edits).path.rpartition("/")[2]
    asked = model.requests
    model.forget()

    by_command = cli(*arguments_in(live_site.fork(refund, step, "fork", **edits)), "--json").json

    by_console = cli("show", rerun, "--json").json
    assert by_command["changes"] == by_console["lineage"]["changes"] != []
    assert by_command["output"] == by_console["output"] is not None
    assert model.requests[0] == asked[0]


def test_tools_that_the_form_declares_read_only_are_so_in_the_comparison(site):
    trace_id = store_recording(run(asks(call("search", query="heat pump subsidy")), says("Done.")))
    reworded = '{"tool_calls": [{"name": "search", "arguments": {"query": "subsidy for a heat pump"}}]}'

    page = site.rerun(trace_id, 1, result=reworded, similar="on", read_only="search")

    assert "similar" in page.texts(".source")
    assert page.texts(".effects")[0].startswith("? effects unknown")  # as an effect, the new call would be a change


@pytest.mark.subprocess
def test_an_untouched_form_changes_nothing_whatever_its_text(site):
    awkward = "\n\r\n  lines\rof\0 \u202etext\t \n"
    trace_id = store_recording(run(asks(call("read", result=awkward), prompt=awkward), says("Hi."), input=awkward))

    for step in range(4):
        assert arguments_in(site.fork(trace_id, step, "fork"))[2:-2] == ["--fork-at", str(step), "--mode", "recorded"]


def test_live_reruns_are_off_until_they_are_allowed(site, model, refund):
    for mode in ("live", "deterministic", ""):
        page = site.fork(refund, 3, prompt=POLICY, mode=mode)
        assert page.status == 400
        assert "--live-budget" in page.text
        assert page.all("form.fork")[0].values()["prompt"] == POLICY
    assert (model.requests, site.store.children(refund)) == ([], [])

    assert "stale" in site.rerun(refund, 2, result="{}").texts(".source")


def test_wrong_edits_come_back_in_the_form_and_send_nothing(live_site, model, refund):
    for edits, words in (
        ({"temperature": "warm"}, "no value for temperature"),
        ({"max_steps": "0"}, "“Most live calls” is a number"),
        ({"mode": "fast"}, "mode must be one of"),
        ({"mode": "recorded", "prompt": "Other."}, "Recorded answers cannot"),
        ({"model": "home-made"}, "price of home-made is unknown"),
        ({"on_miss": "live", "tools": "os", "live_tools": "on"}, "no tool code to run"),
    ):
        page = live_site.fork(refund, 3, **edits)
        assert page.status == 400
        assert words in page.texts(".notice.bad")[0]
        assert live_site.get(page.path).all("form.fork")
    assert model.requests == []


def test_a_run_that_lacks_its_content_is_refused_with_the_fix(site):
    page = site.fork(store_corpus("langgraph-openinference/no_content"), 1)

    assert page.status == 422
    assert "OPENINFERENCE_HIDE_" in page.text


@pytest.mark.subprocess
def test_a_model_without_a_list_price_needs_one_from_the_service(start_console, model, refund, cli):
    edits = {"model": "llama3", "prompt": POLICY}
    refused = start_console(live_budget=1).rerun(refund, 3, **edits)
    assert "spanreplay serve --price llama3=IN,OUT" in refused.texts(".notice.bad code")
    assert model.requests == []
    assert cli(*arguments_in(refused), "--json").json["verdict"] == "diverged"

    priced = start_console(live_budget=1, prices=["1,2"])
    assert priced.rerun(refund, 3, **edits).texts("h1") == ["✗Diverged at step 3"]
    assert {"--price", "--max-cost"} <= set(arguments_in(priced.fork(refund, 3, "fork", **edits)))


def test_a_filtered_reply_is_shown_as_a_failed_rerun(slow_site, provider, refund):
    provider.answers = [Answer(200, chat_reply(None, finish="content_filter"))]
    page = slow_site.rerun(refund, 3, prompt=POLICY)
    assert "Failed" in page.texts("h1")[0]
    assert "content filter withheld the reply" in page.text


def test_a_reruns_notes_and_its_form_outlast_the_service(start_console, provider, refund):
    provider.answers = [Answer(200, chat_reply("Your order is", finish="length"))]
    edits = {"prompt": "Be brief.", "model": "gpt-4o", "temperature": "", "max_tokens": "3", "stub-1": "No."}
    comparison = start_console(live_budget=1, model_url=provider.url).rerun(refund, 3, **edits).path

    restarted = start_console()
    page = restarted.get(comparison)

    note = "A reply was cut off at its limit of tokens; the field “max_tokens” allows more."
    assert note in page.text
    assert note in restarted.get(f"/runs/{comparison.rpartition('/')[2]}").text
    form = restarted.get(page.link("Edit the fork"))
    assert form.path == f"/runs/{refund}/steps/3/fork"
    assert form.all("form.fork")[0].values().items() >= (edits | {"mode": "live"}).items()


def test_a_change_that_the_form_cannot_spell_has_no_edit(site, model, cli, refund):
    spelt = cli("replay", refund, "--result", "2={}", "--mode", "recorded", "--json").json["trace_id"]
    unspelt = cli("replay", refund, "--drop-tool", "refund_order", "--json").json["trace_id"]

    form = site.get(site.get(f"/compare/{refund}/{spelt}").link("Edit the fork"))
    assert form.all("form.fork")[0].values()["result"] == "{}"
    assert "Edit the fork" not in site.get(f"/compare/{refund}/{unspelt}").text


def test_no_note_or_fix_names_an_option_as_if_the_console_had_it():
    fields = defaultdict(lambda: "lookup", options="--mode live --on-miss simulate")
    messages = [words.format_map(fields) for words in WORDS.values()]
    messages += [*REMARKS.values(), *(kind.fix for kind in KINDS.values() if kind.fix)]
    naming = [message for message in messages if re.search("--[a-z]", message)]

    assert len(naming) > 15
    for message in naming:
        assert not re.search("--[a-z]", re.sub("`.*?`", "", with_field_names(message))), message


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("It ended. --max-steps allows more.", "It ended. The field “Most live calls” allows more."),
        ("add --ignore a:b --ignore c", "add a:b, c to “Fields that may differ”"),
        ("left out; --allow-tool sends it.", "left out; the command line's `--allow-tool` sends it."),
        ('run(line="ls --model x") needs --jinja, or `replay --model x`', None),
    ],
)
def test_options_become_fields_but_not_in_a_command_or_a_runs_own_text(message, shown):
    assert with_field_names(message) == (shown or message)


def test_a_miss_names_the_field_that_goes_past_it(site):
    trace_id = store_recording(run(asks(call("search", query="heat pump subsidy")), says("Done.")))
    reworded = '{"tool_calls": [{"name": "search", "arguments": {"query": "subsidy for a heat pump"}}]}'

    page = site.rerun(trace_id, 1, result=reworded)

    assert "“Similar”, with search among the “Read-only tools”, would have gone on" in page.text
    assert "--on-miss" not in page.text.replace("the command line's --tools MODULE --on-miss live", "")
