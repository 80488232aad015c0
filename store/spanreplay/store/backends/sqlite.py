"""A store in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, QueuePool, Table, create_engine
from sqlalchemy.exc import OperationalError

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.store.backends.database import (
    LOCK_TIMEOUT_SECONDS,
    MIGRATION_LOCK_TIMEOUT_SECONDS,
    PAUSE_SECONDS,
    Database,
    StoreFullError,
    in_slices,
)
from spanreplay.store.backends.forking import fork_gate
from spanreplay.store.backends.reserve import Reserve
from spanreplay.store.backends.sqlite_claims import HAS_CLAIMS, claiming
from spanreplay.store.backends.sqlite_search import SqliteSearchIndex
from spanreplay.store.interface import StoreUnavailableError

T = TypeVar("T")

OLDEST_SQLITE = (3, 35)  # for RETURNING
PAGES_PER_RECLAIM = 2048
_RECLAIM_SECONDS = 0.1
_ROUND_ROWS = 32
_CACHED_STATEMENTS = 32  # an insert of many rows takes up to a megabyte there
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

_WRITER_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, where a plain fsync leaves the data in the disk's cache
    "secure_delete = ON",  # or what compaction and deletion free would keep its content
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 33554432",
    "cache_size = -2048",
    "temp_store = MEMORY",  # a statement's undo log would otherwise put content in the temporary folder
)
_creating = threading.Lock()


class SqliteDatabase(Database):
    """A SQLite database, with any number of readers and one writer. The file's lock stands for every trace's."""

    search: SqliteSearchIndex
    has_one_writer = True
    has_claims = HAS_CLAIMS
    _driver_error = sqlite3.Error

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise SpanreplayError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.35 or later. "
                "Use a newer Python, or a postgresql:// store."
            )
        self.path = path
        self.location = str(path)
        self._inode = _create_privately(path)
        self._reserve = Reserve(path)
        self._reserve.make_room_to_open()
        self.search = SqliteSearchIndex(self)
        self._turn = threading.Lock()
        options = {"poolclass": QueuePool, "hide_parameters": True}
        self._readers = create_engine("sqlite://", creator=self._connect_reader, max_overflow=-1, **options)
        self._writer = create_engine("sqlite://", creator=self._connect_writer, pool_size=1, **options)
        fork_gate.close_before_fork(self)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with fork_gate.held_open(), self._faults_explained(), self._readers.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, trace_ids: Collection[bytes] = (), *, lock_timeout: float | None = None) -> Iterator[Connection]:
        seconds = self.lock_timeout if lock_timeout is None else lock_timeout
        with self._as_writer("BEGIN IMMEDIATE", seconds) as connection:
            yield connection
            self._require_same_file()
            connection.commit()

    def claiming(self, trace_ids: Sequence[bytes], most: int) -> AbstractContextManager[list[bytes]]:
        return claiming(self.path.with_name(f"{self.path.name}-claims"), trace_ids, most)

    def migrating(self) -> AbstractContextManager[Connection]:
        return self.writing(lock_timeout=MIGRATION_LOCK_TIMEOUT_SECONDS)

    def write_even_if_full(self, work: Callable[[Connection], T], trace_ids: Collection[bytes] = ()) -> T:
        with suppress(StoreFullError), self.writing() as connection:
            return work(connection)
        self._checkpoint_on_reserve()
        try:
            with self.writing() as connection, self._without_zeroing(connection):
                self._reserve.release()  # again, since ingest may have filled it meanwhile
                return work(connection)
        finally:
            self._checkpoint_on_reserve()
            self._refill_reserve()

    def insert_new(
        self, connection: Connection, table: Table, rows: Sequence[Sequence[object]]
    ) -> set[tuple[Any, ...]]:
        """Try a plain insert first, since the driver gives up the GIL for each row that a statement returns."""
        known: set[tuple[Any, ...]] = set()
        for some in self._by_statement(rows):
            try:
                self.insert(connection, table, some)
            except sqlite3.IntegrityError:  # which undoes that statement alone
                known |= super().insert_new(connection, table, some)
        return known

    def keep_room(self, connection: Connection) -> None:
        [(size,)] = self._execute(connection, _SIZE, [])
        if not self._reserve.fill(size):
            raise self._full()

    def disk_bytes(self, connection: Connection) -> int:
        total = 0
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                total += Path(self.location + suffix).stat().st_size
        return total

    def reclaim(self) -> None:
        while self.shrink():
            time.sleep(PAUSE_SECONDS)
        self.empty_log()

    def shrink(self) -> bool:
        return self._give_back_pages() or self.search.purge()  # in this order, since a purge needs room

    def _give_back_pages(self) -> bool:
        most_pages = PAGES_PER_RECLAIM
        while True:
            try:
                return self.write_even_if_full(partial(self._free_pages, most_pages))
            except StoreFullError:
                if not (most_pages := most_pages // 4):
                    raise

    def empty_log(self) -> bool:
        try:
            emptied = self._checkpoint()
        except StoreFullError:
            emptied = self._checkpoint_on_reserve()
        if emptied:
            self._refill_reserve()
        return emptied

    def close(self) -> None:
        self._readers.dispose()
        self._writer.dispose()
        if not Path(f"{self.path}-wal").exists():  # nobody else has the store open
            self._reserve.trim()

    def _free_pages(self, most: int, connection: Connection) -> bool:
        deadline = time.monotonic() + _RECLAIM_SECONDS
        [(before,)] = self._execute(connection, "PRAGMA freelist_count", [])
        for _ in range(min(before, most)):  # the driver stops this pragma after its first page
            self._execute(connection, "PRAGMA incremental_vacuum(1)", [])
            if time.monotonic() > deadline:
                break
        [(after,)] = self._execute(connection, "PRAGMA freelist_count", [])
        return bool(0 < after < before)

    def _checkpoint(self) -> bool:
        with self._as_writer("SELECT 1", self.lock_timeout) as connection:
            [(blocked, *_)] = self._execute(connection, "PRAGMA wal_checkpoint(TRUNCATE)", [])
        return not blocked

    def _checkpoint_on_reserve(self) -> bool:
        self._reserve.release()
        with suppress(StoreUnavailableError):
            return self._checkpoint()
        return False

    def _refill_reserve(self) -> None:
        self._reserve.trim()
        with suppress(OSError):
            self._reserve.fill(self.path.stat().st_size)

    @contextmanager
    def _without_zeroing(self, connection: Connection) -> Iterator[None]:
        """Skip zeroing freed pages, which fills the log. Shrinking overwrites or cuts off those pages anyway."""
        self._execute(connection, "PRAGMA secure_delete = FAST", [])
        try:
            yield
        finally:
            self._execute(connection, "PRAGMA secure_delete = ON", [])

    @contextmanager
    def _as_writer(self, first_statement: str, lock_timeout: float) -> Iterator[Connection]:
        deadline = time.monotonic() + lock_timeout
        with fork_gate.held_open():
            if not self._turn.acquire(timeout=lock_timeout):
                raise self._busy()
            try:
                with self._faults_explained(), self._once_free(first_statement, deadline) as connection:
                    yield connection
            finally:
                self._turn.release()

    def _once_free(self, statement: str, deadline: float) -> Connection:
        """Poll for the lock. SQLite's own waiting backs off so far that a busy service would starve a command."""
        while True:
            try:
                connection = self._writer.connect()
                try:
                    connection.exec_driver_sql(statement).close()
                except BaseException:
                    connection.close()
                    raise
                return connection
            except OperationalError as error:
                if _code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
                time.sleep(0.002)

    @contextmanager
    def _connecting(self, timeout: float) -> Iterator[sqlite3.Connection]:
        """Yield a new connection to set up, which makes SQLite read the schema. It is closed if that fails."""
        uri = f"{self.path.as_uri()}?mode=rw"  # never creates the file, which would not be private
        connection = sqlite3.connect(
            uri,
            uri=True,
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=_CACHED_STATEMENTS,
        )
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            try:
                yield connection
            except UnicodeDecodeError:  # SQLite's complaint about a damaged table definition quotes the damage
                raise StoreUnavailableError(
                    f"The store {self.location} is damaged: its schema cannot be read. Restore it from a backup."
                ) from None
            on_failure.pop_all()

    def _connect_reader(self) -> sqlite3.Connection:
        with self._connecting(LOCK_TIMEOUT_SECONDS) as connection:
            # Each connection has its own cache, and throws it away whenever another has written.
            connection.execute("PRAGMA cache_size = -256")
        return connection

    def _connect_writer(self) -> sqlite3.Connection:
        with self._connecting(timeout=0) as connection:
            if connection.execute("PRAGMA page_count").fetchone() == (0,):
                connection.execute("PRAGMA page_size = 4096")  # chunks of a few KB leave larger pages a quarter empty
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            for setting in _WRITER_SETTINGS:
                connection.execute(f"PRAGMA {setting}").fetchall()
        return connection

    def _require_same_file(self) -> None:
        """Raise if the file was replaced. SQLite would go on committing to one that nobody can open again."""
        with suppress(OSError):
            if self.path.stat().st_ino == self._inode:
                return
        raise StoreUnavailableError(f"The store {self.location} was removed or replaced while open. Start again.")

    def _by_statement(self, rows: Sequence[T]) -> Iterator[Sequence[T]]:
        """Group rows into few different sizes, since each size is compiled and then cached with its last rows."""
        for some in in_slices(rows):
            round_count = len(some) - len(some) % _ROUND_ROWS
            yield from filter(None, (some[:round_count], some[round_count:]))

    def _placeholders(self, columns: int, rows: int) -> str:
        return ",".join([f"({','.join('?' * columns)})"] * rows)

    def _execute(self, connection: Connection, statement: str, values: list[object]) -> list[tuple[Any, ...]]:
        cursor = connection.connection.cursor()
        cursor.execute(statement, values)
        return list(cursor.fetchall())

    def _full(self) -> StoreFullError:
        return StoreFullError(
            f"The store {self.location} is full. Free some space on its disk, or delete old traces with "
            "`spanreplay retention set` and `spanreplay retention apply`."
        )

    def _explain(self, fault: BaseException) -> SpanreplayError:
        match _code(fault):
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return self._busy()
            case sqlite3.SQLITE_FULL:
                return self._full()
            case sqlite3.SQLITE_IOERR if getattr(fault, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_SHMSIZE:
                return self._full()
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                problem = f"cannot be used: {fault}. You need permission to write to the file and to its folder."
            case sqlite3.SQLITE_NOTADB:
                problem = "is not a SQLite database. Name another file; to load a file of traces, import it."
            case sqlite3.SQLITE_CORRUPT:
                problem = f"is damaged: {fault}. Restore it from a backup."
            case _:
                problem = f"failed: {fault}."
        return StoreUnavailableError(f"The store {self.location} {problem}")


def _code(fault: BaseException | None) -> int:
    return getattr(fault, "sqlite_errorcode", 0) & 0xFF


def _create_privately(path: Path) -> int:
    """Make the file if it is missing, and return its inode. SQLite gives its side files the same permissions."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing any descriptor of a file drops this process's locks on it, so one that exists is never opened here.
        with _creating, suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if not path.is_file():
            raise UsageError(f"The store must be a file, and {path} is not. Name one, such as {path / 'traces.db'}.")
        return path.stat().st_ino
    except OSError as error:
        raise StoreUnavailableError(
            f"The store {path} cannot be created: {error.strerror}. Name a place that you can write to."
        ) from None
