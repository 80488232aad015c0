"""Putting a rerun into its case, in place of the run that the case expected."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from spanreplay.cases.case import Case, steady
from spanreplay.cases.fixed import as_fixed
from spanreplay.messages import Message, ToolCall, ToolResult
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.transitions import with_transitions
from spanreplay.replay.comparison import Comparison


def with_new_run(case: Case, comparison: Comparison) -> Case:
    """Return the case with the rerun in it. Calls keep their old ids, so that a diff shows only what changed."""
    run = steady(as_fixed(comparison.rerun_with_first_sources, case.run))
    steps = _with_ids(run, _former_ids(comparison))
    return replace(case, run=replace(run, trace_id=case.run.trace_id, steps=with_transitions(steps)))


def _former_ids(comparison: Comparison) -> dict[str, str]:
    taken = {call.id for step in comparison.rerun.model_steps for call in _calls(step)}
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
