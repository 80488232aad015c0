"""Deleting a trace or an experiment on request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from sqlalchemy import Connection

from spanreplay.errors import UsageError
from spanreplay.retention import removal
from spanreplay.retention.facts import FactReader, TraceFacts
from spanreplay.retention.values import Deleted
from spanreplay.store.backends.database import Database, StoreBusyError, StoreFullError
from spanreplay.store.interface import Digester, TraceFilter
from spanreplay.store.sql import experiments, pins, reader
from spanreplay.store.sql.store import SqlStore
from spanreplay.text.counting import counted

_ATTEMPTS = 20

_ALL = 2**31 - 1


def delete_trace(database: Database, trace_id: bytes, *, force: bool, cascade: bool) -> Deleted:
    remover = removal.Remover(database)
    family = remove_family(database, remover, trace_id, force=force, cascade=cascade)
    remover.clear_tombstones()
    return Deleted(
        trace_ids=tuple(dict.fromkeys(each.hex() for each in (trace_id, *(facts.trace_id for facts in family)))),
        traces=len(family),
        spans=sum(facts.spans for facts in family),
        bytes=sum(facts.size for facts in family),
        warnings=tuple(remover.reclaim_disk()),
    )


def remove_family(
    database: Database, remover: removal.Remover, trace_id: bytes, *, force: bool, cascade: bool
) -> Sequence[TraceFacts]:
    """Delete a trace. With `cascade`, it and all its reruns disappear in one transaction."""

    def under_lock(family: Sequence[TraceFacts], connection: Connection) -> bool:
        trace_ids = {facts.trace_id for facts in family}
        if removal.unchanged(database, connection, family) != trace_ids:
            return False
        if not force:
            _refuse_if_pinned(database, connection, trace_id, trace_ids)
        reruns = reader.reruns_of(database, connection, trace_ids).values()
        if left := {child for some in reruns for child in some} - trace_ids:
            if cascade:  # it has just arrived
                return False
            if not force:
                raise UsageError(
                    f"Trace {trace_id.hex()} has {counted(len(left), 'rerun')}. Give --cascade to delete its reruns "
                    "too, or --force to leave them without their original."
                )
        remover.take_out(connection, family)
        return True

    for _ in range(_ATTEMPTS):
        with database.reading() as connection:
            reader.resolve(connection, trace_id.hex())
            trace_ids = reader.family(database, connection, trace_id) if cascade else [trace_id]
        family = FactReader(database, None).of(trace_ids)
        try:
            if remover.transact(partial(under_lock, family), removal.locks_for(family)):
                return family
        except StoreFullError as error:
            remover.make_batches_smaller(error)
    raise StoreBusyError(f"Trace {trace_id.hex()} keeps changing. Delete it when its run has ended.")


def _refuse_if_pinned(database: Database, connection: Connection, trace_id: bytes, family: set[bytes]) -> None:
    if pinned := removal.pinned_among(database, connection, family):
        first = trace_id if trace_id in pinned else min(pinned)
        pin = pins.of(connection, first)
        reason = f" ({pin.reason})" if pin and pin.reason else ""
        subject = "is pinned" if first == trace_id else f"has a pinned rerun, {first.hex()}"
        raise UsageError(f"Trace {trace_id.hex()} {subject}{reason}. Unpin it, or give --force.")


def delete_experiment(store: SqlStore, digester: Digester, name: str) -> Deleted:
    """Delete its reruns, but for those with a pin or reruns, and then the experiment, so that a kill can be resumed."""
    database = store.database
    experiments.stop(database, name)
    found = store.find(TraceFilter(experiment=name, reruns=True, limit=_ALL), digester)
    reruns = FactReader(database, None).of([bytes.fromhex(rerun.trace_id) for rerun in found])
    remover = removal.Remover(database)
    gone: list[TraceFacts] = []
    for batch in _batches(remover, reruns):
        gone += remover.transact(partial(_take_unprotected, database, remover, batch), removal.locks_for(batch))
    experiments.remove(database, name)
    remover.clear_tombstones()
    kept = len(reruns) - len(gone)
    warnings = [f"Kept {counted(kept, 'rerun')} with a pin or with reruns of its own."] if kept else []
    return Deleted(
        trace_ids=tuple(facts.trace_id.hex() for facts in gone),
        traces=len(gone),
        spans=sum(facts.spans for facts in gone),
        bytes=sum(facts.size for facts in gone),
        warnings=(*warnings, *remover.reclaim_disk()),
    )


def _batches(remover: removal.Remover, reruns: Sequence[TraceFacts]) -> Iterator[list[TraceFacts]]:
    batch: list[TraceFacts] = []
    size = 0
    for facts in reruns:
        if batch and not remover.fits(len(batch) + 1, size + facts.size):
            yield batch
            batch, size = [], 0
        batch.append(facts)
        size += facts.size
    if batch:
        yield batch


def _take_unprotected(
    database: Database, remover: removal.Remover, batch: Sequence[TraceFacts], connection: Connection
) -> list[TraceFacts]:
    going = removal.unchanged(database, connection, batch)
    going -= removal.pinned_among(database, connection, going)
    going = removal.without_ancestors_of_others(database, connection, going)
    gone = [facts for facts in batch if facts.trace_id in going]
    remover.take_out(connection, gone)
    return gone
