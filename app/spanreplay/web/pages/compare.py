"""Two runs side by side."""

from __future__ import annotations

from starlette.responses import Response

from spanreplay.replay.comparison import compare
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.web.pages.keeping import by_in, declared_in, keeping_of
from spanreplay.web.views.columns import columns, marked_sides, setting_changes
from spanreplay.web.views.family import family
from spanreplay.web.visit import Visit, redirect
from spanreplay.wording import comparisons
from spanreplay.wording.totals import spending, totals

_MOST_RERUNS = 15


def choose(visit: Visit) -> Response:
    """From the form that asks for any other run."""
    original, rerun = (visit.store.resolve(visit.query.get(side, "").strip()) for side in ("original", "rerun"))
    return redirect(f"/compare/{original}/{rerun}")


def page(visit: Visit) -> Response:
    original, rerun = (visit.library.run(visit.path[side]) for side in ("original", "rerun"))
    declared = declarations_for(original.recording, visit.store.tool_settings()) | declared_in(visit)
    by = by_in(visit) or "steps"
    comparison = compare(
        original.recording, rerun.recording, ignore=declared.ignore, read_only=declared.read_only, by=by
    )
    related = rerun.summary.parent_trace_id == original.id
    job = visit.reruns.job_that_made(rerun.id) if related else None
    lineage = rerun.recording.lineage if related else None
    return visit.render(
        "compare.html",
        original=original,
        rerun=rerun,
        comparison=comparison,
        verdict=comparisons.verdict_title(comparison),
        summary=comparisons.verdict_summary(comparison),
        lineage=lineage,
        effects=comparisons.effects_title(comparison),
        effect_facts=comparisons.effects_facts(comparison),
        effect_changes=[(change, comparisons.effect_words(change)) for change in comparison.effect_changes],
        advice=comparisons.effects_advice(comparison),
        forked_at=original.step_forked_by(rerun.recording.lineage) if related else None,
        rows=columns(comparison),
        settings=setting_changes(comparison.blueprint_changes),
        answers=marked_sides(original.recording.output or "", rerun.recording.output or ""),
        stale=comparisons.STALE_ANSWER
        if rerun.recording.agents and comparisons.answer_is_stale(rerun.recording)
        else "",
        totals=totals(comparison, always_cost=True),
        spending=spending(comparison),
        notes=[*comparisons.not_checked(comparison), *map(str, lineage.notices if lineage else ())],
        job=job,
        family=family(visit.library, rerun.summary, most=_MOST_RERUNS),
        keeping=keeping_of(visit, rerun),
    )
