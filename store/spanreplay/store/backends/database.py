"""The interface of a database backend: transactions, locks on traces, bulk inserts and errors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import Column, Connection, Table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from spanreplay.errors import SpanreplayError
from spanreplay.store.backends.search import SearchIndex
from spanreplay.store.interface import StoreUnavailableError

T = TypeVar("T")

# An OTLP client gives a batch ten seconds in all, so this leaves it time to try twice more.
LOCK_TIMEOUT_SECONDS = 3.0
MIGRATION_LOCK_TIMEOUT_SECONDS = 120.0
PAUSE_SECONDS = 0.005  # between the transactions of a long job, so that a waiting writer gets the lock
ROWS_PER_STATEMENT = 1000
# PostgreSQL's table of locks is small, so a transaction over more traces than this locks the whole store instead.
MAX_TRACE_LOCKS = 256


def in_slices(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split items into slices that fit the parameters of one statement."""
    return (items[start : start + ROWS_PER_STATEMENT] for start in range(0, len(items), ROWS_PER_STATEMENT))


class StoreBusyError(StoreUnavailableError):
    """Another writer held a lock for too long. Waiting longer may be enough."""


class StoreFullError(StoreUnavailableError):
    """The disk is full. A smaller transaction may still fit."""


class Database(ABC):
    location: str  # fit to print
    search: SearchIndex
    has_one_writer = False  # every transaction then holds every trace's lock
    has_claims = True  # without them, `claiming` keeps no worker from another's traces
    lock_timeout = LOCK_TIMEOUT_SECONDS  # how long to wait for a lock
    _driver_error: type[Exception]

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """A connection that waits for no writer. Each statement sees what was committed before it began."""

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection whose statements all see the store as it was at one moment, while writers carry on."""
        with self.reading() as connection:
            connection.exec_driver_sql("BEGIN").close()
            yield connection

    @abstractmethod
    def writing(
        self, trace_ids: Collection[bytes] = (), *, lock_timeout: float | None = None
    ) -> AbstractContextManager[Connection]:
        """A transaction that holds the locks of these traces, stored or not, and commits durably at its end.

        Every change to a trace's rows happens under its lock, so what is read here stays true until the commit. Name
        all the traces at once and do not nest: that is what rules out deadlocks.
        """

    @abstractmethod
    def claiming(self, trace_ids: Sequence[bytes], most: int) -> AbstractContextManager[list[bytes]]:
        """Claim up to `most` of these traces that no other worker has claimed, until the block or the process ends.

        A claim only keeps workers from doing the same work, and blocks no write.
        """

    def write_even_if_full(self, work: Callable[[Connection], T], trace_ids: Collection[bytes] = ()) -> T:
        """Run `work` as `writing` would, using the disk reserve if need be. `work` may run twice."""
        with self.writing(trace_ids) as connection:
            return work(connection)

    def keep_room(self, connection: Connection) -> None:  # noqa: B027
        """Refuse a transaction that would leave too little of the disk for `write_even_if_full`."""

    @abstractmethod
    def migrating(self) -> AbstractContextManager[Connection]:
        """A transaction in which nobody else changes the schema or any row."""

    @abstractmethod
    def disk_bytes(self, connection: Connection) -> int:
        """On SQLite the file and its log; on PostgreSQL the tables and their indexes, on every node."""

    @abstractmethod
    def reclaim(self) -> None:
        """Give the space of deleted rows back to the file system, where the database leaves that to us."""

    def shrink(self) -> bool:
        """Do one short step of `reclaim`, and return whether there is more to do."""
        return False

    def empty_log(self) -> bool:
        """Finish `reclaim`, after which no file holds deleted rows. Return False if a reader was in the way."""
        return True

    @abstractmethod
    def close(self) -> None: ...

    def insert(
        self, connection: Connection, table: Table, rows: Sequence[Sequence[object]], clause: str = ""
    ) -> list[tuple[Any, ...]]:
        """Insert whole rows, with an ON CONFLICT or RETURNING `clause`.

        This goes to the driver, because SQLAlchemy's work on each row would cost more than the insert.
        """
        head = f"INSERT INTO {table.name} ({', '.join(table.columns.keys())}) VALUES"
        returned = []
        for some in self._by_statement(rows):
            values = self._placeholders(len(table.columns), len(some))
            returned += self._execute(connection, f"{head} {values} {clause}", list(chain.from_iterable(some)))
        return returned

    def insert_new(
        self, connection: Connection, table: Table, rows: Sequence[Sequence[object]]
    ) -> set[tuple[Any, ...]]:
        """Insert the rows whose keys are not there yet, and return the keys that were. A row begins with its key."""
        key = table.primary_key.columns.keys()
        inserted = self.insert(connection, table, rows, f"ON CONFLICT DO NOTHING RETURNING {', '.join(key)}")
        return set() if len(inserted) == len(rows) else {tuple(row[: len(key)]) for row in rows} - set(inserted)

    def look_up(
        self, connection: Connection, column: Column[Any], trace_ids: Collection[bytes]
    ) -> list[tuple[Any, ...]]:
        """Return the trace id and this column of each of these traces' rows, as the driver gives them."""
        return self._for_traces(connection, f"SELECT trace_id, {column.name} FROM {column.table.name}", trace_ids)

    def delete(self, connection: Connection, table: Table, trace_ids: Collection[bytes]) -> None:
        """Delete these traces' rows."""
        self._for_traces(connection, f"DELETE FROM {table.name}", trace_ids)

    def _by_statement(self, rows: Sequence[T]) -> Iterator[Sequence[T]]:
        return in_slices(rows)

    def _for_traces(self, connection: Connection, head: str, trace_ids: Collection[bytes]) -> list[tuple[Any, ...]]:
        """Run a statement for these traces on the driver, since SQLAlchemy's work on an id costs more than its row."""
        rows = []
        for some in in_slices(list(trace_ids)):
            statement = f"{head} WHERE trace_id IN {self._placeholders(len(some), 1)}"
            rows += self._execute(connection, statement, list(some))
        return rows

    @abstractmethod
    def _placeholders(self, columns: int, rows: int) -> str: ...

    @abstractmethod
    def _execute(self, connection: Connection, statement: str, values: list[object]) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def _explain(self, fault: BaseException) -> SpanreplayError: ...

    def _busy(self) -> StoreUnavailableError:
        return StoreBusyError(f"The store {self.location} is busy: another writer holds its lock. Try again.")

    @contextmanager
    def _faults_explained(self) -> Iterator[None]:
        # The cause is dropped because a driver's error can hold a password or a trace's content.
        try:
            yield
        except DBAPIError as error:
            raise self._explain(error.orig or error) from None
        except self._driver_error as error:
            raise self._explain(error) from None
        except PoolTimeoutError:
            raise self._busy() from None
