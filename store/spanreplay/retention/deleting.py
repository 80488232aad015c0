"""Deleting one trace on request."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection

from spanreplay.errors import UsageError
from spanreplay.retention import protection, removal
from spanreplay.retention.facts import FactReader, TraceFacts
from spanreplay.retention.values import Deleted
from spanreplay.store.backends.database import Database, StoreBusyError, StoreFullError
from spanreplay.store.sql import pins, reader
from spanreplay.text.counting import counted

_ATTEMPTS = 20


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
    """Take out a trace. With `cascade`, it and all its reruns disappear in one transaction."""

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
    if pinned := protection.pinned_among(database, connection, family):
        first = trace_id if trace_id in pinned else min(pinned)
        pin = pins.of(connection, first)
        reason = f" ({pin.reason})" if pin and pin.reason else ""
        subject = "is pinned" if first == trace_id else f"has a pinned rerun, {first.hex()}"
        raise UsageError(f"Trace {trace_id.hex()} {subject}{reason}. Unpin it, or give --force.")
