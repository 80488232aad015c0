"""Reading a finished rerun as a sample: whether it was good, and what else it is evidence for."""

from __future__ import annotations

from collections.abc import Iterator

from spanreplay.experiments.blame.evidence import Arm, Grade, Sample
from spanreplay.experiments.blame.suspects import Suspects
from spanreplay.messages import Reasoning
from spanreplay.messages.matching import request_difference, same_arguments
from spanreplay.recording import ModelStep, Recording, ToolStep
from spanreplay.replay.conversations.result import AnyResult

_SET_BY_THE_RERUN = ("model", "parameters", "tools", "output_format")  # pinned, capped or fitted for every arm alike


def sample_of(result: AnyResult, arm: Arm, suspects: Suspects, *, own_step_limit: bool) -> Sample:
    """Grade a rerun.

    `own_step_limit` says that the user chose the limit on model calls, which a good run may then reach too.
    """
    turns = [turn.recording for turn in result.turns]
    grade = _grade(result, turns, arm, suspects, own_step_limit)
    return Sample(
        arm=arm,
        grade=grade,
        passed_through=() if arm.withheld or grade == "failed" else tuple(_passed_through(turns, arm, suspects)),
        met=tuple(_met(turns, suspects)) if arm.withheld and grade == "good" else (),
        rerun=result.reference,
        trace_ids=tuple(turn.trace_id for turn in turns),
        substitutes=len(result.comparison.substitutes),
    )


def why_not_graded(result: AnyResult) -> str:
    """Say why a rerun is neither good nor bad."""
    reasons = (
        result.comparison.reason,
        *map(str, result.coverage.ineffective),
        *(check.reason for check in result.checks if check.value is None),
    )
    return next(filter(None, reasons), "It ended without a whole answer.")


def _grade(result: AnyResult, turns: list[Recording], arm: Arm, suspects: Suspects, own_step_limit: bool) -> Grade:
    if result.coverage.ineffective:
        # A model that no longer sees something from this step on is not helped by its removal.
        is_past = all(suspects.candidates[each].first_seen < arm.start for each in arm.withheld)
        return "bad" if arm.withheld and is_past else "failed"
    if any(turn.lineage and turn.lineage.failure for turn in turns):
        return "failed"
    if any(check.value is False for check in result.checks):
        return "bad"
    if any(check.error for check in result.checks):
        return "failed"
    if result.comparison.reason:
        return "bad" if _hit_the_step_limit(turns[-1]) and not own_step_limit else "short"
    if any(check.value is None for check in result.checks) or not _ended_whole(turns[-1]):
        return "short"
    return "bad" if _had_nothing_to_do(turns, arm, suspects) else "good"


def _hit_the_step_limit(turn: Recording) -> bool:
    """Whether the rerun stopped at the limit on model calls.

    The default limit is far above the recorded number of calls, so such a rerun went round in circles.
    """
    last = turn.steps[-1] if turn.steps else None
    no_miss = all(step.source != "miss" for step in turn.steps)
    return no_miss and isinstance(last, ToolStep) and last.result is not None


def _ended_whole(turn: Recording) -> bool:
    reply = turn.model_steps[-1].response if turn.model_steps else None
    return turn.outcome in ("answered", "paused") and not (reply and reply.finish_reason == "length")


def _had_nothing_to_do(turns: list[Recording], arm: Arm, suspects: Suspects) -> bool:
    """Whether the only request was withheld and the agent then did no work, which breaks no rule and shows nothing."""
    requests = {place for place, each in enumerate(suspects.candidates) if each.withheld.kind == "user_turn"}
    if not requests or not requests <= set(arm.withheld):
        return False
    return any(_asked_calls(suspects.turns)) and not any(_asked_calls(turns))


def _asked_calls(turns: list[Recording] | tuple[Recording, ...]) -> Iterator[ToolStep]:
    return (step for turn in turns for step in turn.steps if isinstance(step, ToolStep) and step.call_id is not None)


def _passed_through(turns: list[Recording], arm: Arm, suspects: Suspects) -> Iterator[int]:
    """Yield the later model steps that the rerun came to with the recorded conversation, and asked a live model at."""
    for position in range(arm.start, len(suspects.calls)):
        at, recorded = suspects.calls[position]
        steps = turns[at.turn - 1].steps if at.turn <= len(turns) else ()
        step = steps[at.step] if at.step < len(steps) else None
        if not isinstance(step, ModelStep) or "messages" in recorded.lacks:
            return
        if request_difference(recorded.request, step.request, (*_SET_BY_THE_RERUN, *recorded.lacks)):
            return
        if step.source == "live" and position > arm.start:
            yield position
        # Thinking is sent back but never compared, and it may hold the decision.
        if step.response is None or any(isinstance(part, Reasoning) for part in step.response.message.parts):
            return


def _met(turns: list[Recording], suspects: Suspects) -> Iterator[int]:
    """Yield the results whose call the rerun made again, or that it got from another."""
    steps = [step for turn in turns for step in turn.steps if isinstance(step, ToolStep)]
    texts = {step.result for step in steps}
    for place, candidate in enumerate(suspects.candidates):
        withheld = candidate.withheld
        same_calls = (
            call.name == step.name and same_arguments(call.arguments, step.arguments)
            for call in withheld.calls
            for step in steps
        )
        if withheld.kind == "tool_result" and (not withheld.calls or withheld.text in texts or any(same_calls)):
            yield place
