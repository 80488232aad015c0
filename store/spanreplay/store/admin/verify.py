"""Checking a whole store, while it is in use. Nothing is changed."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec import Struct
from sqlalchemy import Connection, Table, func, literal, or_, select
from sqlalchemy.exc import DBAPIError

from spanreplay.store.admin.backup import at_current_schema
from spanreplay.store.admin.checks import StoreProblem, check, lost_content
from spanreplay.store.admin.ranges import ProgressCallback, Range, count_traces, ignore_progress, next_range
from spanreplay.store.backends.database import Database
from spanreplay.store.location import database_at
from spanreplay.store.tables import PER_TRACE_TABLES

_CORRUPT_IN_POSTGRES = ("XX001", "XX002")
_SQLITE_TYPES = {bytes: "blob", str: "text", int: "integer", bool: "integer", float: "real"}
MOST_PROBLEMS = 1000

_RESTORE = (
    "Check the disk. Restore a backup into a new store with `spanreplay db restore`, and bring the traces that are "
    "newer than it across with `spanreplay export` and `spanreplay import`."
)


class Verified(Struct, kw_only=True):
    store: str
    ok: bool = True
    traces: int = 0  # checked
    problem_count: int = 0
    problems: list[StoreProblem] = []  # the first of them

    def add(self, problem: StoreProblem) -> None:
        self.ok = False
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(problem)


def verify(location: str | None, *, progress: ProgressCallback = ignore_progress) -> Verified:
    with closing(database_at(location, create=False)) as given, at_current_schema(given, progress) as database:
        result = Verified(store=given.location)
        for message in _file_problems(given):
            result.add(StoreProblem("database", None, message, _RESTORE))
        try:
            _check_traces(database, result, progress)
        except CorruptError as error:
            result.add(
                StoreProblem("database", None, f"the list of traces cannot be read to its end: {error}", _RESTORE)
            )
    return result


def _check_traces(database: Database, result: Verified, progress: ProgressCallback) -> None:
    """Each range has a snapshot of its own, since a long one would keep the database from freeing space."""
    with _snapshot(database) as connection:
        total = count_traces(connection)
    after = None
    while True:
        progress(result.traces, max(total, result.traces))
        with database.reading() as connection, _corruption_raised():
            ids = next_range(connection, after)
        for problem in _problems(database, ids):
            result.add(problem)
        result.traces += ids.trace_count
        if (after := ids.last) is None:
            return


def _problems(database: Database, ids: Range) -> list[StoreProblem]:
    """A range that cannot be read is halved until the traces to blame are found."""
    try:
        with _snapshot(database) as connection:
            _require_declared_types(connection, ids)
            return list(check(connection, ids))
    except CorruptError as error:
        if not ids.trace_ids:
            return [StoreProblem("database", None, f"rows of no trace cannot be read: {error}", _RESTORE)]
        if len(ids.trace_ids) == 1:
            return [lost_content(ids.trace_ids[0], f"its rows cannot be read: {error}")]
    middle = len(ids.trace_ids) // 2
    lower, upper = ids.trace_ids[:middle], ids.trace_ids[middle:]
    return _problems(database, Range(ids.after, lower[-1], lower)) + _problems(
        database, Range(lower[-1], ids.last, upper)
    )


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    with database.snapshot() as connection, _corruption_raised():
        yield connection


class CorruptError(Exception):
    pass


@contextmanager
def _corruption_raised() -> Iterator[None]:
    """Raises `CorruptError` for a fault that means damage, and lets the others through."""
    try:
        yield
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        if cause.startswith("Could not decode to UTF-8"):  # from SQLite's driver, with no code
            raise CorruptError("a column holds text that is not UTF-8") from None
        in_sqlite = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
        if in_sqlite or getattr(error.orig, "sqlstate", None) in _CORRUPT_IN_POSTGRES:
            raise CorruptError(cause) from None
        raise


def _file_problems(database: Database) -> list[str]:
    """What SQLite's own check of pages and indexes finds."""
    try:
        with database.reading() as connection, _corruption_raised():
            if connection.dialect.name != "sqlite":
                return []
            found = connection.exec_driver_sql("PRAGMA integrity_check(5)").scalars().all()
    except CorruptError as error:
        found = [str(error)]
    return [f"SQLite reports: {' '.join(line.split())}" for line in found if line != "ok"]


def _require_declared_types(connection: Connection, ids: Range) -> None:
    """SQLite keeps a type with each value, so one altered bit can turn an id into a number."""
    if connection.dialect.name == "sqlite":
        for table in PER_TRACE_TABLES:
            if _has_mistyped_value(connection, table, ids):
                raise CorruptError(f"{table.name} holds a value of the wrong type")


def _has_mistyped_value(connection: Connection, table: Table, ids: Range) -> bool:
    mistyped = (
        func.typeof(column).not_in([_SQLITE_TYPES[column.type.python_type], *(["null"] if column.nullable else [])])
        for column in table.columns
    )
    return connection.scalar(select(literal(1)).where(ids.of(table), or_(*mistyped)).limit(1)) is not None
