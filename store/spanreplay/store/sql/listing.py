"""Summaries of traces: one, or those that match a filter.

The index answers for the traces that are in it. Those that await indexing are read as the list reaches them, so no
list leaves one out, whether or not a service is running.
"""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping, Select, func, or_, select, tuple_

from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.backends.search import Position, Window
from spanreplay.store.columns import as_label, from_microseconds, to_microseconds
from spanreplay.store.interface import Digest, Digester, Found, StoreUnavailableError, TraceFilter, TraceSummary
from spanreplay.store.sql import digests as digesting
from spanreplay.store.sql import queries
from spanreplay.store.sql.backlog import is_suspect
from spanreplay.store.sql.reader import unknown
from spanreplay.store.tables import NO_DIGEST, digests, traces

log = logging.getLogger(__name__)

# Saving digests only spares the next reader some work, so a list does not wait long for it.
_SAVE_LOCK_TIMEOUT_SECONDS = 0.2
_MOST_ROWS = 2000
_MOST_POSITIONS = 50_000

_WITH_DIGESTS = traces.outerjoin(digests, digests.c.trace_id == traces.c.trace_id)
_DIGEST_COLUMNS = [column for column in digests.columns if not column.primary_key]
_SUMMARIES = select(traces, *_DIGEST_COLUMNS).select_from(_WITH_DIGESTS)
_POSITION = (traces.c.listed_us, traces.c.trace_id)


def summary(connection: Connection, trace_id: bytes) -> TraceSummary:
    row = connection.execute(_SUMMARIES.where(traces.c.trace_id == trace_id)).mappings().first()
    if row is None:
        raise unknown(trace_id.hex())
    return _summary(row, None if row["digest_version"] <= NO_DIGEST else digesting.from_row(row))


def find(database: Database, wanted: TraceFilter, digester: Digester, seconds: float = math.inf) -> Found:
    """Walk the list from its top until the page is full, indexing only the traces that are passed on the way.

    Only indexing is slow, so only a trace that needs it ends the walk early, and never before one was indexed.
    """
    if wanted.limit < 1:
        return Found([])
    deadline, last = time.monotonic() + seconds, None
    page: list[TraceSummary] = []
    with closing(_ListWalk(database, wanted, digester)) as walk:
        for segment in walk.segments(min(wanted.limit, _MOST_ROWS), _MOST_ROWS):
            for row in walk.rows(segment.trace_ids, segment.window):
                if last and walk.has_read and walk.must_read(row, segment) and time.monotonic() >= deadline:
                    return Found(page, _summary(last, None))
                last = row
                if found := walk.check(row, segment):
                    page.append(found)
                if len(page) == wanted.limit:
                    return Found(page)
    return Found(page)


def merged(answers: Sequence[Found], limit: int) -> Found:
    """Join the answers to several filters. The list is only complete as far down as all of them got."""

    def position(trace: TraceSummary) -> tuple[datetime, str]:
        return trace.started_at, trace.trace_id

    end = max((each.gave_up_after for each in answers if each.gave_up_after), key=position, default=None)
    distinct = {trace.trace_id: trace for answer in reversed(answers) for trace in answer.page}
    reached = (trace for trace in distinct.values() if end is None or position(trace) >= position(end))
    page = sorted(reached, key=position, reverse=True)[: max(limit, 0)]
    return Found(page, None if len(page) == limit else end)


def count_by_time(
    database: Database, wanted: TraceFilter, digester: Digester, origin: datetime, period: timedelta
) -> Counter[int]:
    origin_us, period_us = to_microseconds(origin), period // timedelta(microseconds=1)
    counts: Counter[int] = Counter()
    with closing(_ListWalk(database, wanted, digester)) as walk:
        for segment in walk.segments(_MOST_POSITIONS, _MOST_POSITIONS):
            starts = [listed_us for trace_id, listed_us in segment.certain.items() if trace_id not in segment.pending]
            doubtful = segment.pending | (segment.trace_ids - segment.certain.keys())
            for some in in_slices(list(doubtful)):
                starts += [row["listed_us"] for row in walk.rows(set(some), segment.window) if walk.check(row, segment)]
            counts.update((listed_us - origin_us) // period_us for listed_us in starts)
    return counts


def catch_up(database: Database, digester: Digester, service: str | None = None) -> None:
    """Index the original runs that await it, ahead of a question that only the tables can answer."""
    window = queries.index_query(TraceFilter()).window
    wanted = TraceFilter(service=service, reruns=False)
    while pending := _pending(database, wanted, digester.version, window, digesting.MAX_BATCH):
        with database.reading() as connection:
            rows = connection.execute(select(traces).where(traces.c.trace_id.in_([each for _, each in pending]))).all()
        readable = [row for row in rows if not _is_passed_over(row.trace_id, row.digest_version)]
        computed = [digesting.compute(database, row.trace_id, row.arrived_ns, digester) for row in readable]
        digesting.save(database, computed, digester.version)
        window = Window(window.since_us, pending[-1])


def _is_passed_over(trace_id: bytes, digest_version: int) -> bool:
    """Whether to skip a trace, with a warning, because a worker died reading it and this process could too."""
    if is_suspect(digest_version):
        log.warning("Trace %s is not indexed yet, since reading it has failed. Filters pass over it.", trace_id.hex())
    return is_suspect(digest_version)


def _pending(database: Database, wanted: TraceFilter, version: int, window: Window, size: int) -> list[Position]:
    """Return the newest traces that await indexing, and that the filter's service and kind allow."""
    query = _newest(window, size)
    if wanted.service is not None:
        query = query.where(traces.c.service == as_label(wanted.service))
    if wanted.reruns is not None:
        parent = traces.c.parent_trace_id
        query = query.where(parent.is_not(None) if wanted.reruns else parent.is_(None))
    found: set[Position] = set()
    with database.reading() as connection:
        for other in _other_versions(connection, version):
            found.update(_positions(connection, query.where(traces.c.digest_version == other)))
    return sorted(found, reverse=True)[:size]


def _other_versions(connection: Connection, version: int) -> Iterator[int]:
    """The other values of `digest_version` that traces have. Stepping from one to the next stays on the index."""
    lowest = select(func.min(traces.c.digest_version))
    other = connection.scalar(lowest)
    while other is not None:
        if other != version:
            yield other
        other = connection.scalar(lowest.where(traces.c.digest_version > other))


class _Segment(NamedTuple):
    """A part of the list, and every trace in it that may match."""

    window: Window
    trace_ids: set[bytes]
    certain: dict[bytes, int]  # those that match if the index is current for them, with their starts
    pending: set[bytes]  # those that awaited indexing


class _ListWalk:
    """A walk down the list of traces for one filter. No connection is held between its steps."""

    def __init__(self, database: Database, wanted: TraceFilter, digester: Digester) -> None:
        self._database, self._wanted, self._digester = database, wanted, digester
        self._query = queries.index_query(wanted)
        self.has_read = False
        self._unsaved: list[digesting.Computed] = []

    def segments(self, size: int, largest: int) -> Iterator[_Segment]:
        window = self._query.window
        while True:
            pending, certain, literal = lists = self._candidates(window, size)
            # A full list may go on, so the segment ends where the first of those does.
            end = max((positions[-1] for positions in lists if len(positions) == size), default=None)
            if end is not None:
                pending, certain, literal = ([each for each in positions if each >= end] for positions in lists)
            trace_ids = {trace_id for _, trace_id in (*pending, *certain, *literal)}
            starts = {trace_id: listed_us for listed_us, trace_id in certain}
            covered = window if end is None else Window(end[0], window.before)
            yield _Segment(covered, trace_ids, starts, {trace_id for _, trace_id in pending})
            if end is None:
                return
            window, size = Window(window.since_us, end), min(2 * size, largest)

    def rows(self, trace_ids: set[bytes], window: Window) -> list[RowMapping]:
        """Fetch the rows that are still in the window, newest first. A late span may have moved a trace out of it."""
        rows: list[RowMapping] = []
        with self._database.reading() as connection:
            for some in in_slices(list(trace_ids)):
                rows += connection.execute(_SUMMARIES.where(traces.c.trace_id.in_(some))).mappings()
        listed = [row for row in rows if row["listed_us"] is not None and window.holds(_position(row))]
        return sorted(listed, key=_position, reverse=True)

    def must_read(self, row: RowMapping, segment: _Segment) -> bool:
        """Whether the index cannot answer for a trace: it is not indexed, or was indexed during this query."""
        return row["digest_version"] != self._digester.version or row["trace_id"] in segment.pending

    def check(self, row: RowMapping, segment: _Segment) -> TraceSummary | None:
        """The trace's summary if it matches."""
        if self.must_read(row, segment):
            computed = self._index(row)
            digest = computed.digest
            labels = queries.trace_labels(row["service"], row["parent_trace_id"], digest)
            matches = self._query.matches({*labels, *computed.terms.split(" ")}, digest)
        else:
            digest = digesting.from_row(row)
            matches = row["trace_id"] in segment.certain or self._query.has_literal(digest)
        return _summary(row, digest) if matches else None

    def close(self) -> None:
        self._save()

    def _candidates(self, window: Window, size: int) -> tuple[list[Position], list[Position], list[Position]]:
        """Find the pending traces and then the matches, so that a trace indexed in between is in one of them."""
        query = self._query
        if query.picks_by_time_alone:
            return [], self._all(window, size), []
        pending = _pending(self._database, self._wanted, self._digester.version, window, size)
        certain, literal = (
            self._database.search.newest(terms, window, size) if terms else []
            for terms in (query.sufficient_terms, query.literal_terms)
        )
        return pending, certain, literal

    def _all(self, window: Window, size: int) -> list[Position]:
        query = _newest(window, size)
        if self._query.hides_experiments:
            stale = traces.c.digest_version != self._digester.version
            query = query.select_from(_WITH_DIGESTS).where(or_(digests.c.experiment.is_(None), stale))
        with self._database.reading() as connection:
            return _positions(connection, query)

    def _index(self, row: RowMapping) -> digesting.Computed:
        if _is_passed_over(row["trace_id"], row["digest_version"]):
            return digesting.Computed(row["trace_id"], row["arrived_ns"])
        computed = digesting.compute(self._database, row["trace_id"], row["arrived_ns"], self._digester)
        self.has_read = True
        self._unsaved.append(computed)
        if len(self._unsaved) == digesting.MAX_BATCH:
            self._save()
        return computed

    def _save(self) -> None:
        batch, self._unsaved = self._unsaved, []
        with suppress(StoreUnavailableError):
            digesting.save(self._database, batch, self._digester.version, lock_timeout=_SAVE_LOCK_TIMEOUT_SECONDS)


def _newest(window: Window, size: int) -> Select[Any, Any]:
    within = traces.c.listed_us.between(window.since_us, window.before[0]), tuple_(*_POSITION) < window.before
    return select(*_POSITION).where(*within).order_by(*(column.desc() for column in _POSITION)).limit(size)


def _positions(connection: Connection, query: Select[Any, Any]) -> list[Position]:
    return [(listed_us, trace_id) for listed_us, trace_id in connection.execute(query)]


def _position(row: RowMapping) -> Position:
    return row["listed_us"], row["trace_id"]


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
