"""Recordings and their steps as the JSON that commands print, and as the text of `Replay.summary`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import asdict

from spanreplay.errors import UsageError
from spanreplay.messages import Usage
from spanreplay.messages.jsontext import Json, JsonObject, dump_json, parse_or_text
from spanreplay.recording.cost import cost_of
from spanreplay.recording.gaps import Gap
from spanreplay.recording.recording import Recording
from spanreplay.recording.steps import AgentStep, GuardrailStep, ModelStep, Step, ToolStep
from spanreplay.text.inert import clipped, one_line

_DEEPEST_ARGUMENTS = 200

_TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")

_WIDTH = 100


def plain(value: object) -> Json:
    """Any of our values as dicts, lists and scalars."""
    built: Json = msgspec.to_builtins(value)
    return built


def usage_json(usage: Usage) -> JsonObject:
    """The token counts, and what has a price of its own only where there was any."""
    return {name: count for name, count in asdict(usage).items() if count or name in _TOKEN_COUNTS}


def usage_of(steps: Iterable[Step]) -> Usage:
    replies = (step.response for step in steps if isinstance(step, ModelStep))
    return sum((reply.usage for reply in replies if reply and reply.usage), Usage())


def usage_known(recording: Recording) -> bool:
    """Whether every answered model call says what it used. Streamed ones often do not."""
    return all(step.response.usage for step in recording.model_steps if step.response)


def duration_ns(steps: Iterable[Step]) -> int | None:
    """From the first start to the last end, or None if no step has both."""
    timed = [step for step in steps if 0 < step.start_ns <= step.end_ns]
    return max(step.end_ns for step in timed) - min(step.start_ns for step in timed) if timed else None


def milliseconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else round(nanoseconds / 1e6, 3)


def recording_cost(recording: Recording) -> float | None:
    """Return the run's cost, or None if it is unknown or no model call was recognised."""
    return cost_of(recording.steps) if recording.model_steps else None


def parse_for_report(text: str) -> Json:
    """The parsed value, or the text where that is not JSON or could not be printed as JSON again."""
    value = parse_or_text(text)
    level = [value]
    for _ in range(_DEEPEST_ARGUMENTS):
        nested = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [inner for items in nested for inner in items]):
            break
    else:
        return text
    try:
        json.dumps(value, allow_nan=False)  # 1e999 parses, as infinity
    except ValueError:
        return text
    return value


def step_at(recording: Recording, index: int) -> Step:
    if not (isinstance(index, int) and 0 <= index < len(recording.steps)):
        held = f"its steps are 0 to {len(recording.steps) - 1}" if recording.steps else "it holds no steps of an agent"
        raise UsageError(f"Trace {recording.trace_id} has no step {index!r}: {held}.")
    return recording.steps[index]


def gap_json(gap: Gap) -> JsonObject:
    return dict(asdict(gap))


def step_json(step: Step) -> JsonObject:
    """A step without its request, and without its cost, for which the price list would have to be loaded."""
    fields: JsonObject = {
        "index": step.index,
        "kind": step.kind,
        "name": step.name,
        "parent": step.parent,
        "span_id": step.span_id,
        "duration_ms": milliseconds(duration_ns([step])),
        "error": step.error,
    }
    if step.source is not None:
        fields["source"] = step.source
    if isinstance(step, ToolStep) and step.borrowed_from is not None:
        fields["borrowed_from"] = step.borrowed_from
    return fields | _own_fields(step)


def _own_fields(step: Step) -> JsonObject:
    match step:
        case AgentStep():
            return {
                "input": step.input,
                "output": step.output,
                "outcome": step.outcome,
                "handoff_from": step.handoff_from,
                "aside": step.aside,
                "resumed": step.resumed,
            }
        case ModelStep():
            reply = step.response
            calls = reply.message.tool_calls if reply else ()
            return {
                "model": step.request.model,
                "served_model": reply.model if reply else None,
                "text": reply.message.text if reply else "",
                "tool_calls": [{"id": c.id, "name": c.name, "arguments": parse_for_report(c.arguments)} for c in calls],
                "status": step.status,
                "finish_reason": reply.finish_reason if reply else None,
                "usage": usage_json(reply.usage) if reply and reply.usage else None,
            }
        case ToolStep():
            return {
                "call_id": step.call_id,
                "arguments": parse_for_report(step.arguments),
                "result": step.result,
                "handoff": step.handoff,
                "waiting": step.waiting,
            }
        case GuardrailStep():
            return {"stage": step.stage, "passed": step.passed, "reason": step.reason}


def priced_step_json(step: Step) -> JsonObject:
    return step_json(step) | ({"cost": cost_of([step])} if isinstance(step, ModelStep) else {})


def _attachments_json(recording: Recording, *, vectors: bool) -> dict[int, JsonObject]:
    """The `retrievals` and `evaluations` of each step that has any."""
    by_step: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for found in recording.retrievals:
        documents = [asdict(document) for document in found.documents]
        for document in documents:
            vector = document.pop("vector")
            document["metadata"] = _printable(document["metadata"])
            if vector:
                document |= {"dimensions": len(vector)} | ({"vector": _printable(list(vector))} if vectors else {})
        fields = {name: getattr(found, name) for name in ("kind", "name", "span_id", "model", "query", "error")}
        by_step[found.step].setdefault("retrievals", []).append(fields | {"documents": documents})
    for evaluation in recording.evaluations:
        fields = {name: value for name, value in asdict(evaluation).items() if name != "step"}
        by_step[evaluation.step].setdefault("evaluations", []).append(fields)
    return dict(by_step)


def _printable(value: object) -> Json:
    return parse_for_report(dump_json(value))


def whole_step_json(recording: Recording, step: Step) -> JsonObject:
    """Everything that the recording holds of a step: also its blueprint, request or raw result."""
    held = {name: plain(value) for name, value in asdict(step).items()}
    usual = priced_step_json(step) | _attachments_json(recording, vectors=True).get(step.index, {})
    return usual | {name: value for name, value in held.items() if name not in usual}


def recording_json(recording: Recording, children: Iterable[str] = ()) -> JsonObject:
    lineage = recording.lineage
    attached = _attachments_json(recording, vectors=False)
    return {
        "trace_id": recording.trace_id,
        "service": recording.service,
        "conversation_id": recording.conversation_id,
        "user_id": recording.user_id,
        "masked": recording.masked,
        "parent_trace_id": lineage.parent_trace_id if lineage else None,
        "children": list(children),
        "lineage": {name: plain(value) for name, value in asdict(lineage).items()} if lineage else None,
        "input": recording.input,
        "output": recording.output,
        "error": recording.error,
        "outcome": recording.outcome,
        "usage": usage_json(recording.usage),
        "cost": recording_cost(recording),
        "duration_ms": milliseconds(duration_ns(recording.steps)),
        "steps": [priced_step_json(step) | attached.get(step.index, {}) for step in recording.steps],
        "gaps": [gap_json(gap) for gap in recording.gaps],
    }


def summarize(recording: Recording) -> str:
    usage, depths = recording.usage, dict[int | None, int]()
    lines = [f"trace {recording.trace_id}: {usage.input_tokens} tokens in, {usage.output_tokens} out"]
    for step in recording.steps:
        depths[step.index] = depths.get(step.parent, -1) + 1
        source = f" [{step.source}]" if step.source else ""
        lines.append(
            f"{step.index:>3} {'  ' * depths[step.index]}{step.kind} {_line(step.name)}{source}: {_line(_gist(step))}"
        )
    return "\n".join([*lines, *(f"gap {gap.code}: {_line(gap.message)}" for gap in recording.gaps)])


def _gist(step: Step) -> str:
    match step:
        case _ if step.error is not None:
            return f"error: {step.error}"
        case AgentStep():
            return step.input
        case ModelStep(response=response):
            calls = [f"{call.name}({call.arguments})" for call in response.message.tool_calls] if response else []
            return ", ".join(calls) or (response.message.text if response else "no response")
        case ToolStep():
            return "no result" if step.result is None else step.result
        case GuardrailStep():
            return {True: "passed", False: "failed", None: "not checked"}[step.passed]


def _line(text: str) -> str:
    return one_line(clipped(text, _WIDTH))
