"""Storing a batch: five statements, however many traces it holds, and one more for reruns."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Future

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection, bindparam, select

from spanreplay.store import tables
from spanreplay.store.backends.database import MAX_TRACE_LOCKS, Database, in_slices
from spanreplay.store.interface import StoreUnavailableError, Written
from spanreplay.store.sql import tombstones
from spanreplay.store.sql.batch import Item, TraceItems, WriteBatch, make_part
from spanreplay.store.sql.chunks import Chunk, ChunkSignal
from spanreplay.store.tables import NO_DIGEST, traces

_KNOWN_TRACES = select(traces).where(traces.c.trace_id.in_(bindparam("ids", expanding=True)))
_OR_REPLACE = "ON CONFLICT (trace_id) DO UPDATE SET " + ", ".join(
    f"{column.name} = excluded.{column.name}" for column in traces.columns if not column.primary_key
)


class TraceRow(Struct):
    """A row of the traces table."""

    trace_id: bytes
    service: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    listed_us: int | None = None
    arrived_ns: int = 0
    span_count: int = 0
    log_count: int = 0
    stored_bytes: int = 0
    parent_trace_id: bytes | None = None
    untraced: bool = False
    fragmented: bool = False
    digest_version: int = NO_DIGEST

    def append(self, part: TraceItems) -> Chunk:
        """Take in new items, and return their chunk placed after the earlier ones."""
        if part.chunk.signal == ChunkSignal.SPANS:
            earlier = self.span_count
            self.span_count += len(part.items)
            self._widen(part.items)
        else:
            earlier = self.log_count
            self.log_count += len(part.items)
        self.service = self.service or part.items[0].service
        self.stored_bytes += len(part.chunk.data)
        self.fragmented = self.fragmented or earlier > 0
        self.digest_version = NO_DIGEST
        return part.chunk._replace(first_item=earlier)

    def _widen(self, spans: Sequence[Item]) -> None:
        for span in spans:
            if span.start_ns and (self.start_ns is None or span.start_ns < self.start_ns):  # zero is no time at all
                self.start_ns = span.start_ns
                self.service = span.service or self.service
            if span.end_ns > (self.end_ns or 0):
                self.end_ns = span.end_ns
        if self.start_ns is not None or self.listed_us is None:
            self.listed_us = (self.start_ns or self.arrived_ns) // 1000


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[Future[int], WriteBatch] = {}

    def write(self, batch: WriteBatch) -> Written:
        if not batch.parts:
            stored = 0
        elif self._database.has_one_writer:
            stored = self._write_together(batch)
        else:
            stored = 0
            for some in batch.split(MAX_TRACE_LOCKS):
                with self._database.writing(some.locks) as connection:
                    stored += _store(self._database, connection, some)
        trace_ids = tuple(trace_id.hex() for trace_id in batch.parts if trace_id not in batch.untraced)
        return Written(trace_ids, stored, batch.sent - stored)

    def _write_together(self, batch: WriteBatch) -> int:
        """Group commit: the thread that gets the lock stores every waiting batch, with one wait for the disk."""
        mine: Future[int] = Future()
        self._waiting[mine] = batch
        taken: dict[Future[int], WriteBatch] = {}
        try:
            with self._database.writing() as connection:
                if mine in self._waiting:
                    taken = {key: each for key in list(self._waiting) if (each := self._waiting.pop(key, None))}
                counts = [_store(self._database, connection, each) for each in taken.values()]
                self._database.keep_room(connection)
            for outcome, count in zip(taken, counts, strict=True):
                outcome.set_result(count)
        except StoreUnavailableError as error:
            for outcome in taken:
                outcome.set_exception(StoreUnavailableError(str(error)))
            if mine in self._waiting:
                raise
        finally:
            if self._waiting.pop(mine, None):
                taken[mine] = batch
            for outcome in (outcome for outcome in taken if not outcome.done()):
                outcome.set_exception(StoreUnavailableError("The write was interrupted. Try again."))
        return mine.result()


def _store(database: Database, connection: Connection, batch: WriteBatch) -> int:
    tombstones.make_way(connection, batch.parts)
    new_parts = _claim(database, connection, batch)
    rows = {trace_id: TraceRow(trace_id, untraced=trace_id in batch.untraced) for trace_id in batch.parts}
    for some in in_slices(list(rows)):
        rows.update((known[0], TraceRow(*known)) for known in connection.execute(_KNOWN_TRACES, {"ids": some}))
    now = time.time_ns()
    for row in rows.values():  # also when all was resent: what is acknowledged now must not expire at once
        row.arrived_ns = max(now, row.arrived_ns + 1)

    chunks, reruns = [], []
    for trace_id, part in new_parts.items():
        row = rows[trace_id]
        chunks.append(row.append(part))
        linking = next((item for item in part.items if item.rerun_of), None)
        if linking and row.parent_trace_id is None:
            row.parent_trace_id = linking.rerun_of
            reruns.append((linking.rerun_of, trace_id, linking.start_ns))

    database.insert(connection, traces, [astuple(row) for row in rows.values()], _OR_REPLACE)
    database.insert(connection, tables.chunks, chunks)
    database.insert(connection, tables.reruns, reruns, "ON CONFLICT DO NOTHING")
    return sum(chunk.item_count for chunk in chunks)


def _claim(database: Database, connection: Connection, batch: WriteBatch) -> dict[bytes, TraceItems]:
    """Insert the items' narrow rows, and return the parts without the items that were there already."""
    table = tables.spans if batch.signal is ChunkSignal.SPANS else tables.log_keys
    rows = [item.row for part in batch.parts.values() for item in part.items]
    if not (known := database.insert_new(connection, table, rows)):
        return batch.parts
    parts = {}
    for trace_id, part in batch.parts.items():
        if new := [item for item in part.items if (trace_id, item.key) not in known]:
            parts[trace_id] = part if len(new) == len(part.items) else make_part(trace_id, batch.signal, new)
    return parts
