"""Whether a run passes its case."""

from __future__ import annotations

from pathlib import Path

from spanreplay.cases import Case, Expectations
from spanreplay.cases.expectations import unmet
from spanreplay.recording import AgentStep, ToolStep
from spanreplay.regression.outcomes import Cause, Outcome
from spanreplay.replay import RerunResult
from spanreplay.replay.comparison import headline
from spanreplay.replay.drivers.gateway import OwnCodeResult

_OUTPUT_LINES = 25
_NO_WHOLE_ANSWER = {"refusal": "the model refused to answer", "length": "a reply was cut off at its limit of tokens"}


def judged(path: Path, case: Case, result: RerunResult, *, strict: bool, accepted: bool = False) -> Outcome:
    """`accepted`: the run's decisions are now the case's."""
    reasons = [*([] if accepted else _differences(result, strict)), *unmet_expectations(case, result)]
    reasons += _unanswered(case, result)
    if not reasons:
        why = _why_unchecked(case, result, strict)
        return Outcome(
            path=path,
            status="unchecked" if why else "passed",
            reasons=(why,) if why else (),
            result=result,
            runs=1,
            notices=result.notices,
        )
    cause: Cause = "error" if result.verdict == "failed" else "differs"
    return Outcome(
        path=path,
        status="failed",
        cause=cause,
        reasons=(*reasons, *_printed(result)),
        result=result,
        runs=1,
        failed_runs=1,
        notices=result.notices,
    )


def first_difference(result: RerunResult) -> str:
    comparison = result.comparison
    what = headline(comparison) or "the run differs"
    return what if comparison.diverged_at is None else f"step {comparison.diverged_at}: {what}"


def unmet_expectations(case: Case, result: RerunResult) -> list[str]:
    """A run that was cut short has failed already, and has no answer to check. Nor has one that ends in stale steps."""
    if result.comparison.reason:
        return []
    expect = Expectations(not_called=case.expect.not_called) if _stale_agent(result) else case.expect
    return list(unmet(expect, result.recording, result.output, result.comparison.ignore))


def _unanswered(case: Case, result: RerunResult) -> list[str]:
    """A refusal or a cut reply calls no tool, but it is not the answer that the case's own run gave."""
    live = {step.response.finish_reason for step in result.comparison.live_calls if step.response}
    expected = {step.response.finish_reason for step in case.run.model_steps if step.response}
    return [words for reason, words in _NO_WHOLE_ANSWER.items() if reason in live - expected]


def _differences(result: RerunResult, strict: bool) -> list[str]:
    comparison = result.comparison
    if comparison.verdict == "failed":
        return [comparison.reason or "The run failed."]
    if comparison.verdict == "identical" or (comparison.verdict == "answer_changed" and not strict):
        return []
    first, reason = comparison.first, comparison.reason
    if first and reason and first.rerun and first.rerun.error == reason:  # no decision changed before it was stopped
        return [f"step {first.at}: {reason}"]
    return [first_difference(result), *([reason] if first and reason else [])]


def _printed(result: RerunResult) -> list[str]:
    """The end of the output of a program that crashed or hung. One that the gateway stopped has nothing to add."""
    lines = result.command_output.strip().splitlines() if isinstance(result, OwnCodeResult) else []
    lineage = result.recording.lineage
    if not lines or (lineage and lineage.stopped) or not (result.verdict == "failed" or result.error):
        return []
    return ["\n".join(["Its output ends:", *(f"  {line}" for line in lines[-_OUTPUT_LINES:])])]


def _why_unchecked(case: Case, result: RerunResult, strict: bool) -> str | None:
    """Why a run that agrees with its case shows nothing about the user's prompt, model or code."""
    if case.expect and (agent := _stale_agent(result)):
        return (
            f"Agent {agent.name} was served as recorded after an earlier one changed, so `expect` was not checked. "
            "Run the whole chain through your own code, with -- COMMAND."
        )
    coverage = result.coverage
    only_the_model = coverage.live_calls and not coverage.tools_run
    if only_the_model and not (case.expect or strict or _tools_were_at_stake(case, result)):
        return "The model calls no tool and the case expects nothing, so any answer would pass. Give it an `expect`."
    return coverage.why_untested


def _stale_agent(result: RerunResult) -> AgentStep | None:
    return next((agent for agent in result.recording.agents if agent.source == "stale"), None)


def _tools_were_at_stake(case: Case, result: RerunResult) -> bool:
    """Whether a model that was asked live calls a tool in the case. What the program runs itself is no decision."""
    asked = {result.recording.agent_of(step).name for step in result.comparison.live_calls}
    return any(
        isinstance(step, ToolStep) and step.call_id is not None and run.agent_of(step).name in asked
        for run in (case.run, case.original)
        if run
        for step in run.steps
    )
