"""Experiments in a SQL database. An entry is written under its trace's lock, so none outlives its trace."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from hashlib import blake2b
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, delete, insert, select, tuple_, update

from spanreplay.errors import SpanreplayError
from spanreplay.otlp.values import encodable
from spanreplay.redaction.records import Masker
from spanreplay.store import experiments as values
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import as_label, from_microseconds
from spanreplay.store.experiments import (
    ExperimentEntry,
    ExperimentStart,
    ExperimentStore,
    ExperimentUpdate,
    Spending,
    StoredExperiment,
    UnknownExperimentError,
    checked_name,
    name_taken,
)
from spanreplay.store.sql import masks, reader
from spanreplay.store.tables import experiment_entries as entries
from spanreplay.store.tables import experiments, traces
from spanreplay.text.suggestions import did_you_mean

_TRACE_ID = re.compile("[0-9a-f]{32}")
_TRACES_AT_ONCE = 200
_REPLACING = (
    "ON CONFLICT (trace_id, experiment, entry_key) DO UPDATE SET facts = excluded.facts, quotes = excluded.quotes"
)
_NO_QUOTES = "{}"


class SqlExperiments(ExperimentStore):
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, trace_id: str | None = None) -> list[StoredExperiment]:
        query = select(experiments).order_by(experiments.c.created_us.desc(), experiments.c.name)
        with self._database.reading() as connection:
            if trace_id is not None:
                names = names_among(self._database, connection, [reader.resolve(connection, trace_id)])
                query = query.where(experiments.c.name.in_(names))
            return [_experiment(row) for row in connection.execute(query)]

    def get(self, name: str) -> StoredExperiment:
        with self._database.reading() as connection:
            return _experiment(_required_row(connection, name))

    def begin(self, name: str, start: ExperimentStart) -> StoredExperiment:
        checked_name(name)
        masker = masks.load_masker(self._database)
        definition = _as_stored(start.definition, masker)
        now_us = time.time_ns() // 1000
        taken = {"holder": start.holder, "updated_us": now_us, "conclusion": None}
        new = {"name": name, "kind": start.kind, "definition": definition, "created_us": now_us, "item_count": 0}
        with self._database.reading() if start.dry_run else self._database.writing([_lock(name)]) as connection:
            if (row := _row(connection, name)) is not None:
                _require_the_same(_experiment(row), start.kind, json.loads(definition), masker)
            if start.dry_run:
                return _experiment(row) if row else _not_begun(name, start, now_us)
            if row is None:
                connection.execute(insert(experiments).values(new | taken | msgspec.structs.asdict(Spending())))
            else:
                connection.execute(update(experiments).filter_by(name=name).values(taken))
            return _experiment(_required_row(connection, name))

    def save(self, name: str, update: ExperimentUpdate) -> StoredExperiment:
        masker = masks.load_masker(self._database) if update.entries else None
        rows = {
            (trace_id := bytes.fromhex(entry.trace_id), entry.key): (
                *(trace_id, name, entry.key),
                *(_as_stored(entry.facts, masker), _as_stored(entry.quotes, masker)),
            )
            for entry in update.entries
        }
        trace_ids = {trace_id for trace_id, _ in rows}
        with self._database.writing([_lock(name), *trace_ids]) as connection:
            saved = _save_header(connection, name, update)
            stored = {trace_id for trace_id, _ in self._database.look_up(connection, traces.c.untraced, trace_ids)}
            self._database.insert(connection, entries, [row for row in rows.values() if row[0] in stored], _REPLACING)
        return saved

    def entry_page(self, name: str, after: tuple[str, str] | None = None) -> list[ExperimentEntry]:
        key = entries.c.trace_id, entries.c.entry_key
        query = select(entries).where(entries.c.experiment == name).order_by(*key).limit(values.ENTRIES_A_PAGE)
        if after:
            query = query.where(tuple_(*key) > (bytes.fromhex(after[0]), as_label(after[1])))
        with self._database.reading() as connection:
            _required_row(connection, name)
            return [_entry(row) for row in connection.execute(query)]


def names_among(database: Database, connection: Connection, trace_ids: Collection[bytes]) -> set[str]:
    """Name the experiments that have an entry for any of these traces."""
    return {name for _, name in database.look_up(connection, entries.c.experiment, trace_ids)}


def stop(database: Database, name: str) -> None:
    """Make a process that is running the experiment fail at its next save."""

    def take(connection: Connection) -> None:
        _required_row(connection, name)
        connection.execute(update(experiments).filter_by(name=name).values(holder=""))

    database.write_even_if_full(take, [_lock(name)])


def remove(database: Database, name: str) -> None:
    """Delete the experiment and its entries. Its own row goes last, so that a deletion can be taken up again."""
    for some in _traces_with_entries(database, entries.c.experiment == name):
        removal = delete(entries).where(entries.c.experiment == name, entries.c.trace_id.in_(some))
        database.write_even_if_full(_executing(removal), some)
    database.write_even_if_full(_executing(delete(experiments).filter_by(name=name)), [_lock(name)])


def remove_if_empty(database: Database, names: Iterable[str]) -> list[str]:
    """Return the names of those that stay."""
    staying = []
    for name in names:
        if next(_traces_with_entries(database, entries.c.experiment == name), None) is None:
            remove(database, name)
        else:
            staying.append(name)
    return staying


def remove_entries_naming(database: Database, name: str, rerun_id: str) -> None:
    """Delete the entries of an experiment that are about this rerun, and so may quote it."""
    naming = (entries.c.experiment == name) & entries.c.facts.contains(rerun_id)
    for some in _traces_with_entries(database, naming):
        database.write_even_if_full(_executing(delete(entries).where(naming, entries.c.trace_id.in_(some))), some)


def mask_all(database: Database, masker: Masker) -> None:
    """Mask every definition and entry. Quotes are dropped: in one that was cut short, no rule would know a value."""
    with database.reading() as connection:
        definitions = connection.execute(select(experiments.c.name, experiments.c.definition)).all()
    for name, definition in definitions:
        if (masked := _as_stored(json.loads(definition), masker)) != definition:
            change = update(experiments).filter_by(name=name, definition=definition).values(definition=masked)
            database.write_even_if_full(_executing(change), [_lock(name)])
        for some in _traces_with_entries(database, own := entries.c.experiment == name):
            with database.writing(some) as connection:
                for row in connection.execute(select(entries).where(own, entries.c.trace_id.in_(some))).all():
                    facts = _as_stored(json.loads(row.facts), masker)
                    if (facts, _NO_QUOTES) != (row.facts, row.quotes):
                        database.insert(connection, entries, [(*row[:3], facts, _NO_QUOTES)], _REPLACING)


def _traces_with_entries(database: Database, condition: Any) -> Iterator[list[bytes]]:
    query = select(entries.c.trace_id).distinct().where(condition).order_by(entries.c.trace_id).limit(_TRACES_AT_ONCE)
    last = b""
    while True:
        with database.reading() as connection:
            trace_ids = list(connection.scalars(query.where(entries.c.trace_id > last)))
        if not trace_ids:
            return
        yield trace_ids
        last = trace_ids[-1]


def _executing(statement: Any) -> Callable[[Connection], object]:
    return lambda connection: connection.execute(statement)


def _lock(name: str) -> bytes:
    return blake2b(encodable(name).encode(), digest_size=16, person=b"experiment").digest()  # in place of a trace id


def _row(connection: Connection, name: str) -> Row[Any] | None:
    return connection.execute(select(experiments).filter_by(name=as_label(name))).first()


def _required_row(connection: Connection, name: str) -> Row[Any]:
    if (row := _row(connection, name)) is None:
        advice = did_you_mean(name, connection.scalars(select(experiments.c.name)))
        advice = advice or " `spanreplay experiment list` shows the names."
        raise UnknownExperimentError(f"There is no experiment {as_label(name)[:80]!r}.{advice}")
    return row


def _save_header(connection: Connection, name: str, given: ExperimentUpdate) -> StoredExperiment:
    changes: dict[str, object] = {"item_count": given.item_count, "conclusion": given.conclusion}
    changes = {column: value for column, value in changes.items() if value is not None}
    if given.spending:
        changes |= msgspec.structs.asdict(given.spending)
    held = update(experiments).filter_by(name=as_label(name), holder=as_label(given.holder) or None)
    row = connection.execute(held.values(updated_us=time.time_ns() // 1000, **changes).returning(experiments)).first()
    if row is None:
        raise SpanreplayError(f"Experiment {as_label(name)} was deleted, or another process has taken it over.")
    return _experiment(row)


def _require_the_same(stored: StoredExperiment, kind: str, definition: dict[str, Any], masker: Masker | None) -> None:
    before = json.loads(_as_stored(stored.definition, masker))  # a rule may have been set since
    differing = [key for key in before | definition if before.get(key) != definition.get(key)]
    if stored.kind != kind or differing:
        parts = ", ".join(differing).replace("_", " ")
        raise name_taken(stored.name, f"differs in its {parts}" if stored.kind == kind else "is of another kind")


def _as_stored(value: object, masker: Masker | None) -> str:
    """JSON in ASCII, which every database takes. Lone surrogates are replaced, so that a service can send it on."""

    def cleaned(part: object) -> object:
        if isinstance(part, dict):
            return {encodable(str(key)): cleaned(each) for key, each in part.items()}
        if isinstance(part, list | tuple):
            return [cleaned(each) for each in part]
        if isinstance(part, str) and not _TRACE_ID.fullmatch(part):
            return masker.mask_text(encodable(part)) if masker else encodable(part)
        return part

    return json.dumps(cleaned(value), separators=(",", ":"))


def _not_begun(name: str, start: ExperimentStart, now_us: int) -> StoredExperiment:
    now = from_microseconds(now_us)
    return StoredExperiment(name=name, kind=start.kind, definition=start.definition, created_at=now, updated_at=now)


def _experiment(row: Row[Any]) -> StoredExperiment:
    return StoredExperiment(
        name=row.name,
        kind=row.kind,
        definition=json.loads(row.definition),
        created_at=from_microseconds(row.created_us),
        updated_at=from_microseconds(row.updated_us),
        item_count=row.item_count,
        spending=Spending(calls=row.calls, spent=row.spent, unpriced_calls=row.unpriced_calls),
        conclusion=row.conclusion,
    )


def _entry(row: Row[Any]) -> ExperimentEntry:
    return ExperimentEntry(
        trace_id=row.trace_id.hex(), key=row.entry_key, facts=json.loads(row.facts), quotes=json.loads(row.quotes)
    )
