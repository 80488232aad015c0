"""A store in PostgreSQL or Citus. Nothing outlives a transaction, so a pooler may switch connections between them."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, cast
from urllib.parse import unquote

from sqlalchemy import URL, Connection, create_engine, make_url, select, text
from sqlalchemy.exc import ArgumentError

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.store.backends import citus, search
from spanreplay.store.backends.database import (
    LOCK_TIMEOUT_SECONDS,
    MAX_TRACE_LOCKS,
    MIGRATION_LOCK_TIMEOUT_SECONDS,
    Database,
)
from spanreplay.store.backends.forking import fork_gate
from spanreplay.store.backends.postgres_search import PostgresSearchIndex
from spanreplay.store.interface import StoreUnavailableError
from spanreplay.store.tables import metadata, traces

try:
    import psycopg
except ImportError:
    raise UsageError(
        "A PostgreSQL store needs the psycopg driver. Install spanreplay with its `postgres` extra, "
        "or run: pip install 'psycopg[binary]'"
    ) from None

# Advisory locks with two keys never collide with those of one key, which are the traces'.
_STORE_LOCK = "1936749168, 1"
_CLAIMS = 1936749169
_LOCK_THE_STORE = f"SELECT pg_advisory_xact_lock({_STORE_LOCK})"

_ONE_MOMENT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
_DURABLY = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"

# A server that has vanished is noticed in seconds rather than minutes. The URL can override each of these.
_CONNECTION_DEFAULTS = {
    "application_name": "spanreplay",
    "client_encoding": "utf8",
    "connect_timeout": str(int(LOCK_TIMEOUT_SECONDS)),
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
}

_ADVICE: dict[type[BaseException], str] = {
    psycopg.errors.InvalidSchemaName: "Create the schema that search_path names, and grant the user USAGE on it.",
    psycopg.errors.InsufficientPrivilege: (
        "Creating or upgrading a store takes CREATE on the schema and ownership of its tables; "
        "using one takes SELECT, INSERT, UPDATE and DELETE on them."
    ),
    psycopg.errors.ReadOnlySqlTransaction: "Name the primary server, as a user who may write.",
}


class PostgresDatabase(Database):
    """A PostgreSQL database. Traces have advisory locks, which need no row and which Citus keeps on its coordinator."""

    _driver_error = psycopg.Error

    def __init__(self, address: str) -> None:
        """`address` is the URL without its scheme."""
        url = _parse(address)
        secret_keys = [key for key in url.query if "password" in key.lower() or "secret" in key.lower()]
        self.location = url.difference_update_query(secret_keys).render_as_string(hide_password=True)
        self._engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=_CONNECTION_DEFAULTS | dict(url.query)),
            connect_args={"prepare_threshold": None},
            isolation_level="READ COMMITTED",  # what is read after taking a lock must be current
            pool_pre_ping=True,
            pool_size=8,
            max_overflow=8,
            pool_timeout=LOCK_TIMEOUT_SECONDS,
            hide_parameters=True,
            use_native_hstore=False,
        )
        self.search = PostgresSearchIndex(self)
        fork_gate.close_before_fork(self)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._transaction(self.lock_timeout) as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.reading() as connection:
            distributed = citus.shard_count(connection) > 0
        with self._transaction(self.lock_timeout, _ONE_MOMENT) as connection:
            if distributed:
                # Each node takes its own snapshot at its first query. They agree if no write commits in between.
                citus.use_one_connection_per_worker(connection)
                with self._transaction(self.lock_timeout, _LOCK_THE_STORE):
                    connection.execute(select(traces.c.trace_id).where(traces.c.arrived_ns < 0)).all()
            yield connection

    @contextmanager
    def writing(self, trace_ids: Collection[bytes] = (), *, lock_timeout: float | None = None) -> Iterator[Connection]:
        with self._transaction(
            self.lock_timeout if lock_timeout is None else lock_timeout,
            "SET LOCAL idle_in_transaction_session_timeout = '60s'",  # a frozen process must not keep its locks
            _DURABLY,
            _lock_statement(trace_ids),
        ) as connection:
            yield connection

    @contextmanager
    def claiming(self, trace_ids: Sequence[bytes], most: int) -> Iterator[list[bytes]]:
        keys = [zlib.crc32(trace_id) >> 1 for trace_id in trace_ids]
        statement = (
            f"SELECT place FROM unnest('{{{','.join(map(str, keys))}}}'::int[]) WITH ORDINALITY AS wanted (key, place) "
            f"WHERE pg_try_advisory_xact_lock({_CLAIMS}, key) LIMIT {most}"
        )
        with self._transaction(self.lock_timeout, "SET LOCAL idle_in_transaction_session_timeout = '15min'") as holder:
            yield [trace_ids[place - 1] for place in holder.exec_driver_sql(statement).scalars().all()]

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self._transaction(MIGRATION_LOCK_TIMEOUT_SECONDS, _DURABLY, _LOCK_THE_STORE) as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise UsageError(
                    f"The database {self.location} is encoded in {encoding}, which cannot hold all text. "
                    "Create one with ENCODING 'UTF8'."
                )
            yield connection

    def disk_bytes(self, connection: Connection) -> int:
        total = 0
        sharded = citus.sharded_names(connection) if citus.shard_count(connection) else []
        for name in (*metadata.tables, search.TABLE):
            size = "citus_total_relation_size" if name in sharded else "pg_total_relation_size"
            total += connection.scalar(text(f"SELECT {size}(CAST(:name AS regclass))"), {"name": name})
        return total

    def reclaim(self) -> None:
        """Do nothing, since autovacuum frees deleted rows."""

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, lock_timeout: float, *opening: str) -> Iterator[Connection]:
        with fork_gate.held_open(), self._faults_explained(), self._engine.begin() as connection:
            limit = f"SET LOCAL lock_timeout = {max(1, round(lock_timeout * 1000))}"
            connection.exec_driver_sql("; ".join((limit, *opening))).close()
            yield connection

    def _placeholders(self, columns: int, rows: int) -> str:
        return _numbered(columns, rows)

    def _execute(self, connection: Connection, statement: str, values: list[object]) -> list[tuple[Any, ...]]:
        driver = cast("psycopg.Connection[tuple[Any, ...]]", connection.connection.driver_connection)
        with psycopg.RawCursor(driver) as cursor:
            cursor.execute(statement.encode(), values, binary=True)
            return cursor.fetchall() if cursor.description else []

    def _explain(self, fault: BaseException) -> SpanreplayError:
        if isinstance(fault, psycopg.errors.LockNotAvailable):
            return self._busy()
        cause = str(fault).partition("\n")[0].rstrip(".")  # later lines can quote a row
        if isinstance(fault, psycopg.errors.DiskFull):
            problem = "is full. Free some space on its disk."
        elif advice := _ADVICE.get(type(fault)):
            problem = f"cannot be used: {cause}. {advice}"
        elif isinstance(fault, psycopg.OperationalError) and fault.sqlstate is None:
            problem = f"cannot be reached: {cause}. Check the URL, and that the server is running."
        else:
            problem = f"failed: {cause}."
        return StoreUnavailableError(f"The store {self.location} {problem}")


def _parse(address: str) -> URL:
    # The password is cut out first: with an unescaped @ or / in it, part of it would be taken for the host and printed.
    place, *query = re.split(r"(?=\?\w+=)", address, maxsplit=1)
    login, _, server = place.rpartition("@")
    user, _, password = login.partition(":")
    try:
        url = make_url(f"postgresql://{server}")
        url = url.update_query_string("".join(query).removeprefix("?"))
    except (ArgumentError, ValueError):
        raise UsageError(
            "The store's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with special characters percent-encoded."
        ) from None
    host = unquote(url.host or "")
    if host.startswith("/"):  # the folder of a Unix socket
        url = url._replace(host=None).update_query_dict({"host": host})
    return url.set(username=unquote(user) or None, password=unquote(password) or None)


def _lock_statement(trace_ids: Collection[bytes]) -> str:
    """Build the statement that locks the store and then the traces, in a fixed order to avoid deadlocks."""
    if len(trace_ids) > MAX_TRACE_LOCKS:
        return _LOCK_THE_STORE
    keys = sorted({int.from_bytes(raw[:8], signed=True) ^ int.from_bytes(raw[8:], signed=True) for raw in trace_ids})
    return (
        f"SELECT pg_advisory_xact_lock_shared({_STORE_LOCK}); "
        f"SELECT count(pg_advisory_xact_lock(key)) FROM unnest('{{{','.join(map(str, keys))}}}'::bigint[]) AS key"
    )


@lru_cache(maxsize=128)
def _numbered(columns: int, rows: int) -> str:
    numbers = (range(row * columns + 1, (row + 1) * columns + 1) for row in range(rows))
    return ",".join(f"({','.join(f'${number}' for number in row)})" for row in numbers)
