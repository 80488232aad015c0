"""Making a case from a run, a conversation or a rerun of either, and updating a case from its rerun."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from spanreplay.cases.case import Case, Fix, steady
from spanreplay.cases.files import case_text, file_name
from spanreplay.cases.fixed import fixed_turns
from spanreplay.catalog.references import original_of, read_reference
from spanreplay.errors import NotReplayableError
from spanreplay.messages import Message, ToolCall, ToolResult
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.conversation import Conversation, changes_in, has_stale_input, title_of, turns_of, with_turns
from spanreplay.recording.read import read_trace
from spanreplay.recording.transitions import with_transitions
from spanreplay.replay.comparison import ToolDeclarations
from spanreplay.replay.comparison.conversation import AnyComparison, compare_any
from spanreplay.replay.plan import require_replayable
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.store import Store, UnknownTraceError

_NOTHING = ToolDeclarations()


def as_case(
    run: Recording | Conversation,
    original: Recording | Conversation | None = None,
    declared: ToolDeclarations = _NOTHING,
) -> Case:
    """Make the case that expects this run. Give a rerun's original too: the case of a fix holds both."""
    if reason := why_incomplete(run):
        raise NotReplayableError(f"{title_of(run)} makes no case: {reason}")
    for turn in turns_of(run):
        require_replayable(turn, "recorded")
    comparison = compare_any(original, run, ToolDeclarations(ignore=declared.ignore)) if original else None
    case = Case(run=with_turns(run, map(steady, fixed_turns(with_originals(run, comparison))))).declaring(declared)
    if (lineage := turns_of(run)[-1].lineage) is None:
        return case
    change = Fix(
        what=changes_in(run) if isinstance(run, Conversation) else lineage.changes,
        mode=lineage.mode,
        stale_inputs=tuple(number for number, turn in enumerate(turns_of(run), 1) if has_stale_input(turn)),
    )
    if comparison is None:
        return replace(case, change=change)
    original = comparison.original
    if lineage.mode == "recorded" and not change.what and comparison.verdict == "identical":
        return as_case(original, declared=declared)
    before = (replace(steady(turn), attributes=(), retrievals=()) for turn in turns_of(original))  # `run` has them
    effect = effect_of(original, run, declared.ignore)
    return replace(case, change=replace(change, effect=effect), original=with_turns(original, before))


def with_originals(
    run: Recording | Conversation, comparison: AnyComparison | None
) -> list[tuple[Recording, Recording | None]]:
    """Pair each turn of a rerun with its original, where that is known."""
    compared = {turn.rerun.trace_id: turn for turn in comparison.turns.values()} if comparison else {}
    return [
        (found.rerun_with_first_sources, found.original) if (found := compared.get(turn.trace_id)) else (turn, None)
        for turn in turns_of(run)
    ]


def effect_of(original: Recording | Conversation, fixed: Recording | Conversation, ignore: Sequence[str]) -> str | None:
    """Describe the first decision that a fix changed."""
    comparison = compare_any(original, fixed, ToolDeclarations.of((), ignore))
    if comparison.verdict != "diverged":
        return None
    return comparison.headline if isinstance(fixed, Recording) else f"{comparison.where}: {comparison.headline}"


def stored_case(store: Store, subject: str | Recording | Conversation, declared: ToolDeclarations = _NOTHING) -> Case:
    """Make the case of something stored. The store's tool settings are copied, since a suite opens no store."""
    run = read_reference(store, subject) if isinstance(subject, str) else subject
    original = original_of(store, run) if isinstance(run, Conversation) else _parent_of(store, run)
    return as_case(run, original, declarations_for(original or run, store.tool_settings()) | declared)


def _parent_of(store: Store, run: Recording) -> Recording | None:
    try:
        return read_trace(store.load(run.lineage.parent_trace_id)) if run.lineage else None
    except UnknownTraceError:
        return None


def as_file(case: Case) -> tuple[str, str]:
    """Return the file's name and text, for a download."""
    return file_name(case), case_text(case)


def why_incomplete(rerun: Recording | Conversation) -> str | None:
    """Say why a rerun cannot be expected of the agent again, if it cannot."""
    if isinstance(rerun, Conversation):
        reasons = enumerate(map(why_incomplete, rerun.turns), 1)
        return next((f"in turn {number}, {reason}" for number, reason in reasons if reason), None)
    if (lineage := rerun.lineage) is None:
        return None
    if lineage.interrupted:
        return "it was stopped before its end."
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


def with_new_run(case: Case, comparison: AnyComparison) -> Case:
    """Return the case with the rerun in it. Calls keep their old ids, so that a diff shows only what changed."""
    former, turns = _former_ids(comparison), []
    fixed = fixed_turns(with_originals(comparison.rerun, comparison))
    for turn, compared in zip(fixed, comparison.turns.values(), strict=True):
        run = steady(turn)
        turns.append(replace(run, trace_id=compared.original.trace_id, steps=with_transitions(_with_ids(run, former))))
    return replace(case, run=with_turns(case.run, turns))


def _former_ids(comparison: AnyComparison) -> dict[str, str]:
    taken = {call.id for step in comparison.rerun.steps for call in _calls(step)}
    former: dict[str, str] = {}
    for pair in comparison.pairs:
        for was, now in zip(_calls(pair.original), _calls(pair.rerun), strict=False):
            if was.id and now.id and was.id not in taken and now.id not in former:
                former[now.id] = was.id
                taken.add(was.id)
    return former


def _calls(step: Step | None) -> tuple[ToolCall, ...]:
    return step.response.message.tool_calls if isinstance(step, ModelStep) and step.response else ()


def _with_ids(run: Recording, former: dict[str, str]) -> list[Step]:
    def part(item: Any) -> Any:
        if isinstance(item, ToolCall) and item.id in former:
            return replace(item, id=former[item.id])
        if isinstance(item, ToolResult | ToolStep) and item.call_id in former:
            return replace(item, call_id=former[item.call_id])
        if isinstance(item, ToolStep) and item.resumes in former:
            return replace(item, resumes=former[item.resumes])
        return item

    def message(item: Message) -> Message:
        return replace(item, parts=tuple(map(part, item.parts)))

    def step(item: Step) -> Any:
        if isinstance(item, AgentStep):
            return replace(item, messages=tuple(map(message, item.messages)))
        if isinstance(item, ModelStep):
            request = replace(item.request, messages=tuple(map(message, item.request.messages)))
            response = item.response and replace(item.response, message=message(item.response.message))
            return replace(item, request=request, response=response)
        return part(item)

    return [*map(step, run.steps)]
