"""The reports of past sweeps."""

from __future__ import annotations

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import Connection, delete, insert, select, update

from spanreplay.retention import lease
from spanreplay.retention.values import Sweep
from spanreplay.store.columns import to_microseconds
from spanreplay.store.tables import sweeps

KEPT = 1000
_NEWEST_FIRST = select(sweeps.c.report).order_by(sweeps.c.started_us.desc(), sweeps.c.sweep_id)
_REPORT = json.Decoder(Sweep)


def newest(connection: Connection, limit: int) -> list[Sweep]:
    before = lease.current(connection)
    found = [_REPORT.decode(text) for text in connection.scalars(_NEWEST_FIRST.limit(max(0, min(limit, KEPT))))]
    alive = {held.holder for held in (before, lease.current(connection)) if held}  # one may end or begin meanwhile
    return [
        replace(sweep, state="interrupted") if sweep.state == "running" and sweep.sweep_id not in alive else sweep
        for sweep in found
    ]


def record(connection: Connection, sweep: Sweep) -> None:
    report = json.encode(sweep).decode()
    if not connection.execute(update(sweeps).where(sweeps.c.sweep_id == sweep.sweep_id).values(report=report)).rowcount:
        started_us = to_microseconds(sweep.started_at)
        connection.execute(insert(sweeps).values(sweep_id=sweep.sweep_id, started_us=started_us, report=report))


def prune(connection: Connection) -> None:
    """Drop the oldest reports, and all but the last of a row of scheduled sweeps that found nothing to delete."""
    last_two = newest(connection, 2)
    if len(last_two) == 2 and all(each.scheduled and each.state == "finished" and not each.traces for each in last_two):
        connection.execute(delete(sweeps).where(sweeps.c.sweep_id == last_two[1].sweep_id))
    starts = select(sweeps.c.started_us).order_by(sweeps.c.started_us.desc())
    if (too_old := connection.scalar(starts.offset(KEPT).limit(1))) is not None:
        connection.execute(delete(sweeps).where(sweeps.c.started_us <= too_old))
