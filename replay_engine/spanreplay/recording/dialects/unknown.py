"""Recognise and read a model call whose keys belong to no known convention. This is tried last."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from spanreplay.messages import Message, Parameters, ToolCall, Usage
from spanreplay.messages.shapes import detect, wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import bodies
from spanreplay.recording.parsing.attributes import Fields, SpanSource, json_object, quietly, text
from spanreplay.recording.parsing.damage import note_damage
from spanreplay.recording.parsing.structures import call_in

_MODEL = re.compile(r"(^|[._])model([._]?(name|id))?$", re.IGNORECASE)
_INPUT_TOKENS = re.compile(
    r"(?<!cached_)(?<!read_)(?<!creation_)(prompt|input)[._]?tokens?(_count)?$|tokens?[._](prompt|input)$",
    re.IGNORECASE,
)
_OUTPUT_TOKENS = re.compile(
    r"(?<!max)(?<!max_)(completion|output)[._]?tokens?(_count)?$|tokens?[._](completion|output)$", re.IGNORECASE
)
_REQUEST = re.compile(r"(^|[._:])(request|inputs?|prompts?|messages)([._](data|body|json|text|value|content))?$")
_RESPONSE = re.compile(
    r"(^|[._:])(responses?|outputs?|completions?|choices)([._](data|body|json|text|value|content|messages?))?$"
)
_CALLS = re.compile(r"(response|output|completion)[._]tool_?calls$", re.IGNORECASE)
_TOOLS = re.compile(r"(^|[._])(tools|functions|tool_definitions)$")
_SYSTEM = re.compile(r"(^|[._])(system_prompt|system_instructions?|instructions)$")
_CONTENT = re.compile(r"""["'](role|choices|candidates|parts)\\*["']\s*:|\brole=""")
_KEY_END = 32  # of a key, as much as the patterns look at


def recognise(source: SpanSource, seen: Observation) -> None:
    """Give the kind `model` to a span without a kind that plainly is one."""
    if seen.model:  # the GenAI keys from before spans had an operation name, and those of LangSmith and Logfire
        bodies.take_request(seen, wire.first(source.attributes, "gen_ai.prompt", "request_data"))
        bodies.take_response(seen, wire.first(source.attributes, "gen_ai.completion", "response_data"))
    if seen.messages or seen.reply or (seen.model and seen.usage and seen.usage.output_tokens):
        seen.kind = "model"
        return
    if seen.api or "db" in source.namespaces:  # an HTTP span beneath a model call, or a query
        return
    fields = _all_fields(source)
    holds_chat = any(_CONTENT.search(str(fields[key])[:2000]) for key in _keys(fields, _REQUEST))
    model = seen.model or seen.served_model or text(fields, *_keys(fields, _MODEL))
    is_exchange = holds_chat and bool(_keys(fields, _RESPONSE) or source.span.failed)
    if model is None and is_exchange and source.is_leaf:
        fields = _with_nested(fields)
        model = text(fields, *_keys(fields, _MODEL))
        is_exchange = any(_CONTENT.search(str(fields[key])[:2000]) for key in _keys(fields, _RESPONSE))
    spoken = _count(fields, _OUTPUT_TOKENS) if model or source.is_leaf else 0
    used = Usage(_count(fields, _INPUT_TOKENS), spoken) if spoken else None
    if (model and (spoken or is_exchange)) or (spoken and holds_chat):
        seen.kind, seen.convention, seen.model = "model", "unknown", model
        seen.usage = seen.usage or used
        seen.parameters = seen.parameters or _parameters(fields)
    else:  # the audit names it, unless it only repeats the counts of other spans
        seen.total_usage = seen.total_usage or used


def _with_nested(fields: Fields) -> Fields:
    """Add the members of the JSON objects among the values, and of their `usage`."""
    nested = {f"{key}.{name}": item for key, value in fields.items() for name, item in json_object(value).items()}
    counts = (wire.section(item) for key, item in nested.items() if key.endswith(".usage"))
    return {name: count for usage in counts for name, count in usage.items()} | nested | dict(fields)


def find_content(source: SpanSource, seen: Observation) -> None:
    """Look under any key for the request or the reply of a model span whose convention gave none."""
    lacking = [fact for fact in ("messages", "reply") if getattr(seen, fact) is None and fact not in seen.losses]
    if not lacking or seen.whole_request or (seen.error is not None and lacking == ["reply"]):
        return
    own = f"{seen.convention}."  # a dialect has made all it can of its own keys
    fields = {key: value for key, value in _all_fields(source).items() if not key.startswith(own)}
    replies = _keys(fields, _RESPONSE)
    if "messages" in lacking:
        _take_first(
            seen, "messages", bodies.take_request, [fields[k] for k in _keys(fields, _REQUEST) if k not in replies]
        )
        seen.system = seen.system or (text(fields, *_keys(fields, _SYSTEM)) if seen.messages else None)
        tools = wire.decoded(wire.first(fields, *_keys(fields, _TOOLS))) if seen.messages else None
        seen.tools = seen.tools or quietly(detect.read_tools, tools if isinstance(tools, list) else None) or None
    if "reply" in lacking and seen.error is None:
        _take_first(seen, "reply", bodies.take_response, [_listed_texts(key, fields[key]) for key in replies])
        calls = quietly(_read_calls, wire.first(fields, *_keys(fields, _CALLS)))
        if calls and not (seen.reply and seen.reply.tool_calls):
            seen.reply = Message.assistant(seen.reply.text if seen.reply else "", *calls)
    unread = any(isinstance(value, str) and _CONTENT.search(value[:2000]) for value in fields.values())
    for fact in lacking:
        if getattr(seen, fact) is None and seen.messages is None and seen.reply is None and unread:
            seen.losses[fact] = "unreadable"
        elif getattr(seen, fact) is None and seen.convention == "unknown":
            seen.losses[fact] = "absent"


def _listed_texts(key: str, value: object) -> object:
    """Decode a `.text` key that holds a JSON list with a text for each choice."""
    listed = wire.decoded(value) if key.endswith(".text") else None
    return listed if isinstance(listed, list) and all(isinstance(item, str) for item in listed) else value


def _read_calls(value: object) -> list[ToolCall]:
    return [
        call for item in wire.one_or_many(wire.decoded(value)) if (call := call_in(wire.section(item), expected=True))
    ]


def _take_first(seen: Observation, fact: str, take: Callable[[Observation, Any], None], values: list[Any]) -> None:
    """Take the fact from the longest value that holds it, which is the likeliest to be whole."""
    for value in sorted(values, key=lambda value: -len(str(value))):
        found = Observation(limit=seen.limit)
        is_content = isinstance(value, str | list | dict) and wire.number(value) is None  # and no count of tokens
        if is_content and value not in ("", "{}", "[]", [], {}):
            take(found, value)
            note_damage(found)
        seen.lists_texts = seen.lists_texts or found.lists_texts
        if found.holds(fact):
            seen.absorb(found)
            return


def _all_fields(source: SpanSource) -> Fields:
    """The span's attributes with those of its events and log records, each behind the event's name."""
    if not source.span.events and not source.logs:
        return source.attributes
    events = [(event.name, event.attributes) for event in source.span.events if event.name != "exception"]
    events += ((record.event_name, record.attributes | json_object(record.body)) for record in source.logs)
    return {f"{name}.{key}": value for name, fields in events for key, value in fields.items()} | dict(
        source.attributes
    )


def _keys(fields: Fields, pattern: re.Pattern[str]) -> list[str]:
    return [key for key in fields if pattern.search(key[-_KEY_END:])]


def _count(fields: Fields, pattern: re.Pattern[str]) -> int:
    return wire.count(fields, *_keys(fields, pattern))


def _parameters(fields: Fields) -> Parameters | None:
    return quietly(detect.read_parameters, {key.rpartition(".")[2]: value for key, value in fields.items()})
