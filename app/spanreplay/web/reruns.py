"""Reruns that the console has started, each in a thread of its own, all under one cap on cost."""

from __future__ import annotations

import asyncio
import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.recording import Step
from spanreplay.replay import Fork
from spanreplay.replay.drivers.rebuilt.driver import Rerun
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.live_model import LiveModel
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.plan import Plan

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


class Job:
    """Its own thread writes these fields, and pages read them."""

    def __init__(self, original_id: str, step: int, edits: Mapping[str, str]) -> None:
        self.id = secrets.token_hex(8)
        self.original_id, self.step = original_id, step
        self.edits = edits  # to fill the form again
        self.started_ns = time.time_ns()
        self.said: list[str] = []
        self.stored_as: str | None = None
        self.notices: tuple[str, ...] = ()
        self.problem: str | None = None
        self.done = threading.Event()
        self._stopping = threading.Event()
        self._rerun: Rerun | None = None

    def steps(self) -> tuple[Step, ...]:
        """What has run so far. A step under way has no end yet, or still its original's."""
        return rerun.recording().steps if (rerun := self._rerun) else ()

    def stop(self) -> None:
        self._stopping.set()

    def carry_out(self, runner: Runner) -> None:
        try:
            asyncio.run(self._until_stopped(runner))
        except asyncio.CancelledError:
            self.problem = self.said.pop() if self.said else "Interrupted."  # it says where what ran is stored
        except SpanreplayError as error:
            self.problem = str(error)
        except Exception:
            log.exception("a rerun of %s failed", self.original_id)
            self.problem = "The rerun met a fault in spanreplay. The service's log has it."
        finally:
            self._rerun = None
            self.done.set()

    async def _until_stopped(self, runner: Runner) -> None:
        running = asyncio.create_task(runner.run(self._watch))
        while not (running.done() or self._stopping.is_set()):
            await asyncio.wait([running], timeout=0.05)
        running.cancel()
        result = await running
        self.notices = result.notices
        if result.stored:
            self.stored_as = result.trace_id
        else:
            self.problem = result.notices[-1]

    def _watch(self, rerun: Rerun) -> None:
        self._rerun = rerun


class Reruns:
    """No tool code is ever supplied, and no hosted tool allowed, so none can run."""

    def __init__(self, live_budget: float | None, model_url: str | None) -> None:
        self.budget = None if live_budget is None else Budget(live_budget, "--live-budget")
        self.model_url = model_url
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()
        self._closed = False

    def check(self, fork: Fork, options: OptionKeywords) -> str | None:
        """Raise what would refuse the rerun. For a live one, gives where its first call would go."""
        plan = self._plan(fork, options, lambda _: None)
        if not plan.live:
            return None
        model = LiveModel(plan, self.budget)
        model.check()
        destination = model.first_destination()
        return f"{destination.provider.endpoint} ({destination.model})"

    def start(self, fork: Fork, options: OptionKeywords, edits: Mapping[str, str]) -> Job:
        job = Job(fork.recording.trace_id, fork.at or 0, edits)
        runner = Runner(self._plan(fork, options, job.said.append), fork.store, self.budget)
        with self._lock:
            finished = [key for key, other in self._jobs.items() if other.done.is_set()]
            if self._closed:
                raise SpanreplayError("The service is stopping. Try again once it is back.")
            if len(self._jobs) - len(finished) >= MOST_AT_ONCE:
                raise SpanreplayError(f"{MOST_AT_ONCE} reruns are under way already. Try again when one has ended.")
            for key in finished[:-_REMEMBERED]:
                del self._jobs[key]
            threading.Thread(target=job.carry_out, args=(runner,), name="spanreplay-rerun", daemon=True).start()
            self._jobs[job.id] = job
        return job

    def job(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def job_that_made(self, trace_id: str) -> Job | None:
        return next((job for job in list(self._jobs.values()) if job.stored_as == trace_id), None)

    def close(self) -> None:
        """Stop those under way, and wait until what they have paid for is stored."""
        with self._lock:
            self._closed = True
        for job in self._jobs.values():
            job.stop()
        for job in self._jobs.values():
            job.done.wait()

    def _plan(self, fork: Fork, options: OptionKeywords, say: Callable[[str], None]) -> Plan:
        ours: OptionKeywords = {"say": say, "base_url": self.model_url, "api_key": self.model_url and ANY_KEY}
        plan = fork.plan(**(options | ours))
        if plan.live and self.budget is None:
            raise LiveOffError
        return plan
