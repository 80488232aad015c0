import os
import shlex
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support.shop import POLICY, from_corpus
from tests.support.staged import reply


@pytest.fixture
def run_pytest(tmp_path, monkeypatch, capsys):
    """Run pytest in this process on the test's folder, with the installed plugin and no other."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(*options, ini="", tests=None):
        (tmp_path / "pytest.ini").write_text(f"[pytest]\n{ini}\n")
        if tests:
            (tmp_path / "test_mine.py").write_text(dedent(tests))
        usual = ("-p", "spanreplay", "-p", "no:cacheprovider", "--import-mode=importlib", "--assert=plain", "-ra")
        quick = ("-p", "no:unraisableexception")  # which would collect the whole test session's garbage five times
        status = pytest.main([*usual, *quick, str(tmp_path), *map(str, options)])
        sys.modules.pop("test_mine", None)
        return status, capsys.readouterr().out

    return run


def calling(program, case, arguments=""):
    return f"""
        import runpy

        def test_refund(replay_case):
            answer = runpy.run_path({str(program.file)!r})["answer"]
            assert "refunded" in replay_case("cases/{case.name}", answer, {arguments}).returned
    """


@pytest.mark.subprocess
def test_case_files_are_tests_of_the_configured_command(shop, fix, program, add, run_pytest):
    add(shop.record())
    failing = add(fix)

    status, out = run_pytest(ini=f"spanreplay_command = {shlex.quote(sys.executable)} program/program.py")

    assert (status, "1 failed, 1 passed" in out, shop.model.requests, program.ran) == (1, True, [], [])
    assert f"{failing.name}::replay" in out
    assert "step 1: " in out
    assert "Traceback" not in out


def test_case_files_test_tool_code_and_run_no_side_effect_unasked(shop, program, add, run_pytest):
    add(shop.record())
    ini = "spanreplay_tools = program/program.py"

    assert (run_pytest(ini=ini)[0], program.ran) == (0, ["lookup_order"])
    assert run_pytest("--spanreplay-allow-tool", "refund_order", ini=ini)[0] == 0
    assert program.ran[1:] == ["lookup_order", "refund_order"]


def test_a_session_whose_cases_are_all_unchecked_fails(shop, add, run_pytest):
    add(shop.record())
    passing = "def test_other(): pass"

    status, out = run_pytest(tests=passing)

    assert (status, "every case was unchecked" in out, shop.model.requests) == (1, True, [])
    assert run_pytest("--spanreplay-no-cases", tests=passing)[0] == 0
    assert run_pytest("-m", "not spanreplay", tests=passing)[0] == 0


def test_a_model_is_called_when_asked_and_within_the_cap(shop, add, run_pytest):
    add(shop.record())

    status, out = run_pytest("--spanreplay-mode=live", "--spanreplay-max-cost=0")
    assert (status, "Stopped before a model call" in out, shop.model.requests) == (1, True, [])

    assert run_pytest("--spanreplay-mode=live")[0] == 0
    assert len(shop.model.requests) == 3


def test_a_changed_answer_is_listed_and_fails_if_strict(shop, add, run_pytest):
    path = add(shop.record())
    path.write_text(path.read_text("utf-8").replace("Here is what I found", "Once it said"), "utf-8")

    status, out = run_pytest("--spanreplay-mode=live")

    assert (status, f"{path.name}::replay: Here is what I found" in out) == (0, True)
    assert run_pytest("--spanreplay-mode=live", "--spanreplay-strict")[0] == 1


@pytest.mark.parametrize(
    ("ini", "message"),
    [
        ("spanreplay_tools = absent.py", "There is no file absent.py"),
        ("spanreplay_command = python 'app.py", "cannot be split into words"),
    ],
)
def test_a_wrong_setting_or_a_damaged_case_fails_with_its_reason(shop, add, cases, run_pytest, ini, message):
    add(shop.record())
    (cases / "cut.case.yaml").write_text("spanreplay_case: 1\n")

    status, out = run_pytest(ini=ini)

    assert (status, "2 failed" in out, message in out, ".py:" in out) == (1, True, True, False)


def test_the_fixture_replays_a_case_around_a_function(shop, program, add, run_pytest):
    tests = calling(program, add(shop.record()))
    assert run_pytest(tests=tests)[0] == 0

    program.set_prompt(POLICY)
    status, out = run_pytest(tests=tests)

    assert (status, "system prompt" in out, "every case was unchecked" in out) == (1, True, False)
    assert (program.ran, shop.model.requests, os.environ["OPENAI_API_KEY"]) == ([], [], "test-openai-key")


def test_a_live_test_is_skipped_until_the_command_line_allows_it(shop, program, add, run_pytest):
    tests = calling(program, add(shop.record()), 'mode="live"')

    out = run_pytest("--spanreplay-no-cases", tests=tests)[1]
    assert ("This test calls a model" in out, shop.model.requests) == (True, [])

    assert run_pytest("--spanreplay-no-cases", "--spanreplay-mode=live", tests=tests)[0] == 0
    assert len(shop.model.requests) == 3


@pytest.mark.subprocess
def test_the_plugin_loads_nothing_for_those_who_do_not_use_it(tmp_path):
    listing = "import sys\n\ndef test_nothing():\n    print('\\nloaded', *sorted(sys.modules))"
    (tmp_path / "test_mine.py").write_text(listing)

    def loaded(*options):
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-s", *options]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        return set(done.stdout.partition("\nloaded ")[2].partition("\n")[0].split())

    extra = loaded("-p", "spanreplay") - loaded()
    assert extra == {"spanreplay", "spanreplay.regression", "spanreplay.regression.pytest_plugin"}


def test_a_case_that_lost_its_ending_fails_the_session(fix, add, run_pytest):
    path = add(fix)
    path.rename(path.with_name(f"{path.name}.txt"))

    status, out = run_pytest()

    assert (status, "Give it a name that ends in .case.yaml" in out) == (1, True)


def test_cases_can_be_judged_by_effects(cases, run_pytest, live):
    from_corpus("pydantic-ai/refund").rerun().save_as_test(cases)
    refunds_at_once = [reply(refund_order={"order_id": "A-1042", "amount": 129.5}), reply("Done.")]

    def status(*options):
        live.answers = list(refunds_at_once)
        return run_pytest("--spanreplay-mode=live", "--spanreplay-read-only=lookup_*", *options)[0]

    assert (status(), status("--spanreplay-by=effects")) == (1, 0)
