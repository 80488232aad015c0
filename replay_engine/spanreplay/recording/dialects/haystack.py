"""Haystack's messages and tools, which OpenInference records whole only as printed objects."""

from __future__ import annotations

from typing import Any

from spanreplay.guard.literals import repr_as_json
from spanreplay.messages import Message, Part, Text, ToolDefinition, ToolResult
from spanreplay.messages.shapes import ShapeError, normal, normalize, wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import (
    SpanSource,
    json_object,
    parsed_once,
    quietly,
    take_history,
    text,
)

_MESSAGE = "ChatMessage(_role="


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    if fields.get("openinference.span.kind") != "LLM" or _MESSAGE not in (text(fields, "input.value") or "")[:100]:
        return None
    given, returned = json_object(fields["input.value"]), json_object(fields.get("output.value"))
    seen = Observation(kind="model")
    take_history(seen, _read_messages, given.get("messages"), source.cache)
    seen.tools = parsed_once(seen, "tools", _read_tools, given.get("tools"), source.cache) or None
    seen.reply = next(iter(quietly(_read_messages, returned.get("replies")) or ()), None)
    bodies.take_settings(seen, wire.section(given.get("generation_kwargs")))
    return seen


def _read_messages(value: object) -> list[Message]:
    messages: list[Message] = []
    for fields in _objects(value):
        parts = [
            _read_part(wire.section(part)) for part in wire.sequence(fields.get("_content"), "a message's content")
        ]
        messages += normalize(normal.read_role(fields.get("_role")), parts)
    return messages


def _read_part(part: dict[str, Any]) -> Part:
    if "tool_name" in part:
        return fragments.call(part["tool_name"], part.get("arguments"), part.get("id"))
    if asked := wire.section(part.get("origin")):
        content = wire.string(part.get("result"), "a tool's result")
        return ToolResult(content, text(asked, "id"), text(asked, "tool_name"), part.get("error") is True)
    if part.keys() != {"text"}:
        raise ShapeError("an image or a file is printed only in part")
    return Text(wire.string(part["text"], "a part's text"))


def _read_tools(value: object) -> tuple[ToolDefinition, ...]:
    return tuple(
        ToolDefinition(
            wire.string(tool.get("name"), "a tool's name"),
            text(tool, "description"),
            wire.schema(tool.get("parameters")),
        )
        for tool in _objects(value)
    )


def _objects(value: object) -> list[dict[str, Any]]:
    return [wire.mapping(repr_as_json(item), "a printed object") for item in wire.one_or_many(value)]
