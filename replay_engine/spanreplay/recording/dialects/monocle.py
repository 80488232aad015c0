"""Monocle: a span's kind in `span.type`, its subjects as numbered entities, and its content in `data.*` events."""

from __future__ import annotations

from typing import Any

from spanreplay.guard.literals import parse
from spanreplay.messages import Message
from spanreplay.messages.shapes import ShapeError, detect, wire
from spanreplay.recording.observation import Observation, Payload
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import (
    Fields,
    SpanSource,
    as_text,
    indexed,
    parsed,
    take_conversation,
    text,
    usage,
)

_ROLES = ("system", "developer", "user", "human", "assistant", "ai", "model", "tool")


def read(source: SpanSource) -> Observation | None:
    is_monocles = "monocle_apptrace" in source.namespaces or source.span.scope.startswith("monocle")
    if not is_monocles or (kind := text(source.attributes, "span.type")) is None:
        return None
    events = {event.name: event.attributes for event in source.span.events}
    given, returned = events.get("data.input", {}).get("input"), events.get("data.output", {}).get("response")
    if isinstance(returned, list | tuple) and len(returned) == 1:
        returned = returned[0]
    entities = indexed(source.attributes, "entity")
    seen = Observation(kind="other", convention="monocle")
    # A framework's span holds the content of the client's span beneath it.
    if kind in ("inference", "inference.framework") or (kind == "inference.modelapi" and given):
        seen.kind, seen.model = "model", _name_of(entities, "model.")
        served_by = (text(entity, "type") or "" for entity in entities)
        seen.provider = next((name.removeprefix("inference.") for name in served_by if "inference." in name), None)
        take_conversation(seen, parsed(seen, "messages", _read_turns, given))
        seen.reply = parsed(seen, "reply", _read_reply, returned)
        counts = events.get("metadata", {})
        seen.usage = usage(counts, input_tokens=["prompt_tokens"], output_tokens=["completion_tokens"])
        seen.finish_reason = detect.finish_reason(counts.get("finish_reason"))
    elif kind == "agentic.tool.invocation":
        seen.kind, seen.name = "tool", _name_of(entities, "tool.")
        bodies.take_tool_run(seen, given, returned)
    elif kind == "agentic.invocation":
        seen.kind, seen.name = "agent", _name_of(entities, "agent.")
        seen.payload = lambda: Payload(output=as_text(returned))
    return seen


def _name_of(entities: list[dict[str, Any]], kind: str) -> str | None:
    return next((text(entity, "name") for entity in entities if (text(entity, "type") or "").startswith(kind)), None)


def _literal(value: object) -> object:
    return parse(value, value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _read_turns(value: object) -> list[Message]:
    """Each turn is an object whose one key is its role."""
    turns = (wire.mapping(_literal(item), "a turn") for item in wire.one_or_many(_literal(value)))
    return [message for turn in turns for message in _read_turn(turn)]


def _read_turn(turn: Fields) -> list[Message]:
    if "role" in turn:
        return list(detect.read_messages(dict(turn)))
    role = next((role for role in _ROLES if role in turn), "assistant" if "tools" in turn else None)
    if role is None:
        raise ShapeError("a turn names no role")
    content = turn.get(role)
    listed = [wire.section(_literal(item)) for item in wire.one_or_many(turn.get("tools") or _literal(content))]
    calls = [
        fragments.call(name, item.get("tool_arguments"), item.get("tool_id"))
        for item in listed
        if (name := text(item, "tool_name", "tool_function")) and role != "tool"
    ]
    return fragments.message(role, None if calls and "tools" not in turn else content, calls)


def _read_reply(value: object) -> Message:
    turn = wire.section(_literal(value))
    return (
        fragments.reply_of(_read_turn(turn))
        if turn.keys() & {*_ROLES, "tools"}
        else Message.assistant(as_text(value) or "")
    )
