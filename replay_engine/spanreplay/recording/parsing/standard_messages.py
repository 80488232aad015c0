"""A quick reader for GenAI messages that keep exactly to the standard, as most do.

msgspec checks each message in one call. Anything else, even one unknown key, leaves the list to the general reader.
"""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct

from spanreplay.messages import Message, Part, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import normalize, wire


class _StandardText(Struct, tag="text", forbid_unknown_fields=True):
    content: str

    def read(self) -> Part:
        return Text(self.content)


class _StandardCall(Struct, tag="tool_call", forbid_unknown_fields=True):
    name: str
    id: str | None = None
    arguments: Any = None

    def read(self) -> Part:
        return ToolCall(self.name, wire.json_text(self.arguments), self.id)


class _StandardResult(Struct, tag="tool_call_response", forbid_unknown_fields=True):
    response: str
    id: str | None = None
    name: str | None = None

    def read(self) -> Part:
        return ToolResult(self.response, self.id, self.name)


class _StandardMessage(Struct, forbid_unknown_fields=True):
    role: Literal["system", "user", "assistant", "tool"]
    parts: list[_StandardText | _StandardCall | _StandardResult]
    finish_reason: str | None = None


def read(value: object) -> list[Message] | None:
    """The messages of a parsed list, or None if it departs from the standard."""
    if not isinstance(value, list):
        return None
    try:  # one by one, since msgspec would compile a list's type anew for each call
        turns = [msgspec.convert(item, _StandardMessage) for item in value]
    except msgspec.ValidationError:
        return None
    messages: list[Message] = []
    for turn in turns:
        messages += normalize(turn.role, [part.read() for part in turn.parts])
    return messages
