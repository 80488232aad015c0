"""Every change and option, through the rebuilt agent and through the program that made the trace.

The run is: agent, llm, lookup_order, llm, refund_order, llm. The two drivers must agree on each row of `SAME`, and
may differ only as `DIFFERENT` says.
"""

from dataclasses import dataclass, field

import pytest

from spanreplay.checks import Checks
from spanreplay.errors import UsageError
from spanreplay.recording.changes import Changes
from spanreplay.recording.withholding import Withheld
from spanreplay.regression import rerun_callable
from spanreplay.replay.options import OptionKeywords
from tests.gateway.conftest import cheap_clients, only_this_tests_guards
from tests.support.own_code import loop, own
from tests.support.recordings import agent, fails, says
from tests.support.shop import HALF, POLICY, from_corpus
from tests.support.staged import reply, staged, withholding
from tests.support.stand_in import HANG, Answer

__all__ = ["cheap_clients", "only_this_tests_guards", "own"]

RUN = "openai-loop-otel/refund"
REFUND = {"order_id": "A-1042", "amount": 129.5}
REFUNDS_ANYWAY = (reply(refund_order=REFUND), reply("Done."))
MAY_REFUND = {"live_tools": True, "allow_tools": ["refund_order"]}


@dataclass
class Row:
    """`expect` is the verdict, the source of each step after the agent's, and then the tools that really ran."""

    expect: str
    change: object = lambda replay: replay.fork()
    options: dict = field(default_factory=dict)
    answers: tuple = ()  # what the model says, where it is not the scripted one
    sent: str = ""  # a text that every request to the model holds


def whole(method, *arguments, **keywords):
    return lambda replay: getattr(replay.fork(), method)(*arguments, **keywords)


def at(step, method="with_determinism", *arguments):
    return lambda replay: getattr(replay.fork_at(step), method)(*(arguments or ["live"]))


AS_RECORDED = "recorded recorded recorded recorded recorded"
ALL_LIVE = "live recorded live recorded live"
SAME = {
    "plain": Row(f"identical: {AS_RECORDED}"),
    "fork": Row("identical: recorded recorded live recorded live", at(3)),
    "no pin": Row(f"identical: {ALL_LIVE}", options={"mode": "live", "pin": False}, sent="'gpt-4o-mini'"),
    "deterministic": Row(f"identical: {ALL_LIVE}", options={"mode": "deterministic"}, sent="'seed': 42"),
    "prompt": Row("diverged: recorded recorded live", at(3, "modify_prompt", POLICY), sent=POLICY),
    "appended": Row("diverged: live recorded live", whole("append_to_prompt", POLICY), sent=f"it.\\n\\n{POLICY}"),
    "replaced": Row(f"identical: {ALL_LIVE}", whole("replace_in_prompt", "Acme", "Apex"), sent="of Apex Café"),
    "model": Row(f"identical: {ALL_LIVE}", whole("modify_config", model="gpt-4o"), sent="'gpt-4o'"),
    "provider": Row(
        f"identical: {ALL_LIVE}", whole("modify_config", provider="anthropic", model="claude-haiku-4-5"), sent="claude"
    ),
    "parameter": Row(f"identical: {ALL_LIVE}", whole("modify_config", temperature=0.1), sent="'temperature': 0.1"),
    "dropped tool": Row(
        "diverged: recorded recorded live miss", at(3, "without_tools", "refund_order"), {}, REFUNDS_ANYWAY
    ),
    "dropped tool that is allowed": Row(
        "diverged: recorded recorded live miss", at(3, "without_tools", "refund_order"), MAY_REFUND, REFUNDS_ANYWAY
    ),
    "dropped tool that an edited reply calls": Row(
        "diverged: recorded recorded override miss",
        lambda replay: (
            replay.fork_at(3)
            .without_tools("refund_order")
            .modify_state(3, tool_calls=[{"name": "refund_order", "arguments": REFUND}])
        ),
        MAY_REFUND,
    ),
    "dropped tool, and the model is told": Row(
        "diverged: recorded recorded live miss live",
        at(3, "without_tools", "refund_order"),
        MAY_REFUND | {"on_miss": "live,error"},
        REFUNDS_ANYWAY,
    ),
    "result": Row("diverged: recorded recorded recorded override live", whole("modify_step_text", 4, "declined")),
    "result on recorded answers": Row(
        "diverged: recorded override stale stale stale", whole("modify_step_text", 2, "{}"), {"mode": "recorded"}
    ),
    "stub on recorded answers": Row(
        "diverged: recorded override stale stale stale",
        whole("with_tool_stub", "lookup_order", "{}"),
        {"mode": "recorded"},
    ),
    "withheld": Row(
        "answer_changed: recorded recorded recorded recorded live",
        lambda replay: withholding(replay.fork_at(5), Withheld("tool_result", replay.inspect(2).result)),
        sent="[withheld]",
    ),
    "reply": Row("diverged: recorded recorded override", whole("modify_step_text", 3, "No.")),
    "edit that is never reached": Row(
        "diverged: live",
        lambda replay: replay.fork_at(1).modify_step_text(3, "No."),
        answers=(reply("Hello."),),
    ),
    "live tools": Row(
        "identical: recorded live recorded recorded recorded: lookup_order", options={"live_tools": True}
    ),
    "allowed tool": Row(
        "identical: recorded live recorded live recorded: lookup_order refund_order", options=MAY_REFUND
    ),
    "miss": Row("diverged: live recorded live miss", whole("modify_prompt", HALF)),
    "miss, told": Row("diverged: live recorded live miss live", whole("modify_prompt", HALF), {"on_miss": "error"}),
    "miss, not allowed": Row("diverged: live recorded live miss", whole("modify_prompt", HALF), {"on_miss": "live"}),
    "miss, run": Row(
        "diverged: live recorded live live live: refund_order",
        whole("modify_prompt", HALF),
        {"on_miss": "live", "allow_tools": ["refund_order"]},
    ),
    "miss, simulated": Row(
        "diverged: live recorded live simulated live",
        whole("modify_prompt", HALF),
        {"on_miss": "similar,borrow,simulate", "simulator_model": "gpt-4o"},
    ),
    "ignored argument": Row(f"identical: {ALL_LIVE}", whole("modify_prompt", HALF), {"ignore": ["amount"]}),
    "by effects": Row(f"identical: {AS_RECORDED}", options={"by": "effects", "read_only": ["lookup_*"]}),
    "checks": Row(f"identical: {AS_RECORDED}", options={"checks": Checks(called="refund_order")}),
    "step cap counts live calls": Row("identical: recorded recorded recorded recorded live", at(5), {"max_steps": 1}),
    "step cap": Row("diverged: live recorded live recorded", at(1), {"max_steps": 2}),
    "cap on calls": Row("failed: live recorded", at(1), {"max_calls": 1}),
    "cap on cost": Row("failed: recorded recorded", at(3), {"max_cost": 0.00001}),
    "own price": Row("failed: recorded recorded", at(3), {"max_cost": 1, "prices": ["gpt-4o-mini=9000,9000"]}),
    "failed call": Row("failed: live", at(1), {"retries": 0}, (Answer(500, {"error": {"message": "down"}}),)),
    "time-out": Row("failed: live", at(1), {"retries": 0, "timeout": 0.05}, (HANG,)),
    "unknown allowed tool": Row("There is no tool refund_ordr", options={"allow_tools": ["refund_ordr"]}),
    "unknown stub": Row("There is no tool refund", whole("with_tool_stub", "refund", "x"), {"mode": "recorded"}),
    "unknown dropped tool": Row("There is no tool refund", whole("without_tools", "refund")),
    "unknown part": Row("--ignore request:date names no part", options={"ignore": ["request:date"]}),
    "prompt on recorded answers": Row("Recorded answers cannot", whole("modify_prompt", POLICY), {"mode": "recorded"}),
}

# Each with what the user's own code gives instead, and why.
DIFFERENT = {
    "a program pays for nothing until one of its requests differs": (
        Row(f"identical: {ALL_LIVE}", options={"mode": "live"}),
        f"identical: {AS_RECORDED}",
    ),
    "which holds for a stub too": (
        Row("diverged: live recorded live override live", whole("with_tool_stub", "refund_order", "declined")),
        "diverged: recorded recorded recorded override live",
    ),
    "a program must read the new input itself, and this one does not": (
        Row("diverged: live", whole("modify_input", "Hello")),
        "failed: ",
    ),
    "a program brings its own tools": (
        Row(
            "diverged: recorded recorded recorded override stale",
            whole("with_tool_override", "refund_order", lambda order_id, amount: "declined"),
            {"mode": "recorded"},
        ),
        "Your own code brings its tools",
    ),
    "a program's prompt is known only once it is sent": (
        Row("The prompt of agent", whole("replace_in_prompt", "Zenith", "Apex")),
        f"failed: {ALL_LIVE}",
    ),
}


@pytest.fixture(params=["rebuilt", "own code"])
def driver(request):
    return request.param


@pytest.fixture
def outcome(driver, own, model, request):
    own.guard("refund_order", raises=LookupError)  # the class that the program tells the model of

    def run(row):
        live = request.getfixturevalue("live") if row.answers else None
        if live:
            live.answers = list(row.answers)
        try:
            if driver == "own code":
                result = own.rerun(RUN, row.change, **row.options)
            else:
                runs_code = row.options.get("live_tools") or "live" in row.options.get("on_miss", "")
                fork = row.change(from_corpus(RUN)).with_tools(own.support.TOOLS if runs_code else [])
                result = fork.rerun(**row.options)
        except UsageError as error:
            return str(error)
        sources = [step.source for step in result.steps[1:]]
        assert len(live.seen if live else model.requests) == len(result.comparison.paid_calls)
        assert all(row.sent in str(sent) for sent in model.requests)
        return f"{result.verdict}: {' '.join(sources)}" + (f": {' '.join(own.ran)}" if own.ran else "")

    return run


def agrees(outcome, expected):
    return outcome == expected if ": " in expected else outcome.startswith(expected)


@pytest.mark.parametrize("name", SAME)
def test_both_drivers_give_the_same_result(outcome, name):
    found = outcome(SAME[name])
    assert agrees(found, SAME[name].expect), found


@pytest.mark.parametrize("why", DIFFERENT)
def test_the_drivers_differ_only_on_purpose(outcome, driver, why):
    row, for_own_code = DIFFERENT[why]
    found = outcome(row)
    assert agrees(found, row.expect if driver == "rebuilt" else for_own_code), found


def test_the_tables_hold_every_change_and_option():
    rows = [*SAME.values(), *(row for row, _ in DIFFERENT.values())]
    changes = [row.change(from_corpus(RUN)).changes for row in rows]
    changed = {name for name in Changes.__struct_fields__ if any(getattr(each, name) for each in changes)}
    assert changed == set(Changes.__struct_fields__)
    below = {"base_url", "api_key", "say"}
    assert {name for row in rows for name in row.options} | below == set(OptionKeywords.__annotations__)


def test_a_given_endpoint_is_announced_and_gets_the_given_key(driver, own, live):
    live.answers, said = [reply("Done.")], []
    options = {"base_url": f"{live.url}/other", "api_key": "given-key", "say": said.append}
    own.rerun(RUN, at(5), **options) if driver == "own code" else at(5)(from_corpus(RUN)).rerun(**options)
    assert [(seen.headers["authorization"], "/other/" in seen.path) for seen in live.seen] == [
        ("Bearer given-key", True)
    ]
    assert [sentence.startswith(f"Sending model calls to {live.url}/other") for sentence in said] == [True]


def test_a_failed_run_is_resumed(driver, own, live):
    live.answers, run = [reply("All is well.")], "openai-loop-otel/outage"
    result = own.rerun(run, lambda r: r.resume()) if driver == "own code" else from_corpus(run).resume().rerun()
    assert ([step.source for step in result.steps[1:]], result.output) == (
        ["recorded", "recorded", "live"],
        "All is well.",
    )


def test_a_dropped_tool_without_a_guard_is_not_handed_to_the_program(own, live):
    live.answers = list(REFUNDS_ANYWAY)
    own.unguard("refund_order")
    result = own.rerun(RUN, at(3, "without_tools", "refund_order"), allow_tools=["refund_order"], on_miss="error")
    assert (result.verdict, result.steps[-1].source, own.ran) == ("diverged", "miss", [])


@pytest.mark.parametrize(("status", "served"), [(None, 500), (429, 429)])
def test_the_status_of_a_recorded_error_is_never_read_from_its_text(status, served):
    replay = staged(agent(fails("timed out after 450 ms", status=status)))
    assert rerun_callable(replay.fork(), loop).raised.status_code == served


@pytest.mark.parametrize(("last_reply", "output"), [("Refunded.", "[Refunded.]"), ("Declined.", "Declined.")])
def test_a_group_ends_as_recorded_unless_its_last_agent_ends_otherwise(driver, live, last_reply, output):
    (group,) = agent(name="desk", output="[Refunded.]")
    group.beneath = [*agent(says("a refund"), name="triage"), *agent(says("Refunded."), input="a refund")]
    live.answers, fork = [reply(last_reply)], staged([group]).fork_at(4)
    result = rerun_callable(fork, lambda text: loop(loop(text))) if driver == "own code" else fork.rerun()
    assert (result.steps[0].outcome, result.output) == ("answered", output)
