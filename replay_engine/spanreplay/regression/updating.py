"""Accepting a run as what its case expects from now on."""

from __future__ import annotations

import dataclasses
from typing import Any

from msgspec.structs import replace

from spanreplay.cases import Case, CaseFile
from spanreplay.cases.case import steady
from spanreplay.cases.fixed import as_fixed
from spanreplay.cases.making import why_incomplete
from spanreplay.cases.redaction import secret_warnings
from spanreplay.cases.saving import write_whole
from spanreplay.errors import SpanreplayError
from spanreplay.messages import Message, ToolCall, ToolResult
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.transitions import with_transitions
from spanreplay.regression.judging import first_difference, judged, unmet_expectations
from spanreplay.regression.outcomes import Outcome
from spanreplay.replay import RerunResult


def updated(outcome: Outcome, file: CaseFile, case: Case, result: RerunResult, *, strict: bool) -> Outcome:
    """Rewrite the file to expect this run, unless the run is nothing to expect."""
    comparison = result.comparison
    if result.verdict == "identical" and not comparison.blueprint_changes and not comparison.live_calls:
        return outcome
    if refusal := _why_not_accepted(case, result):
        reasons = (*outcome.reasons, f"Not updated: {refusal}")
        return dataclasses.replace(outcome, status="failed", cause=outcome.cause or "differs", reasons=reasons)
    new = _accepted(case, result)
    if (text := file.text_for(new)) == file.text_for(case):
        return outcome
    if CaseFile.open(file.path).text != file.text:
        raise SpanreplayError("Not updated: the file was edited while its case ran. Run it again.")
    write_whole(file.path, text)
    known = secret_warnings(case)
    return dataclasses.replace(
        judged(file.path, case, result, strict=strict, accepted=True),
        updated=_what_is_new(result),
        notices=(*result.notices, *(warning for warning in secret_warnings(new) if warning not in known)),
    )


def _what_is_new(result: RerunResult) -> str:
    if result.verdict != "identical":
        return first_difference(result)
    return "the same decisions and answer, from other requests or token counts"


def _why_not_accepted(case: Case, result: RerunResult) -> str | None:
    if result.comparison.reason:
        advice = " With --mode live it can go on." if result.mode == "recorded" and result.verdict != "failed" else ""
        return f"the run did not finish.{advice}"
    if reason := why_incomplete(result.recording):
        return reason
    was, now = case.run.agents[-1], result.recording.agents[-1]
    if now.outcome != "answered" and (now.outcome, now.error) != (was.outcome, was.error):
        return "the run ends without an answer."
    return "the run does not meet `expect`, which only you can change." if unmet_expectations(case, result) else None


def _accepted(case: Case, result: RerunResult) -> Case:
    """The case with this run in it. Calls keep the ids that they had, so that only what changed shows in a diff."""
    run = steady(as_fixed(result.recording, case.run))
    steps = _with_ids(run, _former_ids(result))
    return replace(case, run=replace(run, trace_id=case.run.trace_id, steps=with_transitions(steps)))


def _former_ids(result: RerunResult) -> dict[str, str]:
    taken = {call.id for step in result.recording.model_steps for call in _calls(step)}
    former: dict[str, str] = {}
    for pair in result.comparison.pairs:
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
