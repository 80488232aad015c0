"""Two runs side by side."""

from __future__ import annotations

from starlette.responses import Response

from spanreplay.errors import UsageError
from spanreplay.replay.comparison import By, Comparison, ToolDeclarations, compare
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.web.pages.fork import edit_address
from spanreplay.web.pages.pins_and_cases import by_in, declared_in, pin_and_case_of
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.views.rerun_tree import rerun_tree
from spanreplay.web.views.side_by_side import aligned_rows, marked_sides, setting_changes
from spanreplay.wording import comparisons
from spanreplay.wording.totals import spending, totals

_MOST_RERUNS = 15


def choose(request: PageRequest) -> Response:
    """Redirect to the comparison of the two runs that a form names."""
    original, rerun = (request.store.resolve(request.query.get(side, "").strip()) for side in ("original", "rerun"))
    return redirect(f"/compare/{original}/{rerun}")


def page(request: PageRequest) -> Response:
    original, rerun = (request.runs.run(request.path[side]) for side in ("original", "rerun"))
    stored = declarations_for(original.recording, request.store.tool_settings())

    def compared(declared: ToolDeclarations, by: By = "steps") -> Comparison:
        return compare(original.recording, rerun.recording, ignore=declared.ignore, read_only=declared.read_only, by=by)

    try:
        comparison, problem = compared(stored | declared_in(request), by_in(request) or "steps"), None
    except UsageError as error:  # the form stays on the page, to be corrected
        comparison, problem = compared(stored), str(error)
    related = rerun.summary.parent_trace_id == original.id
    lineage = rerun.recording.lineage if related else None
    return request.render(
        "compare.html",
        status=400 if problem else 200,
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
        rows=aligned_rows(comparison),
        settings=setting_changes(comparison.blueprint_changes),
        answers=marked_sides(original.recording.output or "", rerun.recording.output or ""),
        stale=comparisons.STALE_ANSWER
        if rerun.recording.agents and comparisons.answer_is_stale(rerun.recording)
        else "",
        totals=totals(comparison, always_cost=True),
        spending=spending(comparison),
        notes=[*comparisons.not_checked(comparison), *map(str, lineage.notices if lineage else ())],
        edit_address=edit_address(request, original, rerun) if related else None,
        stopped=comparisons.was_stopped(comparison),
        problem=problem,
        rerun_tree=rerun_tree(request.runs, rerun.summary, most=_MOST_RERUNS),
        pin_and_case=pin_and_case_of(request, rerun),
    )
