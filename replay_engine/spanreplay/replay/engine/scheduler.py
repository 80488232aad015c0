"""The scheduler: many reruns on one driver, under one budget, a limited number at a time."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from typing import Any, Protocol, TypeVar

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.providers.client import RetryWait
from spanreplay.recording import Step
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Driver, Rerun, Runner
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import Plan
from spanreplay.store import Store

CONCURRENCY = 8

Work = TypeVar("Work")


class RerunState(Protocol):
    """The state of a run's rerun, or of a conversation's."""

    @property
    def under_way(self) -> Rerun | None: ...


class BackgroundRunner(Protocol):
    """The runner of a run, or of a conversation. `run` takes what `new_rerun` gave."""

    def new_rerun(self) -> RerunState: ...

    async def run(self, rerun: Any = None) -> Any: ...


class SchedulerFullError(SpanreplayError):
    """The limit on background reruns has been reached."""


class Scheduler:
    """Runs reruns under one budget. A single replay, a repeat, a suite and the console each have one."""

    def __init__(
        self,
        driver: Driver,
        budget: Budget,
        *,
        jobs: int | None = None,
        say: Callable[[str], None] | None = None,
        experiment: str | None = None,
    ) -> None:
        """`say` replaces that of each plan, and is told each sentence once. Reruns are marked with `experiment`."""
        if jobs is not None and jobs < 1:
            raise UsageError(f"At least one rerun must run at a time, not {jobs}.")
        self.driver = driver
        self.budget = budget
        self.at_a_time = driver.at_a_time(jobs)
        self._experiment = experiment
        self._say = cache(say) if say else None
        self._in_background: list[BackgroundRerun] = []
        self._lock = threading.Lock()
        self._closed = False

    @classmethod
    def from_options(
        cls, driver: Driver, options: OptionKeywords, *, budget: Budget | None = None, jobs: int | None = None
    ) -> Scheduler:
        """Make one whose reruns share the options' `max_cost` and `max_calls`, or else an existing `budget`."""
        checked = Options(**options)
        budget = budget or Budget(checked.max_cost, max_calls=checked.max_calls)
        return cls(driver, budget, jobs=jobs, say=checked.say)

    def with_driver(self, driver: Driver) -> Scheduler:
        """Return one that plans reruns for another driver, under the same budget."""
        other = Scheduler(driver, self.budget, experiment=self._experiment)
        other._say = self._say
        return other

    def runner(self, plan: Plan, store: Store | None) -> Runner:
        """Check a plan against this budget, and return what runs it."""
        if self._say:
            plan = replace(plan, options=replace(plan.options, say=self._say))
        if self._experiment:
            plan = replace(plan, experiment=self._experiment)
        return Runner(plan, store, self.driver, self.budget)

    async def each(self, items: Iterable[Work], run: Callable[[Work], Awaitable[object]]) -> None:
        """Await `run(item)` for every item, starting them in order, `at_a_time` at once.

        Items are drawn only when there is room and no result is kept, so a batch may be long, may skip what an
        earlier one finished, and may stop early. An exception cancels the others, which store what they ran.
        """
        waiting = iter(items)

        async def work() -> None:
            for item in waiting:
                await run(item)
                await asyncio.sleep(0)  # a recorded rerun never waits, and would not notice Ctrl-C

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(self.at_a_time):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def start(self, runner: BackgroundRunner) -> BackgroundRerun:
        """Start a rerun in a thread of its own, or refuse it if `at_a_time` are under way."""
        with self._lock:
            self.require_room()
            started = BackgroundRerun(runner)
            self._in_background = [*(other for other in self._in_background if not other.outcome.done()), started]
        return started

    def require_room(self) -> None:
        """Raise if `start` would refuse another rerun now."""
        if self._closed:
            raise SpanreplayError("The service is stopping. Try again once it is back.")
        if sum(not other.outcome.done() for other in self._in_background) >= self.at_a_time:
            raise SchedulerFullError(f"{self.at_a_time} reruns are under way already. Try again when one has ended.")

    def close(self) -> None:
        """Stop the reruns in the background, and wait until what they have paid for is stored."""
        with self._lock:
            self._closed = True
        for rerun in self._in_background:
            rerun.stop()
        for rerun in self._in_background:
            rerun.outcome.exception()


class BackgroundRerun:
    """A rerun in a thread of its own, which other threads can watch and stop."""

    def __init__(self, runner: BackgroundRunner) -> None:
        self.outcome: Future[Any] = Future()  # the runner's result, or None if it was stopped
        self._rerun: RerunState | None = runner.new_rerun()
        assert self._under_way is not None
        self.trace_id = self._under_way.builder.trace_id  # of a conversation, that of its first turn
        self._stopping = threading.Event()
        threading.Thread(target=self._carry_out, args=(runner,), name="spanreplay-rerun", daemon=True).start()

    @property
    def _under_way(self) -> Rerun | None:
        return rerun.under_way if (rerun := self._rerun) else None

    def turn(self) -> int | None:
        """Return the number of the conversation's turn that is under way."""
        return rerun.turn.number if (rerun := self._under_way) and rerun.turn else None

    def steps(self) -> tuple[Step, ...]:
        """Return what has run so far of the run or turn, until the rerun has ended."""
        return rerun.builder.recording().steps if (rerun := self._under_way) else ()

    def retry_wait(self) -> RetryWait | None:
        """Return the last pause of the live call that is under way, if it has had one."""
        return rerun.findings.retry_wait if (rerun := self._under_way) else None

    def stop(self) -> None:
        self._stopping.set()

    def _carry_out(self, runner: BackgroundRunner) -> None:
        try:
            self.outcome.set_result(asyncio.run(self._until_stopped(runner)))
        except asyncio.CancelledError:
            self.outcome.set_result(None)
        except Exception as error:
            self.outcome.set_exception(error)
        finally:
            self._rerun = None

    async def _until_stopped(self, runner: BackgroundRunner) -> Any:
        running = asyncio.create_task(runner.run(self._rerun))
        while not (running.done() or self._stopping.is_set()):
            await asyncio.wait([running], timeout=0.05)
        running.cancel()
        return await running
