"""One run: its steps, gaps, reruns and spans."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spanreplay.catalog.readiness import readiness_of
from spanreplay.experiments.blame.records import latest_blame
from spanreplay.recording import AgentStep, ModelStep, Recording, Step
from spanreplay.recording.recording import INTERRUPTED
from spanreplay.web.pages.pins_and_cases import pin_and_case_of
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.run_cache import Run
from spanreplay.web.views.request_messages import request_messages
from spanreplay.web.views.rerun_tree import rerun_tree
from spanreplay.web.views.timeline import timeline
from spanreplay.wording.traces import reading_order

_MOST_RERUNS = 100
_CONTENT_GAPS = ("response", "input_messages", "tool_result")


def render_tab(request: PageRequest, run: Run, tab: str, /, **values: object) -> Response:
    """Render one tab, beneath the heading that all the pages of a run share."""
    parent_id = run.summary.parent_trace_id
    if "blame" not in values:
        values["blame"] = latest_blame(request.store, run.id)
    return request.render(
        f"run/{tab}.html",
        status=200,
        run=run,
        tab=tab,
        pin_and_case=pin_and_case_of(request, run),
        failed=_failed_steps(run.recording),
        readiness=readiness_of(run.recording),
        rerun_count=request.runs.count_reruns(run.id),
        agent_usage=_usage_by_agent(run.recording),
        content_missing=any(gap.code in _CONTENT_GAPS for gap in run.recording.gaps) and tab == "steps",
        original=request.runs.find(parent_id) if parent_id else None,
        **values,
    )


def step_page(request: PageRequest) -> Response:
    run = request.run()
    recording, steps = run.recording, run.recording.steps
    if not steps and "step" not in request.path:
        return redirect(f"{run.url}/spans")
    step = request.step(run) if "step" in request.path else (_failed_steps(recording) or steps)[0]
    return render_tab(
        request,
        run,
        "steps",
        step=step,
        rows=timeline(steps, [each.parent for each in steps], step.index),
        shown=request_messages(recording, step) if isinstance(step, ModelStep) else None,
    )


def gaps_page(request: PageRequest) -> Response:
    return render_tab(request, request.run(), "gaps")


def reruns_page(request: PageRequest) -> Response:
    run = request.run()
    return render_tab(request, run, "reruns", rerun_tree=rerun_tree(request.runs, run.summary, most=_MOST_RERUNS))


def _usage_by_agent(recording: Recording) -> list[tuple[AgentStep, list[ModelStep]]]:
    """Pair each agent, at its first step, with the model calls that it made itself, however often it ran."""
    found: dict[str, tuple[AgentStep, list[ModelStep]]] = {}
    for call in recording.model_steps:
        agent = recording.agent_of(call)
        found.setdefault(agent.name, (agent, []))[1].append(call)
    return list(found.values())


def _failed_steps(recording: Recording) -> list[Step]:
    """Return the failed steps, less the agents, which only repeat the failure of one of their steps."""
    return [
        step for step in recording.steps if step.error not in (None, INTERRUPTED) and not isinstance(step, AgentStep)
    ]


def spans_page(request: PageRequest) -> Response:
    """Show the spans and log records as they were sent."""
    run = request.run()
    spans, parents = reading_order(run.trace.spans)
    ids = [span.span_id for span in spans]
    if (wanted := request.path.get("span")) and wanted not in ids:
        raise HTTPException(404, f"Trace {run.id} has no span {wanted[:40]!r}.")
    chosen = ids.index(wanted) if wanted else 0
    span, known = spans[chosen] if spans else None, set(ids)
    # A record whose span never arrived is shown with the first.
    logs = [
        record
        for record in run.trace.logs
        if (span and record.span_id == span.span_id) or (chosen == 0 and record.span_id not in known)
    ]
    return render_tab(
        request,
        run,
        "spans",
        span=span,
        rows=timeline(spans, parents, chosen),
        neighbours=[ids[n] if 0 <= n < len(ids) else None for n in (chosen - 1, chosen + 1)],
        step=next((step for step in run.recording.steps if span and step.span_id == span.span_id), None),
        logs=logs,
    )
