"""Nothing on the wire says which agent is asking: chains, handoffs, and agents side by side."""

import pytest

from spanreplay.guard import replayable
from spanreplay.replay.drivers.gateway import rerun_callable
from tests.support.own_code import loop, why
from tests.support.recordings import agent, asks, call, says
from tests.support.shop import sources
from tests.support.staged import staged

CHAIN = staged(agent(says("a refund"), name="triage"), agent(says("Refunded."), input="a refund"))


def test_a_chain_is_rerun_whole():
    result = rerun_callable(CHAIN.fork(), lambda text: loop(loop(text)))
    assert (result.verdict, result.returned) == ("identical", "Refunded.")


@pytest.mark.parametrize(
    ("program", "step", "reason"),
    [
        (lambda text: loop(loop(text).upper()), 3, "A REFUND"),
        (loop, 2, "without making the recorded call of step 3"),
        (lambda text: loop(loop(loop(text))), 4, "a model call that the recording lacks"),
    ],
)
def test_a_link_that_is_changed_dropped_or_added_is_caught(program, step, reason):
    result = rerun_callable(CHAIN.fork(), program)
    assert (result.verdict, result.diverged_at, reason in why(result)) == ("diverged", step, True), why(result)


def test_a_fork_in_a_chain_carries_its_answer_to_the_next_agent(model):
    result = rerun_callable(CHAIN.fork_at(1), lambda text: loop(loop(text)))
    assert (sources(result, "llm"), result.returned) == (["live", "live"], "You said: You said: Help me.")


def test_a_fork_in_a_later_agent_pays_nothing_for_the_earlier(model):
    result = rerun_callable(CHAIN.fork_at(3), lambda text: loop(loop(text)))
    assert (sources(result, "llm"), len(model.requests)) == (["recorded", "live"], 1)


def test_sub_agents_side_by_side_are_told_apart():
    def helper(city):
        inner = agent(asks(call("weather", city=city, result=f"fog in {city}")), says(city.upper()), input=city)
        return call("helper", city=city, result=city.upper(), beneath=inner)

    weather = replayable(name="weather")(lambda city: pytest.fail("it ran"))
    replay = staged(agent(asks(*map(helper, ("Bern", "Lima", "Oslo"))), says("Done.")))

    def program(text):
        return loop(text, helper=lambda city: loop(city, weather=weather))

    result = rerun_callable(replay.fork(), program, allow_tools=["helper"])
    assert (result.verdict, result.tested.requests_matched) == ("identical", 8), why(result)


@pytest.mark.parametrize("guarded", [False, True])
def test_a_handoff_needs_no_guard_and_heeds_one(guarded):
    transfer = replayable(name="transfer_to_billing")(lambda: pytest.fail("it ran")) if guarded else lambda: "ok"
    handoff = call("transfer_to_billing", result="ok", handoff=True)
    replay = staged(agent(asks(handoff), outcome="handed_off"), agent(says("Billed."), name="billing"))
    result = rerun_callable(replay.fork(), lambda text: loop(text, transfer_to_billing=transfer))
    assert (result.verdict, result.returned) == ("identical", "Billed."), why(result)


def test_a_tool_that_is_only_named_like_a_handoff_needs_one():
    replay = staged(agent(asks(call("transfer_to_account")), says("Paid.")))
    result = rerun_callable(replay.fork(), lambda text: loop(text, transfer_to_account=pytest.fail))
    assert "transfer_to_account, which has no guard" in result.error


@pytest.mark.parametrize("name", ["transfer_to_account", "refund_billing"])
def test_a_call_after_which_another_agent_went_on_is_not_taken_for_a_mere_handoff(name):
    replay = staged(agent(asks(call(name, handoff=True)), outcome="handed_off"), agent(says("Paid."), name="billing"))
    ran = []

    def program(text):
        return loop(text, **{name: lambda: ran.append(name) or "ok"})

    assert (f"--allow-tool {name}" in rerun_callable(replay.fork(), program).error, ran) == (True, [])
    assert (rerun_callable(replay.fork(), program, allow_tools=[name]).verdict, ran) == ("identical", [name])
