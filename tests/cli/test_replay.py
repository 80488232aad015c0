import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.corpus import corpus_truth, otlp_files
from tests.support.shop import HALF, POLICY

TOOLS = """
from spanreplay.guard import replayable

print("loading")

@replayable(replay_class="read_only")
def lookup_order(order_id: str) -> dict:
    print("looking")
    return {"order_id": order_id, "status": "lost"}

def refund_order(order_id: str, amount: float) -> str:
    return "refunded by the module"

def helper():
    pass
"""


@pytest.fixture
def imported(cli):
    return lambda name: cli("import", *otlp_files(name), "--json").json["trace_ids"][0]


@pytest.fixture
def refund(imported):
    return imported("pydantic-ai/refund")


def test_a_plain_replay_gives_the_output_and_is_listed_as_a_child(cli, refund):
    done = cli("replay", refund[:8], "--json")

    wanted = {"parent_trace_id": refund, "mode": "recorded", "verdict": "identical", "diverged_at": None, "error": None}
    assert (done.status, done.err) == (0, "")
    assert done.json.items() >= (wanted | {"output": corpus_truth("pydantic-ai/refund")["output"], "gaps": []}).items()
    assert done.json["steps"][4]["arguments"] == {"order_id": "A-1042", "amount": 129.5}
    assert cli("show", refund, "--json").json["children"] == [done.json["trace_id"]]


def test_a_fork_says_where_it_sends_and_shows_the_changed_argument(cli, refund, model):
    done = cli("replay", refund, "--fork-at", 3, "--prompt", HALF)

    assert done.status == 1
    assert done.err.startswith(f"Sending model calls to {model.url}")
    assert "diverged at step 3" in done.out
    assert "amount 129.5 → 64.75" in done.out


@pytest.mark.parametrize(
    "saved",
    [
        "Café.\nPOLICY: none.\n".encode(),
        "Café.\r\nPOLICY: none.\r\n".encode("utf-8-sig"),
        "Café.\r\nPOLICY: none.".encode("utf-16"),
        "Café.\nPOLICY: none.".encode("utf-16-be"),
        "Café.\r\nPOLICY: none.\r\n  \r\n".encode("cp1252"),
    ],
)
def test_a_prompt_file_works_however_it_was_saved(cli, refund, model, tmp_path, saved):
    (tmp_path / "prompt.txt").write_bytes(saved)
    done = cli("replay", refund, "--fork-at", 3, "--prompt-file", tmp_path / "prompt.txt")
    assert model.requests[0]["messages"][0]["content"] == "Café.\nPOLICY: none."
    assert ("is not UTF-8" in done.err) == ("é".encode() not in saved)


def test_the_report_does_not_pass_off_served_steps_as_results(cli, refund, model):
    stale = cli("replay", refund, "--mode", "recorded", "--result", "2=gone")
    missed = cli("replay", refund, "--fork-at", 3, "--prompt", "HALF: refund half.")

    assert "Answer  stale" in stale.out
    assert "time of live calls" in missed.out
    assert "--stub TOOL=TEXT" in missed.out


def test_settings_results_and_stubs(cli, refund, model):
    options = ["--set", "temperature=0.1", "--set", "tool_choice=none", "--set", "max_tokens=null", "--no-pin"]
    done = cli(
        "replay",
        refund,
        *options,
        "--result",
        "2=a=b",
        "--stub",
        "refund_order=no",
        "--drop-tool",
        "job_status",
        "--json",
    )

    sent = model.requests[0]
    assert (sent["model"], sent["temperature"], sent["tool_choice"], len(sent["tools"])) == (
        "gpt-4o-mini",
        0.1,
        "none",
        3,
    )
    assert "max_completion_tokens" not in sent
    assert done.json["output"].endswith("a=b | no")


def test_a_reply_is_edited_as_text_or_as_json(cli, refund):
    reply = json.dumps({"tool_calls": [{"name": "get_weather", "arguments": {"city": "Lima"}}]})
    as_text, as_json = (
        cli("replay", refund, "--mode", "recorded", "--result", f"3={r}", "--json") for r in ("No.", reply)
    )
    assert (as_text.json["output"], as_json.json["steps"][-1]["name"]) == ("No.", "get_weather")


@pytest.mark.parametrize("form", ["{}.py", "{}", "{}:lookup_order"])
def test_tool_code_comes_from_a_file_or_module_and_its_prints_stay_out_of_the_json(
    cli, refund, tmp_path, monkeypatch, form
):
    name = f"tools_{abs(hash(form))}"
    (tmp_path / f"{name}.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    done = cli("replay", refund, "--tools", form.format(name), "--live-tools", "--json")

    assert (done.status, done.json["mode"], done.json["diverged_at"], done.err) == (
        1,
        "recorded",
        2,
        "loading\nlooking\n",
    )
    assert [step["source"] for step in done.json["steps"] if step["kind"] == "tool"] == ["live", "stale"]


def test_repeat_reports_both_rates(cli, refund, model):
    arguments = ("replay", refund, "--fork-at", 3, "--prompt", POLICY, "--repeat", 4)
    shown, reported = cli(*arguments), cli(*arguments, "--json").json

    assert shown.status == 1
    assert "luck is unlikely to explain (p = 0.029)" in shown.out
    assert "4 of 4 (100%)" in shown.out
    assert (reported["changed"]["rate"], reported["controls"]["rate"]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--fork-at", 9], "no step 9"),
        (["--set", "temperature"], "--set takes a name, = and a value"),
        (["--set", "warmth=1"], "no parameter warmth"),
        (["--set", "self=1"], "no parameter self"),
        (["--result", "lookup_order=x"], "use --stub"),
        (["--result", "0=x"], "of kind agent"),
        (["--prompt", "a", "--prompt-file", "b"], "either --prompt or --prompt-file"),
        (["--prompt", __file__], "use --prompt-file"),
        (["--prompt-file", "absent.txt"], "absent.txt cannot be read"),
        (["--resume", "--fork-at", 1], "either it or --fork-at"),
        (["--tools", "no_such_module"], "could not be imported"),
        (["--tools", "json"], "json has no tools"),
        (["--mode", "recorded", "--prompt", "a"], "Recorded answers cannot test"),
        (["--mode", "live"], "OPENAI_"),
        (["--max-cost", -1], "US dollars"),
    ],
)
def test_a_wrong_call_exits_2_and_says_why(cli, refund, arguments, words):
    done = cli("replay", refund, *arguments)
    assert (done.status, done.out) == (2, "")
    assert words in done.err


def test_a_blocked_replay_exits_3_in_the_words_of_check_and_stores_nothing(cli, imported):
    trace_id = imported("pydantic-ai/no_content")

    done = cli("replay", trace_id, "--fork-at", 1, "--prompt", "x")

    assert done.status == 3
    assert cli("check", trace_id, "--json").json["gaps"][0]["fix"] in done.err
    assert cli("show", trace_id, "--json").json["children"] == []


def test_a_live_failure_exits_4(cli, imported, model, monkeypatch):
    monkeypatch.setenv("SPANREPLAY_PROVIDER_RETRIES", "0")
    done = cli("replay", imported("pydantic-ai/outage"), "--resume", "--json")
    assert (done.status, done.json["verdict"]) == (4, "failed")


@pytest.mark.subprocess
@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_during_a_model_call_stores_what_ran(cli, refund, monkeypatch, interrupt):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        program = Path(sys.executable).with_name("spanreplay")
        running = subprocess.Popen([program, "replay", refund, "--fork-at", "3"], stderr=subprocess.PIPE, text=True)
        with silent.accept()[0]:
            running.send_signal(interrupt)
            said = running.communicate(timeout=120)[1]

    (child,) = cli("show", refund, "--json").json["children"]
    assert (running.returncode, said.splitlines()[-1]) == (130, f"Interrupted. What ran is stored as {child}.")
    assert [step["error"] for step in cli("show", child, "--json").json["steps"][1:]] == [None, None, "Interrupted."]
