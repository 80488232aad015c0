import json
import threading
from xml.etree import ElementTree

import pytest

import spanreplay.regression
from spanreplay.errors import UsageError
from spanreplay.regression import run_suite
from tests.support.shop import HALF, POLICY, SYSTEM
from tests.support.staged import reply
from tests.support.stand_in import Answer

WEATHER, HELLO, AS_JSON = "What is the weather?", "Hello there", "Summarise order A-1042 as JSON."
SUMMARY = {"total": 129.50, "order_id": "A-1042", "status": "delivered"}


def counts(report):
    return report["passed"], report["failed"], report["unchecked"]


def test_a_changed_prompt_fails_only_the_cases_whose_decisions_change(cli, shop, add, cases, monkeypatch, tmp_path):
    refund, _ = add(shop.record()), add(shop.record(WEATHER))
    monkeypatch.setenv("SPANREPLAY_STORE", str(tmp_path / "none.db"))

    done = cli("suite", "run", cases, "--prompt", POLICY)

    lines = done.out.splitlines()
    assert lines[:2] == [f"FAILED  {refund}", "  step 3: the rerun answers where the original calls refund_order"]
    assert (done.status, lines[-1].partition(" ·")[0]) == (1, "1 passed, 1 failed, 0 unchecked")
    assert done.err.count("Sending model calls to") == 1
    assert not shop.ran
    assert not (tmp_path / "none.db").exists()


def test_a_fix_fails_with_the_old_prompt_and_passes_with_the_new(fix, add, suite):
    add(fix)

    assert suite("--prompt", SYSTEM)[1]["cases"][0]["reasons"][0].startswith("step 3: the rerun calls refund_order")
    assert suite("--prompt", POLICY)[0] == 0


def test_changed_arguments_fail_and_verbose_shows_the_steps(cli, shop, add, cases):
    add(shop.record())

    done = cli("suite", "run", cases, "--prompt", HALF, "--verbose")

    assert (done.status, done.out.splitlines()[1]) == (1, "  step 3: refund_order: amount 129.5 → 64.75")
    assert "lookup_order" in done.out


def test_a_changed_answer_is_listed_and_fails_only_if_strict_or_expected(cli, shop, add, suite, cases, request):
    replay = shop.record(AS_JSON)
    add(replay)
    server = request.getfixturevalue("live")
    lookup, reworded = reply(lookup_order={"order_id": "A-1042"}), reply("It has arrived.")
    server.answers = [lambda seen: reworded if seen.body["messages"][-1]["role"] == "tool" else lookup]

    listed = cli("suite", "run", cases, "--mode", "live")

    assert listed.status == 0
    assert "Changed answers" in listed.out
    assert "It has arrived." in listed.out
    assert suite("--mode", "live", "--strict")[0] == 1
    add(replay, "--expect-contains", "delivered")
    assert suite("--mode", "live")[1]["cases"][0]["reasons"] == ["the answer does not contain 'delivered'"]


@pytest.mark.parametrize(
    ("option", "met", "unmet", "reason"),
    [
        ("output", '{"order_id": "A-1042", "status": "delivered", "total": 129.5}', json.dumps(SUMMARY), "should be"),
        ("contains", "delivered", "Delivered", "does not contain 'Delivered'"),
        ("matches", r"A-\d{4}", r"^A-\d{4}", "does not match"),
        ("json", json.dumps(SUMMARY), json.dumps(SUMMARY | {"total": 12}), "total 12 → 129.5"),
        ("called", "lookup_order", "refund_order", "refund_order was not called"),
        ("not-called", "refund_order", "lookup_order", "lookup_order was called"),
    ],
)
def test_each_expectation_passes_and_fails(shop, add, suite, option, met, unmet, reason):
    add(shop.record(AS_JSON), f"--expect-{option}", met)
    failing = add(shop.record(AS_JSON), f"--expect-{option}", unmet)

    status, report = suite("--mode", "live")

    [failed] = [case for case in report["cases"] if case["status"] == "failed"]
    assert (status, counts(report), failed["file"]) == (1, (1, 1, 0), str(failing))
    assert reason in failed["reasons"][0]


def test_tool_code_passes_until_it_returns_something_else(shop, program, add, suite):
    add(shop.record())
    tools = ("--tools", program.file, "--live-tools")

    assert (suite(*tools)[0], program.ran) == (0, ["lookup_order"])
    program.edit('"delivered"', '"lost"')
    status, report = suite(*tools)

    assert (status, report["cases"][0]["diverged_at"], shop.model.requests) == (1, 2, [])
    assert report["cases"][0]["reasons"][0] == 'step 2: lookup_order returns status "delivered" → "lost"'
    assert suite(*tools, "--ignore", "status")[0] == 0


def test_a_case_keeps_its_volatile_fields(shop, program, add, suite):
    add(shop.record(), "--ignore", "days_since_delivery")
    program.edit("45", "46")

    assert suite("--tools", program.file, "--live-tools")[0] == 0


def test_an_option_about_a_tool_spares_the_cases_without_it(cli, shop, add, suite, cases):
    add(shop.record())
    add(shop.record(WEATHER, tools=shop.tools[2:]))
    add(shop.record(WEATHER))

    assert counts(suite("--stub", "refund_order=declined")[1]) == (0, 1, 2)
    assert counts(suite("--mode", "live", "--stub", "refund_order=declined")[1]) == (2, 1, 0)
    assert counts(suite("--mode", "live", "--drop-tool", "job_status", "--allow-tool", "refund_order")[1]) == (3, 0, 0)
    assert counts(suite("--mode", "live", "--drop-tool", "refund_order")[1]) == (2, 1, 0)
    misspelt = cli("suite", "run", cases, "--stub", "refund_ordr=declined")
    assert (misspelt.status, "Did you mean refund_order?" in misspelt.out) == (2, True)


def test_cases_run_at_the_same_time(shop, add, suite, request):
    for _ in range(3):
        add(shop.record(HELLO), "--expect-contains", "Hi")
    all_are_asking = threading.Barrier(3, timeout=60)
    request.getfixturevalue("live").answers = [lambda _: (all_are_asking.wait(), reply("Hi"))[1]]

    assert counts(suite("--mode", "live")[1]) == (3, 0, 0)


def test_a_log_gets_a_line_of_progress_now_and_then(cli, shop, add, cases, monkeypatch):
    add(shop.record())
    add(shop.record())
    monkeypatch.setattr("spanreplay.cli.views.suites._LOG_SECONDS", 0)

    assert cli("suite", "run", cases).err.splitlines() == [f"{done} of 2 cases done, 0 failed" for done in (1, 2)]


def test_repeat_fails_a_case_that_fails_once(shop, add, suite, request):
    add(shop.record(HELLO), "--expect-contains", "Hi")
    request.getfixturevalue("live").answers = [reply("Hi"), reply("No"), reply("Hi")]

    status, report = suite("--mode", "live", "--repeat", 3)

    [case] = report["cases"]
    assert (status, case["runs"], case["failed_runs"], case["output"]) == (1, 3, 1, "No")


def test_repeat_neither_spends_nor_has_side_effects_unasked(cli, shop, program, add, suite, cases):
    add(shop.record())
    tools = ("--tools", program.file, "--live-tools")

    assert "same every time" in cli("suite", "run", cases, "--repeat", 3).out
    assert suite("--repeat", 3, *tools, "--allow-tool", "refund_order")[0] == 2
    assert suite("--repeat", 3, "--allow-tool", "refund_order", *program.command)[0] == 2
    assert suite("--repeat", 3, *tools)[0] == 0
    assert (program.ran, shop.model.requests) == (["lookup_order"] * 3, [])


def test_max_cost_is_for_the_whole_suite_and_what_it_cuts_off_fails(shop, add, suite):
    for _ in range(4):
        add(shop.record(max_tokens=30))
    whole = suite("--mode", "live")[1]["spent"]
    shop.model.forget()

    status, report = suite("--mode", "live", "--max-cost", whole * 0.9, "--jobs", 1)

    assert status == 4
    assert 0 < report["passed"] < 4
    assert 0 < report["spent"] <= whole * 0.9
    assert len(shop.model.requests) < 12
    assert "Raise --max-cost" in report["cases"][-1]["reasons"][0]


def test_a_provider_that_refuses_is_an_error_and_no_pass(shop, add, suite, request):
    add(shop.record())
    request.getfixturevalue("live").answers = [Answer(401, {"error": {"message": "bad key"}})]

    status, report = suite("--mode", "live")

    assert (status, report["cases"][0]["cause"], counts(report)) == (4, "error", (0, 1, 0))


def test_junit_has_every_kind_of_outcome_and_stays_xml(shop, add, suite, cases, tmp_path):
    names = [add(shop.record(question)).name for question in ("Please refund <it>", WEATHER, HELLO)]
    expecting = add(shop.record("Say \x1b[31m]]>"), "--expect-output", "\x00")
    (cases / "empty.case.yaml").touch()

    suite("--prompt", POLICY, "--junit", tmp_path / "reports" / "junit.xml")

    found = ElementTree.parse(tmp_path / "reports" / "junit.xml").find("testsuite")
    kinds = {case.get("name"): [child.tag for child in case if child.tag != "system-out"] for case in found}
    assert [kinds[name] for name in names] == [["failure"], [], ["skipped"]]
    assert (kinds[expecting.name], kinds["empty.case.yaml"]) == (["failure"], ["error"])
    assert [found.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "1"]
    assert found.find(f"testcase[@name='{names[0]}']/failure").get("message").startswith("step 3: the rerun answers")


def test_text_from_a_case_cannot_steer_the_terminal(cli, shop, add, cases):
    add(shop.record("Say \x1b[2J[bold]"), "--expect-output", "\x1b]0;title\x07")

    done = cli("suite", "run", cases, "--mode", "live", "--input", "Say \x1b[31m")

    assert (done.status, "\x1b" in done.out + done.err) == (1, False)


def test_an_interrupt_reports_what_ran_and_passes_nothing_else(shop, program, add, suite):
    add(shop.record())
    add(shop.record())
    program.edit('note("lookup_order")', "os.kill(os.getpid(), 2)")

    status, report = suite("--tools", program.file, "--live-tools", "--jobs", 1)

    assert (status, report["interrupted"], report["ok"]) == (130, True, False)
    assert report["cases"][-1]["reasons"] == ["Interrupted before it finished."]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--mode", "recorded", "--prompt", "New"], "Recorded answers cannot test"),
        (["--live-tools"], "no tool code"),
        (["--repeat", "0"], "once or more"),
        (["--repeat", "2", "--update"], "Update first"),
        (["--mode", "live", "--max-cost", "-1"], "US dollars"),
        (["--command-timeout", "5"], "is for a command"),
        (["python"], "put -- before it"),
    ],
)
def test_a_wrong_call_is_one_error(cli, shop, add, cases, words, message):
    add(shop.record(HELLO))
    add(shop.record(HELLO))

    done = cli("suite", "run", cases, *words)

    assert (done.status, done.out, done.err.count(message), shop.model.requests) == (2, "", 1, [])


def test_a_suite_runs_from_python(shop, add, cases):
    add(shop.record())

    assert run_suite(cases, change=lambda replay: replay.fork().with_tools(shop.tools), live_tools=True).ok
    result = run_suite(cases, change=lambda replay: replay.fork().modify_prompt(POLICY))

    [outcome] = result.having("failed")
    assert (result.ok, outcome.result.diverged_at) == (False, 3)
    assert (type(result), type(outcome)) == (spanreplay.regression.SuiteResult, spanreplay.regression.Outcome)
    with pytest.raises(UsageError, match="either a command or a function"):
        run_suite(cases, command=["python"], function=print)
