"""Whether two requests ask the same thing, and if not, the first field that differs.

Call ids, the order of parallel results, the spelling of JSON and a model's reasoning do not count.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any, TypeAlias

from spanreplay.messages.exchange import Request, ToolDefinition
from spanreplay.messages.jsontext import as_text, same_text, same_value
from spanreplay.messages.parts import Frozen, Media, Message

_EXCERPT = 60
_NO_ARGUMENTS: tuple[object, ...] = (("type", "object"), ("type", "OBJECT"), ("properties", {}), ("required", []))


class RequestDifference(Frozen, frozen=True):
    field: str
    recorded: str
    actual: str

    def __str__(self) -> str:
        pairs = enumerate(zip_longest(self.recorded, self.actual))
        start = max(0, next((place for place, (was, now) in pairs if was != now), 0) - _EXCERPT // 2)
        return f"{self.field}: recorded {_excerpt(self.recorded, start)}, now {_excerpt(self.actual, start)}"


def _excerpt(text: str, start: int) -> str:
    end = start + 2 * _EXCERPT
    return repr("…" * (start > 0) + text[start:end] + "…" * (len(text) > end))


def same_arguments(left: str, right: str) -> bool:
    return same_text(left.strip() or "{}", right.strip() or "{}")


def argument_schema(tool: ToolDefinition) -> dict[str, Any] | None:
    """Return the tool's schema, or None if it is empty: a framework may trace an empty one and send none."""
    schema = tool.parameters or {}
    return None if all(item in _NO_ARGUMENTS for item in schema.items()) else schema


def same_message(left: Message, right: Message) -> bool:
    return next(_message_differences("", left, right), None) is None


def in_call_order(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Put each group of tool results in the order of the calls that they answer."""
    ordered: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        turns = list(group)
        if are_results and len(turns) > 1 and ordered:
            places = {call.id: place for place, call in enumerate(ordered[-1].tool_calls) if call.id}
            turns.sort(key=lambda turn: next((places.get(r.call_id or "", 0) for r in turn.tool_results), 0))
        ordered += turns
    return tuple(ordered)


def request_difference(recorded: Request, actual: Request, skip: Collection[str] = ()) -> RequestDifference | None:
    """Return the first difference between two requests, leaving out the fields named in `skip`."""
    return next(
        (found for fact, matcher in MATCHERS.items() if fact not in skip for found in matcher(recorded, actual)), None
    )


def _unequal(field: str, recorded: object, actual: object) -> Iterator[RequestDifference]:
    if recorded != actual:
        yield RequestDifference(field, as_text(recorded), as_text(actual))


def _media(parts: Sequence[object]) -> list[str | None]:
    return [part.data or part.uri or part.file_id for part in parts if isinstance(part, Media)]


def _message_differences(field: str, recorded: Message, actual: Message) -> Iterator[RequestDifference]:
    if recorded is actual or recorded == actual:
        return
    yield from _unequal(f"{field}.role", recorded.role, actual.role)
    if not (recorded.role == "assistant" and same_text(recorded.text, actual.text)):
        yield from _unequal(f"{field}.text", recorded.text, actual.text)
    yield from _unequal(f"{field}.media", _media(recorded.parts), _media(actual.parts))
    yield from _unequal(f"{field}.tool_calls", *([call.name for call in m.tool_calls] for m in (recorded, actual)))
    for was, now in zip(recorded.tool_calls, actual.tool_calls, strict=False):
        if not same_arguments(was.arguments, now.arguments):
            yield RequestDifference(f"{field}.arguments of {was.name}", was.arguments, now.arguments)
    yield from _unequal(f"{field}.results", len(recorded.tool_results), len(actual.tool_results))
    for seen, given in zip(recorded.tool_results, actual.tool_results, strict=False):
        if not same_text(seen.content, given.content):
            yield RequestDifference(
                f"{field}.result" + (f" of {seen.name}" if seen.name else ""), seen.content, given.content
            )
        yield from _unequal(f"{field}.result.media", _media(seen.media), _media(given.media))


def _model(recorded: Request, actual: Request) -> Iterator[RequestDifference]:
    return _unequal("model", recorded.model, actual.model)


def _system(recorded: Request, actual: Request) -> Iterator[RequestDifference]:
    return _unequal("system prompt", recorded.system or "", actual.system or "")


def _messages(recorded: Request, actual: Request) -> Iterator[RequestDifference]:
    if recorded.messages == actual.messages:
        return
    pairs = zip(in_call_order(recorded.messages), in_call_order(actual.messages), strict=False)
    for place, (was, now) in enumerate(pairs):
        yield from _message_differences(f"messages[{place}]", was, now)
    yield from _unequal("number of messages", len(recorded.messages), len(actual.messages))


def _tools(recorded: Request, actual: Request) -> Iterator[RequestDifference]:
    if recorded.tools == actual.tools:
        return
    offered = {tool.name: tool for tool in actual.tools}
    yield from _unequal("tools", sorted(tool.name for tool in recorded.tools), sorted(offered))
    for was in recorded.tools:
        now = offered.get(was.name, was)
        yield from _unequal(f"description of {was.name}", was.description or "", now.description or "")
        if not same_value(argument_schema(was), argument_schema(now)):
            yield RequestDifference(f"parameters of {was.name}", as_text(was.parameters), as_text(now.parameters))


def _output_format(recorded: Request, actual: Request) -> Iterator[RequestDifference]:
    was, now = (request.output_format and (request.output_format.schema or {}) for request in (recorded, actual))
    return _unequal("output schema", was, now)


def _parameters(recorded: Request, actual: Request) -> Iterator[RequestDifference]:
    if recorded.parameters == actual.parameters:
        return
    for name in recorded.parameters.__struct_fields__:
        yield from _unequal(name, getattr(recorded.parameters, name), getattr(actual.parameters, name))


Matcher: TypeAlias = Callable[[Request, Request], Iterator[RequestDifference]]
MATCHERS: dict[str, Matcher] = {
    "model": _model,
    "system": _system,
    "messages": _messages,
    "tools": _tools,
    "output_format": _output_format,
    "parameters": _parameters,
}
