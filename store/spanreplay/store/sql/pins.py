"""Pins. Each is written under its trace's lock, which a sweep holds when it looks for them."""

from __future__ import annotations

import time
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select

from spanreplay.errors import UsageError
from spanreplay.otlp.values import encodable
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import from_microseconds, to_microseconds
from spanreplay.store.interface import Pin
from spanreplay.store.sql import reader
from spanreplay.store.tables import pins

MAX_REASON = 2000  # characters
_LATEST_US = to_microseconds(datetime.fromisoformat("9999-01-01T00:00Z"))  # can be shown in any time zone


def in_force() -> ColumnElement[bool]:
    return pins.c.until_us.is_(None) | (pins.c.until_us > time.time_ns() // 1000)


def place(database: Database, trace_id: bytes, reason: str, until: datetime | None) -> Pin:
    now_us = time.time_ns() // 1000
    until_us = None if until is None else min(to_microseconds(until), _LATEST_US)
    if until_us is not None and until_us <= now_us:
        raise UsageError(f"A pin until {until:%Y-%m-%d %H:%M} would be over already. Give a time in the future.")
    if len(reason) > MAX_REASON:
        raise UsageError(f"A pin's reason can have {MAX_REASON:,} characters, and this has {len(reason):,}.")
    text = encodable(reason).replace("\0", "\N{REPLACEMENT CHARACTER}")
    added = insert(pins).values(trace_id=trace_id, reason=text, pinned_us=now_us, until_us=until_us).returning(pins)

    def replace(connection: Connection) -> Pin:
        reader.resolve(connection, trace_id.hex())  # a sweep may have had the lock first
        connection.execute(delete(pins).where(pins.c.trace_id == trace_id))
        return _pin(connection.execute(added).one())

    return database.write_even_if_full(replace, [trace_id])


def remove(database: Database, trace_id: bytes) -> Pin | None:
    def take(connection: Connection) -> Pin | None:
        pin = of(connection, trace_id)
        connection.execute(delete(pins).where(pins.c.trace_id == trace_id))
        return pin

    return database.write_even_if_full(take, [trace_id])


def of(connection: Connection, trace_id: bytes) -> Pin | None:
    row = connection.execute(select(pins).where(pins.c.trace_id == trace_id, in_force())).first()
    return None if row is None else _pin(row)


def every(connection: Connection) -> list[Pin]:
    """Return the pins in force, newest first."""
    query = select(pins).where(in_force()).order_by(pins.c.pinned_us.desc(), pins.c.trace_id)
    return [_pin(row) for row in connection.execute(query)]


def _pin(row: Row[Any]) -> Pin:
    return Pin(
        trace_id=row.trace_id.hex(),
        reason=row.reason,
        pinned_at=from_microseconds(row.pinned_us),
        until=None if row.until_us is None else from_microseconds(row.until_us),
    )
