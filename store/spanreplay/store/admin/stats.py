"""What a store holds, and the disk that it takes."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, func, select

from spanreplay.migrations import REVISIONS
from spanreplay.store import tables
from spanreplay.store.backends import citus
from spanreplay.store.columns import from_microseconds
from spanreplay.store.location import database_at
from spanreplay.store.sql import pins
from spanreplay.store.sql.schema import ensure_current
from spanreplay.store.tables import traces

SERVICES_SHOWN = 20


class ServiceStats(Struct, frozen=True):
    service: str | None
    traces: int
    spans: int
    stored_bytes: int


class Stats(Struct, frozen=True, kw_only=True):
    store: str
    database: str  # with its version
    revision: str
    shards: int  # zero unless it is distributed
    traces: int
    reruns: int
    spans: int
    logs: int
    pins: int
    policies: int
    first_arrival: datetime | None
    last_arrival: datetime | None
    raw_bytes: int  # the content as it was sent
    stored_bytes: int  # the content, compressed
    disk_bytes: int  # with indexes, the narrow rows and free space
    services: list[ServiceStats]  # the largest


def measure(location: str | None) -> Stats:
    real = func.count().filter(~traces.c.untraced)
    spans, logs, stored = (
        func.coalesce(func.sum(traces.c[name]), 0) for name in ("span_count", "log_count", "stored_bytes")
    )
    totals = select(
        *(real, func.count(traces.c.parent_trace_id), spans, logs, stored),
        *(func.min(traces.c.arrived_ns), func.max(traces.c.arrived_ns)),
    )
    largest = select(traces.c.service, real, spans, stored).group_by(traces.c.service).order_by(stored.desc())
    with closing(database_at(location)) as database:
        ensure_current(database)
        with database.reading() as connection:
            trace_count, reruns, span_count, log_count, stored_bytes, first, last = connection.execute(totals).one()
            services = connection.execute(largest.limit(SERVICES_SHOWN)).all()
            return Stats(
                store=database.location,
                database=_product(connection),
                revision=REVISIONS[-1],
                shards=citus.shard_count(connection),
                traces=trace_count,
                reruns=reruns,
                spans=int(span_count),
                logs=int(log_count),
                pins=connection.execute(select(func.count(tables.pins.c.trace_id)).where(pins.in_force())).scalar_one(),
                policies=connection.execute(select(func.count(tables.policies.c.name))).scalar_one(),
                first_arrival=first and from_microseconds(first // 1000),
                last_arrival=last and from_microseconds(last // 1000),
                raw_bytes=int(connection.scalar(select(func.sum(tables.chunks.c.raw_bytes))) or 0),
                stored_bytes=int(stored_bytes),
                disk_bytes=database.disk_bytes(connection),
                services=[ServiceStats(name, *map(int, figures)) for name, *figures in services],
            )


def _product(connection: Connection) -> str:
    if connection.dialect.name == "sqlite":
        return f"SQLite {sqlite3.sqlite_version}"
    server = "PostgreSQL " + ".".join(map(str, connection.dialect.server_version_info or ()))
    extension = citus.version(connection)
    return f"{server} with Citus {extension.partition('-')[0]}" if extension else server
