"""The list of runs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from starlette.responses import Response

from spanreplay.catalog.digests import DIGESTER
from spanreplay.errors import UsageError
from spanreplay.store import TraceSummary
from spanreplay.store.interface import Found, TraceFilter
from spanreplay.text.units import parse_since
from spanreplay.web.views.groups import grouped
from spanreplay.web.visit import Visit, redirect
from spanreplay.wording.figures import dollars_aligned
from spanreplay.wording.traces import id_length

PAGE_LENGTH = 50
_PATIENCE_SECONDS = 3.0  # for traces that the background job has not digested yet
_FILTERS = ("q", "agent", "service", "status", "since", "kind")
_LIKE_AN_ID = re.compile(r"[0-9a-f]{8,32}|00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", re.IGNORECASE)


def page(visit: Visit) -> Response:
    asked = {name: visit.query.get(name, "").strip() for name in _FILTERS}
    if _LIKE_AN_ID.fullmatch(asked["q"]):
        with suppress(UsageError):  # then it is text like any other
            return redirect(f"/runs/{visit.store.resolve(asked['q'])}")
    try:
        wanted = _filter(asked, visit.query.get("before"))
        found, problem = visit.store.find_within(_PATIENCE_SECONDS, wanted, DIGESTER), None
    except UsageError as error:
        found, problem = Found([]), str(error)
    last = found.page[PAGE_LENGTH - 1] if len(found.page) > PAGE_LENGTH else found.gave_up_after
    groups = grouped(visit.library, found.page[:PAGE_LENGTH])
    shown = [trace for group in groups for trace in (group.original, *(rerun for rerun, _ in group.reruns))]
    costs = dollars_aligned([trace.digest.cost if trace.digest else None for trace in shown])
    return visit.render(
        "runs.html",
        status=400 if problem else 200,
        asked=asked,
        problem=problem,
        groups=groups,
        costs={trace.trace_id: cost for trace, cost in zip(shown, costs, strict=True)},
        digits=id_length(trace.trace_id for trace in shown),
        agents=sorted({trace.digest.agent for trace in shown if trace.digest and trace.digest.agent}),
        services=sorted({trace.service for trace in shown if trace.service}),
        older=_cursor(last) if last else None,
        gave_up_after=found.gave_up_after,
    )


def _filter(asked: Mapping[str, str], before: str | None) -> TraceFilter:
    if asked["status"] not in ("", "ok", "error"):
        raise UsageError("The outcome to look for is ok or error.")
    return TraceFilter(
        search=asked["q"] or None,
        agent=asked["agent"] or None,
        service=asked["service"] or None,
        status=None if not asked["status"] else "ok" if asked["status"] == "ok" else "error",
        since=parse_since(asked["since"]) if asked["since"] else None,
        reruns={"originals": False, "reruns": True}.get(asked["kind"]),
        before=_position(before) if before else None,
        limit=PAGE_LENGTH + 1,  # the last one tells whether there are more
    )


def _cursor(last: TraceSummary) -> str:
    """A page goes on from a trace and not from a count, so a late page costs no more than the first."""
    return f"{last.started_at.astimezone(UTC):%Y%m%dT%H%M%S.%fZ}-{last.trace_id}"


def _position(cursor: str) -> tuple[datetime, str]:
    moment, _, trace_id = cursor.partition("-")
    try:
        return datetime.strptime(moment, "%Y%m%dT%H%M%S.%fZ").replace(tzinfo=UTC), trace_id
    except ValueError:
        raise UsageError("The address of this page is damaged. Start again from the newest runs.") from None
