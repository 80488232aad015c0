"""Damage beneath the tables: pages and values that the database itself cannot make sense of."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Table, func, literal, or_, select
from sqlalchemy.exc import DBAPIError

from spanreplay.store.admin.ranges import Range
from spanreplay.store.backends.database import Database
from spanreplay.store.tables import PER_TRACE_TABLES

_CORRUPT_IN_POSTGRES = ("XX001", "XX002")
_SQLITE_TYPES = {bytes: "blob", str: "text", int: "integer", bool: "integer", float: "real"}


class CorruptError(Exception):
    pass


@contextmanager
def noticed() -> Iterator[None]:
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


def in_file(database: Database) -> list[str]:
    """What SQLite's own check of pages and indexes finds."""
    try:
        with database.reading() as connection, noticed():
            if connection.dialect.name != "sqlite":
                return []
            found = connection.exec_driver_sql("PRAGMA integrity_check(5)").scalars().all()
    except CorruptError as error:
        found = [str(error)]
    return [f"SQLite reports: {' '.join(line.split())}" for line in found if line != "ok"]


def require_declared_types(connection: Connection, ids: Range) -> None:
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
