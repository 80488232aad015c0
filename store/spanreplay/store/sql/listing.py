"""Summaries of traces: one, or a page of those that match a filter."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, and_, or_, select, tuple_

from spanreplay.errors import UsageError
from spanreplay.otlp.values import encodable
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.columns import as_label, from_microseconds, to_microseconds
from spanreplay.store.interface import Digest, Digester, StoreUnavailableError, TraceFilter, TraceSummary
from spanreplay.store.sql import digests as digesting
from spanreplay.store.sql.reader import unknown
from spanreplay.store.tables import NO_DIGEST, digests, traces

# Saving digests only spares the next reader some work, so a list does not wait long for it.
_SAVE_LOCK_TIMEOUT_SECONDS = 0.2
_MOST_ROWS = 2000

_SUMMARIES = select(traces, *(column for column in digests.columns if not column.primary_key)).outerjoin_from(
    traces, digests, digests.c.trace_id == traces.c.trace_id
)
_SEARCHED = (traces.c.trace_id, traces.c.listed_us, traces.c.digest_version, digests.c.agent, digests.c.previews)


def summary(connection: Connection, trace_id: bytes) -> TraceSummary:
    row = connection.execute(_SUMMARIES.where(traces.c.trace_id == trace_id)).mappings().first()
    if row is None:
        raise unknown(trace_id.hex())
    return _summary(row, None if row["digest_version"] == NO_DIGEST else digesting.from_row(row))


class Found(NamedTuple):
    page: list[TraceSummary]
    gave_up_after: TraceSummary | None = None  # the last trace looked at, if time ran out before the page was full


def find(database: Database, wanted: TraceFilter, digester: Digester) -> list[TraceSummary]:
    return find_within(math.inf, database, wanted, digester).page


def find_within(seconds: float, database: Database, wanted: TraceFilter, digester: Digester) -> Found:
    """Walk the list from its top until the page is full, digesting only the traces that are passed on the way.

    Only digesting is slow, so only a trace that needs it ends the walk early, and never before one was looked at.
    """
    if wanted.limit < 1:
        return Found([])
    deadline, last, gave_up_after = time.monotonic() + seconds, None, None
    page: list[TraceSummary] = []
    unsaved: list[digesting.Computed] = []
    for row in _candidates(database, wanted, digester.version):
        if row["digest_version"] == digester.version:
            digest = digesting.from_row(row)
        elif last and time.monotonic() >= deadline:
            gave_up_after = _summary(last, None)
            break
        else:
            digest = digesting.compute(database, row["trace_id"], digester)
            unsaved.append(digesting.Computed(row["trace_id"], row["arrived_ns"], digest))
        last = row
        if _matches(wanted, digest):
            page.append(_summary(row, digest))
        if len(page) == wanted.limit:
            break
        if len(unsaved) == digesting.MAX_BATCH:
            _try_saving(database, unsaved, digester.version)
            unsaved = []
    _try_saving(database, unsaved, digester.version)
    return Found(page, gave_up_after)


def _try_saving(database: Database, computed: Sequence[digesting.Computed], version: int) -> None:
    with suppress(StoreUnavailableError):
        digesting.save(database, computed, version, lock_timeout=_SAVE_LOCK_TIMEOUT_SECONDS)


def _candidates(database: Database, wanted: TraceFilter, version: int) -> Iterator[RowMapping]:
    """The traces that the database cannot rule out, newest first. No connection is held between rows."""
    query = _SUMMARIES.where(*_trace_conditions(wanted)).order_by(traces.c.listed_us.desc(), traces.c.trace_id.desc())
    if conditions := list(_digest_conditions(wanted)):
        query = query.where(or_(traces.c.digest_version != version, and_(*conditions)))
    if not wanted.search:
        for rows in _pages(database, query, wanted):
            yield from (row._mapping for row in rows)
        return
    # A search may pass over the whole store, so it reads whole rows only for the traces that may match.
    text = _folded(wanted.search)
    for rows in _pages(database, query.with_only_columns(*_SEARCHED), wanted):
        hits = [
            trace_id
            for trace_id, _, digest_version, agent, previews in rows
            if digest_version != version or _mentions(text, agent or "", *digesting.previews_in(previews) or ())
        ]
        for some in in_slices(hits):
            with database.reading() as connection:
                whole = connection.execute(query.where(traces.c.trace_id.in_(some))).mappings().all()
            yield from whole


def _pages(database: Database, query: Select[Any], wanted: TraceFilter) -> Iterator[Sequence[Any]]:
    position = tuple_(traces.c.listed_us, traces.c.trace_id)
    cursor, size = _cursor(wanted), min(wanted.limit, _MOST_ROWS)
    while True:
        rest = query.where(position < cursor) if cursor else query
        with database.reading() as connection:
            rows = connection.execute(rest.limit(size)).all()
        yield rows
        if len(rows) < size:
            return
        cursor, size = (rows[-1].listed_us, rows[-1].trace_id), min(2 * size, _MOST_ROWS)


def _cursor(wanted: TraceFilter) -> tuple[int, bytes] | None:
    if wanted.before is None:
        return None
    started_at, trace_id = wanted.before
    if not re.fullmatch("[0-9a-fA-F]{32}", trace_id):
        raise UsageError(f"A page continues from a whole trace id, and {trace_id[:80]!r} is not one.")
    return to_microseconds(started_at), bytes.fromhex(trace_id)


def _trace_conditions(wanted: TraceFilter) -> Iterator[ColumnElement[Any]]:
    yield traces.c.listed_us.is_not(None)
    if wanted.service is not None:
        yield traces.c.service == as_label(wanted.service)
    if wanted.since is not None:
        yield traces.c.listed_us >= to_microseconds(wanted.since)
    if wanted.reruns is not None:
        yield traces.c.parent_trace_id.is_not(None) if wanted.reruns else traces.c.parent_trace_id.is_(None)


def _digest_conditions(wanted: TraceFilter) -> Iterator[ColumnElement[Any]]:
    """Part of what `_matches` asks, for the database to skip the traces whose stored digest says no."""
    if wanted.agent is not None:
        yield digests.c.agent == as_label(wanted.agent)
    if wanted.status is not None:
        yield digests.c.failed == (wanted.status == "error")


def _matches(wanted: TraceFilter, digest: Digest | None) -> bool:
    if digest is None:
        return wanted.agent is None and wanted.status is None and not wanted.search
    texts = digest.agent or "", digest.input_preview, digest.output_preview
    return (
        (wanted.agent is None or digest.agent == as_label(wanted.agent))
        and (wanted.status is None or digest.failed == (wanted.status == "error"))
        and (not wanted.search or _mentions(_folded(wanted.search), *texts))
    )


def _folded(search: str) -> str:
    return encodable(search).casefold()


def _mentions(folded: str, *texts: str) -> bool:
    return any(folded in text.casefold() for text in texts)


def _summary(row: RowMapping, digest: Digest | None) -> TraceSummary:
    arrived_at = from_microseconds(row["arrived_ns"] // 1000)
    start, end, parent = row["start_ns"], row["end_ns"], row["parent_trace_id"]
    return TraceSummary(
        trace_id=row["trace_id"].hex(),
        service=row["service"],
        started_at=arrived_at if row["listed_us"] is None else from_microseconds(row["listed_us"]),
        duration_ns=max(0, end - start) if start and end else 0,
        arrived_at=arrived_at,
        span_count=row["span_count"],
        log_count=row["log_count"],
        stored_bytes=row["stored_bytes"],
        parent_trace_id=parent.hex() if parent else None,
        digest=digest,
    )
