"""Work that the service does between requests. To add some, add a `Job` to `upkeep`."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.retention import Progress, Retention, SweepRunningError
from spanreplay.store.sql.store import SqlStore
from spanreplay.text.counting import counted
from spanreplay.text.units import format_size, parse_duration

log = logging.getLogger("spanreplay.service")

FIRST_STEP_WITHIN_SECONDS = 60  # or a service that restarts often would never reach a rare job
BUSY = 0.5  # of a core
SHARE_WHEN_BUSY = 0.03
LONGEST_REST_WHEN_BUSY_SECONDS = 30
DIGESTS_A_STEP = 50


@dataclass(frozen=True)
class Job:
    name: str
    every: float  # seconds of rest after a step that found nothing to do, or failed
    step: Callable[[], int]  # does one short batch, and returns how much that was
    interrupt: Callable[[], None] | None = None  # for a step that is not short, which then gets a thread of its own


class _ServiceStopping(BaseException):
    """To a sweep, what Ctrl-C is to a command."""


def upkeep(store: SqlStore, *, sweep_every: timedelta | None = None) -> list[Job]:
    untidy = False  # either job leaves free pages or a long log behind

    def digest() -> int:
        from spanreplay.catalog.digests import DIGESTER  # the readers need not delay the start

        nonlocal untidy
        digested = store.digest_quiet(DIGESTER, limit=DIGESTS_A_STEP)
        untidy = untidy or digested > 0
        return digested

    def compact() -> int:
        nonlocal untidy
        compacted = store.compact_quiet()
        if untidy and not compacted:
            store.database.reclaim()
        untidy = compacted > 0
        return compacted

    sweeps = [_sweeping(store, sweep_every)] if sweep_every else []
    return [Job("digests", 5, digest), Job("compaction", 15, compact), *sweeps]


def sweep_interval(text: str) -> timedelta | None:
    """None for `off`."""
    if text.strip().lower() in ("off", "never", "0"):
        return None
    try:
        return parse_duration(text, m_is_minutes=True) or None
    except UsageError as error:
        raise UsageError(f"--sweep-every: {error} To sweep only on request, give off.") from None


def _sweeping(store: SqlStore, every: timedelta) -> Job:
    stopping = threading.Event()

    def stop_if_told(_: Progress) -> None:
        if stopping.is_set():
            raise _ServiceStopping

    def sweep() -> int:
        from spanreplay.catalog.digests import DIGESTER

        retention = Retention(store, DIGESTER)
        with suppress(_ServiceStopping, SweepRunningError):
            if retention.has_work():
                done = retention.sweep(stop_if_told, scheduled=True)
                if done.traces:
                    log.info(
                        "swept %s, %s, in %.1f s", counted(done.traces, "trace"), format_size(done.bytes), done.seconds
                    )
                for warning in done.warnings:
                    log.warning("%s", warning)
        return 0

    return Job("retention", min(every.total_seconds(), threading.TIMEOUT_MAX), sweep, stopping.set)


@contextmanager
def running(jobs: Sequence[Job]) -> Iterator[None]:
    """Short jobs take turns in one thread, so that together they cost ingest no more than one of them."""
    stopped = threading.Event()
    teams = [[job for job in jobs if not job.interrupt], *([job] for job in jobs if job.interrupt)]
    threads = [
        threading.Thread(target=_take_turns, args=(team, stopped), name="spanreplay-jobs", daemon=True)
        for team in teams
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopped.set()
        for job in jobs:
            if job.interrupt:
                job.interrupt()
        for thread in threads:
            thread.join()


def _take_turns(jobs: Sequence[Job], stopped: threading.Event) -> None:
    due = {job: time.monotonic() + min(job.every, FIRST_STEP_WITHIN_SECONDS) for job in jobs}
    while due:
        job = min(due, key=due.__getitem__)
        if stopped.wait(max(due[job] - time.monotonic(), 0)):
            return
        rest = rest_after_step(job)
        due[job] = time.monotonic() + rest


def rest_after_step(job: Job) -> float:
    """All threads share the interpreter, so while the others keep it busy, a job takes only a small share."""
    clocks = (time.monotonic, time.thread_time, time.process_time)
    before = [clock() for clock in clocks]
    if not _step(job):
        return job.every
    elapsed, own, everyone = (clock() - start for clock, start in zip(clocks, before, strict=True))
    return min(elapsed / SHARE_WHEN_BUSY, LONGEST_REST_WHEN_BUSY_SECONDS) if everyone - own > BUSY * elapsed else 0


def _step(job: Job) -> int:
    try:
        return job.step()
    except Exception as error:
        unexpected = not isinstance(error, SpanreplayError)
        log.warning("%s failed, and will be tried again: %s", job.name, error, exc_info=unexpected)
        return 0
