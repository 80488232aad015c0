"""Whether one record of a message says all that another does, so that the fuller of two sources can be taken."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from spanreplay.messages import Message, ToolCall, ToolDefinition
from spanreplay.messages.jsontext import same_text

T = TypeVar("T")
_ELLIPSES = ("...", "…", "...[truncated]", "... [truncated]", "...(truncated)", "... (truncated)", "...<truncated>")


def is_abridged(text: str, whole: str) -> bool:
    """Whether the text is the beginning of the whole, followed by a mark that it was cut."""
    kept = next((text.removesuffix(mark).rstrip() for mark in _ELLIPSES if text.endswith(mark)), None)
    return kept is not None and whole.startswith(kept) and whole.rstrip() not in (kept, text)


def _covers_text(full: str, part: str) -> bool:
    return not part or same_text(full, part)


def _covers_call(full: ToolCall, part: ToolCall) -> bool:
    return full.name == part.name and _covers_text(full.arguments, part.arguments)


def covers(full: Message, part: Message) -> bool:
    """Whether `part` is `full`, or `full` with its text, calls, arguments or result left out."""
    if full is part:
        return True
    if full.role != part.role or not _covers_text(full.text, part.text):
        return False
    results = zip(full.tool_results, part.tool_results, strict=False)
    if not all(_covers_text(one.content, other.content) for one, other in results):
        return False
    return _is_subsequence(part.tool_calls, full.tool_calls, _covers_call)


def says_more(full: Message, part: Message) -> bool:
    """Whether `full` covers `part` and holds something that `part` lacks."""
    return _facts(full) > _facts(part) and covers(full, part)


def _facts(message: Message) -> int:
    calls = sum(1 + (call.arguments not in ("", "{}")) for call in message.tool_calls)
    return bool(message.text.strip()) + calls + sum(bool(result.content) for result in message.tool_results)


def is_fuller_conversation(full: Sequence[Message], part: Sequence[Message]) -> bool:
    if len(full) == len(part):
        pairs = [pair for pair in zip(full, part, strict=True) if pair[0] != pair[1]]
        return any(says_more(*pair) for pair in pairs) and all(covers(*pair) for pair in pairs)
    return len(full) > len(part) and _is_subsequence(part, full, covers)


def is_fuller_tool_list(full: Sequence[ToolDefinition], part: Sequence[ToolDefinition]) -> bool:
    """Whether `full` has every tool of `part`, and further tools, descriptions or schemas."""
    if _tool_facts(full) <= _tool_facts(part):
        return False
    by_name = {tool.name: tool for tool in full}
    return all(tool.name in by_name and _tool_facts([by_name[tool.name]]) >= _tool_facts([tool]) for tool in part)


def _tool_facts(tools: Sequence[ToolDefinition]) -> int:
    return sum(1 + bool(tool.description) + (tool.parameters is not None) for tool in tools)


def _is_subsequence(part: Sequence[T], full: Sequence[T], fits: Callable[[T, T], bool]) -> bool:
    remaining = iter(full)
    return all(any(fits(candidate, item) for candidate in remaining) for item in part)
