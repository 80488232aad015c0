"""Masking the traces that are already stored.

Each chunk is swapped for its masked copy in a transaction of its own, so a run that is killed leaves every trace whole,
and the next run does the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError
from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from spanreplay.otlp.signals import LOGS, TRACES, Batch
from spanreplay.privacy.values import MaskReport
from spanreplay.redaction.records import Masker
from spanreplay.redaction.texts import MaskingError
from spanreplay.retention import Progress
from spanreplay.retention.removal import Remover
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.interface import DamagedTraceError
from spanreplay.store.sql import digests, experiments
from spanreplay.store.sql.batch import Item, take_apart
from spanreplay.store.sql.chunks import COMPACTION_LEVEL, Chunk, ChunkSignal
from spanreplay.store.tables import NO_DIGEST, chunks, log_keys, spans, traces
from spanreplay.text.counting import counted

_TRACES_PER_QUERY = 500


def mask_stored(
    database: Database, masker: Masker, *, dry_run: bool, progress: Callable[[Progress], None]
) -> MaskReport:
    remover = Remover(database)
    with database.reading() as connection:
        total = connection.scalar(select(func.count()).select_from(traces))
    checked = changed = 0
    failures: dict[str, str] = {}
    for trace_id in _every_trace(database):
        try:
            changed += _mask_trace(database, remover, masker, trace_id, dry_run)
        except (MaskingError, DamagedTraceError) as error:
            failures[trace_id.hex()] = str(error)
        checked += 1
        progress(Progress("masking", checked, total))
    warnings = [f"{counted(len(failures), 'trace')} could not be masked: {min(failures.values())}"] if failures else []
    if not dry_run:  # also if nothing changed now, since a run that was killed did not get this far
        experiments.mask_all(database, masker)
        progress(Progress("shrinking"))
        remover.clear_tombstones()
        warnings += remover.reclaim_disk()
    return MaskReport(
        dry_run=dry_run, checked=checked, traces=changed, failed=tuple(failures), warnings=tuple(warnings)
    )


def _every_trace(database: Database) -> Iterator[bytes]:
    query = select(traces.c.trace_id).order_by(traces.c.trace_id).limit(_TRACES_PER_QUERY)
    last = b""
    while True:
        with database.reading() as connection:
            trace_ids = list(connection.scalars(query.where(traces.c.trace_id > last)))
        if not trace_ids:
            return
        yield from trace_ids
        last = trace_ids[-1]


def _mask_trace(database: Database, remover: Remover, masker: Masker, trace_id: bytes, dry_run: bool) -> bool:
    changed = False
    for kind in ChunkSignal:
        position = 0
        while chunk := _chunk_at(database, trace_id, kind, position):
            raw, masked = _decoded(chunk), _decoded(chunk)
            if masker.mask_batch(masked) and not masked.rejected:
                if dry_run:
                    return True
                swap = _Swap(database, chunk, raw, masked)
                if not remover.transact(swap.commit, [trace_id]):
                    continue  # compaction got there first, so read what it left
                changed = True
            if masked.rejected:
                raise MaskingError(masked.reasons[0])
            position = chunk.first_item + chunk.item_count
    return changed


def _chunk_at(database: Database, trace_id: bytes, kind: ChunkSignal, position: int) -> Chunk | None:
    """The chunk that holds this item, or else the next one."""
    own = (chunks.c.trace_id == trace_id, chunks.c.signal == int(kind))
    query = select(chunks).where(*own, chunks.c.first_item + chunks.c.item_count > position)
    with database.reading() as connection:
        row = connection.execute(query.order_by(chunks.c.first_item).limit(1)).first()
    return Chunk(*row) if row else None


def _decoded(chunk: Chunk) -> Batch:
    signal = TRACES if chunk.signal == ChunkSignal.SPANS else LOGS
    try:
        return Batch(signal, signal.request.FromString(chunk.unpack()))
    except DecodeError:
        raise chunk.damaged("is not OTLP") from None


def _items(batch: Batch) -> list[Item]:
    return [item for part in take_apart(batch.request).parts.values() for item in part.items]


class _Swap:
    """One chunk's masked copy, with the rows that repeat parts of it."""

    def __init__(self, database: Database, old: Chunk, raw: Batch, masked: Batch) -> None:
        self._database, self._old = database, old
        content = masked.request.SerializeToString()
        self._new = Chunk.pack(
            old.trace_id, old.signal, old.item_count, content, first_item=old.first_item, level=COMPACTION_LEVEL
        )
        self._before, self._after = _items(raw), _items(masked)

    def commit(self, connection: Connection) -> bool:
        """Return False if the chunk is no longer the one that was read."""
        old, trace_id = self._old, self._old.trace_id
        the_same: list[ColumnElement[bool]] = [
            chunks.c[name] == getattr(old, name) for name in ("trace_id", "signal", "first_item", "checksum")
        ]
        if not connection.execute(delete(chunks).where(*the_same)).rowcount:
            return False
        self._database.insert(connection, chunks, [self._new])
        if old.signal == ChunkSignal.SPANS:
            self._replace_span_rows(connection)
        else:
            self._replace_log_keys(connection)
        own_row = update(traces).where(traces.c.trace_id == trace_id)
        renamed = {before.service: after.service for before, after in zip(self._before, self._after, strict=True)}
        for service, masked in renamed.items():
            if service != masked:
                connection.execute(own_row.where(traces.c.service == service).values(service=masked))
        # A later arrival keeps an index worker that has read the raw trace from saving what it found.
        size = traces.c.stored_bytes + len(self._new.data) - len(old.data)
        connection.execute(
            own_row.values(stored_bytes=size, arrived_ns=traces.c.arrived_ns + 1, digest_version=NO_DIGEST)
        )
        digests.remove(self._database, connection, [trace_id])
        return True

    def _replace_span_rows(self, connection: Connection) -> None:
        rows = {item.row for item in self._after} - {item.row for item in self._before}
        renaming = "ON CONFLICT (trace_id, span_id) DO UPDATE SET name = excluded.name"
        self._database.insert(connection, spans, list(rows), renaming)

    def _replace_log_keys(self, connection: Connection) -> None:
        """A key is a plain hash of its record, against which a guess at a masked value could be tried.

        A record whose key is not found, or whose masked copy equals another's, keeps the number of keys as it is.
        """
        own = log_keys.c.trace_id == self._old.trace_id
        pairs = [(old.key, new.key) for old, new in zip(self._before, self._after, strict=True) if old.key != new.key]
        for some in in_slices(pairs):
            asked = log_keys.c.content_key.in_([key for pair in some for key in pair])
            stored = set(connection.scalars(select(log_keys.c.content_key).where(own, asked)))
            swapped = {old: new for old, new in some if old in stored and new not in stored}
            connection.execute(delete(log_keys).where(own, log_keys.c.content_key.in_(swapped)))
            self._database.insert(connection, log_keys, [(self._old.trace_id, key) for key in swapped.values()])
