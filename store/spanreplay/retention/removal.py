"""Deleting traces in transactions that are short and small, whatever the traces' number and size."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from sqlalchemy import Connection, bindparam, delete

from spanreplay.retention.facts import TraceFacts
from spanreplay.store import tables
from spanreplay.store.backends.database import PAUSE_SECONDS, Database, StoreBusyError, StoreFullError
from spanreplay.store.sql import digests, reader, tombstones
from spanreplay.store.tables import pins, reruns, traces

T = TypeVar("T")

BATCH_BYTES = 2 * 2**20  # at first; batches that are quick grow
_MAX_GROWTH = 4
_MIN_BATCH_BYTES = 2**10
_SLOW_SECONDS = 0.3  # of holding the locks, after which batches get smaller
_MIN_TRACES, _MAX_TRACES = 50, 1000
_MAX_TRACES_WITH_OWN_LOCKS = 127  # with their parents and the policies, few enough not to lock the whole store
_LOCK_TIMEOUT_SECONDS = 30.0  # nobody waits on a sweep as a client does on a write

_EDGE = delete(reruns).where(reruns.c.trace_id == bindparam("parent"), reruns.c.child_trace_id == bindparam("child"))


def locks_for(batch: Collection[TraceFacts]) -> set[bytes]:
    return {trace_id for facts in batch for trace_id in (facts.trace_id, facts.parent) if trace_id}


def unchanged(database: Database, connection: Connection, batch: Collection[TraceFacts]) -> set[bytes]:
    """The traces that are still stored and have received nothing since their facts were read."""
    expected = {facts.trace_id: facts.arrived_ns for facts in batch}
    rows = database.look_up(connection, traces.c.arrived_ns, expected)
    return {trace_id for trace_id, arrived_ns in rows if expected[trace_id] == arrived_ns}


def pinned_among(database: Database, connection: Connection, trace_ids: Collection[bytes]) -> set[bytes]:
    now_us = time.time_ns() // 1000
    ends = database.look_up(connection, pins.c.until_us, trace_ids)
    return {trace_id for trace_id, until_us in ends if until_us is None or until_us > now_us}


def without_ancestors_of_others(database: Database, connection: Connection, going: set[bytes]) -> set[bytes]:
    children = reader.reruns_of(database, connection, going)
    while needed := {parent for parent in going & children.keys() if not children[parent] <= going}:
        going = going - needed
    return going


class Remover:
    def __init__(self, database: Database, heartbeat: Callable[[], None] = lambda: None) -> None:
        """`heartbeat` is called between transactions."""
        self._database, self._heartbeat = database, heartbeat
        self._batch_bytes, self._max_bytes = BATCH_BYTES, BATCH_BYTES * _MAX_GROWTH
        self._max_traces = _MAX_TRACES if database.has_one_writer else _MAX_TRACES_WITH_OWN_LOCKS
        self._batch_traces = self._max_traces // 2

    def fits(self, count: int, size: int) -> bool:
        return count <= self._batch_traces and size <= self._batch_bytes

    def make_batches_smaller(self, error: StoreFullError) -> None:
        if self._batch_bytes <= _MIN_BATCH_BYTES:
            raise error
        self._batch_bytes = self._max_bytes = self._batch_bytes // 2

    def transact(self, work: Callable[[Connection], T], locks: Collection[bytes] = ()) -> T:
        locked_at = 0.0

        def timed(connection: Connection) -> T:
            nonlocal locked_at
            locked_at = time.monotonic()
            return work(connection)

        result = self._retry_while_busy(lambda: self._database.write_even_if_full(timed, locks))
        self._adjust_batch_size(time.monotonic() - locked_at, len(locks))
        time.sleep(PAUSE_SECONDS)
        return result

    def take_out(self, connection: Connection, batch: Sequence[TraceFacts]) -> None:
        """Delete traces, holding `locks_for(batch)`. Content that is too large waits for `clear_tombstones`."""
        trace_ids = [facts.trace_id for facts in batch]
        at_once = self.fits(1, sum(facts.size for facts in batch))
        if not at_once:
            self._database.insert(connection, tables.tombstones, [(trace_id,) for trace_id in trace_ids])
        digests.remove(self._database, connection, trace_ids)
        for table in (*(tombstones.CONTENT_TABLES if at_once else ()), traces, tables.pins, tables.experiment_entries):
            self._database.delete(connection, table, trace_ids)
        if edges := [{"parent": facts.parent, "child": facts.trace_id} for facts in batch if facts.parent]:
            connection.execute(_EDGE, edges)

    def clear_tombstones(self) -> None:
        """Delete the content that `take_out` left: small traces many at a time, and large ones piece by piece."""
        with self._database.reading() as connection:
            sizes = tombstones.sizes(connection)
        batch: list[bytes] = []
        batch_size = 0
        for trace_id, size in sizes.items():
            if not self.fits(1, size):
                self._delete_in_pieces(trace_id)
                continue
            if not self.fits(len(batch) + 1, batch_size + size):
                self._delete_whole(batch)
                batch, batch_size = [], 0
            batch.append(trace_id)
            batch_size += size
        if batch:
            self._delete_whole(batch)

    def shrink(self) -> None:
        while self._retry_while_busy(self._database.shrink):
            self._heartbeat()
            time.sleep(PAUSE_SECONDS)

    def reclaim_disk(self) -> list[str]:
        """Return freed space to the file system, and return any warnings."""
        self.shrink()
        deadline = time.monotonic() + self._database.lock_timeout
        while not self._retry_while_busy(self._database.empty_log):
            if time.monotonic() > deadline:
                return [
                    "A long read, such as a backup, kept the write-ahead log from being emptied, so the store's files "
                    "still hold what was deleted. Run `spanreplay retention apply` when it has ended."
                ]
            self._heartbeat()
            time.sleep(10 * PAUSE_SECONDS)
        return []

    def _adjust_batch_size(self, seconds: float, count: int) -> None:
        if seconds > _SLOW_SECONDS:
            self._batch_traces = max(self._batch_traces // 2, _MIN_TRACES)
            self._batch_bytes = max(self._batch_bytes // 2, min(self._batch_bytes, BATCH_BYTES))
        elif seconds < _SLOW_SECONDS / 2 and count >= _MIN_TRACES:  # a few traces tell nothing about many
            self._batch_bytes = min(self._batch_bytes * 5 // 4, self._max_bytes)
            self._batch_traces = min(self._batch_traces * 5 // 4, self._max_traces)

    def _delete_whole(self, trace_ids: Sequence[bytes]) -> None:
        try:
            self.transact(lambda connection: tombstones.make_way(connection, set(trace_ids)), trace_ids)
        except StoreFullError as error:
            self.make_batches_smaller(error)
            for trace_id in trace_ids:
                self._delete_in_pieces(trace_id)
        self._heartbeat()

    def _delete_in_pieces(self, trace_id: bytes) -> None:
        more = True
        while more:
            try:
                more = self.transact(
                    lambda each: tombstones.delete_piece(each, trace_id, self._batch_bytes), [trace_id]
                )
            except StoreFullError as error:
                self.make_batches_smaller(error)
            self._heartbeat()

    def _retry_while_busy(self, attempt: Callable[[], T]) -> T:
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while True:
            try:
                return attempt()
            except StoreBusyError:
                if time.monotonic() > deadline:
                    raise
                self._heartbeat()
