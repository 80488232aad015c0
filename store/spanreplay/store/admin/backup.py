"""Backup, restore and the move between databases: one copy of every row of every table, as of one moment."""

from __future__ import annotations

import os
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Struct
from sqlalchemy import Connection, MetaData, Row, Table, select, true, update

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.migrations import REVISIONS, VERSION_TABLE, upgrade
from spanreplay.store import tables
from spanreplay.store.admin.ranges import (
    ProgressCallback,
    count_traces,
    existing_revision,
    ignore_progress,
    next_range,
    rows_of,
)
from spanreplay.store.backends import citus
from spanreplay.store.backends.database import Database
from spanreplay.store.backends.search import is_search_table
from spanreplay.store.backends.sqlite import SqliteDatabase
from spanreplay.store.location import database_at
from spanreplay.store.sql.schema import ensure_current

_SIDE_FILES = ("-wal", "-journal", "-shm")
BYTES_PER_BATCH = 4 * 2**20
ROWS_PER_BATCH = 10_000

_Rows: TypeAlias = "list[Row[*tuple[Any, ...]]]"

_NOT_COPIED = (tables.leases.name,)  # they belong to processes of the source
_MAY_HAVE_ROWS = (tables.leases, tables.sweeps)  # in a store that counts as empty: a service has merely run on it


class Copied(Struct, frozen=True, kw_only=True):
    source: str
    destination: str
    revision: str  # of the copy
    traces: int
    spans: int
    rows: dict[str, int]  # by table


class _RowCounts:
    def __init__(self) -> None:
        self._rows: Counter[str] = Counter()
        self._traces = 0

    def add(self, table: Table, rows: _Rows) -> None:
        self._rows[str(table.name)] += len(rows)
        if table.name == tables.traces.name:
            self._traces += sum(not row.untraced for row in rows)

    def report(self, source: str, destination: str, revision: str) -> Copied:
        spans, rows = self._rows[tables.spans.name], dict(sorted(self._rows.items()))
        return Copied(
            source=source, destination=destination, revision=revision, traces=self._traces, spans=spans, rows=rows
        )


def back_up(
    location: str | None, file: str, *, overwrite: bool = False, progress: ProgressCallback = ignore_progress
) -> Copied:
    """Write a SQLite file that opens as a store. The store is not changed, not even upgraded."""
    with closing(database_at(location, create=False)) as source:
        revision = existing_revision(source)
        destination = _checked_destination(file, source.location, overwrite)
        with _published(destination, overwrite) as partial:
            counts = _write_file(source, revision, partial, str(destination), progress)
    return counts.report(source.location, str(destination), revision)


def restore(backup: str, location: str | None, *, progress: ProgressCallback = ignore_progress) -> Copied:
    """Fill an empty store from a backup or any other store, in one transaction. The source is not changed."""
    if not backup.strip():
        raise UsageError("Name the backup or store to copy from.")
    counts = _RowCounts()
    with (
        closing(database_at(backup, create=False)) as given,
        at_current_schema(given, progress) as source,
        closing(database_at(location)) as target,
    ):
        if target.location == given.location:
            raise UsageError(f"{given.location} is the store itself. Name the store to fill with --store.")
        ensure_current(target)
        with target.migrating() as connection, closing(_batches(source, tables.metadata, progress)) as batches:
            for table in tables.metadata.tables.values():
                if table not in _MAY_HAVE_ROWS and connection.execute(select(*table.primary_key).limit(1)).first():
                    raise UsageError(
                        f"The store {target.location} is not empty: {table.name} has rows. Nothing was changed. "
                        "Name a new file or database with --store; to add traces to this one, export and import them."
                    )
            for table, rows in batches:
                target.insert(connection, table, rows, "ON CONFLICT DO NOTHING" if table in _MAY_HAVE_ROWS else "")
                counts.add(table, rows)
            _mark_as_not_searchable(connection)
            if connection.dialect.name == "postgresql":  # or the first queries would be planned for empty tables
                connection.exec_driver_sql(f"ANALYZE {', '.join(tables.metadata.tables)}").close()
    return counts.report(given.location, target.location, REVISIONS[-1])


@contextmanager
def at_current_schema(database: Database, progress: ProgressCallback) -> Iterator[Database]:
    """Yield the database, or an upgraded copy if it is an older file, since a backup must stay as it was made."""
    revision = existing_revision(database)
    if revision == REVISIONS[-1]:
        yield database
        return
    if not isinstance(database, SqliteDatabase):
        raise UsageError(f"The store {database.location} has an older schema. Run `spanreplay db upgrade` on it first.")
    with tempfile.TemporaryDirectory(prefix="spanreplay-") as folder:
        path = Path(folder) / "upgraded.db"
        _write_file(database, revision, path, str(path), progress)
        with closing(SqliteDatabase(path)) as upgraded:
            ensure_current(upgraded)
            yield upgraded


def _write_file(source: Database, revision: str, path: Path, name: str, progress: ProgressCallback) -> _RowCounts:
    counts = _RowCounts()
    with closing(SqliteDatabase(path)) as target:
        target.location = name
        schema = MetaData()
        with target.migrating() as connection:
            upgrade(connection, revision)
            schema.reflect(connection, only=lambda table, _: table != VERSION_TABLE and not is_search_table(table))
        with closing(_batches(source, schema, progress)) as batches:
            for table, rows in batches:
                with target.writing() as connection:
                    target.insert(connection, table, rows)
                counts.add(table, rows)
        if tables.calls.name in schema.tables:  # which came with the search index
            with target.writing() as connection:
                _mark_as_not_searchable(connection)
    if existing_revision(source) != revision:
        raise SpanreplayError(f"The store {source.location} was upgraded while it was being copied. Try again.")
    # With no write-ahead log it is one file, which can be read from a read-only disk too.
    with closing(sqlite3.connect(path)) as finished:
        finished.execute("PRAGMA journal_mode = DELETE").fetchall()
    return counts


def _mark_as_not_searchable(connection: Connection) -> None:
    """Mark the copy's traces for indexing. The search index differs between databases, so it is not copied."""
    indexed = tables.traces.c.digest_version > tables.NOT_SEARCHABLE
    connection.execute(update(tables.traces).where(indexed).values(digest_version=tables.NOT_SEARCHABLE))


def _batches(
    source: Database, schema: MetaData, progress: ProgressCallback
) -> Generator[tuple[Table, _Rows], None, None]:
    per_trace = citus.per_trace_tables(schema)
    with source.snapshot() as connection:
        done, total = 0, count_traces(connection)
        progress(done, total)
        for table in schema.tables.values():
            if table not in per_trace and table.name not in _NOT_COPIED:
                yield from ((table, batch) for batch in _bounded(rows_of(connection, table, true())))
        after = None
        while True:
            ids = next_range(connection, after)
            for table in per_trace:
                yield from ((table, batch) for batch in _bounded(rows_of(connection, table, ids.of(table))))
            done += ids.trace_count
            progress(done, total)
            if (after := ids.last) is None:
                return


def _bounded(rows: Iterable[Row[*tuple[Any, ...]]]) -> Iterator[_Rows]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes))
        if size >= BYTES_PER_BATCH or len(batch) >= ROWS_PER_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _checked_destination(file: str, store: str, overwrite: bool) -> Path:
    if "://" in file or file.strip() in ("", "-"):
        raise UsageError("A backup is a file: give its path. To copy into a database, use `spanreplay db restore`.")
    path = Path(os.path.realpath(os.path.expanduser(file)))  # noqa: PTH111 - it does not raise for an unknown user
    if str(path) in (store + suffix for suffix in ("", *_SIDE_FILES)):
        raise UsageError(f"{path} belongs to the store itself. Name another file.")
    if os.path.lexists(path):
        if not path.is_file():
            raise UsageError(f"A backup must be a file, and {path} is not. Name one, such as {path / 'backup.db'}.")
        if not overwrite:
            raise _exists(path)
    for suffix in _SIDE_FILES[:2]:
        if os.path.lexists(f"{path}{suffix}"):  # SQLite would apply it to the new file
            raise UsageError(f"{path}{suffix} shows that a store of that name is or was in use. Name another file.")
    return path


def _exists(path: Path) -> UsageError:
    return UsageError(f"{path} exists. Name another file, or replace it with --force.")


@contextmanager
def _published(destination: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a private temporary file, and rename it to the destination once it is complete and synced."""
    try:
        handle, partial = tempfile.mkstemp(prefix=f"{destination.name}.", suffix=".partial", dir=destination.parent)
    except OSError as error:
        raise UsageError(
            f"{destination} cannot be written: {error.strerror}. Name a folder you can write to."
        ) from None
    os.close(handle)
    try:
        yield Path(partial)
        _rename(Path(partial), destination, overwrite)
    except (OSError, sqlite3.Error) as error:
        raise SpanreplayError(f"{destination} could not be written: {error}") from None
    finally:
        for suffix in ("", *_SIDE_FILES):
            Path(partial + suffix).unlink(missing_ok=True)


def _rename(partial: Path, destination: Path, overwrite: bool) -> None:
    if overwrite:
        partial.replace(destination)
    else:
        try:
            destination.hardlink_to(partial)  # unlike a rename, it spares a file that has appeared meanwhile
        except OSError:
            if os.path.lexists(destination):
                raise _exists(destination) from None
            partial.replace(destination)  # a file system without links
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(destination.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
