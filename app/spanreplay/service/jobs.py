"""The service's background jobs. `maintenance` lists them."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from datetime import timedelta

from spanreplay.errors import UsageError
from spanreplay.retention import Progress, Retention, SweepRunningError
from spanreplay.service.scheduler import PeriodicJob
from spanreplay.store.sql.store import SqlStore
from spanreplay.text.counting import counted
from spanreplay.text.units import format_size, parse_duration

log = logging.getLogger("spanreplay.service")

DIGESTS_A_STEP = 50


class _ServiceStopping(BaseException):
    """Interrupts a sweep, as Ctrl-C would."""


def maintenance(store: SqlStore, *, sweep_every: timedelta | None = None) -> list[PeriodicJob]:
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
    return [PeriodicJob("digests", 5, digest), PeriodicJob("compaction", 15, compact), *sweeps]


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

    return PeriodicJob("retention", min(every.total_seconds(), threading.TIMEOUT_MAX), sweep, stopping.set)
