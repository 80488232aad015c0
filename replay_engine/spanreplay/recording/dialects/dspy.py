"""DSPy's requests and responses, which OpenInference records whole only as printed objects."""

from __future__ import annotations

from typing import Any

from spanreplay.guard.literals import repr_as_json
from spanreplay.messages import Message, Part, Reasoning, Text, ToolResult
from spanreplay.messages.shapes import ShapeError, detect, normal, normalize, wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import SpanSource, json_object, parsed, take_conversation, text, usage

_ERROR_MARK = "[error] "  # what it puts before a failed tool's result for an API that has no flag for one


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    if fields.get("openinference.span.kind") != "LLM" or not source.span.name.startswith("LM."):
        return None
    printed = text(json_object(fields.get("input.value")), "prompt") or ""
    if not printed.startswith("Request(") or not (request := wire.section(repr_as_json(printed))):
        return None
    seen = Observation(kind="model", system=text(request, "system"), verbatim=True)
    mark = "" if (text(request, "model") or "").startswith("anthropic/") else _ERROR_MARK
    take_conversation(seen, parsed(seen, "messages", lambda turns: _read_turns(turns, mark), request.get("messages")))
    bodies.take_settings(seen, request | wire.section(request.get("config")))

    response = wire.section(repr_as_json(wire.decoded(fields.get("output.value"))))
    if turns := parsed(seen, "reply", lambda turn: _read_turns(turn, mark), response.get("message")):
        seen.reply, seen.finish_reason = normal.as_reply(turns), detect.finish_reason(response.get("finish_reason"))
        seen.served_model, seen.response_id = text(response, "model"), text(response, "id")
        counts = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
        seen.usage = usage(wire.section(response.get("usage")), **{name: [name] for name in counts})
    return seen


def _read_turns(value: object, error_mark: str) -> list[Message]:
    messages: list[Message] = []
    for turn in map(wire.section, wire.one_or_many(value)):
        parts = (_read_part(wire.section(part), error_mark) for part in wire.one_or_many(turn.get("parts")))
        messages += normalize(normal.read_role(turn.get("role")), parts)
    return messages


def _read_part(part: dict[str, Any], error_mark: str) -> Part:
    match part.get("type"):
        case "text":
            return Text(wire.json_text(part.get("text")))
        case "thinking":
            return Reasoning(wire.json_text(part.get("text")))
        case "tool_call":
            return fragments.call(part.get("name"), part.get("input"), part.get("id"))
        case "tool_result":
            content, failed = fragments.result(part.get("content")).content, part.get("is_error") is True
            return ToolResult(error_mark + content if failed else content, text(part, "id"), text(part, "name"), failed)
    raise ShapeError("an image or a file is printed only in part")
