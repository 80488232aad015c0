"""The rows that protect traces: pins, and the edges from a trace to its reruns."""

from __future__ import annotations

import time
from collections.abc import Collection

from sqlalchemy import Connection

from spanreplay.store.backends.database import Database
from spanreplay.store.tables import pins


def pinned_among(database: Database, connection: Connection, trace_ids: Collection[bytes]) -> set[bytes]:
    now_us = time.time_ns() // 1000
    ends = database.look_up(connection, pins.c.until_us, trace_ids)
    return {trace_id for trace_id, until_us in ends if until_us is None or until_us > now_us}
