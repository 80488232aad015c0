"""One run: its steps, its gaps and its reruns."""

from __future__ import annotations

from starlette.responses import Response

from spanreplay.catalog.readiness import readiness_of
from spanreplay.recording import AgentStep, ModelStep, Recording, Step
from spanreplay.web.library import Run
from spanreplay.web.pages.keeping import keeping_of
from spanreplay.web.views.conversation import conversation
from spanreplay.web.views.family import family
from spanreplay.web.views.timeline import timeline
from spanreplay.web.visit import Visit, redirect

_MOST_RERUNS = 100


def render_tab(visit: Visit, run: Run, tab: str, /, **values: object) -> Response:
    """Beneath the heading that all the pages of a run share."""
    parent_id = run.summary.parent_trace_id
    return visit.render(
        f"{tab}.html",
        status=200,
        run=run,
        tab=tab,
        keeping=keeping_of(visit, run),
        failed=_failed_steps(run.recording),
        readiness=readiness_of(run.recording),
        rerun_count=len(visit.library.children(run.id)),
        original=visit.library.find(parent_id) if parent_id else None,
        **values,
    )


def step_page(visit: Visit) -> Response:
    run = visit.run()
    recording, steps = run.recording, run.recording.steps
    if not steps and "step" not in visit.path:
        return redirect(f"{run.url}/spans")
    step = visit.step(run) if "step" in visit.path else (_failed_steps(recording) or steps)[0]
    return render_tab(
        visit,
        run,
        "steps",
        step=step,
        rows=timeline(steps, [each.parent for each in steps], step.index),
        talk=conversation(recording, step) if isinstance(step, ModelStep) else None,
    )


def gaps_page(visit: Visit) -> Response:
    return render_tab(visit, visit.run(), "gaps")


def reruns_page(visit: Visit) -> Response:
    run = visit.run()
    return render_tab(visit, run, "reruns", family=family(visit.library, run.summary, most=_MOST_RERUNS))


def _failed_steps(recording: Recording) -> list[Step]:
    """An agent only repeats the failure of one of its steps."""
    return [step for step in recording.steps if step.error is not None and not isinstance(step, AgentStep)]
