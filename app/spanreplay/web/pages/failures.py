"""Failed runs in groups, and runs and failures over time."""

from __future__ import annotations

import time
from datetime import datetime

from msgspec.structs import replace
from starlette.responses import Response

from spanreplay.catalog.digests import DIGESTER
from spanreplay.catalog.failures import FailedRun, failed_among, failures_filter, grouped, search_words
from spanreplay.catalog.values import FailureGroup
from spanreplay.errors import UsageError
from spanreplay.store.interface import TraceFilter
from spanreplay.store.remote.contract import MAX_PAGE
from spanreplay.web.request import PageRequest
from spanreplay.web.views import filter_form
from spanreplay.web.views.chart import MINUTE, chart_of, local_midnight
from spanreplay.web.views.filter_form import FilterForm

MOST_GROUPS = 100


def page(request: PageRequest) -> Response:
    form = FilterForm.of(request)
    try:
        wanted = failures_filter(form.wanted(limit=MAX_PAGE))
        failed, reached = _failed_runs(request, wanted)
    except UsageError as error:
        return request.render("failures.html", status=400, form=form, problem=str(error))
    origin = local_midnight()
    every_run = replace(wanted, status=None, since=reached or wanted.since)
    by_minute = request.store.count_by_time(every_run, DIGESTER, origin, MINUTE)
    groups = grouped(failed)
    return request.render(
        "failures.html",
        form=form,
        problem=None,
        reached=reached,
        run_count=by_minute.total(),
        failure_count=len(failed),
        chart=chart_of(origin, by_minute, (run.started_at for run in failed)),
        groups=[(group, _runs_address(request, group)) for group in groups[:MOST_GROUPS]],
        group_count=len(groups),
        suggestions=[] if by_minute else form.suggestions(request, wanted),
    )


def _failed_runs(request: PageRequest, wanted: TraceFilter) -> tuple[list[FailedRun], datetime | None]:
    """Return the failed runs and, if older runs still await indexing, the start of the oldest that was read."""
    deadline = time.monotonic() + filter_form.INDEXING_SECONDS
    failed: list[FailedRun] = []
    while True:
        found = request.store.find_within(deadline - time.monotonic(), wanted, DIGESTER)
        failed += failed_among(found.page)
        if len(found.page) < wanted.limit:
            return failed, found.gave_up_after.started_at if found.gave_up_after else None
        wanted = replace(wanted, before=(found.page[-1].started_at, found.page[-1].trace_id))


def _runs_address(request: PageRequest, group: FailureGroup) -> str:
    """Return the address of the list of runs, with this page's filters and those that best select the group."""
    narrowed = {"kind": "originals", "status": group.kind if group.kind in ("loop", "unfinished") else "error"}
    if group.kind in ("tool", "loop"):
        narrowed["tool"] = group.name
    if words := search_words(group):
        narrowed["q"] = f"{request.query.get('q', '')} {words}".strip()
    return "/?" + request.address(**narrowed).partition("?")[2]
