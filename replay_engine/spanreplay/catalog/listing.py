"""Finding stored traces from Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict, Unpack

from msgspec.structs import replace

from spanreplay.catalog.digests import DIGESTER
from spanreplay.catalog.filters import checked
from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import as_text
from spanreplay.store import Store, TraceSummary, open_store
from spanreplay.store.interface import TraceFilter, TraceStatus
from spanreplay.store.remote.contract import MAX_PAGE
from spanreplay.text.suggestions import did_you_mean


class FilterKeywords(TypedDict, total=False):
    agent: str | None
    service: str | None
    status: TraceStatus | None
    tool: str | None
    recorded_model: str | None
    attributes: Mapping[str, object] | None
    conversation: str | None
    user: str | None
    since: datetime | None
    until: datetime | None
    search: str | None
    limit: int


def find_traces(
    *,
    store: Store | str | Path | None = None,
    agent: str | None = None,
    service: str | None = None,
    status: TraceStatus | None = None,
    tool: str | None = None,
    recorded_model: str | None = None,
    attributes: Mapping[str, object] | None = None,
    conversation: str | None = None,
    user: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    search: str | None = None,
    reruns: bool | None = None,
    limit: int = 20,
) -> list[TraceSummary]:
    """The traces that `spanreplay list` gives, newest first. A time without a zone is local."""
    wanted = filter_of(
        agent=agent,
        service=service,
        status=status,
        tool=tool,
        recorded_model=recorded_model,
        attributes=attributes,
        conversation=conversation,
        user=user,
        since=since,
        until=until,
        search=search,
        limit=limit,
    )
    with opened(store) as source:
        return source.find(replace(wanted, reruns=reruns, passages=True), DIGESTER)


def filter_of(**keywords: Unpack[FilterKeywords]) -> TraceFilter:
    """Check a caller's keywords, and make a filter of them."""
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None or name == "limit"}
    for name, value in given.items():
        if name not in FilterKeywords.__annotations__:
            raise UsageError(f"There is no filter `{name}`.{did_you_mean(name, FilterKeywords.__annotations__)}")
        given[name] = _field(name, value)
    return checked(TraceFilter(**given))


def opened(store: Store | str | Path | None) -> AbstractContextManager[Store]:
    """The store at a location, or one that the caller has open and goes on to use."""
    return nullcontext(store) if isinstance(store, Store) else open_store(store)


def every_match(store: Store, wanted: TraceFilter, first_page: int = MAX_PAGE) -> Iterator[TraceSummary]:
    """All that the filter picks, whatever its limit, newest first and a page at a time."""
    wanted = replace(wanted, limit=min(first_page, MAX_PAGE))
    while True:
        page = store.find(wanted, DIGESTER)
        yield from page
        if len(page) < wanted.limit:
            return
        wanted = replace(wanted, before=(page[-1].started_at, page[-1].trace_id), limit=min(2 * wanted.limit, MAX_PAGE))


def _field(name: str, value: object) -> object:
    if name in ("since", "until"):
        if not isinstance(value, datetime):
            raise UsageError(f"`{name}` takes a datetime, not {value!r}.")
        return value.astimezone()
    if name == "attributes":
        if not isinstance(value, Mapping):
            raise UsageError(f"`attributes` takes a mapping of keys to values, not {value!r}.")
        return tuple((str(key), as_text(each)) for key, each in value.items())
    if name == "limit":
        if not isinstance(value, int) or value < 1:
            raise UsageError(f"`limit` must be a number from 1 up, not {value!r}.")
    elif not isinstance(value, str):
        raise UsageError(f"`{name}` takes text, not {value!r}.")
    return value
