"""What the store already holds of the traces in a request."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select

from spanreplay.otlp import signals
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.sql.batch import take_apart
from spanreplay.store.sql.chunks import ChunkSignal
from spanreplay.store.tables import chunks, log_keys, spans, traces

_TOTALS = (
    select(chunks.c.trace_id, func.sum(chunks.c.item_count), func.sum(chunks.c.raw_bytes))
    .join_from(traces, chunks, chunks.c.trace_id == traces.c.trace_id)  # not what remains of a deleted trace
    .where(traces.c.trace_id.in_(bindparam("ids", expanding=True)), chunks.c.signal == bindparam("signal"))
    .group_by(chunks.c.trace_id)
)


def totals(database: Database, signal: signals.Signal, trace_ids: Sequence[bytes]) -> dict[bytes, tuple[int, int]]:
    """The count of each stored trace's spans or log records, and their bytes before compression."""
    kind = int(ChunkSignal.SPANS if signal is signals.TRACES else ChunkSignal.LOGS)
    found: dict[bytes, tuple[int, int]] = {}
    for some in in_slices(trace_ids):
        with database.reading() as connection:
            rows = connection.execute(_TOTALS, {"ids": some, "signal": kind})
            found |= {trace_id: (int(count), int(size)) for trace_id, count, size in rows}
    return found


def which_are_new(database: Database, request: signals.OtlpRequest) -> list[bool]:
    """False for a record that is stored already, or that repeats an earlier one of the request."""
    key_column = spans.c.span_id if isinstance(request, signals.TRACES.request) else log_keys.c.content_key
    table = key_column.table
    keys = _keys(request)
    by_trace: dict[bytes, list[bytes]] = {}
    for trace_id, key in keys:
        by_trace.setdefault(trace_id, []).append(key)
    seen: set[tuple[bytes, bytes]] = set()
    with database.reading() as connection:
        for trace_id, wanted in by_trace.items():
            stored = select(key_column).join(traces, traces.c.trace_id == table.c.trace_id)
            for some in in_slices(wanted):
                found = connection.scalars(stored.where(table.c.trace_id == trace_id, key_column.in_(some)))
                seen.update((trace_id, key) for key in found)
    answers = []
    for each in keys:
        answers.append(each not in seen)
        seen.add(each)
    return answers


def _keys(request: signals.OtlpRequest) -> list[tuple[bytes, bytes]]:
    """The trace id and the key of each record, in order. A log record without a trace gets an empty key."""
    if isinstance(request, signals.TRACES.request):
        return [(span.trace_id, span.span_id) for some in signals.TRACES.record_lists(request) for span in some]
    items = {trace_id: iter(part.items) for trace_id, part in take_apart(request).parts.items()}
    trace_ids = [record.trace_id for some in signals.LOGS.record_lists(request) for record in some]
    return [(each, next(items[each]).key if each in items else b"") for each in trace_ids]
