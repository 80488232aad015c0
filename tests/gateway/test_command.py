"""`spanreplay replay ID -- COMMAND`, with real processes."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.corpus import CORPUS, otlp_files

AGENT = (sys.executable, Path(__file__).with_name("small_agent.py"))
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")


@pytest.fixture
def trace(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return cli("import", *otlp_files("openai-loop-otel/parallel"), "--json").json["trace_ids"][0]


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def all_ended():
    def runs(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
        return state and not state.startswith("Z")

    return not any(map(runs, Path("pids").read_text().split()))


@pytest.mark.subprocess
@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_the_run_is_identical_and_stored_as_a_child(cli, trace, pool):
    done = cli("replay", trace, "--json", "--", *AGENT, pool)
    report = done.json
    assert (done.status, report["verdict"], report["exit_status"], Path("ran").exists()) == (0, "identical", 0, False)
    assert (report["tested"]["requests_matched"], report["tested"]["tools_served"]) == (2, 3)
    assert cli("show", trace, "--json").json["children"] == [report["trace_id"]]
    assert cli("replay", report["trace_id"]).status == 0
    assert cli("replay", report["trace_id"], "--", *AGENT).status == 0


@pytest.mark.subprocess
def test_a_real_framework_as_a_command(cli, tmp_path):
    trace = cli("import", *otlp_files("pydantic-ai/refund"), "--json").json["trace_ids"][0]
    for name in ("support.py", "pydantic_ai_native.py"):
        source = (CORPUS / "programs" / name).read_text("utf-8")
        if name == "support.py":
            source = source.replace("import json\n", "from spanreplay.guard import replayable\nimport json\n")
            for tool in ("lookup_order", "refund_order"):
                source = source.replace(f"def {tool}", f"@replayable\ndef {tool}")
        (tmp_path / name).write_text(source, "utf-8")
    report = cli("replay", trace, "--json", "--", sys.executable, tmp_path / "pydantic_ai_native.py", "refund").json
    assert (report["verdict"], '"tool_calls": []' in report["command_output"]) == ("identical", True)


@pytest.mark.subprocess
def test_a_mismatch_shows_the_field(cli, trace):
    done = cli("replay", trace, "--", *AGENT, "changed")
    assert (done.status, "system prompt" in done.out, "Be brief." in done.out) == (1, True, True)


@pytest.mark.subprocess
def test_a_crash_fails_with_its_output_made_inert(cli, trace):
    done = cli("replay", trace, "--", *AGENT, "crash")
    assert (done.status, "the agent broke" in done.out, "\x1b[31mfor" in done.out) == (4, True, False)


@pytest.mark.subprocess
def test_code_that_ends_too_soon_has_its_output_shown(cli, trace):
    done = cli("replay", trace, "--", *AGENT, "gives_up")
    assert (done.status, "caught an error" in done.out) == (1, True)


@pytest.mark.subprocess
def test_a_command_that_calls_no_model_fails_with_its_output(cli, trace):
    done = cli("replay", trace, "--", sys.executable, "-c", "print('usage: ' + 'app')")
    assert (done.status, "called no model" in done.out, "usage: app" in done.out) == (4, True, True)


@pytest.mark.subprocess
def test_a_command_that_cannot_start_fails(cli, trace):
    done = cli("replay", trace, "--json", "--", "./no-such-program")
    assert (done.status, "cannot be started" in done.json["error"]) == (4, True)
    assert "no quotes around" in cli("replay", trace, "--json", "--", "python app.py").json["error"]


@pytest.mark.subprocess
def test_a_command_that_hangs_fails(cli, trace):
    done = cli("replay", trace, "--command-timeout", 0.2, "--", sys.executable, "-c", "import time; time.sleep(600)")
    assert (done.status, "had not ended after 0.2 s" in done.out) == (4, True)


@pytest.mark.subprocess
@posix_only
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_command_and_its_children_and_stores_what_ran(cli, trace, how):
    words = [Path(sys.executable).with_name("spanreplay"), "replay", trace, "--", *AGENT, "hang"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: Path("pids").exists() or process.poll() is not None)
        process.send_signal(how)
        said = process.stderr.read()
    [child] = cli("show", trace, "--json").json["children"]
    assert (process.returncode, child in said, "Traceback" in said) == (130, True, False)
    wait_until(all_ended)


@pytest.mark.subprocess
def test_live_tools_run_in_the_command(cli, trace):
    report = cli("replay", trace, "--live-tools", "--json", "--", *AGENT).json
    assert (report["verdict"], report["diverged_at"], Path("ran").exists()) == ("diverged", 2, True)


@pytest.mark.subprocess
def test_a_change_is_repeated_beside_controls(cli, trace, model):
    done = cli("replay", trace, "--prompt", "Be brief.", "--repeat", 2, "--json", "--", *AGENT)
    assert done.status == 0
    assert sorted("Be brief." in str(request) for request in model.requests) == [False] * 4 + [True] * 4


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (("python", "app.py"), "put -- before it"),
        (("--command-timeout", 5), "is for a command"),
        (("--command-timeout", 0, "--", *AGENT), "above 0"),
        (("--repeat", 2, "--allow-tool", "get_weather", "--", *AGENT), "cannot run repeatedly"),
        (("--ignore", "request:date", "--", *AGENT), "There are: dates"),
        (("--mode", "live", "--", *AGENT), "OPENAI_"),
    ],
)
def test_a_wrong_call_starts_nothing(cli, trace, words, advice):
    done = cli("replay", trace, *words)
    assert (done.status, advice in done.err) == (2, True), done.err
    assert cli("show", trace, "--json").json["children"] == []
