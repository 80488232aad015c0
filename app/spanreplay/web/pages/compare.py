"""Two runs side by side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from starlette.responses import Response

from spanreplay.errors import UsageError
from spanreplay.recording import Recording
from spanreplay.recording.conversation import Conversation, turns_of
from spanreplay.replay.comparison import By, EffectChange, ToolDeclarations, compare
from spanreplay.replay.comparison.conversation import AnyComparison
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.web.pages.fork import edit_address
from spanreplay.web.pages.pins_and_cases import by_in, declared_in, pin_and_case_of
from spanreplay.web.request import PageRequest, redirect
from spanreplay.web.views.rerun_tree import rerun_tree
from spanreplay.web.views.side_by_side import aligned_rows, marked_sides, setting_changes
from spanreplay.wording import comparisons
from spanreplay.wording.totals import spending, totals

_MOST_RERUNS = 15

_Subject = TypeVar("_Subject", Recording, Conversation)
_Compared = TypeVar("_Compared")


def choose(request: PageRequest) -> Response:
    """Redirect to the comparison of the two runs that a form names."""
    original, rerun = (request.store.resolve(request.query.get(side, "").strip()) for side in ("original", "rerun"))
    return redirect(f"/compare/{original}/{rerun}")


def page(request: PageRequest) -> Response:
    original, rerun = (request.runs.run(request.path[side]) for side in ("original", "rerun"))
    comparison, problem = compared_as_asked(request, original.recording, rerun.recording, compare)
    related = rerun.summary.parent_trace_id == original.id
    lineage = rerun.recording.lineage if related else None
    return request.render(
        "compare.html",
        status=400 if problem else 200,
        **overview(comparison),
        original=original,
        rerun=rerun,
        lineage=lineage,
        forked_at=original.step_forked_by(rerun.recording.lineage) if related else None,
        rows=aligned_rows(comparison),
        settings=setting_changes(comparison.blueprint_changes),
        answers=marked_sides(original.recording.output or "", rerun.recording.output or ""),
        stale=comparisons.STALE_ANSWER
        if rerun.recording.agents and comparisons.answer_is_stale(rerun.recording)
        else "",
        totals=totals(comparison, always_cost=True),
        notes=[*comparisons.not_checked(comparison), *map(str, lineage.notices if lineage else ())],
        edit_address=edit_address(request, original, rerun) if related else None,
        problem=problem,
        rerun_tree=rerun_tree(request.runs, rerun.summary, most=_MOST_RERUNS),
        pin_and_case=pin_and_case_of(request, rerun),
    )


def compared_as_asked(
    request: PageRequest, original: _Subject, rerun: _Subject, compare_them: Callable[..., _Compared]
) -> tuple[_Compared, str | None]:
    """Compare under the page's form. If that is wrong, say why and compare without it, so that it can be corrected."""
    stored = declarations_for(original, request.store.tool_settings())

    def compared(declared: ToolDeclarations, by: By = "steps") -> _Compared:
        return compare_them(original, rerun, ignore=declared.ignore, read_only=declared.read_only, by=by)

    try:
        return compared(stored | declared_in(request), by_in(request) or "steps"), None
    except UsageError as error:
        return compared(stored), str(error)


def overview(comparison: AnyComparison) -> dict[str, Any]:
    """The values that the comparisons of two runs and of two conversations share."""
    return {
        "comparison": comparison,
        "verdict": comparisons.verdict_title(comparison),
        "summary": comparisons.verdict_summary(comparison),
        "effects": comparisons.effects_title(comparison),
        "effect_facts": comparisons.effects_facts(comparison),
        "effect_changes": [
            (change, comparisons.effect_words(change), comparisons.effect_turn(change), _address_of(change, comparison))
            for change in comparison.effect_changes
        ],
        "advice": comparisons.effects_advice(comparison),
        "spending": spending(comparison),
        "stopped": comparisons.was_stopped(comparison),
    }


def _address_of(change: EffectChange, comparison: AnyComparison) -> str:
    subject, effect = (comparison.rerun, change.rerun) if change.rerun else (comparison.original, change.original)
    assert effect is not None
    return f"/runs/{turns_of(subject)[(effect.turn or 1) - 1].trace_id}/steps/{effect.step}"
