"""Putting a rerun into its case, in place of the run that the case expected."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from spanreplay.cases.case import Case, steady
from spanreplay.cases.fixed import fixed_turns
from spanreplay.cases.making import with_originals
from spanreplay.messages import Message, ToolCall, ToolResult
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.conversation import with_turns
from spanreplay.recording.transitions import with_transitions
from spanreplay.replay.comparison.conversation import AnyComparison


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
