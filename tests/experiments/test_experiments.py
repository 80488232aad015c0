"""Experiments from the command line and from Python, on a model that varies."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spanreplay.checks import Checks
from spanreplay.errors import UsageError
from spanreplay.experiments import Experiment, list_experiments, load_report
from spanreplay.service import Service
from spanreplay.store import open_store
from tests.support.console import open_console
from tests.support.exports import hex_id, span, span_request
from tests.support.filled import add_experiment
from tests.support.finding import add_run, numbers
from tests.support.recordings import run, says
from tests.support.service import wait_until
from tests.support.staged import reply
from tests.support.stand_in import HANG, Answer
from tests.support.stored import store_corpus
from tests.support.triage import NEW_MODEL, READ_ONLY, add_tickets, ticket_run, triage_model

MOVE = ("experiment", "run", "move", "--model", NEW_MODEL, *READ_ONLY, "--expect-contains", "routed")
ALL = ("--agent", "triage")


@pytest.fixture
def store(live):
    live.answers = [triage_model()]
    with open_store() as opened:
        yield opened


def test_a_move_to_another_model_from_the_run_to_its_deletion(cli, store, tmp_path):
    add_tickets(store, 28)

    done = cli(*MOVE, *ALL, "--yes")
    report = cli("experiment", "show", "move", "--json").json

    assert (done.status, report["conclusion"]) == (1, "differs")
    assert len(done.out.splitlines()) < 40
    assert "calls `refund` where the original called `route`: 7" in done.out
    assert "fails `contains routed` where the original passed: 2" in done.out
    worst_first = numbers(item["original"] for item in report["items"])
    assert (set(worst_first[:2]), set(worst_first[2:9])) == ({6, 18}, set(range(3, 28, 4)))
    assert [item["flagged"] for item in report["items"]] == [True] * 9 + [False] * 19
    assert [report["checks"][0][arm]["count"] for arm in ("original", "control", "change")] == [28, 28, 26]
    assert "| `contains routed` | 28/28 100% |" in cli("experiment", "show", "move", "--markdown").out

    assert report["items"][0]["rerun"] in store.children(report["items"][0]["original"])
    assert len(cli("list", "--limit", 100, "--json").json) == 28
    assert len(cli("list", "--limit", 100, "--experiment", "move", "--json").json) == 56
    assert cli("retention", "pins", "--json").json == []

    with open_console(None) as site:
        page = site.get(site.get("/experiments").link("move"))
        assert "refund" in site.get(page.link("calls refund where")).text
        assert len(site.get(page.link("7 items")).all("table.items tbody")) == 7

    assert cli("suite", "add", tmp_path / "cases", "--experiment", "move").status == 0
    assert len(list((tmp_path / "cases").glob("*.case.yaml"))) == 9

    assert "56 reruns" in cli("experiment", "delete", "move").out
    assert (list_experiments(), store.children(hex_id(6))) == ([], [])


def test_a_harmless_prompt_flags_nothing_and_keeps_each_runs_own(cli, store, live):
    for ticket in (1, 2, 3):
        add_run(store, ticket, ticket_run(ticket, f"You serve customer {ticket}."))

    done = cli("experiment", "run", "kind", *ALL, "--prompt-append", "Be kind.", *READ_ONLY, "--yes", "--json")

    assert (done.status, done.json["counts"]["compared"], done.json["counts"]["flagged"]) == (4, 3, 0)
    assert {seen.body["messages"][0]["content"] for seen in live.seen} == {
        f"You serve customer {ticket}.{added}" for ticket in (1, 2, 3) for added in ("", "\n\nBe kind.")
    }


def test_nothing_is_sent_or_stored_without_consent(cli, store, live):
    add_tickets(store, 2)

    dry = cli(*MOVE, *ALL, "--repeat", 3, "--dry-run", "--json").json
    unasked = cli(*MOVE, *ALL)
    with pytest.raises(UsageError, match="about 16 model calls with no cap"):
        Experiment("move", [hex_id(1), hex_id(2)], change=lambda replay: replay.fork().append_to_prompt("Hi.")).run()

    assert (dry["reruns"], dry["calls"], dry["cost"] > 0) == (12, 48, True)
    assert (unasked.status, "--yes" in unasked.err) == (2, True)
    assert (live.seen, list_experiments()) == ([], [])


def test_a_check_for_a_tool_that_no_run_has_is_refused(cli, store):
    add_tickets(store, 2)

    done = cli(*MOVE, *ALL, "--expect-called", "rout", "--yes")

    assert (done.status, "Did you mean route?" in done.err) == (2, True)


def test_without_a_control_the_old_model_needs_no_price(cli, store, live):
    add_run(store, 3, run(says("It was routed.", model="retired")))
    live.answers = [reply("No.")]

    done = cli(*MOVE, hex_id(3), "--no-control", "--max-cost", 1, "--json")

    assert (done.status, done.json["counts"]["flagged"], done.json["control"]) == (4, 1, None)
    assert [seen.body["model"] for seen in live.seen] == [NEW_MODEL]


def test_one_budget_lasts_across_runs_of_the_command(cli, store, live):
    add_tickets(store, 2)

    for cap, calls, finished in ((6, 6, False), (6, 6, False), (100, 18, True), (100, 18, True)):
        report = cli(*MOVE, *ALL, "--max-calls", cap, "--jobs", 1, "--json").json
        assert (len(live.seen), report["spending"]["calls"], report["finished"]) == (calls, calls, finished)

    other = cli(*MOVE, *ALL, "--prompt-append", "Be kind.", "--yes")
    assert (other.status, len(live.seen)) == (2, 18)


@pytest.mark.subprocess
@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_it_goes_on_after_an_interrupt_or_a_crash(cli, store, live, ending, status):
    add_tickets(store, 2)
    words = (*MOVE, *ALL, "--jobs", "1", "--max-calls", "50", "--json")
    live.answers = [triage_model()] * 9 + [HANG, triage_model()]

    with subprocess.Popen([Path(sys.executable).with_name("spanreplay"), *words]) as process:
        wait_until(lambda: len(live.seen) == 10)
        process.send_signal(ending)
    assert (process.returncode, load_report("move").counts.pending) == (status, 1)
    add_run(store, 3, ticket_run(3))  # which the filters would pick now
    report = cli(*words).json

    assert (report["counts"]["items"], report["counts"]["compared"]) == (2, 2)
    assert report["spending"]["calls"] == len(live.seen) == 18


def test_reruns_that_a_provider_failed_are_made_again(cli, store, live):
    add_tickets(store, 1)
    live.answers = [Answer(400, {"error": {"message": "No such model."}}), triage_model()]

    first, second = (cli(*MOVE, *ALL, "--jobs", 1, "--yes", "--json").json for _ in range(2))

    assert (first["counts"]["failed"], "No such model." in first["items"][0]["summary"]) == (1, True)
    assert (second["counts"]["compared"], len(live.seen)) == (1, 9)


@pytest.mark.subprocess
def test_a_program_that_does_not_start_stops_it_early_and_is_tried_again(cli, store, tmp_path):
    add_tickets(store, 12)
    words = (*MOVE, *ALL, "--jobs", 1, "--no-control", "--yes", "--json", "--", tmp_path / "agent")

    first = cli(*words)
    (tmp_path / "agent").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "agent").chmod(0o755)
    second = cli(*words)

    assert (first.json["counts"]["failed"], first.json["counts"]["pending"]) == (10, 2)
    assert "10 reruns in a row failed" in first.err
    assert ["status 3" in item["summary"] for item in second.json["items"]] == [True] * 12


def test_runs_that_cannot_be_tried_are_counted_and_explained(cli, store):
    add_run(store, 1, ticket_run(1))
    add_run(store, 2, ticket_run(2, "Another prompt."))
    store.write(span_request(span(3)))

    done = cli("experiment", "run", "x", *map(hex_id, (1, 2, 3)), "--prompt-replace", "each", "every", "--yes")
    report = load_report("x")

    assert "1 compared, 0 flagged, 1 not replayable, 1 not changed" in done.out
    assert [(each.trace_id, each.cause) for each in report.skipped] == [
        (hex_id(2), "not_changed"),
        (hex_id(3), "not_replayable"),
    ]
    assert all(each.reason[:30] in " ".join(done.out.split()) for each in report.skipped)


def test_whole_conversations_are_items(cli, store, tmp_path):
    for ticket in (1, 2, 3, 4):
        add_run(store, ticket, ticket_run(ticket), conversation="early" if ticket < 3 else "late")

    items = cli(*MOVE, *ALL, "--conversations", "--yes", "--json").json["items"]

    assert [(item["original"], item["flagged"]) for item in items] == [
        ("conversation:late", True),
        ("conversation:early", False),
    ]
    assert cli("diff", items[0]["original"], items[0]["rerun"], *READ_ONLY, "--json").json["effects"] == "changed"

    add_run(store, 5, ticket_run(5), conversation="late", service="another")
    cli("mask", "set", "personal", "--detect", "email")
    cli("mask", "apply", "--yes")
    assert cli("experiment", "show", "move", "--json").json["items"][0]["original"] == "conversation:late"
    (case,) = cli("suite", "add", tmp_path / "cases", "--experiment", "move", "--json").json["cases"]
    assert numbers(case["trace_ids"]) == [3, 4]


def test_it_runs_and_is_read_through_a_service(cli, store):
    add_tickets(store, 3)

    with Service(store, jobs=lambda _: ()) as service:
        remote = ("--store", service.http_endpoint)
        ran = cli(*MOVE, *ALL, "--yes", "--json", *remote).json
        assert ran["counts"]["flagged"] == 1
        assert ran == cli("experiment", "show", "move", "--json", *remote).json == load_report("move").to_dict()
        assert [each["name"] for each in cli("experiment", "list", "--json", *remote).json] == ["move"]
        assert cli("experiment", "delete", "move", *remote).status == 0

    assert list_experiments() == []


def test_a_judge_is_asked_about_all_three_on_the_same_budget(store, live):
    add_run(store, 6, ticket_run(6))
    agent = triage_model()

    def answer(seen):
        if seen.body["model"] != "judge":
            return agent(seen)
        return reply('{"reason": "It says so.", "pass": %s}' % ("false" if b"cannot help" in seen.raw else "true"))

    live.answers = [answer]
    experiment = Experiment(
        "judged",
        [hex_id(6)],
        change=lambda replay: replay.fork().modify_config(model=NEW_MODEL),
        checks=Checks(judge="It helps.", judge_model="judge"),
        read_only=["get_*", "search_*"],
        max_calls=11,
    )
    expected, report = experiment.estimate().calls, experiment.run()

    (check,) = report.items[0].checks
    assert (check.original, check.control, check.value, check.model_labelled) == (True, True, False, True)
    assert expected == report.spending.calls == len(live.seen) == 11


@pytest.mark.parametrize("more", [{"allow_tools": ["refund_order"]}, {"live_tools": True}, {"on_miss": "live"}])
def test_no_side_effecting_tool_runs(model, more):
    ran = []

    def refund_order(order_id: str, amount: float):
        ran.append(amount)

    experiment = Experiment(
        "half",
        [store_corpus("pydantic-ai/refund")],
        change=lambda replay: replay.fork().append_to_prompt("HALF: of it.").with_tools(refund_order),
        **more,
    )
    if "allow_tools" in more:
        with pytest.raises(UsageError, match="refund_order"):
            experiment.run(yes=True)
    else:
        assert experiment.run(yes=True).items[0].effects == "changed"
    assert ran == []


def test_a_definition_that_cannot_be_read_is_a_clear_error(cli, store):
    add_tickets(store, 1)
    add_experiment(store, 1)

    done = cli("experiment", "show", "move")

    assert (done.status, "cannot be read" in done.err) == (4, True)
    assert cli("experiment", "delete", "move").status == 0
