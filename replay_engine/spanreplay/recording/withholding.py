"""Withholding: keeping a tool result, a user turn or a paragraph of the prompt from a live model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec.structs import replace

from spanreplay.messages import Message, Part, Request, Text, ToolCall, ToolResult
from spanreplay.messages.jsontext import same_text
from spanreplay.messages.parts import Frozen

WithheldKind: TypeAlias = Literal["tool_result", "user_turn", "paragraph"]

PLACEHOLDER = "[withheld]"  # providers refuse an empty message, and a call without a result
_SHORTEST_QUOTATION = 24  # characters; a shorter text, such as "ok", stands inside others by chance
_BLANK_LINES = re.compile(r"\n\s*\n")


class Withheld(Frozen, frozen=True):
    """It is named by its text and not by its step, so it stays withheld wherever the rerun meets it again."""

    kind: WithheldKind
    text: str
    calls: tuple[ToolCall, ...] = ()  # those that gave this result

    def is_in(self, result: str) -> bool:
        """Whether a tool's result is this text, or quotes it."""
        return self._in_result(result) != result

    def removed_from(self, request: Request) -> Request:
        system = (self._in_prompt(request.system) or None) if request.system else request.system
        return replace(request, system=system, messages=tuple(map(self._in_message, request.messages)))

    def _in_message(self, message: Message) -> Message:
        if self.kind == "user_turn" and message.role == "user" and message.text == self.text:
            return replace(message, parts=(Text(PLACEHOLDER),))
        parts = tuple(self._in_part(part, message) for part in message.parts)
        return message if parts == message.parts else replace(message, parts=parts)

    def _in_part(self, part: Part, message: Message) -> Part:
        if isinstance(part, ToolResult):
            content = self._in_result(part.content)
            if content == PLACEHOLDER != part.content:
                return ToolResult(PLACEHOLDER, part.call_id, part.name)  # without its images and its mark of an error
            return replace(part, content=content)
        if isinstance(part, Text):
            is_prompt = message.role in ("system", "developer")
            text = (self._in_prompt(part.text) or PLACEHOLDER) if is_prompt else self._unquoted(part.text)
            return replace(part, text=text) if part.text else part
        return part

    def _in_result(self, result: str) -> str:
        if self.kind == "tool_result" and same_text(self.text, result):
            return PLACEHOLDER
        return self._unquoted(result)

    def _in_prompt(self, prompt: str) -> str:
        if self.kind == "paragraph" and self.text in (found := paragraphs(prompt)):
            return "\n\n".join(paragraph for paragraph in found if paragraph != self.text)
        return self._unquoted(prompt)

    def _unquoted(self, text: str) -> str:
        """Some frameworks put a result or the task inside a longer message, or into the prompt."""
        if self.kind == "paragraph" or len(self.text) < _SHORTEST_QUOTATION:
            return text
        return text.replace(self.text, PLACEHOLDER)


def paragraphs(prompt: str) -> list[str]:
    return [paragraph.strip() for paragraph in _BLANK_LINES.split(prompt) if paragraph.strip()]


def without(request: Request, withheld: Sequence[Withheld]) -> Request:
    # The longest first: one that holds a shorter one would no longer be found after that had gone.
    for each in sorted(withheld, key=lambda each: -len(each.text)):
        request = each.removed_from(request)
    return request
