"""Sharding a PostgreSQL store with Citus. The tables that are not about one trace stay on the coordinator."""

from __future__ import annotations

from sqlalchemy import Connection, MetaData, Table, inspect, text

from spanreplay.errors import UsageError
from spanreplay.store.backends import search
from spanreplay.store.tables import metadata, traces

_SHARD_COUNT = text("SELECT count(*) FROM pg_dist_shard WHERE logicalrelid = to_regclass(:name)")
_IS_SHARDED = text("SELECT partmethod = 'h' FROM pg_dist_partition WHERE logicalrelid = to_regclass(:name)")
_SHARD_FIRST = text("SELECT create_distributed_table(CAST(:name AS regclass), 'trace_id', shard_count => :shards)")
_SHARD_ALIKE = text("SELECT create_distributed_table(CAST(:name AS regclass), 'trace_id', colocate_with => :first)")
_EMPTY_ORIGINAL = text("SELECT truncate_local_data_after_distributing_table(CAST(:name AS regclass))")


def per_trace_tables(schema: MetaData = metadata) -> list[Table]:
    return [table for table in schema.tables.values() if table.primary_key.columns.keys()[:1] == ["trace_id"]]


def sharded_names(connection: Connection, schema: MetaData = metadata) -> list[str]:
    """The tables that a distributed store shards."""
    names = [str(table.name) for table in per_trace_tables(schema)]
    return [*names, search.TABLE] if inspect(connection).has_table(search.TABLE) else names


def version(connection: Connection) -> str | None:
    """Return the version of the Citus extension, if this database has it."""
    if connection.dialect.name != "postgresql":
        return None
    return connection.exec_driver_sql("SELECT extversion FROM pg_extension WHERE extname = 'citus'").scalar()


def refuse_worker(connection: Connection, location: str) -> None:
    """Raise if this is a Citus worker, which has neither the coordinator's tables nor its locks."""
    if version(connection) and connection.exec_driver_sql("SELECT groupid FROM pg_dist_local_group").scalar():
        raise UsageError(f"{location} is a Citus worker. Name the coordinator.")


def shard_count(connection: Connection) -> int:
    """Return the number of shards, or zero if the store is not distributed."""
    if version(connection) is None or not _is_sharded(connection, traces.name):
        return 0
    return int(connection.execute(_SHARD_COUNT, {"name": traces.name}).scalar_one())


def use_one_connection_per_worker(connection: Connection) -> None:
    """Limit this transaction to one connection a worker, which mixed schema changes and snapshots need."""
    connection.exec_driver_sql(
        "SET LOCAL citus.multi_shard_modify_mode = 'sequential'; SET LOCAL citus.max_adaptive_executor_pool_size = 1"
    ).close()


def shard_tables(connection: Connection, shards: int, schema: MetaData = metadata) -> list[str]:
    """Shard the per-trace tables that are still whole, keeping each trace's rows together, and return their names."""
    whole = [name for name in sharded_names(connection, schema) if not _is_sharded(connection, name)]
    for name in sorted(whole, key=lambda name: name != traces.name):
        values = {"name": name, "shards": shards, "first": traces.name}
        connection.execute(_SHARD_FIRST if name == traces.name else _SHARD_ALIKE, values).close()
        # Citus leaves the old rows on the coordinator, out of sight, where no sweep would reach them.
        connection.execute(_EMPTY_ORIGINAL, values).close()
    return whole


def _is_sharded(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(_IS_SHARDED, {"name": name}))
