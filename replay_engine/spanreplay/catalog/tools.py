"""Asking a store about tools: which have been seen, and where the very same call was made before."""

from __future__ import annotations

from datetime import datetime

from spanreplay.catalog.digests import DIGESTER, call_key
from spanreplay.store import Store
from spanreplay.store.tools import CallQuery, SeenTool, StoredCall


def tools_seen(store: Store) -> list[SeenTool]:
    """The tools of the stored original runs, most called first."""
    return store.tools_seen(DIGESTER)


def same_calls(
    store: Store,
    *,
    service: str | None,
    name: str,
    arguments: str,
    near: datetime,
    user_id: str | None = None,
    exclude: str | None = None,
    limit: int = 100,
) -> list[StoredCall]:
    """The calls with this name and these arguments in the service's original runs, nearest in time first.

    `user_id` keeps only that user's, and `exclude` leaves out one trace. A key is a 64-bit hash, so check the step
    that a result names when you load it.
    """
    key = call_key(name, arguments)
    wanted = CallQuery(key=key, service=service, near=near, user_id=user_id, exclude=exclude, limit=limit)
    return store.same_calls(wanted, DIGESTER)
