"""Tombstones, which mark deleted traces that were too large to delete in one transaction.

Its row in the traces table goes first, so from then on nobody sees it. The rest goes piece by piece under its lock.
"""

from __future__ import annotations

from collections.abc import Container

from sqlalchemy import Connection, delete, func, select, tuple_

from spanreplay.store.backends.database import in_slices
from spanreplay.store.tables import chunks, log_keys, spans, tombstones

# About what a row takes on disk.
SPAN_ROW_BYTES = 100
LOG_ROW_BYTES = 50

CONTENT_TABLES = (chunks, spans, log_keys)

_ALL = select(tombstones.c.deleted_id)
_MOST_CHUNKS = 2000


def pending(connection: Connection) -> list[bytes]:
    return list(connection.scalars(_ALL))


def sizes(connection: Connection) -> dict[bytes, int]:
    """Estimate the bytes that are left of each pending trace."""
    found = dict.fromkeys(pending(connection), 0)
    measures = (
        (chunks, func.sum(func.length(chunks.c.data))),
        (spans, func.count() * SPAN_ROW_BYTES),
        (log_keys, func.count() * LOG_ROW_BYTES),
    )
    for some in in_slices(list(found)):
        for table, size in measures:
            query = select(table.c.trace_id, size).where(table.c.trace_id.in_(some)).group_by(table.c.trace_id)
            for trace_id, amount in connection.execute(query):
                found[trace_id] += int(amount)
    return found


def make_way(connection: Connection, arriving: Container[bytes]) -> None:
    """Finish deleting traces that arrive again, so that their old and new spans are not mixed."""
    if returning := [trace_id for trace_id in pending(connection) if trace_id in arriving]:
        for table in CONTENT_TABLES:
            connection.execute(delete(table).where(table.c.trace_id.in_(returning)))
        connection.execute(delete(tombstones).where(tombstones.c.deleted_id.in_(returning)))


def delete_piece(connection: Connection, trace_id: bytes, most_bytes: int) -> bool:
    """Delete about that much, and say whether there may be more."""
    if trace_id not in pending(connection):  # it has arrived again, and these rows are the new trace's
        return False
    if _delete_chunks(connection, trace_id, most_bytes):
        return True
    for table, key in ((spans, spans.c.span_id), (log_keys, log_keys.c.content_key)):
        own = table.c.trace_id == trace_id
        last = connection.scalar(select(key).where(own).order_by(key).offset(most_bytes // SPAN_ROW_BYTES).limit(1))
        if last is not None:
            connection.execute(delete(table).where(own, key <= last))
            return True
    make_way(connection, [trace_id])
    return False


def _delete_chunks(connection: Connection, trace_id: bytes, most_bytes: int) -> bool:
    own, key = chunks.c.trace_id == trace_id, (chunks.c.signal, chunks.c.first_item)
    sizes = select(*key, func.length(chunks.c.data)).where(own).order_by(*key).limit(_MOST_CHUNKS)
    last = None
    for signal, first_item, size in connection.execute(sizes).all():
        most_bytes -= size
        if last is not None and most_bytes < 0:
            break
        last = (signal, first_item)
    if last is not None:
        connection.execute(delete(chunks).where(own, tuple_(*key) <= last))
    return last is not None
