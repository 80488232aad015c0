"""The names that stored runs use: for suggestions, and for the list of tools."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from sqlalchemy import Connection, select

from spanreplay.store.interface import KnownNames
from spanreplay.store.sql.digests import Packed, unpack
from spanreplay.store.sql.tools import call_counts
from spanreplay.store.tables import digests, traces
from spanreplay.store.tools import SeenTool

RECENT_TRACES = 1000  # no table of names is kept, since a name would outlive its last trace there

_RECENT = (
    select(traces.c.service, digests.c.previews)
    .outerjoin_from(traces, digests, digests.c.trace_id == traces.c.trace_id)
    .where(traces.c.listed_us.is_not(None))
    .order_by(traces.c.listed_us.desc(), traces.c.trace_id.desc())
    .limit(RECENT_TRACES)
)


def known_names(connection: Connection) -> KnownNames:
    recent = list(_recent(connection, originals=False))
    return KnownNames(
        services=sorted({service for service, _ in recent if service}),
        agents=sorted({name for _, packed in recent for name in packed.agents}),
        models=sorted({name for _, packed in recent for name in packed.models}),
        tools=sorted({name for _, packed in recent for name in packed.tools}),
    )


def tools_seen(connection: Connection) -> list[SeenTool]:
    """Every tool that was called, and those that recent runs were only offered. The most called come first."""
    agents: dict[str, set[str]] = defaultdict(set)
    calls: Counter[str] = Counter()
    failures: Counter[str] = Counter()
    for tool, agent, count, failed in call_counts(connection):
        agents[tool].add(agent)
        calls[tool] += count
        failures[tool] += failed
    hints: dict[str, bool | None] = {}
    for _, packed in _recent(connection, originals=True):
        hints |= {name: hint for name, hint in packed.tools.items() if hints.get(name) is None}
    return [
        SeenTool(
            name=name,
            agents=tuple(sorted(agents[name])),
            calls=calls[name],
            failures=failures[name],
            read_only_hint=hints.get(name),
        )
        for name in sorted({*calls, *hints}, key=lambda name: (-calls[name], name))
    ]


def _recent(connection: Connection, *, originals: bool) -> Iterator[tuple[str | None, Packed]]:
    query = _RECENT.where(traces.c.parent_trace_id.is_(None)) if originals else _RECENT
    for service, column in connection.execute(query):
        yield service, unpack(column) or Packed("", "")
