"""Finding stored traces from Python."""

from __future__ import annotations

from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import Literal

from spanreplay.catalog.digests import DIGESTER
from spanreplay.errors import UsageError
from spanreplay.store import Store, TraceSummary, open_store
from spanreplay.store.interface import TraceFilter


def find_traces(
    *,
    store: Store | str | Path | None = None,
    agent: str | None = None,
    service: str | None = None,
    status: Literal["ok", "error"] | None = None,
    since: datetime | None = None,
    search: str | None = None,
    reruns: bool | None = None,
    limit: int = 20,
) -> list[TraceSummary]:
    """The traces that `spanreplay list` gives, newest first. A `since` without a time zone is local."""
    if status not in (None, "ok", "error"):
        raise UsageError(f"A status is 'ok' or 'error', not {status!r}.")
    if since is not None and not isinstance(since, datetime):
        raise UsageError(f"`since` takes a datetime, not {since!r}.")
    if not isinstance(limit, int) or limit < 1:
        raise UsageError(f"`limit` must be a number from 1 up, not {limit!r}.")
    since = since.astimezone() if since else None
    wanted = TraceFilter(
        agent=agent, service=service, status=status, since=since, search=search, reruns=reruns, limit=limit
    )
    with nullcontext(store) if isinstance(store, Store) else open_store(store) as opened:
        return opened.find(wanted, DIGESTER)
