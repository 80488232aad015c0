"""Reruns that the console has started, each in a thread of its own, all under one cap on cost."""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.recording import Step
from spanreplay.replay import Fork, RerunResult
from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.engine.scheduler import BackgroundRerun, Scheduler
from spanreplay.replay.options import OptionKeywords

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


class RerunJob:
    """A rerun in the background, and what the pages show of it."""

    def __init__(self, fork: Fork, options: OptionKeywords, edits: Mapping[str, str]) -> None:
        self.id = secrets.token_hex(8)
        self.original_id = fork.recording.trace_id
        self.step = fork.at or 0
        self.read_only = options.get("read_only", ())  # for the comparison, since a trace declares nothing
        self.edits = edits  # to fill the form again
        self.started_ns = time.time_ns()
        self.messages: list[str] = []
        self.stored_as: str | None = None
        self.problem: str | None = None
        self.done = threading.Event()
        self._rerun: BackgroundRerun | None = None

    def follow(self, rerun: BackgroundRerun) -> None:
        self._rerun = rerun
        rerun.outcome.add_done_callback(self._finish)

    def steps(self) -> tuple[Step, ...]:
        """Return what has run so far. A step that is under way has no end yet."""
        return rerun.steps() if (rerun := self._rerun) else ()

    def stop(self) -> None:
        if rerun := self._rerun:
            rerun.stop()

    def _finish(self, outcome: Future[RerunResult | None]) -> None:
        try:
            if (result := outcome.result()) is None:
                self.problem = self.messages.pop() if self.messages else "Interrupted."
            elif result.stored:
                self.stored_as = result.trace_id
            else:
                self.problem = result.store_refusal
        except SpanreplayError as error:
            self.problem = str(error)
        except Exception:
            log.exception("a rerun of %s failed", self.original_id)
            self.problem = "The rerun met a fault in spanreplay. The service's log has it."
        finally:
            self._rerun = None
            self.done.set()


class RerunJobs:
    """The console's reruns. It supplies no tool code and allows no hosted tool, so no tool can run."""

    def __init__(self, live_budget: float | None, model_url: str | None, prices: tuple[str, ...] = ()) -> None:
        self.budget = None if live_budget is None else Budget(live_budget, "--live-budget")
        self.model_url = model_url
        self.prices = prices
        self._scheduler = Scheduler(REBUILT_AGENT, self.budget or Budget(max_calls=0), jobs=MOST_AT_ONCE)
        self._jobs: dict[str, RerunJob] = {}
        self._lock = threading.Lock()

    def check(self, fork: Fork, options: OptionKeywords) -> str | None:
        """Raise what would refuse the rerun. For a live one, return where its first call would go."""
        runner = self._runner(fork, options, lambda _: None)
        if not runner.plan.live:
            return None
        destination = runner.model.first_destination()
        where = f"{destination.provider.endpoint} ({destination.model})"
        return f"{where}, and simulates tools with {runner.simulator.destination.model}" if runner.simulator else where

    def start(self, fork: Fork, options: OptionKeywords, edits: Mapping[str, str]) -> RerunJob:
        job = RerunJob(fork, options, edits)
        job.follow(self._scheduler.start(self._runner(fork, options, job.messages.append)))
        with self._lock:
            finished = [key for key, other in self._jobs.items() if other.done.is_set()]
            for key in finished[:-_REMEMBERED]:
                del self._jobs[key]
            self._jobs[job.id] = job
        return job

    def job(self, job_id: str) -> RerunJob | None:
        return self._jobs.get(job_id)

    def job_that_made(self, trace_id: str) -> RerunJob | None:
        return next((job for job in list(self._jobs.values()) if job.stored_as == trace_id), None)

    def close(self) -> None:
        self._scheduler.close()

    def _runner(self, fork: Fork, options: OptionKeywords, say: Callable[[str], None]) -> Runner:
        ours: OptionKeywords = {"say": say, "base_url": self.model_url, "api_key": self.model_url and ANY_KEY}
        ours["prices"] = self.prices
        plan = fork.plan(**(options | ours))
        if plan.live and self.budget is None:
            raise LiveOffError
        return self._scheduler.runner(plan, fork.store)
