"""The rows that protect traces: pins, and the edges from a trace to its reruns."""

from __future__ import annotations

import time
from collections.abc import Collection

from sqlalchemy import Connection

from spanreplay.store.backends.database import Database
from spanreplay.store.tables import pins, reruns


def pinned_among(database: Database, connection: Connection, trace_ids: Collection[bytes]) -> set[bytes]:
    now_us = time.time_ns() // 1000
    ends = database.look_up(connection, pins.c.until_us, trace_ids)
    return {trace_id for trace_id, until_us in ends if until_us is None or until_us > now_us}


def reruns_of(database: Database, connection: Connection, trace_ids: Collection[bytes]) -> dict[bytes, set[bytes]]:
    """Map each of these traces that has reruns to their ids."""
    found: dict[bytes, set[bytes]] = {}
    for parent, child in database.look_up(connection, reruns.c.child_trace_id, trace_ids):
        found.setdefault(parent, set()).add(child)
    return found


def family(database: Database, connection: Connection, trace_id: bytes) -> list[bytes]:
    """List the trace and all that descend from it, each after its parent. Links can form a cycle."""
    found, generation = {trace_id: None}, [trace_id]
    while generation:
        children = reruns_of(database, connection, generation).values()
        generation = sorted(child for some in children for child in some if child not in found)
        found.update(dict.fromkeys(generation))
    return list(found)
