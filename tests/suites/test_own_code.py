"""Suites through a command or a function, and accepting what they do."""

import runpy
import sys

import pytest

from spanreplay.regression import run_suite
from tests.support.shop import HALF, POLICY, SYSTEM


@pytest.mark.subprocess
def test_a_program_fails_the_case_of_a_fix_until_it_has_the_fix(shop, fix, program, add, suite):
    add(fix, "--expect-not-called", "refund_order")

    status, report = suite(*program.command)
    [reason] = report["cases"][0]["reasons"]
    assert (status, reason.startswith("step 1: "), "system prompt" in reason) == (1, True, True)

    program.set_prompt(f"{SYSTEM} {POLICY}")
    assert (suite(*program.command)[0], program.ran, shop.model.requests) == (0, [], [])


@pytest.mark.subprocess
def test_each_case_gives_the_program_its_own_input(shop, program, add, suite):
    for question in ("Please refund order A-1042.", "Hello there", "Summarise order A-1042 as JSON."):
        add(shop.record(question))

    status, report = suite(*program.command)

    assert (status, report["passed"]) == (0, 3)


@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("old", "new", "status", "shown"),
    [
        ("json.dumps(result)", "result['status']", 1, "step 2"),
        ('if not reply.get("tool_calls")', 'if reply["content"]', 1, "refund_order"),
        ("print(answer(", "raise SystemExit('no database ' + answer(", 4, "no database"),
        ("print(answer(", "print(str(", 4, "called no model"),
        ('@replayable(replay_class="side_effecting")', "", 4, "refund_order"),
    ],
    ids=["passes a result on otherwise", "leaves a call unused", "crashes", "calls no model", "lacks a guard"],
)
def test_a_program_that_goes_wrong_fails(shop, program, add, suite, old, new, status, shown):
    add(shop.record())
    program.edit(old, new)

    exit_status, report = suite(*program.command)

    assert (exit_status, report["failed"], program.ran) == (status, 1, [])
    assert shown in "\n".join(report["cases"][0]["reasons"])


@pytest.mark.subprocess
def test_cases_that_fail_alike_share_one_explanation(cli, shop, add, cases):
    first, second = sorted(add(shop.record()) for _ in range(2))

    done = cli("suite", "run", cases, "--", sys.executable, "-c", "exit('no database')")

    assert done.out.splitlines()[:2] == [f"FAILED  {first}", f"FAILED  {second}"]
    assert done.out.count("no database") == 1


@pytest.mark.subprocess
def test_a_program_that_hangs_is_ended(shop, add, suite):
    add(shop.record())

    status, report = suite("--command-timeout", 0.1, "--", sys.executable, "-c", "import time; time.sleep(600)")

    assert (status, "--command-timeout" in report["cases"][0]["reasons"][0]) == (4, True)


def test_a_function_stands_where_a_command_does(shop, program, add, cases):
    add(shop.record())
    add(shop.record("Hello there"))
    answer = runpy.run_path(program.file)["answer"]

    passing = run_suite(cases, function=answer)
    program.set_prompt("Be brief.")
    failing = run_suite(cases, function=answer)

    assert (passing.ok, passing.outcomes[0].result.returned) == (True, "You said: Hello there")
    assert (len(failing.having("failed")), program.ran, shop.model.requests) == (2, [], [])


@pytest.mark.subprocess
def test_update_turns_a_production_failure_into_the_case_of_its_fix(shop, program, add, suite, read):
    path = add(shop.record(), "--expect-not-called", "refund_order")
    path.write_text(path.read_text("utf-8").replace("\nrun:", "\n# From the March incident.\nrun:"), "utf-8")
    assert suite(*program.command)[1]["cases"][0]["reasons"] == ["refund_order was called, and must not be"]
    program.set_prompt(POLICY)

    status, report = suite("--mode", "live", "--update", *program.command)

    assert (status, report["updated"], read(path).expect.not_called) == (0, 1, ("refund_order",))
    assert "# From the March incident." in path.read_text("utf-8")
    shop.model.forget()
    assert (suite(*program.command)[0], shop.model.requests, program.ran) == (0, [], [])


def test_an_update_changes_only_the_lines_that_differ(shop, add, suite, read):
    path = add(replay := shop.record())
    before = path.read_text("utf-8").splitlines()

    assert suite("--prompt", POLICY, "--update")[0] == 0

    after = path.read_text("utf-8").splitlines()
    new = [line.strip() for line in after if line not in before and "usage:" not in line]
    refusal = "Order A-1042 is outside the refund window, so I cannot refund it."
    assert new == ["step_count: 4", f"system: '{POLICY}'", f"output: {refusal}", f"text: {refusal}"]
    assert read(path).run.trace_id == replay.trace_id
    assert suite("--mode", "live", "--strict")[0] == 0


@pytest.mark.subprocess
def test_an_update_with_nothing_new_leaves_the_file_alone(shop, program, add, suite):
    path = add(shop.record())
    path.write_bytes(saved := path.read_bytes().replace(b"\n", b"\r\n"))

    status, report = suite("--update", *program.command)

    assert (status, report["updated"], path.read_bytes()) == (0, 0, saved)


def test_an_update_takes_a_tools_new_result_once_a_model_has_seen_it(shop, program, add, suite, read):
    path = add(shop.record())
    program.edit('"delivered"', '"lost"')
    tools = ("--tools", program.file, "--live-tools")

    status, report = suite(*tools, "--update")
    assert (status, report["updated"], "is stale" in report["cases"][0]["reasons"][-1]) == (1, 0, True)

    assert suite(*tools, "--update", "--mode", "live")[0] == 0
    assert ('"lost"' in read(path).run.output, suite(*tools)[0]) == (True, 0)


@pytest.mark.subprocess
def test_an_update_keeps_a_case_whole_where_a_volatile_field_has_moved(shop, program, add, suite):
    add(shop.record(), "--ignore", "days_since_delivery")
    program.edit("45", "46")
    program.set_prompt(POLICY)

    assert suite("--mode", "live", "--live-tools", "--update", *program.command)[1]["updated"] == 1
    assert suite(*program.command)[0] == 0


@pytest.mark.parametrize(
    ("expected", "change", "why"),
    [
        (["--expect-called", "refund_order"], ["--prompt", POLICY], "does not meet `expect`"),
        ([], ["--prompt", HALF], "did not finish"),
        ([], ["--prompt", HALF, "--on-miss", "error"], "has no real result"),
        ([], ["--prompt", POLICY, "--max-cost", "0"], "did not finish"),
    ],
)
def test_an_update_accepts_no_broken_run(shop, add, suite, expected, change, why):
    path = add(shop.record(), *expected)
    saved = path.read_bytes()

    status, report = suite(*change, "--update")

    assert (status != 0, report["failed"], path.read_bytes()) == (True, 1, saved)
    assert why in report["cases"][0]["reasons"][-1]


def test_an_update_warns_of_a_secret_that_it_brings_in(shop, add, suite):
    add(shop.record())

    [case] = suite("--stub", "refund_order=sent to ada@acme.test", "--update")[1]["cases"]

    assert any("seems to hold an email address" in notice for notice in case["notices"])
