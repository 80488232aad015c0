"""Finding one trace and reading it back."""

from __future__ import annotations

from google.protobuf.message import DecodeError
from sqlalchemy import Connection, bindparam, select

from spanreplay.otlp import Trace
from spanreplay.store.interface import UnknownTraceError
from spanreplay.store.references import id_prefix
from spanreplay.store.sql.chunks import Chunk, Signal, damaged
from spanreplay.store.tables import chunks, reruns, traces

_CANDIDATES_SHOWN = 5

# One statement, so that the counts and the chunks are of one moment whatever is being written or compacted.
_CONTENT = (
    select(traces.c.span_count, traces.c.log_count, chunks)
    .outerjoin_from(traces, chunks, chunks.c.trace_id == traces.c.trace_id)
    .where(traces.c.trace_id == bindparam("id"))
)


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
    rows = connection.execute(_CONTENT, {"id": trace_id}).all()
    if not rows:
        raise unknown(trace_id.hex())
    stored = sorted(Chunk(*row[2:]) for row in rows if row.trace_id is not None)
    trace = Trace(trace_id.hex())
    for signal, request, expected, items in (
        (Signal.SPANS, trace.span_data, rows[0].span_count, "spans"),
        (Signal.LOGS, trace.log_data, rows[0].log_count, "log records"),
    ):
        found = 0
        for chunk in stored:
            if chunk.signal == signal:
                try:
                    request.MergeFromString(chunk.unpack())
                except DecodeError:
                    raise chunk.damaged("is not OTLP") from None
                found += chunk.item_count
        if found != expected:
            raise damaged(trace_id, f"its chunks hold {found} of its {expected} {items}")
    return trace


def children(connection: Connection, trace_id: bytes) -> list[bytes]:
    query = select(reruns.c.child_trace_id).where(reruns.c.trace_id == trace_id)
    return list(connection.scalars(query.order_by(reruns.c.start_ns, reruns.c.child_trace_id)))
