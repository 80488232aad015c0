"""Blame from the command line and in the console, on runs with a planted fault."""

import pytest

from benchmarks.blame import FAULTS, Scenario, blame_scenario, verdict_on
from spanreplay.checks import Checks
from spanreplay.experiments import Blame, list_experiments
from spanreplay.guard import replayable
from spanreplay.messages import ToolDefinition
from spanreplay.store import open_store
from tests.gateway.conftest import cheap_clients, only_this_tests_guards
from tests.support.console import open_console
from tests.support.exports import hex_id
from tests.support.finding import add_run
from tests.support.own_code import loop
from tests.support.recordings import asks, call, says
from tests.support.staged import reply, run_with_tools
from tests.support.stand_in import Answer

__all__ = ["cheap_clients", "only_this_tests_guards"]

STALE = "The <b>2019</b> subsidy is 35 percent."
GOOD_MEANS = ("--expect-not-contains", "35 percent", "--read-only", "*")
BLAME = ("blame", hex_id(1), *GOOD_MEANS)
TOOLS = (ToolDefinition("search"), ToolDefinition("read"))


def researcher(seen):
    """It reads the document that its search found, and repeats the figure."""
    messages = seen.body["messages"]
    if messages[-1]["content"] == "Thanks.":
        return reply("Remember: 35 percent." if b"2019" in seen.raw else "You are welcome.")
    if messages[-1]["role"] == "user":
        return reply(search={"query": "subsidy"})
    if messages[-1]["content"] == "doc-3":
        return reply(read={"doc": "doc-3"})
    return reply("It is 35 percent." if b"2019" in seen.raw else "I found no figure.")


def research():
    steps = asks(call("search", query="subsidy", result="doc-3")), asks(call("read", doc="doc-3", result=STALE))
    return run_with_tools(TOOLS, *steps, says("It is 35 percent."))


@pytest.fixture
def store(live):
    live.answers = [researcher]
    with open_store() as opened:
        add_run(opened, 1, research(), conversation="c-1")
        yield opened


@pytest.mark.parametrize("seed", range(len(FAULTS)), ids=FAULTS)
def test_the_benchmarks_faults_are_found(live, seed):
    scenario = Scenario(seed, most_calls=5)
    with open_store() as store:
        report, calls = blame_scenario(scenario, 1, store, live)

    assert verdict_on(report, scenario) == "right"
    assert report.spending.calls == calls


def test_it_goes_on_after_its_budget_and_names_the_last_link_and_a_fix_that_works(cli, store, live):
    stopped = cli(*BLAME, "--max-calls", 10, "--json")
    assert (stopped.status, stopped.json["conclusive"], stopped.json["cause"], len(live.seen)) == (4, False, None, 10)

    done = cli(*BLAME, "--max-calls", 300)
    report = cli("experiment", "show", stopped.json["name"], "--json").json

    assert (done.status, report["conclusive"], report["step"], report["cause"]) == (0, True, None, 4)
    assert [cause["step"] for cause in report["causes"]] == [4]
    assert report["spending"]["calls"] == len(live.seen)
    assert "It is bad from every step" in done.out
    assert len(cli("list", "--json").json) == 1

    with open_console(None) as site:
        timeline = site.get(f"/runs/{hex_id(1)}")
        page = site.get(timeline.link("Blame"))
    assert len(timeline.all("svg.rate-bar")) == 3
    assert page.texts("blockquote") == [STALE]

    fix = [word.replace("THE RIGHT RESULT", "It is 30 percent.") for word in report["command"][1:]]
    assert [rate["changed"]["passed"] for rate in cli(*fix, "--json").json["check_rates"]] == [10]


def test_the_cause_may_lie_in_an_earlier_turn(cli, store):
    turn = run_with_tools(TOOLS, says("Remember: 35 percent."), input="Thanks.", after=research())
    add_run(store, 2, turn, conversation="c-1")

    report = cli("blame", "conversation:c-1", *GOOD_MEANS, "--yes", "--json").json

    assert (report["conclusive"], report["cause"]) == (True, "1.4")
    assert report["command"][2:7] == ["conversation:c-1", "--fork-at", "1.4", "--result", "1.4=THE RIGHT RESULT"]


def test_own_code_is_blamed_although_its_requests_are_no_longer_the_recorded_ones(store):
    ran = []

    @replayable(replay_class="read_only")
    def search(query):
        ran.append(query)

    @replayable
    def read(doc):
        ran.append(doc)

    def offering_no_tools(text):
        loop(text, search=search, read=read)

    report = Blame(hex_id(1), function=offering_no_tools, checks=Checks(not_contains="35 percent")).run(yes=True)

    assert (report.conclusive, report.cause, ran) == (True, 4, [])
    assert report.command[-2:] == ("--", "COMMAND")


def test_a_rerun_that_only_stopped_short_is_not_good(cli, store, live):
    def lost_without_it(seen):
        return reply(read={"doc": "doc-9"}) if b"[withheld]" in seen.raw else researcher(seen)

    live.answers = [lost_without_it]

    done = cli(*BLAME, "--on-miss", "stop", "--yes", "--json")

    assert (done.status, done.json["conclusive"], done.json["causes"]) == (4, False, [])
    assert "could not be graded" in done.json["notes"][0]


def test_a_provider_that_keeps_failing_stops_it(cli, store, live):
    live.answers = [Answer(400, {"error": {"message": "No such model."}})]

    done = cli(*BLAME, "--yes")

    assert (done.status, "No such model." in " ".join(done.out.split())) == (4, True)
    assert len(live.seen) <= 12


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--yes"], "Say what a good run is"),
        (["--expect-contains", "35 percent", "--yes"], "already meets the checks"),
        (["--expect-called", "serch", "--yes"], "Did you mean search?"),
        (["--expect-called", "read", "--expect-turn", "2", "--yes"], "has only 1 turn"),
        (GOOD_MEANS, "--max-cost, --max-calls or --yes"),
        ([*GOOD_MEANS, "--mode", "recorded"], "the same every time"),
        ([*GOOD_MEANS, "--command-once"], "is for a command"),
    ],
)
def test_what_is_refused_sends_and_stores_nothing(cli, store, live, options, said):
    done = cli("blame", hex_id(1), *options)

    assert (done.status, said in " ".join(done.err.split())) == (2, True)
    assert (live.seen, list_experiments()) == ([], [])
