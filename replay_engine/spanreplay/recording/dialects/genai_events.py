"""The older GenAI events, one for each message, as log records or span events and in any provider's content shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from spanreplay.messages import Message, ToolCall
from spanreplay.messages.shapes import detect, split_system, wire
from spanreplay.recording.observation import Observation, Payload
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import (
    SpanSource,
    as_text,
    json_object,
    parsed,
    quietly,
    take_history,
    text,
)
from spanreplay.recording.parsing.damage import damage_in_text, is_broken_json

MessageEvent: TypeAlias = tuple[str, dict[str, Any]]

_CHOICE = "gen_ai.choice"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
_PROMPT, _COMPLETION = "gen_ai.content.prompt", "gen_ai.content.completion"
_NAMES = {*_ROLES, _CHOICE, _PROMPT, _COMPLETION}


def read(source: SpanSource) -> Observation | None:
    if not (source.logs or source.span.events or "events" in source.attributes):
        return None
    events = list(_events(source))
    if not events:
        return None
    turns = [event for event in events if event[0] in _ROLES]
    choices = [body for name, body in events if name == _CHOICE and not wire.whole(body.get("index"))]
    operation = text(source.attributes, "gen_ai.operation.name")
    if operation == "execute_tool":
        return _read_tool(turns, choices)
    seen = Observation()
    if operation and operation.startswith(("invoke_", "create_", "execute_")):
        seen.system = split_system(quietly(_read_turns, [turn for turn in turns if "system" in turn[0]]) or ())[0]
        seen.payload = partial(_payload, turns, choices)
        return seen

    take_history(seen, _read_turns, turns or None, source.cache)
    seen.omits_words = bool(turns) or None
    seen.reply = parsed(seen, "reply", _read_choices, choices or None)
    seen.finish_reason = detect.finish_reason(choices[-1].get("finish_reason")) if choices else None
    for name, body in events:
        if name == _PROMPT:
            bodies.take_request(seen, body.get("gen_ai.prompt"))
        elif name == _COMPLETION:
            bodies.take_response(seen, body.get("gen_ai.completion"))
    _note_losses(seen, source, turns, choices)
    return seen


def _events(source: SpanSource) -> Iterator[MessageEvent]:
    logged = [record for record in source.logs if record.event_name in _NAMES]
    for record in logged:
        yield record.event_name, record.attributes | json_object(record.body)
    for event in source.span.events if not logged else ():
        if event.name in _NAMES:
            yield event.name, event.attributes | json_object(event.attributes.get("gen_ai.event.content"))
    for record in source.logs if not logged else ():
        yield from _gathered(json_object(record.body))
    listed = source.attributes.get("events")  # Pydantic AI's first format
    for body in map(wire.section, wire.one_or_many(wire.decoded(listed))):
        if (name := text(body, "event.name")) in _NAMES:
            yield name or "", body


def _gathered(body: dict[str, Any]) -> Iterator[MessageEvent]:
    """Yield the message events that AWS's distribution gathered into one log record."""
    for side in ("input", "output"):
        for message in map(wire.section, wire.one_or_many(wire.section(body.get(side)).get("messages"))):
            content, name = message.get("content"), f"gen_ai.{message.get('role')}.message"
            is_event = isinstance(content, dict) and content.keys() & {"content", "message", "tool_calls"}
            fields = wire.section(content) if is_event else {"content": content}
            if side == "output":
                yield _CHOICE, fields
            elif name in _ROLES:
                yield name, fields


def _read_turns(events: Sequence[MessageEvent]) -> tuple[Message, ...]:
    messages: list[Message] = []
    answered: dict[str, int] = {}  # the place of each result since the last other turn, by its call's id
    for name, body in events:
        for message in _read_turn(text(body, "role") or _ROLES[name], body):
            result = next(iter(message.tool_results), None)
            if result is None:
                answered = {}
            elif result.call_id and answered.setdefault(result.call_id, len(messages)) < len(messages):
                # Bedrock's instrumentation logs a result alone, and again in its user turn, with its status.
                messages[answered[result.call_id]] = message
                continue
            messages.append(message)
    return fragments.joined(messages)


def _read_turn(role: str, body: dict[str, Any]) -> list[Message]:
    content = body.get("content")
    if role == "tool":
        return fragments.message(role, content, (), wire.first(body, "id", "tool_call_id"), text(body, "name"))
    return fragments.message(role, fragments.blocks_or_text(content), _calls(body))


def _calls(body: dict[str, Any]) -> list[ToolCall]:
    calls = map(wire.section, wire.one_or_many(wire.decoded(body.get("tool_calls"))))
    functions = ((wire.section(call.get("function")) or call, call.get("id")) for call in calls)
    return [fragments.call(function.get("name"), function.get("arguments"), call_id) for function, call_id in functions]


def _read_choices(chunks: Sequence[dict[str, Any]]) -> Message:
    pieces: list[Message] = []
    for body in chunks:
        message = body.get("message")
        if isinstance(message, str) and "role" in json_object(message):
            message = json_object(message)
        fields = message if isinstance(message, dict) else {"content": wire.first(body, "message", "content")}
        pieces += _read_turn("assistant", {"tool_calls": body.get("tool_calls")} | fields)
    return fragments.reply_of(pieces)


def _note_losses(
    seen: Observation, source: SpanSource, turns: Sequence[MessageEvent], choices: Sequence[dict[str, Any]]
) -> None:
    if turns or choices:
        seen.losses["tools"] = "absent"  # these events have no place for them
    if source.span.dropped_events:
        seen.losses["messages"] = "dropped"
    contents = {"messages": [body.get("content") for _, body in turns], "reply": [c.get("message") for c in choices]}
    for fact, values in contents.items():
        for value in values:
            if isinstance(value, str) and value.startswith('[{"') and not value.endswith("]") and is_broken_json(value):
                seen.losses[fact] = "cut_short"


def _read_tool(turns: Sequence[MessageEvent], choices: Sequence[dict[str, Any]]) -> Observation:
    returned = choices[-1].get("message") if choices else None
    result = quietly(fragments.result, wire.decoded(returned))
    return Observation(
        arguments=as_text(turns[0][1].get("content")) if turns else None, result=result.content if result else None
    )


def _payload(turns: Sequence[MessageEvent], choices: Sequence[dict[str, Any]]) -> Payload:
    reply = quietly(_read_choices, choices or None)
    output = reply.text if reply and not damage_in_text(reply.text) else None
    return Payload(split_system(quietly(_read_turns, turns) or ())[2], (), output)
