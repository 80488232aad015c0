"""What tested nothing of the user's must not show green."""

from xml.etree import ElementTree

import pytest

from spanreplay.replay import Replay
from tests.support.recordings import agent, asks, call, says
from tests.support.staged import by_program, reply, staged
from tests.support.stored import store_recording


def statuses(report):
    return [case["status"] for case in report["cases"]]


def stored(*agents):
    return Replay.load(store_recording(staged(*agents).recording))


@pytest.mark.parametrize("options", [[], ["--strict"], ["--update"], ["--mode", "recorded", "--fork-at", "3"]])
def test_the_recording_alone_checks_nothing_even_with_expectations(shop, add, suite, options):
    add(shop.record(), "--expect-called", "refund_order", "--expect-contains", "refunded")

    status, report = suite(*options)

    assert (status, statuses(report), report["ok"]) == (1, ["unchecked"], False)
    assert "Every case is unchecked" in report["error"]


def test_tool_code_that_never_ran_checks_nothing(shop, program, add, suite):
    add(shop.record())
    assert statuses(suite("--tools", program.file)[1]) == ["unchecked"]

    program.edit("read_only", "side_effecting")
    assert statuses(suite("--tools", program.file, "--live-tools")[1]) == ["unchecked"]
    assert program.ran == []


def test_a_live_answer_needs_an_expectation_or_strict(shop, add, suite):
    add(replay := shop.record("Hello there"))

    assert statuses(suite("--prompt", "Be brief.")[1]) == ["unchecked"]
    assert statuses(suite("--prompt", "Be brief.", "--strict")[1]) == ["passed"]
    add(replay, "--expect-contains", "Hello")
    assert statuses(suite("--prompt", "Be brief.")[1]) == ["passed"]


@pytest.mark.subprocess
def test_a_live_answer_through_a_program_needs_an_expectation_too(shop, program, add, suite):
    add(shop.record("Hello there"))
    assert statuses(suite("--mode", "live", *program.command)[1]) == ["passed"]

    program.set_prompt("Be rude.")
    assert statuses(suite("--mode", "live", *program.command)[1]) == ["unchecked"]


@pytest.mark.parametrize(
    "agents",
    [
        pytest.param([agent(by_program(call("retrieve")), says("Paris."))], id="the program calls it"),
        pytest.param([agent(says("Paris.")), agent(asks(call("book")), says("Booked."), name="b")], id="a later agent"),
    ],
)
def test_a_tool_that_the_live_model_never_chose_is_no_check(agents, add, suite, live):
    add(stored(*agents))
    live.answers = [reply("Nonsense.")]

    assert statuses(suite("--prompt", "Talk nonsense.")[1]) == ["unchecked"]


@pytest.mark.parametrize("expected", [["--expect-contains", "Booked"], ["--expect-called", "book"]])
def test_an_expectation_is_not_judged_on_stale_steps(expected, add, suite, live):
    add(stored(agent(says("Paris.")), agent(asks(call("book")), says("Booked."), name="booker")), *expected)
    live.answers = [reply("Nonsense.")]

    [case] = suite("--prompt", "Talk nonsense.")[1]["cases"]

    assert case["status"] == "unchecked"
    assert "Agent booker was served as recorded" in case["reasons"][0]


def test_unchecked_cases_are_named_beside_those_that_pass(cli, shop, add, cases):
    add(shop.record())
    idle = add(shop.record("Hello there"))

    done = cli("suite", "run", cases, "--mode", "live")

    assert done.status == 0
    assert f"unchecked  {idle}" in done.out
    assert "1 passed, 0 failed, 1 unchecked" in done.out


def test_an_empty_suite_fails_in_junit_too(cli, cases, tmp_path):
    assert cli("suite", "run", cases).status == 2
    cases.mkdir()

    done = cli("suite", "run", cases, "--junit", tmp_path / "junit.xml")

    assert (done.status, "There are no cases" in done.out) == (1, True)
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("failures") == "1"


@pytest.mark.parametrize("name", ["refund.yaml", "refund.case (1).yaml", "refund.case.yaml.txt"])
def test_a_misnamed_case_is_not_passed_over(shop, add, suite, cases, name):
    add(shop.record())
    add(shop.record()).rename(cases / name)
    (cases / "settings.yaml").write_text("retries: 3\n")

    status, report = suite("--mode", "live")

    assert (status, sorted(statuses(report))) == (2, ["failed", "passed"])
    assert "Give it a name that ends in .case.yaml" in report["cases"][0]["reasons"][0]


def test_cases_behind_a_link_run_once(shop, add, suite, cases, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    add(shop.record()).rename(shared / "refund.case.yaml")
    (cases / "shared").symlink_to(shared)
    (shared / "back").symlink_to(cases)
    (cases / "lost.case.yaml").symlink_to(tmp_path / "gone")

    assert statuses(suite("--mode", "live")[1]) == ["failed", "passed"]


def test_a_case_cut_short_passes_only_if_its_decisions_are_all_there(shop, program, add, suite, cases):
    path = add(shop.record())
    lines = path.read_text("utf-8").splitlines(keepends=True)
    path.unlink()
    for end in range(len(lines)):
        (cases / f"{end:03}.case.yaml").write_text("".join(lines[:end]), "utf-8")

    report = suite("--tools", program.file, "--live-tools", "--strict")[1]

    first_pass = statuses(report).index("passed")
    assert [line.split()[0] for line in lines[first_pass:]] == ["finish_reason:", "usage:"]
    assert "error" not in {case["cause"] for case in report["cases"]}
