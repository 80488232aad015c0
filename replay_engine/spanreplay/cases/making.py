"""Making a case from a run or a rerun."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.cases.case import Case, Fix, steady
from spanreplay.cases.files import case_text, file_name
from spanreplay.cases.fixed import as_fixed
from spanreplay.errors import NotReplayableError
from spanreplay.recording import Recording
from spanreplay.recording.read import read_trace
from spanreplay.replay.comparison import ToolDeclarations, compare, headline
from spanreplay.replay.plan import require_replayable
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.store import Store, UnknownTraceError

_NOTHING = ToolDeclarations()


def as_case(run: Recording, original: Recording | None = None, declared: ToolDeclarations = _NOTHING) -> Case:
    """Make the case that expects this run. Give a rerun's original too: the case of a fix holds both."""
    if reason := why_incomplete(run):
        raise NotReplayableError(f"Rerun {run.trace_id} makes no case: {reason}")
    require_replayable(run, "recorded")
    ignore = declared.ignore
    if original:
        run = compare(original, run, ignore=ignore).rerun_with_first_sources
    case = Case(run=steady(as_fixed(run, original))).declaring(declared)
    if run.lineage is None:
        return case
    change = Fix(what=run.lineage.changes, mode=run.lineage.mode)
    if original is None:
        return replace(case, change=change)
    plain = run.lineage.mode == "recorded" and not change.what
    if plain and compare(original, run, ignore=ignore).verdict == "identical":
        return as_case(original, declared=declared)
    before = replace(steady(original), attributes=(), retrievals=())  # `run` has them
    return replace(case, change=replace(change, effect=effect_of(original, run, ignore)), original=before)


def effect_of(original: Recording, fixed: Recording, ignore: Sequence[str]) -> str | None:
    """The first decision that a fix changed."""
    comparison = compare(original, fixed, ignore=ignore)
    return headline(comparison) if comparison.verdict == "diverged" else None


def stored_case(store: Store, trace_id: str, declared: ToolDeclarations = _NOTHING) -> Case:
    """Make the case of a stored trace. The store's tool settings are copied, since a suite opens no store."""
    run = read_trace(store.load(trace_id))
    try:
        original = read_trace(store.load(run.lineage.parent_trace_id)) if run.lineage else None
    except UnknownTraceError:
        original = None
    return as_case(run, original, declarations_for(original or run, store.tool_settings()) | declared)


def as_file(case: Case) -> tuple[str, str]:
    """The file's name and text, as for a download."""
    return file_name(case), case_text(case)


def why_incomplete(rerun: Recording) -> str | None:
    """Say why a rerun cannot be expected of the agent again, if it cannot."""
    if (lineage := rerun.lineage) is None:
        return None
    if lineage.failure:
        return f"it failed. {lineage.failure}"
    if lineage.stopped:
        return f"it stopped before its end. {lineage.stopped}"
    for step in rerun.steps:
        if step.source == "miss":
            return f"step {step.index} has no real result. Give {step.name} a stub or its code."
        if step.source == "stale" and step.kind == "llm":
            return (
                f"step {step.index} is stale: it answers what was there before the change. "
                "Rerun with --mode live, and a chain of agents through your own code."
            )
    return next((f"{gap.message} {gap.fix}" for gap in rerun.gaps if gap.code == "transition"), None)
