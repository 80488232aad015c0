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
from spanreplay.web.views import filter_form
from spanreplay.web.views.chart import MINUTE, chart_of, local_midnight
from spanreplay.web.views.filter_form import FilterForm
from spanreplay.web.visit import Visit

MOST_GROUPS = 100


def page(visit: Visit) -> Response:
    form = FilterForm.of(visit)
    try:
        wanted = failures_filter(form.wanted(limit=MAX_PAGE))
        failed, reached = _failed_runs(visit, wanted)
    except UsageError as error:
        return visit.render("failures.html", status=400, form=form, problem=str(error))
    origin = local_midnight()
    every_run = replace(wanted, status=None, since=reached or wanted.since)
    by_minute = visit.store.count_by_time(every_run, DIGESTER, origin, MINUTE)
    groups = grouped(failed)
    return visit.render(
        "failures.html",
        form=form,
        problem=None,
        reached=reached,
        run_count=by_minute.total(),
        failure_count=len(failed),
        chart=chart_of(origin, by_minute, (run.started_at for run in failed)),
        groups=[(group, _runs_address(visit, group)) for group in groups[:MOST_GROUPS]],
        group_count=len(groups),
        suggestions=[] if by_minute else form.suggestions(visit, wanted),
    )


def _failed_runs(visit: Visit, wanted: TraceFilter) -> tuple[list[FailedRun], datetime | None]:
    """With the start of the oldest run that was looked at, if older ones still await indexing."""
    deadline = time.monotonic() + filter_form.INDEXING_SECONDS
    failed: list[FailedRun] = []
    while True:
        found = visit.store.find_within(deadline - time.monotonic(), wanted, DIGESTER)
        failed += failed_among(found.page)
        if len(found.page) < wanted.limit:
            return failed, found.gave_up_after.started_at if found.gave_up_after else None
        wanted = replace(wanted, before=(found.page[-1].started_at, found.page[-1].trace_id))


def _runs_address(visit: Visit, group: FailureGroup) -> str:
    """The list of runs under this page's filters, narrowed as far as filters can to the runs of one group."""
    narrowed = {"kind": "originals", "status": group.kind if group.kind in ("loop", "unfinished") else "error"}
    if group.kind in ("tool", "loop"):
        narrowed["tool"] = group.name
    if words := search_words(group):
        narrowed["q"] = f"{visit.query.get('q', '')} {words}".strip()
    return "/?" + visit.address(**narrowed).partition("?")[2]
