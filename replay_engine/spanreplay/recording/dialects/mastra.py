"""Mastra's exporter. Its model spans hold a preview of the request and no reply; the spans around them hold both."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from spanreplay.messages import Message, Text
from spanreplay.messages.shapes import normal, normalize, wire
from spanreplay.recording.dialects import vercel
from spanreplay.recording.observation import LossCause, Observation, Payload
from spanreplay.recording.parsing.attributes import Fields, SpanSource, json_object, parsed, take_conversation, text

T = TypeVar("T")

# What a preview has in place of any part but text, such as `[tool-result: lookup]` or `[image]`.
_STAND_IN = re.compile(r"\[(tool: |tool-result: |(image|file|reasoning|object|binary)\]|(image|audio|application)/)")
# What its serialiser leaves where a value is too deep or too long.
_CUT = re.compile(r'"\[MaxDepth\]"|"\[…\d+ more items\]"|…\[truncated\]("|$)|"__truncated":')
_STANDARD_KEYS = {
    "messages": "gen_ai.input.messages",
    "system": "gen_ai.system_instructions",
    "arguments": "gen_ai.tool.call.arguments",
    "result": "gen_ai.tool.call.result",
}


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    kind = text(fields, "mastra.span.type")
    if kind is None:
        return None
    seen = Observation(kind="other", convention="mastra")
    given, returned = fields.get(f"mastra.{kind}.input"), fields.get(f"mastra.{kind}.output")
    if kind == "model_step":
        seen.kind, seen.reply = "model", _whole(seen, "reply", _read_reply, returned)
    elif kind == "agent_run":
        seen.payload = partial(_payload, returned)
    elif kind == "processor_run" and (prompt := next(filter(_holds_prompt, (returned, given)), None)):
        seen.prepares = True
        take_conversation(seen, _whole(seen, "messages", _read_prompt, prompt))
    seen.previews = dict(_previews(fields)) or None
    return seen


def _previews(fields: Fields) -> Iterator[tuple[str, LossCause]]:
    for fact, key in _STANDARD_KEYS.items():
        if _CUT.search(value := text(fields, key) or ""):
            yield fact, "cut_short"
        elif fact == "messages" and _STAND_IN.search(value):
            yield fact, "absent"


def _whole(seen: Observation, fact: str, reader: Callable[[Any], T], value: object) -> T | None:
    if isinstance(value, str) and _CUT.search(value):
        seen.losses[fact] = "cut_short"
        return None
    return parsed(seen, fact, reader, value)


def _holds_prompt(value: object) -> bool:
    return isinstance(value, str) and value.startswith('{"prompt":')


def _read_prompt(value: object) -> list[Message]:
    return vercel.read_messages(wire.section(value).get("prompt"))


def _read_reply(value: object) -> Message:
    step = wire.mapping(value, "a step's output")
    calls = vercel.read_calls(step.get("toolCalls") or [])
    return normal.as_reply(normalize("assistant", [Text(text(step, "text") or ""), *calls]))


def _payload(returned: object) -> Payload:
    return Payload(output=text(json_object(returned), "text"))
