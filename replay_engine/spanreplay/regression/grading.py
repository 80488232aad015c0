"""Whether a rerun passes its case."""

from __future__ import annotations

from pathlib import Path

from spanreplay.cases.case import Case
from spanreplay.checks.protocol import Transcript
from spanreplay.recording import ModelStep, ToolStep
from spanreplay.recording.conversation import turns_of
from spanreplay.regression.outcomes import Cause, Outcome
from spanreplay.replay.comparison import Comparison, effects_headline
from spanreplay.replay.comparison.conversation import AnyComparison
from spanreplay.replay.conversations.result import AnyResult
from spanreplay.replay.drivers.gateway import OwnCodeResult

_OUTPUT_LINES = 25
_NO_WHOLE_ANSWER = {"refusal": "the model refused to answer", "length": "a reply was cut off at its limit of tokens"}


def grade(path: Path, case: Case, result: AnyResult, *, strict: bool, accepted: bool = False) -> Outcome:
    """Decide whether a rerun passes its case.

    With `accepted`, the rerun's decisions are now the case's, so only its checks can fail it.
    """
    comparison = result.comparison
    differences = [] if accepted else _differences(comparison, strict)
    unmet = [*(check.reason for check in result.checks if check.value is False), *_unanswered(case, result)]
    errors = [check.reason for check in result.checks if check.error]
    if not (differences or unmet or errors):
        why = _why_unchecked(case, result, strict)
        return Outcome(
            path=path,
            status="unchecked" if why else "passed",
            reasons=(why,) if why else (),
            result=result,
            runs=1,
            notices=result.notices,
        )
    undecided = comparison.effects == "unknown" if comparison.by == "effects" else comparison.verdict == "failed"
    cause: Cause = "differs" if unmet or (differences and not undecided) else "error"
    return Outcome(
        path=path,
        status="failed",
        cause=cause,
        reasons=(*differences, *unmet, *errors, *_printed(result)),
        result=result,
        runs=1,
        failed_runs=1,
        notices=result.notices,
    )


def first_difference(comparison: AnyComparison) -> str:
    what = comparison.headline or "the run differs"
    return what if comparison.where is None else f"{comparison.where}: {what}"


def _unanswered(case: Case, result: AnyResult) -> list[str]:
    """A refusal or a cut reply calls no tool, but it is not the answer that the case's own run gave."""
    live = {step.response.finish_reason for step in result.comparison.live_calls if step.response}
    expected = {step.response.finish_reason for step in case.run.steps if isinstance(step, ModelStep) and step.response}
    return [words for reason, words in _NO_WHOLE_ANSWER.items() if reason in live - expected]


def _differences(comparison: AnyComparison, strict: bool) -> list[str]:
    if comparison.by == "effects":
        return _effect_differences(comparison, strict)
    if comparison.verdict == "failed":
        return [comparison.reason or "The run failed."]
    if comparison.verdict == "identical" or (comparison.verdict == "answer_changed" and not strict):
        return []
    turn = comparison if isinstance(comparison, Comparison) else comparison.first
    first, reason = turn.first if turn else None, comparison.reason
    if first and reason and first.rerun and first.rerun.error == reason:  # no decision changed before it was stopped
        return [f"{comparison.where}: {reason}", *_after_edit(comparison)]
    also = [reason] if reason and reason != comparison.headline else []
    return [first_difference(comparison), *_after_edit(comparison), *also]


def _effect_differences(comparison: AnyComparison, strict: bool) -> list[str]:
    effects = comparison.effect_comparison
    if not (effects.changes or effects.stopped_early):  # stale replies leave the case unchecked, and do not fail it
        return comparison.strict_failures if strict else []
    reasons = [effects_headline(comparison), *_after_edit(comparison)]
    if patterns := effects.suggested_ignores:
        reasons.append(
            f"Only the wording differs in {', '.join(patterns)}. If that does not matter, add it to `ignore`."
        )
    return [*reasons, comparison.reason] if comparison.reason else reasons


def _after_edit(comparison: AnyComparison) -> list[str]:
    return [str(comparison.after_edit)] if comparison.after_edit else []


def _printed(result: AnyResult) -> list[str]:
    """The end of the output of a program that crashed or hung. One that the gateway stopped has nothing to add."""
    last = result.turns[-1]
    lines = last.command_output.strip().splitlines() if isinstance(last, OwnCodeResult) else []
    lineage = last.recording.lineage
    if not lines or (lineage and lineage.stopped) or not (result.verdict == "failed" or result.error):
        return []
    return ["\n".join(["Its output ends:", *(f"  {line}" for line in lines[-_OUTPUT_LINES:])])]


def _why_unchecked(case: Case, result: AnyResult, strict: bool) -> str | None:
    """Say why a rerun that agrees with its case shows nothing about the user's prompt, model or code."""
    by_effects, coverage = result.comparison.by == "effects", result.coverage
    turns = turns_of(result.comparison.rerun)
    stale = (agent for turn in turns for agent in turn.agents if agent.source == "stale")
    if result.checks and (agent := next(stale, None)):
        return (
            f"Agent {agent.name} was served as recorded after an earlier one changed, so `expect` was not checked. "
            "Run the whole chain through your own code, with -- COMMAND."
        )
    if by_effects and (why := Transcript(turns).why_uncheckable):
        return f"The effects could not have changed: {why}."
    if unchecked := [f"Not checked: {check.reason}." for check in result.checks if check.value is None]:
        return "\n".join(dict.fromkeys(unchecked))
    if result.shows_nothing:
        return "Neither run has an effect and the case expects nothing, so a refusal would pass. Give it an `expect`."
    only_the_model = coverage.live_calls and not coverage.tools_run
    if only_the_model and not (result.checks or strict or _tools_were_at_stake(case, result)):
        return "The model calls no tool and the case expects nothing, so any answer would pass. Give it an `expect`."
    return coverage.why_untested


def _tools_were_at_stake(case: Case, result: AnyResult) -> bool:
    """Whether a model that was asked live calls a tool in the case. What the program runs itself is no decision."""
    asked = {turn.recording.agent_of(step).name for turn in result.turns for step in turn.comparison.live_calls}
    return any(
        isinstance(step, ToolStep) and step.call_id is not None and run.agent_of(step).name in asked
        for subject in (case.run, case.original)
        if subject
        for run in turns_of(subject)
        for step in run.steps
    )
