import subprocess
import threading

import pytest

from spanreplay.errors import UsageError
from spanreplay.web import Console, jobs
from tests.support import scripted_provider
from tests.support.recordings import asks, call, run, says
from tests.support.service import wait_until
from tests.support.stand_in import Answer, StandIn
from tests.support.stored import store_corpus, store_recording
from tests.support.strict_provider import chat_reply

POLICY = 'Be kind.\r\nPOLICY: don\'t refund after 30 days; $(it) is "firm".'


@pytest.fixture
def refund():
    return store_corpus("langgraph-openinference/refund")


@pytest.fixture
def held_model(monkeypatch, live_site):
    """The model answers once this is set."""
    release, decide = threading.Event(), scripted_provider.decide
    monkeypatch.setattr(scripted_provider, "decide", lambda seen: release.wait(60) and decide(seen))
    yield release
    release.set()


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


@pytest.mark.parametrize(
    ("step", "edits"),
    [
        (1, {"prompt": POLICY, "input": "-- refund A-1042", "model": "gpt-4o", "temperature": "", "stop": "END"}),
        (2, {"result": "{'it': \"is gone\"}", "mode": "deterministic", "no_pin": "on", "stub-1": "no=way"}),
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
    assert "neither run has an effect" in page.text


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


def test_all_reruns_share_one_cap(start_console, model, refund):
    site = start_console(live_budget=0.0005)

    pages = [site.rerun(refund, 3, prompt=POLICY) for _ in range(5)]

    assert "Diverged" in pages[0].texts("h1")[0]
    assert "Raise --live-budget to go on" in pages[-1].text
    assert len(model.requests) == sum("Diverged" in page.texts("h1")[0] for page in pages)


@pytest.mark.parametrize("budget", [0, -1, float("inf"), float("nan")])
def test_a_cap_must_be_one(budget):
    with pytest.raises(UsageError, match="--live-budget must be"):
        Console(live_budget=budget)


def test_wrong_edits_come_back_in_the_form_and_send_nothing(live_site, model, refund):
    for edits, words in (
        ({"temperature": "warm"}, "no value for temperature"),
        ({"mode": "fast"}, "mode must be one of"),
        ({"mode": "recorded", "prompt": "Other."}, "Recorded answers cannot"),
        ({"model": "home-made"}, "price of home-made is unknown"),
        ({"on_miss": "live", "tools": "os", "live_tools": "on"}, "no tool code to run"),
    ):
        page = live_site.fork(refund, 3, **edits)
        assert page.status == 400
        assert words in page.texts(".notice.bad")[0]
    assert model.requests == []


def test_a_run_that_lacks_its_content_is_refused_with_the_fix(site):
    page = site.fork(store_corpus("langgraph-openinference/no_content"), 1)

    assert page.status == 422
    assert "OPENINFERENCE_HIDE_" in page.text


def test_progress_shows_the_steps_so_far(live_site, held_model, refund):
    page = live_site.fork(refund, 3, prompt=POLICY)
    wait_until(lambda: "is thinking" in live_site.get(page.path).text)

    assert live_site.get(page.path, part="progress").texts(".source") == ["recorded", "recorded", "live"]
    held_model.set()
    assert live_site.outcome(page).path.startswith(f"/compare/{refund}/")


@pytest.mark.parametrize("by", ["button", "shutdown"])
def test_a_stopped_rerun_is_stored(live_site, held_model, refund, monkeypatch, by):
    monkeypatch.setattr(jobs, "MOST_AT_ONCE", 1)
    page = live_site.fork(refund, 3, prompt=POLICY)
    wait_until(lambda: "is thinking" in live_site.get(page.path).text)
    assert "under way already" in live_site.fork(refund, 3).text

    if by == "button":
        live_site.post(f"{page.path}/stop")
    else:
        live_site.console.__exit__()
        assert live_site.store.children(refund)

    ended = live_site.outcome(page)
    assert f"What ran is stored as {live_site.store.children(refund)[0]}" in ended.text


def test_a_model_without_a_list_price_needs_one_from_the_service(start_console, model, refund):
    edits = {"model": "llama3", "prompt": POLICY}
    assert "--price" in start_console(live_budget=1).rerun(refund, 3, **edits).text
    assert model.requests == []

    priced = start_console(live_budget=1, prices=["1,2"])
    assert priced.rerun(refund, 3, **edits).texts("h1") == ["✗Diverged at step 3"]
    assert "--price" in arguments_in(priced.get(f"/runs/{refund}/steps/3/fork"))


def test_a_filtered_reply_is_shown_as_a_failed_rerun(start_console, refund):
    with StandIn() as server:
        server.answers = [Answer(200, chat_reply(None, finish="content_filter"))]
        page = start_console(live_budget=1, model_url=server.url).rerun(refund, 3, prompt=POLICY)
        server.shutdown()
    assert "Failed" in page.texts("h1")[0]
    assert "content filter withheld the reply" in page.text
