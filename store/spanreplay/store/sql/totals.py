"""How much some traces hold already."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select

from spanreplay.otlp import signals
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.sql.chunks import Signal
from spanreplay.store.tables import chunks, traces

_TOTALS = (
    select(chunks.c.trace_id, func.sum(chunks.c.item_count), func.sum(chunks.c.raw_bytes))
    .join_from(traces, chunks, chunks.c.trace_id == traces.c.trace_id)  # not what remains of a deleted trace
    .where(traces.c.trace_id.in_(bindparam("ids", expanding=True)), chunks.c.signal == bindparam("signal"))
    .group_by(chunks.c.trace_id)
)


def totals(database: Database, signal: signals.Signal, trace_ids: Sequence[bytes]) -> dict[bytes, tuple[int, int]]:
    """The count of each stored trace's spans or log records, and their bytes before compression."""
    kind = int(Signal.SPANS if signal is signals.TRACES else Signal.LOGS)
    found: dict[bytes, tuple[int, int]] = {}
    for some in in_slices(trace_ids):
        with database.reading() as connection:
            rows = connection.execute(_TOTALS, {"ids": some, "signal": kind})
            found |= {trace_id: (int(count), int(size)) for trace_id, count, size in rows}
    return found
