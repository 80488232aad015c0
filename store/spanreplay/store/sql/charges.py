"""What the console's live calls have cost, which all the services on a store count against their caps."""

from __future__ import annotations

import math
import time
from datetime import timedelta

from sqlalchemy import Connection, delete, func, insert, select, update

from spanreplay.store.backends.database import Database
from spanreplay.store.tables import live_charges

KEPT = timedelta(days=366)  # services may count over different periods, and this is the longest

_LOCK = b"live charges".ljust(16)  # in place of a trace id


class LiveCharges:
    def __init__(self, database: Database) -> None:
        self._database = database

    def total(self, period: timedelta) -> float:
        """Return the US dollars charged within this long before now."""
        with self._database.reading() as connection:
            return _total(connection, period)

    def add(self, dollars: float, period: timedelta, limit: float = math.inf) -> int | None:
        """Add a charge and return its key, or return None if that would take the period's total over the limit."""
        with self._database.writing([_LOCK]) as connection:
            if _total(connection, period) + dollars > limit:
                return None
            connection.execute(delete(live_charges).where(live_charges.c.at_us < _microseconds_ago(KEPT)))
            latest: int = connection.scalar(select(func.max(live_charges.c.at_us))) or 0
            at_us = max(time.time_ns() // 1000, latest + 1)
            connection.execute(insert(live_charges).values(at_us=at_us, dollars=dollars))
            return at_us

    def correct(self, key: int, dollars: float) -> None:
        """Replace the most that a call could cost with what it did cost."""
        with self._database.writing([_LOCK]) as connection:
            connection.execute(update(live_charges).where(live_charges.c.at_us == key).values(dollars=dollars))


def _total(connection: Connection, period: timedelta) -> float:
    recent = live_charges.c.at_us > _microseconds_ago(period)
    return float(connection.scalar(select(func.sum(live_charges.c.dollars)).where(recent)) or 0.0)


def _microseconds_ago(period: timedelta) -> int:
    return time.time_ns() // 1000 - period // timedelta(microseconds=1)
