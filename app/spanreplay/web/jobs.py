"""Reruns that the console has started, each in a thread of its own, all under one cap on cost."""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from urllib.parse import urlencode

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.providers.client import RetryWait
from spanreplay.recording import Step
from spanreplay.recording.conversation import TurnStep, turns_of
from spanreplay.replay import Fork
from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.conversations.result import AnyResult
from spanreplay.replay.conversations.runner import ConversationRunner
from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.budget import Budget, UnknownPriceError
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.engine.scheduler import BackgroundRerun, Scheduler
from spanreplay.replay.options import OptionKeywords
from spanreplay.store import UnknownTraceError
from spanreplay.web.live_budget import LiveBudget

MOST_AT_ONCE = 4
_REMEMBERED = 100
ANY_KEY = "none"

log = logging.getLogger("spanreplay.web")


class LiveOffError(UsageError):
    def __init__(self) -> None:
        super().__init__(
            "Live reruns spend this service's keys, so they are off. To allow them under a cap, start it with "
            "`spanreplay serve --live-budget 5`. Or run the command on your own keys."
        )


class NoPriceError(UsageError):
    def __init__(self, model: str | None) -> None:
        super().__init__(
            f"The price of {model} is unknown, so the console cannot keep its cap. Run the command on your own keys, "
            f"or start the service with `spanreplay serve --price {model}=IN,OUT`."
        )


class RerunJob:
    """A rerun in the background, and what the pages show of it."""

    def __init__(
        self, fork: AnyFork, options: OptionKeywords, edits: Mapping[str, str], started_by: str | None
    ) -> None:
        self.id = secrets.token_hex(8)
        self.turn: int | None
        if isinstance(fork, Fork):
            self.turn, self.step, self.changes = None, fork.at or 0, fork.changes.described
        else:
            self.turn, self.step = fork.at or (1, 0)
            self.changes = (
                *fork.changes.described,
                *(words for edit in fork.edits.values() for words in edit.described),
            )
        forked = turns_of(fork.subject)[(self.turn or 1) - 1]
        self.original_id = forked.trace_id
        self.agent = forked.agent_of(forked.steps[self.step]).name
        self.mode = options.get("mode")
        self.started_by = started_by  # a token's name
        self.edits = edits  # to fill the form again
        self.started_ns = time.time_ns()
        self.messages: list[str] = []
        self.stored_as: str | None = None  # of a conversation, its first turn
        self.problem: str | None = None
        self.done = threading.Event()
        self._store = fork.store
        self._declared = {"read_only": options.get("read_only", ()), "ignore": options.get("ignore", ())}
        self._rerun: BackgroundRerun | None = None

    @property
    def url(self) -> str:
        return f"/reruns/{self.id}"

    @property
    def address(self) -> str:
        return str(TurnStep(self.turn, self.step) if self.turn else self.step)

    @property
    def edit_url(self) -> str:
        return f"/runs/{self.original_id}/steps/{self.step}/fork?again={self.id}"

    @property
    def comparison_url(self) -> str:
        """The stored rerun beside its original, under the form's declarations, which a trace does not hold."""
        query = urlencode({name: " ".join(patterns) for name, patterns in self._declared.items() if patterns})
        path = f"/conversations/{self.original_id}/compare" if self.turn else f"/compare/{self.original_id}"
        return f"{path}/{self.stored_as}{query and '?'}{query}"

    @property
    def elapsed_ns(self) -> int:
        return time.time_ns() - self.started_ns

    def follow(self, rerun: BackgroundRerun) -> None:
        self._rerun = rerun
        rerun.outcome.add_done_callback(lambda outcome: self._finish(outcome, rerun.trace_id))

    def steps(self) -> tuple[Step, ...]:
        """Return what has run so far. A step that is under way has no end yet."""
        return rerun.steps() if (rerun := self._rerun) else ()

    def turn_under_way(self) -> int | None:
        return rerun.turn() if (rerun := self._rerun) else None

    def retry_wait(self) -> RetryWait | None:
        return rerun.retry_wait() if (rerun := self._rerun) else None

    def stop(self) -> None:
        if rerun := self._rerun:
            rerun.stop()

    def _finish(self, outcome: Future[AnyResult | None], trace_id: str) -> None:
        try:
            if (result := outcome.result()) is None:
                self._note_stopped(trace_id)
            elif result.stored:
                self.stored_as = trace_id
            else:
                self.problem = next(turn.store_refusal for turn in result.turns if not turn.stored)
        except SpanreplayError as error:
            self.problem = str(error)
        except Exception:
            log.exception("a rerun of %s failed", self.original_id)
            self.problem = "The rerun met a fault in spanreplay. The service's log has it."
        finally:
            self._rerun = None
            self.done.set()

    def _note_stopped(self, trace_id: str) -> None:
        try:
            self.stored_as = self._store.resolve(trace_id) if self._store else None
        except UnknownTraceError:  # no step had run, or the last message says why the store refused it
            self.problem = self.messages.pop() if self.messages else "It was stopped before its first step."


class RerunJobs:
    """The console's reruns. It supplies no tool code and allows no hosted tool, so no tool can run."""

    def __init__(self, budget: LiveBudget | None, model_url: str | None, prices: tuple[str, ...] = ()) -> None:
        self.budget = budget
        self.model_url = model_url
        self.prices = prices
        self._scheduler = Scheduler(REBUILT_AGENT, self.budget or Budget(max_calls=0), jobs=MOST_AT_ONCE)
        self._jobs: dict[str, RerunJob] = {}
        self._lock = threading.Lock()

    def check(self, fork: AnyFork, options: OptionKeywords) -> str | None:
        """Raise what would refuse the rerun. For a live one, return where its first call would go."""
        runner = _at_the_fork(self._runner(fork, options, lambda _: None))
        self._scheduler.require_room()
        if not runner.plan.live:
            return None
        destination = runner.model.first_destination()
        where = f"{destination.provider.endpoint} ({destination.model})"
        return f"{where}, and simulates tools with {runner.simulator.destination.model}" if runner.simulator else where

    def start(
        self, fork: AnyFork, options: OptionKeywords, edits: Mapping[str, str], started_by: str | None
    ) -> RerunJob:
        job = RerunJob(fork, options, edits, started_by)
        job.follow(self._scheduler.start(self._runner(fork, options, job.messages.append)))
        with self._lock:
            finished = [key for key, other in self._jobs.items() if other.done.is_set()]
            for key in finished[:-_REMEMBERED]:
                del self._jobs[key]
            self._jobs[job.id] = job
        return job

    def job(self, job_id: str) -> RerunJob | None:
        return self._jobs.get(job_id)

    def under_way(self, original_id: str | None = None) -> list[RerunJob]:
        """List the reruns that have not ended, oldest first: all, or those of one run."""
        jobs = list(self._jobs.values())
        return [job for job in jobs if not job.done.is_set() and original_id in (None, job.original_id)]

    def job_that_made(self, trace_id: str) -> RerunJob | None:
        return next((job for job in list(self._jobs.values()) if job.stored_as == trace_id), None)

    def close(self) -> None:
        self._scheduler.close()

    def _runner(
        self, fork: AnyFork, options: OptionKeywords, say: Callable[[str], None]
    ) -> Runner | ConversationRunner:
        ours: OptionKeywords = {"say": say, "base_url": self.model_url, "api_key": self.model_url and ANY_KEY}
        ours["prices"] = self.prices
        live = fork.plan(**(options | ours)).mode != "recorded"
        if live and self.budget is None:
            raise LiveOffError
        try:
            runner = fork.runner(self._scheduler, **(options | ours))
        except UnknownPriceError as error:
            raise NoPriceError(error.model) from None
        if live and self.budget:
            self.budget.require_room(_at_the_fork(runner).model.first_call())
        return runner


def _at_the_fork(runner: Runner | ConversationRunner) -> Runner:
    return runner if isinstance(runner, Runner) else runner.turns[runner.plan.first_rerun - 1]
