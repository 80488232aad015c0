"""Checking a store while it is in use: every chunk is readable, and every other row agrees with the chunks."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sqlalchemy import Connection, Table, func, literal, or_, select
from sqlalchemy.exc import DBAPIError

from spanreplay.otlp.lineage import rerun_parent
from spanreplay.store import tables
from spanreplay.store.admin.backup import at_current_schema
from spanreplay.store.admin.ranges import ProgressCallback, Range, count_traces, ignore_progress, next_range, rows_of
from spanreplay.store.backends import citus
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.columns import as_bigint, as_label
from spanreplay.store.interface import DamagedTraceError
from spanreplay.store.location import database_at
from spanreplay.store.sql import digests, tombstones
from spanreplay.store.sql.chunks import Chunk, ChunkSignal
from spanreplay.store.sql.writer import TraceRow
from spanreplay.store.tables import PER_TRACE_TABLES, reruns, traces
from spanreplay.text.counting import counted

_CORRUPT_IN_POSTGRES = ("XX001", "XX002")
_SQLITE_TYPES = {bytes: "blob", str: "text", int: "integer", bool: "integer", float: "real"}
MOST_PROBLEMS = 1000

_RESTORE = (
    "Check the disk. Restore a backup into a new store with `spanreplay db restore`, and bring the traces that are "
    "newer than it across with `spanreplay export` and `spanreplay import`."
)

_SpanFacts = tuple[bytes, str, int, int]  # id, name, start and end


class StoreProblem(Struct, frozen=True):
    """One piece of damage, and what to do about it.

    `content` has lost spans or log records, `rows` disagree with content that is whole, `stray` rows are of no trace,
    and `database` is damage to the file itself.
    """

    kind: Literal["content", "rows", "stray", "database"]
    trace_id: str | None
    message: str
    fix: str


class Verified(Struct, kw_only=True):
    store: str
    ok: bool = True
    traces: int = 0  # checked
    problem_count: int = 0
    problems: list[StoreProblem] = []  # the first of them

    def add(self, problem: StoreProblem) -> None:
        self.ok = False
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(problem)


def verify(location: str | None, *, progress: ProgressCallback = ignore_progress) -> Verified:
    with closing(database_at(location, create=False)) as given, at_current_schema(given, progress) as database:
        result = Verified(store=given.location)
        for message in _file_problems(given):
            result.add(StoreProblem("database", None, message, _RESTORE))
        try:
            _check_traces(database, result, progress)
        except CorruptError as error:
            result.add(
                StoreProblem("database", None, f"the list of traces cannot be read to its end: {error}", _RESTORE)
            )
    return result


def _check_traces(database: Database, result: Verified, progress: ProgressCallback) -> None:
    """Check each range in its own snapshot, since a long one would keep the database from freeing space."""
    with _snapshot(database) as connection:
        total = count_traces(connection)
    after = None
    while True:
        progress(result.traces, max(total, result.traces))
        with database.reading() as connection, _corruption_raised():
            ids = next_range(connection, after)
        for problem in _problems(database, ids):
            result.add(problem)
        result.traces += ids.trace_count
        if (after := ids.last) is None:
            return


def _problems(database: Database, ids: Range) -> list[StoreProblem]:
    """Check a range. One that cannot be read is halved until the damaged traces are found."""
    try:
        with _snapshot(database) as connection:
            _require_declared_types(connection, ids)
            return list(_check_range(connection, ids))
    except CorruptError as error:
        if not ids.trace_ids:
            return [StoreProblem("database", None, f"rows of no trace cannot be read: {error}", _RESTORE)]
        if len(ids.trace_ids) == 1:
            return [_lost_content(ids.trace_ids[0], f"its rows cannot be read: {error}")]
    middle = len(ids.trace_ids) // 2
    lower, upper = ids.trace_ids[:middle], ids.trace_ids[middle:]
    return _problems(database, Range(ids.after, lower[-1], lower)) + _problems(
        database, Range(lower[-1], ids.last, upper)
    )


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    with database.snapshot() as connection, _corruption_raised():
        yield connection


class CorruptError(Exception):
    pass


@contextmanager
def _corruption_raised() -> Iterator[None]:
    """Raises `CorruptError` for a fault that means damage, and lets the others through."""
    try:
        yield
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        if cause.startswith("Could not decode to UTF-8"):  # from SQLite's driver, with no code
            raise CorruptError("a column holds text that is not UTF-8") from None
        in_sqlite = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
        if in_sqlite or getattr(error.orig, "sqlstate", None) in _CORRUPT_IN_POSTGRES:
            raise CorruptError(cause) from None
        raise


def _file_problems(database: Database) -> list[str]:
    """Run SQLite's own check of pages and indexes."""
    try:
        with database.reading() as connection, _corruption_raised():
            if connection.dialect.name != "sqlite":
                return []
            found = connection.exec_driver_sql("PRAGMA integrity_check(5)").scalars().all()
    except CorruptError as error:
        found = [str(error)]
    return [f"SQLite reports: {' '.join(line.split())}" for line in found if line != "ok"]


def _require_declared_types(connection: Connection, ids: Range) -> None:
    """Raise if a value has the wrong type. In SQLite, one altered bit can turn an id into a number."""
    if connection.dialect.name == "sqlite":
        for table in PER_TRACE_TABLES:
            if _has_mistyped_value(connection, table, ids):
                raise CorruptError(f"{table.name} holds a value of the wrong type")


def _has_mistyped_value(connection: Connection, table: Table, ids: Range) -> bool:
    mistyped = (
        func.typeof(column).not_in([_SQLITE_TYPES[column.type.python_type], *(["null"] if column.nullable else [])])
        for column in table.columns
    )
    return connection.scalar(select(literal(1)).where(ids.of(table), or_(*mistyped)).limit(1)) is not None


def _lost_content(trace_id: bytes, message: str) -> StoreProblem:
    name = trace_id.hex()
    fix = (
        f"Take it from a backup with `spanreplay export {name} --store BACKUP -o trace.pb`, then run "
        f"`spanreplay delete {name} --force` and `spanreplay import trace.pb`. With no backup, delete it."
    )
    return StoreProblem("content", name, message, fix)


def _wrong_rows(trace_id: bytes, message: str) -> StoreProblem:
    name = trace_id.hex()
    fix = (
        f"Its content is whole. Store it afresh with `spanreplay export {name} -o trace.pb`, "
        f"`spanreplay delete {name} --force` and `spanreplay import trace.pb`."
    )
    return StoreProblem("rows", name, message, fix)


class _Content(Struct):
    """What one trace's chunks hold."""

    faults: list[str] = []
    spans: list[_SpanFacts] = []
    parents: set[bytes] = set()
    logs: int = 0
    stored_bytes: int = 0

    def add(self, chunk: Chunk) -> None:
        try:
            raw = chunk.unpack()
            found = self._add_spans(raw) if chunk.signal == ChunkSignal.SPANS else self._add_logs(raw)
        except DamagedTraceError as error:
            self.faults.append(error.problem)
        except DecodeError:
            self.faults.append(chunk.damaged("is not OTLP").problem)
        else:
            self.stored_bytes += len(chunk.data)
            if found != chunk.item_count:
                self.faults.append(chunk.damaged(f"holds {found}").problem)

    def _add_spans(self, raw: bytes) -> int:
        groups = ExportTraceServiceRequest.FromString(raw).resource_spans
        spans = [span for group in groups for scoped in group.scope_spans for span in scoped.spans]
        for span in spans:
            times = as_bigint(span.start_time_unix_nano), as_bigint(span.end_time_unix_nano)
            self.spans.append((span.span_id, as_label(span.name), *times))
            if parent := rerun_parent(span):
                self.parents.add(parent)
        return len(spans)

    def _add_logs(self, raw: bytes) -> int:
        groups = ExportLogsServiceRequest.FromString(raw).resource_logs
        found = sum(len(scoped.log_records) for group in groups for scoped in group.scope_logs)
        self.logs += found
        return found


def _check_range(connection: Connection, ids: Range) -> Iterator[StoreProblem]:
    """Yield the problems of these traces. `connection` must be a snapshot."""
    stored = {row.trace_id: TraceRow(*row) for row in rows_of(connection, traces, ids.of(traces))}
    contents: dict[bytes, _Content] = defaultdict(_Content)
    for row in rows_of(connection, tables.chunks, ids.of(tables.chunks)):
        if row.trace_id in stored:
            contents[row.trace_id].add(Chunk(*row))
    span_rows = {
        trace_id: {(row.span_id, row.name, row.start_ns, row.end_ns) for row in rows}
        for trace_id, rows in groupby(rows_of(connection, tables.spans, ids.of(tables.spans)), attrgetter("trace_id"))
    }
    counts = {table: _counts(connection, table, ids) for table in citus.per_trace_tables() if table is not reruns}
    edges = _edges_to(connection, stored.values())
    for trace_id, trace in stored.items():
        content = contents[trace_id]
        if faults := content.faults or list(_missing(trace, content)):
            yield from (_lost_content(trace_id, fault) for fault in faults)
            continue
        disagreements = _disagreements(
            trace, content, span_rows.get(trace_id, set()), counts[tables.log_keys].get(trace_id, 0), edges
        )
        yield from (_wrong_rows(trace_id, message) for message in disagreements)
    for row in rows_of(connection, tables.digests, ids.of(tables.digests)):
        if row.trace_id in stored and digests.from_row(row._mapping) is None:
            yield _wrong_rows(row.trace_id, "its digest cannot be read, so no filter finds it")
    yield from _strays(connection, counts, {*stored, *tombstones.pending(connection)})
    yield from _stray_edges(connection, ids)


def _missing(trace: TraceRow, content: _Content) -> Iterator[str]:
    for found, expected, items in (
        (len(content.spans), trace.span_count, "spans"),
        (content.logs, trace.log_count, "log records"),
    ):
        if found != expected:
            yield f"its chunks hold {found} of its {expected} {items}"


def _disagreements(
    trace: TraceRow, content: _Content, span_rows: set[_SpanFacts], log_keys: int, edges: set[tuple[bytes, bytes]]
) -> Iterator[str]:
    if differing := sorted({facts[0] for facts in span_rows.symmetric_difference(content.spans)}):
        more = f" and {len(differing) - 1:,} more" if len(differing) > 1 else ""
        yield f"{tables.spans.name} disagrees with its content about span {differing[0].hex()}{more}"
    if log_keys != content.logs:
        yield f"{tables.log_keys.name} has {counted(log_keys, 'row')} for its {counted(content.logs, 'log record')}"
    if trace.stored_bytes != content.stored_bytes:
        yield f"it is counted as {trace.stored_bytes} bytes, and its chunks take {content.stored_bytes}"
    if (trace.parent_trace_id or content.parents) and trace.parent_trace_id not in content.parents:
        yield "its parent is not the one that its spans link to"
    elif trace.parent_trace_id and (trace.parent_trace_id, trace.trace_id) not in edges:
        yield f"it is a rerun of {trace.parent_trace_id.hex()}, which does not list it, so a sweep could take that one"


def _counts(connection: Connection, table: Table, ids: Range) -> dict[bytes, int]:
    query = select(table.c.trace_id, func.count()).where(ids.of(table)).group_by(table.c.trace_id)
    return {trace_id: count for trace_id, count in connection.execute(query)}  # noqa: C416 - a result has keys()


def _edges_to(connection: Connection, children: Iterable[TraceRow]) -> set[tuple[bytes, bytes]]:
    parents = {row.trace_id: row.parent_trace_id for row in children if row.parent_trace_id}
    query = select(reruns.c.trace_id, reruns.c.child_trace_id).where(
        reruns.c.trace_id.in_(set(parents.values())), reruns.c.child_trace_id.in_(parents)
    )
    return {(parent, child) for parent, child in connection.execute(query)} if parents else set()


def _strays(
    connection: Connection, counts: Mapping[Table, Mapping[bytes, int]], known: set[bytes]
) -> Iterator[StoreProblem]:
    for table, by_trace in counts.items():
        for trace_id in sorted(by_trace.keys() - known):
            message = f"it is not stored, yet has {counted(by_trace[trace_id], 'row')} in {table.name}"
            yield StoreProblem("stray", trace_id.hex(), message, _removal(connection, table, trace_id=trace_id))


def _stray_edges(connection: Connection, ids: Range) -> Iterator[StoreProblem]:
    """Report rerun links whose child is not stored. A parent may be missing, since it can arrive later."""
    edges = [(row.trace_id, row.child_trace_id) for row in rows_of(connection, reruns, ids.of(reruns))]
    for some in in_slices(edges):
        children = traces.c.trace_id.in_([child for _, child in some])
        found: set[Any] = set(connection.execute(select(traces.c.parent_trace_id, traces.c.trace_id).where(children)))
        for parent, child in (edge for edge in some if edge not in found):
            fix = _removal(connection, reruns, trace_id=parent, child_trace_id=child)
            yield StoreProblem("stray", parent.hex(), f"it lists {child.hex()}, which is not a stored rerun of it", fix)


def _removal(connection: Connection, table: Table, **ids: bytes) -> str:
    literal = "x'{}'" if connection.dialect.name == "sqlite" else "'\\x{}'"
    where = " AND ".join(f"{column} = {literal.format(value.hex())}" for column, value in ids.items())
    return f"Run in the database: `DELETE FROM {table.name} WHERE {where}`"
