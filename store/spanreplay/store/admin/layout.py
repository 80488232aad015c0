"""Changing how a store is laid out: its schema, and its shards."""

from __future__ import annotations

from contextlib import closing

from msgspec import Struct
from sqlalchemy import Connection

from spanreplay.errors import UsageError
from spanreplay.migrations import REVISIONS
from spanreplay.store.backends import citus
from spanreplay.store.location import database_at
from spanreplay.store.sql.schema import ensure_current

_WORKERS = "SELECT count(*) FROM pg_dist_node WHERE isactive AND shouldhaveshards AND noderole = 'primary'"


class Upgraded(Struct, frozen=True, kw_only=True):
    store: str
    previous_revision: str | None  # None when the store is new
    revision: str


class Distributed(Struct, frozen=True, kw_only=True):
    store: str
    shards: int
    nodes: int  # that hold shards
    tables: list[str]
    newly_distributed: list[str]


def upgrade_store(location: str | None) -> Upgraded:
    with closing(database_at(location)) as database:
        return Upgraded(store=database.location, previous_revision=ensure_current(database), revision=REVISIONS[-1])


def distribute(location: str | None, shards: int | None = None) -> Distributed:
    """Shard the per-trace tables by trace id, with the rows they hold, in one transaction. Writers wait meanwhile."""
    with closing(database_at(location, create=False)) as database:
        with database.reading() as connection:
            _require_citus(connection, database.location)
        ensure_current(database)
        with database.migrating() as connection:
            present = citus.shard_count(connection)
            if present and shards not in (None, present):
                raise UsageError(
                    f"The store {database.location} already has {present} shards. To change that, run on the "
                    f"coordinator: SELECT alter_distributed_table('spanreplay_traces', shard_count => {shards}, "
                    "cascade_to_colocated => true)"
                )
            shards = present or shards or int(connection.exec_driver_sql("SHOW citus.shard_count").scalar_one())
            changed = citus.shard_tables(connection, shards)
            nodes = connection.exec_driver_sql(_WORKERS).scalar_one()
            names = citus.sharded_names(connection)
    return Distributed(store=database.location, shards=shards, nodes=nodes, tables=names, newly_distributed=changed)


def _require_citus(connection: Connection, location: str) -> None:
    if connection.dialect.name != "postgresql":
        raise UsageError(
            f"The store {location} is a SQLite file, and only Citus can distribute one. Run this with a coordinator's "
            "URL as --store, then move the traces there with `spanreplay db restore`."
        )
    if citus.version(connection) is None:
        offered = connection.exec_driver_sql("SELECT 1 FROM pg_available_extensions WHERE name = 'citus'").scalar()
        raise UsageError(
            f"The database {location} is plain PostgreSQL. "
            + ("Run" if offered else "Install Citus on the server, run")
            + " CREATE EXTENSION citus in this database on every node, and add the workers with citus_add_node."
        )
