"""Parsing filters for the command line, the API and the console, and suggesting names for near misses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, get_args

from spanreplay.errors import UsageError
from spanreplay.store.columns import MAX_LABEL
from spanreplay.store.interface import KnownNames, TraceFilter, TraceStatus
from spanreplay.text.suggestions import nearest
from spanreplay.text.units import parse_since

STATUSES: tuple[TraceStatus, ...] = get_args(TraceStatus)

_A_DAY = re.compile(r"today|yesterday|\d{4}-\d\d-\d\d", re.IGNORECASE)


def parse_filter(
    *, since: str | None = None, until: str | None = None, attribute: Iterable[str] = (), **plain: Any
) -> TraceFilter:
    """Make a filter from what a person typed. `plain` holds the fields of a `TraceFilter` that need no parsing."""
    wanted = TraceFilter(
        since=None if since is None else parse_since(since),
        until=None if until is None else _end_of(until),
        attributes=tuple(map(_pair, attribute)),
        **plain,
    )
    return checked(wanted)


def checked(wanted: TraceFilter) -> TraceFilter:
    """Refuse a filter that could match nothing, which would look like an answer."""
    if wanted.status not in (None, *STATUSES):
        raise UsageError(f"A status is one of {', '.join(STATUSES)}, not {wanted.status!r}.")
    if wanted.since and wanted.until and wanted.until <= wanted.since:
        raise UsageError(
            "No run can match: `until` is not later than `since`. A period such as 2h counts back from now."
        )
    for key, value in wanted.attributes:
        if len(value) > MAX_LABEL:
            raise UsageError(
                f"Attribute values are indexed up to {MAX_LABEL} characters, and that of {key[:80]} is longer."
            )
    return wanted


def near_misses(known: KnownNames, wanted: TraceFilter) -> Iterator[tuple[str, str]]:
    """For each name in the filter that no recent run has, but nearly: the filter's field, and the name meant."""
    for field, given, names in (
        ("agent", wanted.agent, known.agents),
        ("service", wanted.service, known.services),
        ("tool", wanted.tool, known.tools),
        ("recorded_model", wanted.recorded_model, known.models),
    ):
        if given is not None and given not in names and (meant := nearest(given, names)):
            yield field, meant


def _end_of(text: str) -> datetime:
    """Parse an end time. A date means the end of that day."""
    moment = parse_since(text)
    if _A_DAY.fullmatch(text.strip()) and moment.year < datetime.max.year:
        return (moment.astimezone().replace(tzinfo=None) + timedelta(days=1)).astimezone()
    return moment


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"An attribute is written KEY=VALUE, such as service.version=1.4.2, not {text[:80]!r}.")
    return key.strip(), value
