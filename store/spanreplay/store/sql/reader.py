"""Finding one trace and reading it back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sqlalchemy import ColumnElement, Connection, Select, bindparam, case, select

from spanreplay.otlp.trace import RequestType, Trace, TracePart, trace_from_parts
from spanreplay.store.backends.database import Database
from spanreplay.store.interface import UnknownTraceError, id_prefix
from spanreplay.store.sql.chunks import Chunk, ChunkSignal, damaged
from spanreplay.store.tables import chunks, reruns, traces

_CANDIDATES_SHOWN = 5

_BYTES_AT_ONCE = 4 * 2**20  # of stored chunks
_REQUESTS: dict[int, RequestType] = {
    ChunkSignal.SPANS: ExportTraceServiceRequest,
    ChunkSignal.LOGS: ExportLogsServiceRequest,
}


def _content(data: ColumnElement[Any], wanted: ColumnElement[bool]) -> Select[Any]:
    """Select counts and chunks in one statement, so that they agree during a write or a compaction."""
    return (
        select(traces.c.span_count, traces.c.log_count, *(column for column in chunks.c if column.name != "data"), data)
        .outerjoin_from(traces, chunks, chunks.c.trace_id == traces.c.trace_id)
        .where(wanted)
        .order_by(chunks.c.signal, chunks.c.first_item)
    )


_IS_SMALL = traces.c.stored_bytes <= _BYTES_AT_ONCE
_CONTENT = _content(chunks.c.data, traces.c.trace_id == bindparam("id"))
_CONTENT_IF_SMALL = _content(case((_IS_SMALL, chunks.c.data)).label("data"), traces.c.trace_id == bindparam("id"))
_CONTENT_OF_SMALL = _content(chunks.c.data, traces.c.trace_id.in_(bindparam("ids", expanding=True)) & _IS_SMALL)


def unknown(prefix: str) -> UnknownTraceError:
    return UnknownTraceError(f"No stored trace has an id that begins with {prefix}. `spanreplay list` shows the ids.")


def resolve(connection: Connection, reference: str) -> bytes:
    prefix = id_prefix(reference)
    lowest, highest = (bytes.fromhex(prefix.ljust(32, digit)) for digit in "0f")
    if lowest == highest:
        wanted = traces.c.trace_id == lowest
    else:
        wanted = traces.c.trace_id.between(lowest, highest) & ~traces.c.untraced
    query = select(traces.c.trace_id).where(wanted).order_by(traces.c.trace_id).limit(_CANDIDATES_SHOWN + 1)
    found: list[bytes] = list(connection.scalars(query))
    if not found:
        raise unknown(prefix)
    if len(found) > 1:
        shown = ", ".join(trace_id.hex() for trace_id in found[:_CANDIDATES_SHOWN])
        more = " and more" if len(found) > _CANDIDATES_SHOWN else ""
        raise UnknownTraceError(f"Several traces begin with {prefix}: {shown}{more}. Give more of the id.")
    return found[0]


def load(connection: Connection, trace_id: bytes) -> Trace:
    """Read a trace. A large one is fetched chunk by chunk, so that its chunks are never all in memory."""
    rows = connection.execute(_CONTENT_IF_SMALL, {"id": trace_id}).all()
    if not rows or rows[0].trace_id is None or rows[0].data is not None:
        return assemble(trace_id, rows)
    at_once = max(1, _BYTES_AT_ONCE // max(row.raw_bytes for row in rows))
    with connection.execute(_CONTENT, {"id": trace_id}, execution_options={"yield_per": at_once}) as streamed:
        return assemble(trace_id, streamed)


def fetch_small(connection: Connection, trace_ids: Sequence[bytes]) -> dict[bytes, list[Sequence[Any]]]:
    """Fetch the rows of several traces in one statement, for `assemble`. Large and missing traces are left out."""
    found: dict[bytes, list[Sequence[Any]]] = {}
    for row in connection.execute(_CONTENT_OF_SMALL, {"ids": trace_ids}):
        found.setdefault(row.trace_id, []).append(row)
    return found


def assemble(trace_id: bytes, rows: Iterable[Sequence[Any]]) -> Trace:
    try:
        return trace_from_parts(trace_id.hex(), _parts(trace_id, rows))
    except DecodeError:
        raise damaged(trace_id, "one of its chunks is not OTLP") from None


def _parts(trace_id: bytes, rows: Iterable[Sequence[Any]]) -> Iterator[TracePart]:
    expected, found = None, Counter[int]()
    for span_count, log_count, *columns in rows:
        expected = ((ChunkSignal.SPANS, span_count, "spans"), (ChunkSignal.LOGS, log_count, "log records"))
        chunk = Chunk(*columns)
        if chunk.signal in _REQUESTS:
            found[chunk.signal] += chunk.item_count
            yield _REQUESTS[chunk.signal], chunk.unpack()
    if expected is None:
        raise unknown(trace_id.hex())
    for signal, count, items in expected:
        if found[signal] != count:
            raise damaged(trace_id, f"its chunks hold {found[signal]} of its {count} {items}")


def reruns_of(database: Database, connection: Connection, trace_ids: Collection[bytes]) -> dict[bytes, set[bytes]]:
    """Map each of these traces that has reruns to their ids."""
    found: dict[bytes, set[bytes]] = {}
    for parent, child in database.look_up(connection, reruns.c.child_trace_id, trace_ids):
        found.setdefault(parent, set()).add(child)
    return found


def family(database: Database, connection: Connection, trace_id: bytes) -> list[bytes]:
    """List the trace and all that descend from it, each after its parent. Links can form a cycle."""
    found, generation = {trace_id: None}, [trace_id]
    while generation:
        children = reruns_of(database, connection, generation).values()
        generation = sorted(child for some in children for child in some if child not in found)
        found.update(dict.fromkeys(generation))
    return list(found)


def children(connection: Connection, trace_id: bytes) -> list[bytes]:
    query = select(reruns.c.child_trace_id).where(reruns.c.trace_id == trace_id)
    return list(connection.scalars(query.order_by(reruns.c.start_ns, reruns.c.child_trace_id)))
