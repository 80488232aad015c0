"""The tool settings, and the index of original runs' tool calls."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select

from spanreplay.errors import UsageError
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import MAX_LABEL, as_label, from_microseconds, to_microseconds
from spanreplay.store.interface import id_prefix
from spanreplay.store.tables import calls, digests, tool_settings
from spanreplay.store.tools import CallQuery, IndexedCall, StoredCall, ToolSetting
from spanreplay.text.suggestions import did_you_mean

_SETTINGS_LOCK = b"tool settings".ljust(16)  # in place of a trace id
_EVERY_AGENT = ""  # a key cannot be null


def settings(connection: Connection) -> list[ToolSetting]:
    found = [_setting(row) for row in connection.execute(select(tool_settings))]
    return sorted(found, key=lambda setting: (setting.pattern, setting.agent or ""))


def put_setting(database: Database, setting: ToolSetting) -> ToolSetting:
    fields = (("ignored field", field) for field in setting.ignore)
    for what, text in (("pattern", setting.pattern), ("agent", setting.agent), *fields):
        if text is not None and (not text.strip() or as_label(text) != text):
            raise UsageError(f"A tool setting's {what} must be text of 1 to {MAX_LABEL} characters.")
    key = {"pattern": setting.pattern, "agent": setting.agent or _EVERY_AGENT}
    row = key | {"read_only": setting.read_only, "ignored_fields": json.dumps(list(dict.fromkeys(setting.ignore)))}
    with database.writing([_SETTINGS_LOCK]) as connection:
        connection.execute(delete(tool_settings).filter_by(**key))
        return _setting(connection.execute(insert(tool_settings).values(row).returning(tool_settings)).one())


def remove_setting(database: Database, pattern: str, agent: str | None) -> ToolSetting:
    removal = delete(tool_settings).filter_by(pattern=as_label(pattern), agent=as_label(agent or _EVERY_AGENT))
    with database.writing([_SETTINGS_LOCK]) as connection:
        if row := connection.execute(removal.returning(tool_settings)).first():
            return _setting(row)
        others = {setting.pattern for setting in settings(connection)} - {pattern}
    whose = f"the agent {agent[:80]!r}" if agent else "every agent"
    raise UsageError(
        f"No tool setting has the pattern {pattern[:80]!r} for {whose}.{did_you_mean(pattern, others)} "
        "`spanreplay tools list` shows the settings."
    )


def call_rows(
    trace_id: bytes, service: str | None, listed_us: int, of_run: Iterable[IndexedCall]
) -> Iterator[tuple[object, ...]]:
    for call in of_run:
        key = _key_in(service, call.key)
        yield (
            trace_id,
            call.step,
            as_label(call.agent),
            as_label(call.tool),
            call.failed,
            key,
            call.result_key,
            listed_us,
        )


def call_counts(connection: Connection) -> list[tuple[str, str, int, int]]:
    """Each tool and agent, with the number of calls and of failed ones."""
    query = select(calls.c.tool, calls.c.agent, func.count(), func.count().filter(calls.c.failed))
    rows = connection.execute(query.group_by(calls.c.tool, calls.c.agent))
    return [(tool, agent, count, failures) for tool, agent, count, failures in rows]


def same_calls(connection: Connection, wanted: CallQuery) -> list[StoredCall]:
    near_us, start = to_microseconds(wanted.near), calls.c.listed_us
    query = (
        select(calls, digests.c.user_id)
        .join_from(calls, digests, digests.c.trace_id == calls.c.trace_id)
        .where(calls.c.call_key == _key_in(wanted.service, wanted.key), calls.c.result_key.is_not(None))
        .limit(max(wanted.limit, 0))
    )
    if wanted.user_id is not None:
        query = query.where(digests.c.user_id == as_label(wanted.user_id))
    if wanted.exclude is not None:
        query = query.where(calls.c.trace_id != bytes.fromhex(id_prefix(wanted.exclude).ljust(32, "0")))
    earlier = connection.execute(query.where(start <= near_us).order_by(start.desc())).all()
    later = connection.execute(query.where(start > near_us).order_by(start)).all()
    nearest = sorted((*earlier, *later), key=lambda row: (abs(row.listed_us - near_us), row.trace_id, row.step))
    return [
        StoredCall(
            trace_id=row.trace_id.hex(),
            step=row.step,
            user_id=row.user_id,
            started_at=from_microseconds(row.listed_us),
            failed=row.failed,
            result_key=row.result_key,
        )
        for row in nearest[: wanted.limit]
    ]


def _key_in(service: str | None, key: int) -> int:
    """A call's key with its service mixed in, so that one index finds both."""
    both = f"{key} {as_label(service or '')}".encode()
    return int.from_bytes(blake2b(both, digest_size=8).digest(), signed=True)


def _setting(row: Row[*tuple[Any, ...]]) -> ToolSetting:
    ignore = tuple(json.loads(row.ignored_fields))
    return ToolSetting(pattern=row.pattern, read_only=row.read_only, ignore=ignore, agent=row.agent or None)
