"""Disk use by agent, service and age."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, case, func, literal_column, select

from spanreplay.retention.facts import BYTES, WITH_DIGESTS
from spanreplay.retention.values import DiskUsage, Policy, Share
from spanreplay.store.tables import digests, traces
from spanreplay.text.suggestions import nearest

_DAY_NS = 86_400 * 10**9
_AGES = {"under a day": 1, "1 to 7 days": 7, "7 to 30 days": 30, "30 to 90 days": 90}
_OLDEST = "over 90 days"


def measure(connection: Connection) -> DiskUsage:
    """Measure disk use. Agents come from the digests, so traces that await indexing count under none."""
    now_ns = time.time_ns()
    younger = ((traces.c.arrived_ns > now_ns - days * _DAY_NS, label) for label, days in _AGES.items())
    labels = digests.c.agent, traces.c.service
    query = select(*labels, case(*younger, else_=_OLDEST).label("age"), func.count(), func.sum(BYTES))
    rows = connection.execute(query.select_from(WITH_DIGESTS).group_by(*labels, literal_column("age"))).all()
    by_agent: dict[str | None, Share] = {}
    by_service: dict[str | None, Share] = {}
    by_age: dict[str | None, Share] = {label: Share(label, 0, 0) for label in (*_AGES, _OLDEST)}
    for agent, service, age, count, size in rows:
        for shares, label in ((by_agent, agent), (by_service, service), (by_age, age)):
            so_far = shares.get(label, Share(label, 0, 0))
            shares[label] = Share(label, so_far.traces + count, so_far.bytes + int(size))
    return DiskUsage(
        traces=sum(share.traces for share in by_age.values()),
        bytes=sum(share.bytes for share in by_age.values()),
        by_agent=_largest_first(by_agent.values()),
        by_service=_largest_first(by_service.values()),
        by_age=tuple(by_age.values()),
    )


def unknown_names(policy: Policy, usage: DiskUsage) -> Iterator[str]:
    """Warn of names that no stored trace has. A misspelt one leaves the intended traces to a shorter default."""
    for kind, name, shares in (("agent", policy.agent, usage.by_agent), ("service", policy.service, usage.by_service)):
        known = [share.label for share in shares if share.label]
        if name and known and name not in known:
            meant = nearest(name, known)
            hint = f"Did you mean {meant!r}?" if meant else "Names must match exactly."
            yield f"The store knows no {kind} {name!r} so far. {hint}"


def _largest_first(shares: Iterable[Share]) -> tuple[Share, ...]:
    return tuple(sorted(shares, key=lambda share: (-share.bytes, share.label or "")))
