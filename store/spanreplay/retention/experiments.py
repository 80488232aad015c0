"""Deleting an experiment with its reruns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from sqlalchemy import Connection

from spanreplay.retention import protection, removal
from spanreplay.retention.facts import FactReader, TraceFacts
from spanreplay.retention.values import Deleted
from spanreplay.store.backends.database import Database
from spanreplay.store.interface import Digester, TraceFilter
from spanreplay.store.sql import experiments
from spanreplay.store.sql.store import SqlStore
from spanreplay.text.counting import counted

_ALL = 2**31 - 1


def delete_experiment(store: SqlStore, digester: Digester, name: str) -> Deleted:
    """A rerun that is pinned, or has reruns of its own, stays. The experiment goes last, so a kill loses nothing."""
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
    going -= protection.pinned_among(database, connection, going)
    going = removal.without_ancestors_of_others(database, connection, going)
    gone = [facts for facts in batch if facts.trace_id in going]
    remover.take_out(connection, gone)
    return gone
