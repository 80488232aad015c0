"""The service's background jobs. `maintenance` lists them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from spanreplay.errors import UsageError
from spanreplay.retention import Progress, Retention, SweepRunningError
from spanreplay.service import indexing
from spanreplay.service.scheduler import PeriodicJob
from spanreplay.store.sql.store import SqlStore
from spanreplay.text.counting import counted
from spanreplay.text.units import format_size, parse_duration

log = logging.getLogger("spanreplay.service")

SWEEP_JOB = "retention"


class _ServiceStopping(BaseException):
    """Interrupts a sweep, as Ctrl-C would."""


def maintenance(
    store: SqlStore,
    *,
    sweep_every: timedelta | None = None,
    index: Callable[[SqlStore], Sequence[PeriodicJob]] = indexing.in_this_process,
) -> list[PeriodicJob]:
    sweeps = [_sweeping(store, sweep_every)] if sweep_every else []
    return [*index(store), _compaction(store), indexing.backlog_watch(store), *sweeps]


def _compaction(store: SqlStore) -> PeriodicJob:
    reclaimed_at_bytes = None

    def compact() -> int:
        nonlocal reclaimed_at_bytes
        if compacted := store.compact_quiet():
            reclaimed_at_bytes = None
        elif store.disk_bytes() != reclaimed_at_bytes:  # indexing, too, leaves free pages or a long log behind
            store.reclaim()
            reclaimed_at_bytes = store.disk_bytes()
        return compacted

    return PeriodicJob("compaction", 15, compact)


def sweep_interval(text: str) -> timedelta | None:
    """Parse `--sweep-every`. Return None for `off`."""
    if text.strip().lower() in ("off", "never", "0"):
        return None
    try:
        return parse_duration(text, m_is_minutes=True) or None
    except UsageError as error:
        raise UsageError(f"--sweep-every: {error} To sweep only on request, give off.") from None


def _sweeping(store: SqlStore, every: timedelta) -> PeriodicJob:
    stopping = threading.Event()

    def stop_if_told(_: Progress) -> None:
        if stopping.is_set():
            raise _ServiceStopping

    def sweep() -> int:
        retention = Retention(store, indexing.digester())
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

    return PeriodicJob(SWEEP_JOB, min(every.total_seconds(), threading.TIMEOUT_MAX), sweep, stopping.set)
