import asyncio

import pytest

from spanreplay.agent import Tool
from spanreplay.errors import UsageError
from spanreplay.guard import replayable
from spanreplay.replay import Replay
from spanreplay.replay.rates import Rate, p_value
from tests.support.shop import POLICY, from_corpus, sources


def test_a_change_runs_beside_as_many_controls(shop, model):
    replay, told = shop.record(), []

    repeated = replay.fork_at(3).modify_prompt(POLICY).repeat(5, say=told.append)

    assert len(told) == 1
    assert (repeated.changed_rate, repeated.control_rate) == (Rate(5, 5), Rate(0, 5))
    assert repeated.p_value == pytest.approx(2 / 252)
    assert len(model.requests) == 5 * 1 + 5 * 2
    assert len(replay.store.children(replay.trace_id)) == 10


def test_an_edited_result_is_no_decision(shop):
    repeated = shop.record().fork().modify_state(2, result="lost in the post").repeat(2)

    assert [run.verdict for run in repeated.changed] == ["diverged"] * 2
    assert (repeated.changed_rate, repeated.p_value) == (Rate(0, 2), 1)


def test_a_supplied_definition_has_controls_with_the_recorded_one(shop, model):
    stricter = Tool.from_function(shop.refund_order, description="Never after 30 days.")
    fork = shop.record().fork().with_tools(stricter)

    repeated = fork.repeat(1)

    offered = [run.steps[1].request.tools[1].description for run in (*repeated.changed, *repeated.controls)]
    assert offered == ["Never after 30 days.", shop.refund_order.__doc__]
    assert "No model saw the supplied definition of refund_order" in fork.rerun().notices[0]


def test_repeats_run_concurrently(shop):
    arrived = asyncio.Barrier(3)

    @replayable(replay_class="read_only")
    async def lookup_order(order_id: str) -> str:
        await asyncio.wait_for(arrived.wait(), 30)
        return "found"

    repeated = shop.record().fork().with_tools(lookup_order).repeat(3, live_tools=True)

    assert ([run.steps[2].result for run in repeated.changed], repeated.controls) == (["found"] * 3, ())


def test_failed_runs_count_for_neither_side(model):
    repeated = from_corpus("pydantic-ai/outage").fork_at(3).modify_prompt(POLICY).repeat(2, retries=0)
    assert repeated.to_dict()["changed"] | {"runs": []} == {
        "verdicts": {"failed": 2},
        "effects": {"unknown": 2},
        "substitutes": 0,
        "decided_otherwise": 0,
        "tested": 0,
        "rate": None,
        "interval": [0, 1],
        "runs": [],
    }


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda fork: fork.repeat(2, live_tools=True, allow_tools=["refund_order"]), "refund_order may have side"),
        (
            lambda fork: fork.with_tool_override("refund_order", lambda **_: "ok").repeat(2),
            "refund_order may have side",
        ),
        (lambda fork: fork.repeat(2, mode="recorded"), "the same every time"),
        (lambda fork: fork.repeat(0), "once or more"),
    ],
)
def test_what_is_not_repeated(shop, model, attempt, words):
    with pytest.raises(UsageError, match=words):
        attempt(shop.record().fork().with_tools(shop.tools))
    assert (shop.ran, model.requests) == ({}, [])


@pytest.mark.parametrize(
    ("rate", "interval"), [(Rate(0, 10), (0, 0.2775)), (Rate(8, 10), (0.4902, 0.9433)), (Rate(20, 20), (0.8389, 1))]
)
def test_wilson_intervals(rate, interval):
    assert rate.interval == pytest.approx(interval, abs=1e-4)


def test_fishers_exact_test():
    assert p_value(Rate(1, 10), Rate(11, 14)) == pytest.approx(0.002759, abs=1e-6)
    assert p_value(Rate(3, 5), Rate(3, 5)) == 1


def test_the_cap_stops_before_the_call_that_could_pass_it(model):
    replay = from_corpus("pydantic-ai/long")

    result = replay.rerun(mode="live", max_cost=0.002)

    assert (result.verdict, set(sources(result, "llm"))) == ("failed", {"live"})
    assert "--max-cost" in result.error
    assert 0 < len(model.requests) < len(replay.recording.model_steps)
    assert 0.001 < result.comparison.spent <= 0.002
    assert len(result.comparison.live_calls) == len(model.requests)


def test_concurrent_runs_share_one_cap(model):
    repeated = from_corpus("pydantic-ai/refund").fork_at(3).modify_prompt(POLICY).repeat(10, max_cost=0.001)

    runs = (*repeated.changed, *repeated.controls)
    assert 0 < sum(run.comparison.spent for run in runs) <= 0.001
    assert {"failed"} < {run.verdict for run in runs}


def test_a_cap_bounds_a_reply_that_had_no_bound(model):
    result = from_corpus("openai-loop-otel/refund").fork_at(5).rerun(max_cost=1)
    assert model.requests[0]["max_completion_tokens"] == 4096
    assert "capped at 4096" in result.notices[0]


def test_no_cap_can_be_kept_without_a_price(model):
    with pytest.raises(UsageError, match="price of house-model is unknown"):
        from_corpus("pydantic-ai/refund").fork().modify_config(model="house-model").rerun(max_cost=1)
    assert model.requests == []


def test_a_cancelled_rerun_stores_what_ran(shop):
    replay, told = shop.record(), []

    async def cancel_in_the_second_tool():
        async def refund_order(**_):
            task.cancel()
            await asyncio.sleep(30)

        task = asyncio.create_task(
            replay.fork().with_tool_override("refund_order", refund_order).arerun(say=told.append)
        )
        await asyncio.wait([task])
        return task

    assert asyncio.run(cancel_in_the_second_tool()).cancelled()
    (child,) = replay.store.children(replay.trace_id)
    stored = Replay.load(child).recording
    assert [step.kind for step in stored.steps] == ["agent", "llm", "tool", "llm", "tool"]
    assert (stored.lineage.failure, told[-1]) == ("Interrupted.", f"Interrupted. What ran is stored as {child}.")
