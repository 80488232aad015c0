"""The traces that await indexing, and working through them.

A trace that kills the process which reads it must not do so for ever. So each attempt is counted before it begins, in
`digest_version`: one below `NO_DIGEST` for each attempt that has not ended. A digest, or a new span, resets the count.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select, update

from spanreplay.store.backends.database import Database
from spanreplay.store.interface import Digester, StoreUnavailableError
from spanreplay.store.sql import digests, reader
from spanreplay.store.tables import NO_DIGEST, spans, traces

log = logging.getLogger(__name__)

QUIET = timedelta(seconds=30)  # after which a trace is taken to have all arrived
_SOONER_ONCE_ENDED = 30  # times, for a small trace whose root span has come
MAX_ATTEMPTS = 3
_BATCH_BYTES = 2 * 2**20  # as stored
_FETCHED_AT_ONCE = 25
_SPARE_BATCHES = 8  # looked at, since other workers may have claimed the first
_LOCK_TIMEOUT_SECONDS = 15.0

HAS_ROOT = exists().where(spans.c.trace_id == traces.c.trace_id, spans.c.parent_span_id.is_(None))


class Backlog(NamedTuple):
    traces: int
    age_seconds: float  # since the last arrival of the trace that has waited longest


class _DueTrace(NamedTuple):
    trace_id: bytes
    arrived_ns: int
    stored_bytes: int
    digest_version: int

    @property
    def attempts(self) -> int:
        return max(0, NO_DIGEST - self.digest_version)


_DUE_COLUMNS = select(*(traces.c[name] for name in _DueTrace._fields))


def ago_ns(period: timedelta) -> int:
    return time.time_ns() - round(period.total_seconds() * 1e9)


def is_suspect(digest_version: int) -> bool:
    """Whether a process has died reading this trace, and none has read it since."""
    return digest_version < NO_DIGEST - 1


def measure_backlog(database: Database, version: int) -> Backlog:
    totals = select(func.count(), func.min(traces.c.arrived_ns))
    with database.reading() as connection:
        rows = [connection.execute(totals.where(stale)).one() for stale in _stale(version)]
    oldest_ns = min((arrived_ns for count, arrived_ns in rows if count), default=None)
    age_seconds = 0.0 if oldest_ns is None else max(0.0, (time.time_ns() - oldest_ns) / 1e9)
    return Backlog(sum(count for count, _ in rows), age_seconds)


def has_work_for(database: Database, version: int, workers: int) -> bool:
    """Whether the traces that are due would give each of this many workers something to do."""
    taken = (workers - 1) * digests.MAX_BATCH
    with database.reading() as connection:
        return len(_due(connection, version, QUIET, taken + 1)) > taken


def index_batch(database: Database, digester: Digester, quiet: timedelta, limit: int) -> int:
    """Index some of the traces that are due, and return how many. Several processes may do this at once."""
    limit = min(limit, digests.MAX_BATCH)
    with database.reading() as connection:
        due = _due(connection, digester.version, quiet, limit * _SPARE_BATCHES)
    if not due:
        return 0
    with database.claiming(due, limit) as claimed:
        batch = _begin_attempt(database, claimed, digester.version)
        try:
            computed = [_index(database, trace, digester, rows) for trace, rows in _with_rows(database, batch)]
            digests.save(database, computed, digester.version, lock_timeout=_LOCK_TIMEOUT_SECONDS)
        except StoreUnavailableError:
            _withdraw_attempt(database, batch)
            raise
    return len(batch)


def _stale(version: int) -> tuple[ColumnElement[bool], ...]:
    """Select traces of any other version, as two ranges, since no index serves `!=`."""
    return traces.c.digest_version < version, traces.c.digest_version > version


def _due(connection: Connection, version: int, quiet: timedelta, limit: int) -> list[bytes]:
    # A run that is still going would be read again after every span, so it waits for a long silence.
    ended = (
        (traces.c.arrived_ns <= ago_ns(quiet / _SOONER_ONCE_ENDED)) & (traces.c.stored_bytes <= _BATCH_BYTES) & HAS_ROOT
    )
    ready = select(traces.c.trace_id).where((traces.c.arrived_ns <= ago_ns(quiet)) | ended)
    due: list[bytes] = []
    for stale in _stale(version):
        due += connection.scalars(ready.where(stale).order_by(traces.c.digest_version).limit(limit - len(due)))
    return due


def _begin_attempt(database: Database, claimed: list[bytes], version: int) -> list[_DueTrace]:
    if not claimed:
        return []
    with database.writing(claimed, lock_timeout=_LOCK_TIMEOUT_SECONDS) as connection:
        rows = connection.execute(_DUE_COLUMNS.where(traces.c.trace_id.in_(claimed)))
        batch = _first_batch([_DueTrace(*row) for row in rows if row.digest_version != version])
        if batch:
            these = traces.c.trace_id.in_([trace.trace_id for trace in batch])
            connection.execute(update(traces).where(these).values(digest_version=NO_DIGEST - batch[0].attempts - 1))
    return batch


def _first_batch(due: Sequence[_DueTrace]) -> list[_DueTrace]:
    """Choose a batch. A trace whose last attempt never ended goes alone, so that it cannot fail its neighbours."""
    if retried := next((trace for trace in due if trace.attempts), None):
        return [retried]
    batch: list[_DueTrace] = []
    size = 0
    for trace in due:
        size += trace.stored_bytes
        if batch and size > _BATCH_BYTES:
            break
        batch.append(trace)
    return batch


def _with_rows(database: Database, batch: Sequence[_DueTrace]) -> Iterator[tuple[_DueTrace, Sequence[Sequence[Any]]]]:
    """Yield each trace with its rows, if it is small. Fetching a few at a time keeps the batch out of memory."""
    for start in range(0, len(batch), _FETCHED_AT_ONCE):
        some = batch[start : start + _FETCHED_AT_ONCE]
        with database.reading() as connection:
            rows = reader.fetch_small(connection, [trace.trace_id for trace in some])
        for trace in some:
            yield trace, rows.pop(trace.trace_id, ())


def _index(database: Database, trace: _DueTrace, digester: Digester, rows: Sequence[Sequence[Any]]) -> digests.Computed:
    if trace.attempts < MAX_ATTEMPTS:
        return digests.compute(database, trace.trace_id, trace.arrived_ns, digester, rows)
    log.warning(
        "Trace %s is not indexed: reading it failed %d times, perhaps for lack of memory. It is kept, and skipped.",
        trace.trace_id.hex(),
        MAX_ATTEMPTS,
    )
    return digests.Computed(trace.trace_id, trace.arrived_ns, None)


def _withdraw_attempt(database: Database, batch: Sequence[_DueTrace]) -> None:
    """Uncount an attempt that failed because the store was busy or full."""
    trace_ids = [trace.trace_id for trace in batch]
    counted = traces.c.trace_id.in_(trace_ids) & (traces.c.digest_version < NO_DIGEST)
    withdrawal = update(traces).where(counted).values(digest_version=traces.c.digest_version + 1)
    with suppress(StoreUnavailableError):
        database.write_even_if_full(lambda connection: connection.execute(withdrawal).close(), trace_ids)
