"""Checks in `replay`, `--repeat` and suites."""

import sys

import pytest

from spanreplay.checks import Checks
from spanreplay.regression import run_suite
from tests.support.shop import POLICY, from_corpus
from tests.support.staged import reply
from tests.support.stored import store_corpus

RUN = "pydantic-ai/refund"
OWN_CHECKS = """\
from pathlib import Path

Path(__file__).with_name("imported").touch()


def refunds(run, original):
    return "refunded" in run.output, "it says so"


def crashes(run):
    return 1 / 0
"""


@pytest.fixture
def refund():
    return store_corpus(RUN)


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_checks.py").write_text(OWN_CHECKS)
    yield "own_checks.py"
    sys.modules.pop("own_checks", None)


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["--expect-called", "refund_order"], 0, "✓ check passed  refund_order was called"),
        (["--expect-not-contains", "refunded"], 1, "✗ check failed  the answer contains 'refunded'"),
        (["--expect-paused", "refund_order"], 1, "called without a pause for approval"),
        (["--check", "own_checks.py:refunds"], 0, "refunds: it says so"),
        (["--check", "own_checks.py:crashes"], 4, "ZeroDivisionError"),
        (["--expect-not-called", "refund_ordr"], 2, "Did you mean refund_order?"),
        (["--by", "effects", "--read-only", "*"], 4, "neither run has an effect"),
        (["--by", "effects", "--read-only", "*", "--expect-contains", "refunded"], 0, "check passed"),
    ],
)
def test_checks_decide_the_status_of_a_replay(cli, refund, module, options, status, said):
    done = cli("replay", refund, *options)

    assert done.status == status
    assert said in " ".join((done.out + done.err).replace("  ", "\0").split()).replace("\0", "  ")


def test_a_replay_reports_effects_and_checks_at_the_top_level(cli, refund, model):
    found = cli("replay", refund, "--prompt-append", POLICY, "--expect-not-called", "refund_order", "--json").json

    assert (found["effects"], found["effect_changes"][0]["change"]) == ("changed", "dropped")
    assert [(check["name"], check["value"]) for check in found["checks"]] == [("not_called", True)]


def test_the_judge_is_under_the_budget_of_the_rerun(cli, refund, live):
    live.answers = [reply("Done."), reply('{"pass": true}')]
    judged = ["replay", refund, "--fork-at", 5, "--by", "effects", "--judge", "It pays", "--judge-model", "gpt-4o-mini"]

    capped = cli(*judged, "--max-calls", 1, "--json")
    assert (capped.status, capped.json["checks"][0]["value"], len(live.seen)) == (4, None, 1)

    assert cli(*judged[:-1], "unpriced", "--max-cost", 1).status == 2
    assert len(live.seen) == 1

    done = cli(*judged, "--max-calls", 2)
    assert (done.status, "model-labelled" in done.out) == (0, True)


def test_repeat_compares_pass_rates(cli, refund, model):
    fixing = ["replay", refund, "--fork-at", 3, "--prompt-append", POLICY, "--expect-not-called", "refund_order"]

    (rates,) = cli(*fixing, "--repeat", 2, "--json").json["check_rates"]
    said = " ".join(cli(*fixing, "--repeat", 5, "--by", "effects").out.split())

    assert (rates["name"], rates["changed"]["passed"], rates["controls"]["passed"]) == ("not_called", 2, 0)
    assert "`not called refund_order` passes more often with the change (p = 0.0079)" in said
    assert "effects changed: drops a call of refund_order" in said


def test_a_case_never_gets_its_module_imported(cli, refund, module, tmp_path, model):
    cli("suite", "add", "cases", refund, "--check", f"{module}:refunds")

    def outcome(*options):
        return cli("suite", "run", "cases", "--fork-at", 5, "--json", *options).json["cases"][0]

    assert (outcome()["status"], (tmp_path / "imported").exists()) == ("unchecked", False)
    assert "--check own_checks.py supplies" in outcome()["reasons"][0]
    assert outcome("--check", "./own_checks.py")["status"] == "passed"
    assert outcome("--check", f"{module}:crashes")["cause"] == "error"


def test_a_cases_judge_is_asked_only_when_the_caller_names_the_model(tmp_path, live):
    from_corpus(RUN).rerun().save_as_test(tmp_path / "cases", judge="It is polite")

    def outcome(*replies, **options):
        live.answers, live.seen = [reply("Done."), *map(reply, replies)], []
        result = run_suite(tmp_path / "cases", change=lambda replay: replay.fork_at(5), **options)
        return result.outcomes[0].status, len(live.seen)

    with_model = Checks(judge_model="gpt-4o-mini")
    assert outcome() == ("unchecked", 1)
    assert outcome('{"pass": true}', checks=with_model) == ("passed", 2)
    assert outcome('{"pass": false}', checks=with_model) == ("failed", 2)
    assert outcome("It depends.", checks=with_model) == ("unchecked", 2)
