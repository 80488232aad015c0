"""The lease that allows one sweep at a time. It is a row, since behind a pooler no lock outlives a transaction."""

from __future__ import annotations

import os
import socket
import time
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, delete, insert, literal_column, select, update

from spanreplay.retention.policies import POLICIES_LOCK
from spanreplay.retention.values import SweepRunningError
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import as_label
from spanreplay.store.tables import leases

TERM_SECONDS = 30.0
_NAME = "sweep"
_CLOCKS = {
    "sqlite": "CAST((julianday('now') - 2440587.5) * 86400e6 AS INTEGER)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) * 1e6 AS bigint)",
}


def _now_us(connection: Connection) -> ColumnElement[int]:
    """The database's clock, so that sweepers' clocks need not agree."""
    return literal_column(_CLOCKS[connection.dialect.name], BigInteger)


def _host() -> str:
    return as_label(socket.gethostname())


def _has_ended(process_id: int) -> bool:
    """Whether the holder's process is gone. A false yes is safe, since the old holder's next renewal fails."""
    if os.name != "posix":
        return False
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def current(connection: Connection) -> Row[Any] | None:
    """The lease of a sweep that is running."""
    row = connection.execute(
        select(leases).where(leases.c.name == _NAME, leases.c.expires_us > _now_us(connection))
    ).first()
    return None if row is None or (row.host == _host() and _has_ended(row.process_id)) else row


class Lease:
    def __init__(self, database: Database, holder: str) -> None:
        self._database, self._holder = database, holder
        self._mine = (leases.c.name == _NAME) & (leases.c.holder == holder)
        self._renewed = time.monotonic()

    def take(self, connection: Connection) -> None:
        """Take the lease. The caller holds `POLICIES_LOCK`."""
        if other := current(connection):
            raise SweepRunningError(f"Process {other.process_id} on {other.host} is sweeping the store.")
        connection.execute(delete(leases).where(leases.c.name == _NAME))
        mine = {"name": _NAME, "holder": self._holder, "host": _host(), "process_id": os.getpid()}
        connection.execute(insert(leases).values(**mine, expires_us=self._end(connection)))
        self._renewed = time.monotonic()

    def renew(self, connection: Connection) -> None:
        """Extend the lease, or raise. Each deleting transaction calls this, so a replaced sweeper deletes nothing."""
        if not connection.execute(update(leases).where(self._mine).values(expires_us=self._end(connection))).rowcount:
            raise SweepRunningError("This sweep stood still for so long that another has taken over.")
        self._renewed = time.monotonic()

    def keep_alive(self) -> None:
        if time.monotonic() - self._renewed > TERM_SECONDS / 4:
            self._database.write_even_if_full(self.renew, [POLICIES_LOCK])

    def release(self, connection: Connection) -> None:
        connection.execute(delete(leases).where(self._mine))

    def _end(self, connection: Connection) -> ColumnElement[int]:
        return _now_us(connection) + round(TERM_SECONDS * 1e6)
