"""Running periodic jobs in background threads, without starving the requests."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from spanreplay.errors import SpanreplayError

log = logging.getLogger("spanreplay.service")

FIRST_STEP_WITHIN_SECONDS = 60  # or a service that restarts often would never reach a rare job
BUSY = 0.5  # of a core
SHARE_WHEN_BUSY = 0.03
LONGEST_REST_WHEN_BUSY_SECONDS = 30


@dataclass(frozen=True)
class PeriodicJob:
    name: str
    every: float  # seconds of rest after a step that found nothing to do, or failed
    step: Callable[[], int]  # does one short batch, and returns how much that was
    interrupt: Callable[[], None] | None = None  # for a step that is not short, which then gets a thread of its own


class NextStep(NamedTuple):
    at: datetime

    @property
    def under_way(self) -> bool:
        return self.at <= datetime.now(UTC)


class Schedule:
    """When each job's next step is due."""

    def __init__(self, jobs: Sequence[PeriodicJob]) -> None:
        self.due = {job: time.monotonic() + min(job.every, FIRST_STEP_WITHIN_SECONDS) for job in jobs}

    def next_step(self, name: str) -> NextStep | None:
        """Return None if no job has that name."""
        waits = [due - time.monotonic() for job, due in self.due.items() if job.name == name]
        return NextStep(datetime.now(UTC) + timedelta(seconds=min(waits))) if waits else None


@contextmanager
def running(jobs: Sequence[PeriodicJob]) -> Iterator[Schedule]:
    """Run the jobs inside a `with` block. Short ones share a thread, which limits what they cost ingest."""
    stopped, schedule = threading.Event(), Schedule(jobs)
    groups = [[job for job in jobs if not job.interrupt], *([job] for job in jobs if job.interrupt)]
    threads = [
        threading.Thread(target=_take_turns, args=(group, schedule.due, stopped), name="spanreplay-jobs", daemon=True)
        for group in groups
    ]
    for thread in threads:
        thread.start()
    try:
        yield schedule
    finally:
        stopped.set()
        for job in jobs:
            if job.interrupt:
                job.interrupt()
        for thread in threads:
            thread.join()


def _take_turns(jobs: Sequence[PeriodicJob], due: dict[PeriodicJob, float], stopped: threading.Event) -> None:
    while jobs:
        job = min(jobs, key=due.__getitem__)
        if stopped.wait(max(due[job] - time.monotonic(), 0)):
            return
        rest = rest_after_step(job)
        due[job] = time.monotonic() + rest


def rest_after_step(job: PeriodicJob) -> float:
    """Run one step and return the seconds to rest, which are more while other threads need the interpreter."""
    clocks = (time.monotonic, time.thread_time, time.process_time)
    before = [clock() for clock in clocks]
    if not _step(job):
        return job.every
    elapsed, own, everyone = (clock() - start for clock, start in zip(clocks, before, strict=True))
    return min(elapsed / SHARE_WHEN_BUSY, LONGEST_REST_WHEN_BUSY_SECONDS) if everyone - own > BUSY * elapsed else 0


def _step(job: PeriodicJob) -> int:
    try:
        return job.step()
    except Exception as error:
        unexpected = not isinstance(error, SpanreplayError)
        log.warning("%s failed, and will be tried again: %s", job.name, error, exc_info=unexpected)
        return 0
