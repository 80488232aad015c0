"""Many reruns under one budget."""

import asyncio

import pytest

from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.scheduler import Scheduler
from tests.support.recordings import agent, says
from tests.support.staged import reply, staged


def test_work_is_drawn_only_when_there_is_room():
    drawn, finished, ahead = [], [], []

    def items():
        for number in range(10):
            drawn.append(number)
            ahead.append(len(drawn) - len(finished))
            yield number

    async def run(number):
        await asyncio.sleep(0)
        finished.append(number)

    asyncio.run(Scheduler(REBUILT_AGENT, Budget(), jobs=3).each(items(), run))
    assert (sorted(finished), max(ahead)) == (list(range(10)), 3)


def test_an_error_in_one_item_cancels_the_others():
    async def run(number):
        if number:
            raise LookupError(number)
        await asyncio.Event().wait()

    with pytest.raises(LookupError):
        asyncio.run(Scheduler(REBUILT_AGENT, Budget(), jobs=2).each(range(2), run))


def test_different_runs_share_a_budget_that_goes_on_after_a_restart(live):
    live.answers, said, verdicts = [reply("Hello.")], [], []
    budget = Budget(max_calls=5, calls=2)
    scheduler = Scheduler.from_options(REBUILT_AGENT, {"say": said.append}, budget=budget)

    async def run(number):
        fork = staged(agent(says("Hello."), input=f"Greeting {number}")).fork()
        verdicts.append((await fork.runner(scheduler, mode="live").run()).verdict)

    asyncio.run(scheduler.each(range(6), run))
    assert sorted(verdicts) == ["failed"] * 3 + ["identical"] * 3
    assert (len(live.seen), budget.calls, budget.exhausted, len(said)) == (3, 5, True, 1)
