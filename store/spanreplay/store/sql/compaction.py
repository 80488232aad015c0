"""Merging a quiet trace's chunks. Each model call repeats the conversation, so together they compress far better."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

from spanreplay.store.backends.database import Database
from spanreplay.store.interface import DamagedTraceError
from spanreplay.store.sql.chunks import COMPACTION_LEVEL, Chunk
from spanreplay.store.tables import chunks, traces

log = logging.getLogger(__name__)

MAX_BATCH = 100  # traces
MAX_BATCH_BYTES = 32 * 2**20  # before compression, as is the next
MAX_CHUNK_BYTES = 4 * 2**20


class _ChunkHeader(NamedTuple):
    """A chunk without its data."""

    signal: int
    first_item: int
    item_count: int
    raw_bytes: int
    checksum: int
    stored_bytes: int


class _CompactionPlan(NamedTuple):
    """The changes to one trace's chunks. They apply only if its chunks are still those that were `seen`."""

    seen: list[_ChunkHeader]
    merged: list[Chunk]
    finished: bool


_PIECES = (
    select(chunks.c.trace_id, *(chunks.c[name] for name in _ChunkHeader._fields[:-1]), func.length(chunks.c.data))
    .where(chunks.c.trace_id.in_(bindparam("ids", expanding=True)))
    .order_by(chunks.c.trace_id, chunks.c.signal, chunks.c.first_item)
)
_IN_RUN = (
    chunks.c.trace_id == bindparam("id"),
    chunks.c.signal == bindparam("of_signal"),
    chunks.c.first_item >= bindparam("start"),
    chunks.c.first_item < bindparam("stop"),
)
_READ_RUN = select(chunks).where(*_IN_RUN).order_by(chunks.c.first_item)
_DELETE_RUN = delete(chunks).where(*_IN_RUN)
_UPDATE_TRACE = (
    update(traces)
    .where(traces.c.trace_id == bindparam("id"))
    .values(stored_bytes=traces.c.stored_bytes + bindparam("growth"), fragmented=bindparam("unfinished"))
)


def compact(database: Database, arrived_before_ns: int, limit: int) -> int:
    """Compact a batch of traces. The work is done without a lock, and swapped in by one short transaction."""
    due = select(traces.c.trace_id).where(traces.c.fragmented, traces.c.arrived_ns <= arrived_before_ns)
    plans: dict[bytes, _CompactionPlan] = {}
    budget = MAX_BATCH_BYTES
    with database.reading() as connection:
        trace_ids = list(connection.scalars(due.limit(min(limit, MAX_BATCH))))
        for trace_id, pieces in _pieces(connection, trace_ids).items():
            plans[trace_id] = _plan(connection, trace_id, pieces, budget)
            budget -= sum(chunk.raw_bytes for chunk in plans[trace_id].merged)
            if budget <= 0:
                break
    if plans:
        with database.writing(plans.keys()) as connection:
            current = _pieces(connection, list(plans))
            _apply(database, connection, {key: plan for key, plan in plans.items() if plan.seen == current[key]})
    return len(plans)


def _pieces(connection: Connection, trace_ids: Sequence[bytes]) -> dict[bytes, list[_ChunkHeader]]:
    found: dict[bytes, list[_ChunkHeader]] = {trace_id: [] for trace_id in trace_ids}
    for trace_id, *piece in connection.execute(_PIECES, {"ids": trace_ids}):
        found[trace_id].append(_ChunkHeader(*piece))
    return found


def _runs(pieces: Sequence[_ChunkHeader]) -> Iterator[list[_ChunkHeader]]:
    """Group neighbouring chunks that fit in one."""
    run: list[_ChunkHeader] = []
    size = 0
    for piece in pieces:
        follows = run and (piece.signal, piece.first_item) == (run[-1].signal, run[-1].first_item + run[-1].item_count)
        if run and not (follows and size + piece.raw_bytes <= MAX_CHUNK_BYTES):
            yield run
            run, size = [], 0
        run.append(piece)
        size += piece.raw_bytes
    yield run


def _plan(connection: Connection, trace_id: bytes, pieces: list[_ChunkHeader], budget: int) -> _CompactionPlan:
    merged: list[Chunk] = []
    for run in (run for run in _runs(pieces) if len(run) > 1):
        if budget <= 0:
            return _CompactionPlan(pieces, merged, finished=False)
        signal, start, count = run[0].signal, run[0].first_item, sum(piece.item_count for piece in run)
        rows = connection.execute(_READ_RUN, _run_key(trace_id, signal, start, count)).all()
        if [row.checksum for row in rows] != [piece.checksum for piece in run]:  # someone else got here first
            return _CompactionPlan(pieces, merged, finished=False)
        try:
            raw = b"".join(Chunk(*row).unpack() for row in rows)
        except DamagedTraceError as error:  # left as it is, for a new checksum would hide the damage
            log.warning("%s", error)
            continue
        merged.append(Chunk.pack(trace_id, signal, count, raw, first_item=start, level=COMPACTION_LEVEL))
        budget -= len(raw)
    return _CompactionPlan(pieces, merged, finished=True)


def _apply(database: Database, connection: Connection, plans: dict[bytes, _CompactionPlan]) -> None:
    merged = [chunk for plan in plans.values() for chunk in plan.merged]
    if merged:
        connection.execute(_DELETE_RUN, [_run_key(c.trace_id, c.signal, c.first_item, c.item_count) for c in merged])
        database.insert(connection, chunks, merged)
    if plans:
        changes = [{"id": key, "growth": _growth(plan), "unfinished": not plan.finished} for key, plan in plans.items()]
        connection.execute(_UPDATE_TRACE, changes)


def _growth(plan: _CompactionPlan) -> int:
    replaced = (
        piece.stored_bytes
        for chunk in plan.merged
        for piece in plan.seen
        if piece.signal == chunk.signal and 0 <= piece.first_item - chunk.first_item < chunk.item_count
    )
    return sum(len(chunk.data) for chunk in plan.merged) - sum(replaced)


def _run_key(trace_id: bytes, signal: int, start: int, count: int) -> dict[str, object]:
    return {"id": trace_id, "of_signal": signal, "start": start, "stop": start + count}
