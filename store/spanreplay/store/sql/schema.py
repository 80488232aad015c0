"""Bringing a database to the schema of this version."""

import os
import sys
import threading
from contextlib import suppress

from sqlalchemy import Connection, column, inspect, select, table

from spanreplay.errors import SpanreplayError
from spanreplay.migrations import REVISIONS, VERSION_TABLE, upgrade
from spanreplay.store.backends import citus
from spanreplay.store.backends.database import Database


def stored_revision(connection: Connection, location: str) -> str | None:
    """Return the store's revision, or None if there is no store yet. An unknown revision is refused."""
    if not inspect(connection).has_table(VERSION_TABLE):
        citus.refuse_worker(connection, location)
        return None
    revision: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    if revision is not None and revision not in REVISIONS:
        raise SpanreplayError(
            f"The store {location} has schema {revision!r}, from a newer spanreplay; this one knows up to "
            f"{REVISIONS[-1]!r}. Nothing was changed. Upgrade spanreplay, or name another store."
        )
    return revision


def ensure_current(database: Database) -> str | None:
    """Upgrade the schema if need be, and return the revision that the store had."""
    with database.reading() as connection:
        revision = stored_revision(connection, database.location)
    if revision == REVISIONS[-1]:
        return revision
    # One transaction, so a migration that is interrupted leaves the old schema whole.
    with database.migrating() as connection:
        revision = stored_revision(connection, database.location)
        if revision != REVISIONS[-1]:
            _migrate(connection)
    return revision


def upgrade_in_a_child(database: Database) -> None:
    """Leave any upgrade to a child process, so that one which runs for long is not left with Alembic in its memory.

    If the child fails or none can be had, `ensure_current` does the work later, and names the cause.
    """
    if sys.platform != "linux" or threading.active_count() > 1:  # where forking is not safe
        return
    with database.reading() as connection:
        if stored_revision(connection, database.location) == REVISIONS[-1]:
            return
    database.close()  # a connection must not cross a fork
    with suppress(OSError):
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            ensure_current(database)
            database.close()
        finally:
            os._exit(0)


def _migrate(connection: Connection) -> None:
    shards = citus.shard_count(connection)
    if shards:
        citus.use_one_connection_per_worker(connection)
    upgrade(connection)
    if shards:
        citus.shard_tables(connection, shards)
