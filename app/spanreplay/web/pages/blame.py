"""What `spanreplay blame` found out about a run, or about the conversation that it is a turn of."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spanreplay.experiments.blame.records import latest_blame, stored_report, stored_turns
from spanreplay.web.pages.run import render_tab
from spanreplay.web.request import PageRequest
from spanreplay.wording.blame import step_rows


def page(request: PageRequest) -> Response:
    """Show the blame that `name` gives, or else the newest."""
    run, store = request.run(), request.store
    name = request.query.get("name")
    report = stored_report(store, store.experiments.get(name)) if name else latest_blame(store, run.id)
    if report is None or run.id not in report.trace_ids:
        advice = f"Make one with `spanreplay blame {run.id[:8]}` and a check that the run fails."
        raise HTTPException(404, f"There is no such blame of this run. {advice}")
    return render_tab(request, run, "blame", blame=report, rows=list(step_rows(report, stored_turns(store, report))))
