"""A span with its log records, and lenient ways to take values out of attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from spanreplay.messages import Message, Usage
from spanreplay.messages.shapes import ShapeError, split_system, wire
from spanreplay.otlp.trace import LogRecord, Span
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.cache import MessageReader, ParseCache
from spanreplay.recording.parsing.damage import damage_in_text, is_broken_json

T = TypeVar("T")
Fields: TypeAlias = Mapping[str, Any]


class SpanSource:
    """One span with its log records, as the dialects get it."""

    __slots__ = ("attributes", "cache", "is_leaf", "logs", "namespaces", "span")

    def __init__(self, span: Span, logs: Sequence[LogRecord], cache: ParseCache, *, is_leaf: bool) -> None:
        self.span, self.logs, self.cache = span, logs, cache
        self.is_leaf = is_leaf  # no span of the trace has it for a parent
        self.attributes: Fields = span.attributes
        self.namespaces = cache.namespaces(tuple(span.attributes))

    def has_keys(self, prefix: str) -> bool:
        return f"\n{prefix}" in "\n".join(("", *self.attributes))  # far quicker than a loop over the keys


def text(fields: Fields, *keys: str) -> str | None:
    """The first of these that holds some text."""
    for key in keys:
        if key in fields and (word := wire.word(fields[key])):
            return word
    return None


def json_object(value: object) -> dict[str, Any]:
    return wire.section(wire.decoded(value))


def as_text(value: object) -> str | None:
    try:
        return None if value is None else wire.json_text(value)
    except ShapeError:
        return None


def under(fields: Fields, prefix: str) -> dict[str, Any]:
    """The attributes whose keys begin with the prefix, without it."""
    return {key[len(prefix) :]: fields[key] for key in fields if key.startswith(prefix)}


def indexed(fields: Fields, prefix: str) -> list[dict[str, Any]]:
    """`prefix.N.rest` keys as a list, in the order of N, of mappings from `rest`."""
    items: dict[str, dict[str, Any]] = {}
    start = prefix + "."
    for key in fields:
        if key.startswith(start):
            number, _, rest = key[len(start) :].partition(".")
            items.setdefault(number, {})[rest] = fields[key]
    if not items:
        return []
    numbers = [number for number in items if number.isascii() and number.isdigit() and len(number) < 10]
    return [items[number] for number in sorted(numbers, key=int)]


def quietly(reader: Callable[[Any], T], value: object) -> T | None:
    """Apply the reader, and return None if the value is missing or has the wrong shape."""
    try:
        return None if value is None else reader(value)
    except (ShapeError, RecursionError):
        return None


def parsed(seen: Observation, fact: str, reader: Callable[[Any], T], value: object) -> T | None:
    """Read a value that should hold a fact, structured or as JSON text. If it does not, the loss is noted."""
    if value is None:
        return None
    if isinstance(value, str):
        if cause := damage_in_text(value):
            seen.losses[fact] = cause
            return None
        written, value = value, wire.decoded(value)
        if isinstance(value, str) and is_broken_json(written):
            seen.losses[fact] = "cut_short"
            return None
    found = quietly(reader, value)
    if found is None:
        seen.losses[fact] = "unreadable"
    return found


def parsed_once(seen: Observation, fact: str, reader: Callable[[Any], T], value: object, cache: ParseCache) -> T | None:
    """Like `parsed`, for a value that the span before most likely had too."""
    found = cache.recall(reader, value) if value is not None else None
    if found is None and (found := parsed(seen, fact, reader, value)) is not None:
        cache.keep(reader, value, found)
    return found


def take_history(seen: Observation, reader: MessageReader, value: object, cache: ParseCache) -> None:
    """Read a request's messages, of which only those are parsed that an earlier span did not have."""
    messages = quietly(lambda items: cache.extended(reader, items), value)
    messages = messages or tuple(parsed(seen, "messages", reader, value) or ())
    cache.remember(reader, value, messages)
    take_conversation(seen, messages)


def note_holes(seen: Observation, fields: Fields, **prefixes: str) -> None:
    """Note a loss where a list that is spread over numbered attributes skips a number."""
    for fact, prefix in prefixes.items():
        numbers = {key[len(prefix) :].partition(".")[0] for key in fields if key.startswith(prefix)}
        first = 1 if fact == "messages" and "0" not in numbers else 0  # some keep 0 for a system prompt
        if getattr(seen, fact) and any(str(number) not in numbers for number in range(first, first + len(numbers))):
            seen.losses.setdefault(fact, "absent")


def take_conversation(seen: Observation, messages: Sequence[Message] | None) -> None:
    """Set the observation's messages, taking leading system messages as the system prompt."""
    if messages:
        system, role, seen.messages = split_system(messages)
        if system is not None:
            seen.system, seen.system_role = system, role
        elif (
            messages[0].role in ("system", "developer") and seen.system is None and any(turn.parts for turn in messages)
        ):
            seen.losses.setdefault("system", "absent")  # the turn is there, without its content


def take_output(seen: Observation, messages: Sequence[Message] | None) -> Sequence[Message] | None:
    """Return the pieces of the last reply. An output with tool results in it is that of a whole tool loop."""
    if not messages or len(messages) < 3 or messages[-1].role != "assistant":
        return messages
    end = next((at + 1 for at in reversed(range(len(messages))) if messages[at].role == "tool"), 0)
    seen.inner_turns = tuple(messages[:end]) or None
    return messages[end:]


def note_dropped(seen: Observation, span: Span, *, reply: str, tools: str) -> None:
    """Note which lists, spread under these prefixes, lost attributes to the limit. SDKs drop the oldest or newest."""
    if not span.dropped_attributes:
        return
    seen.losses["messages"] = "dropped"
    edges = next(iter(span.attributes)), next(reversed(span.attributes))
    if seen.tools and any(key.startswith(tools) for key in edges):
        seen.losses["tools"] = "dropped"
    calls = seen.reply.tool_calls if seen.reply else ()
    if any(key.startswith(reply) for key in edges) or not all(asked.arguments for asked in calls):
        seen.losses["reply"] = "dropped"


def usage(fields: Fields, total: Sequence[str] = (), **keys: Sequence[str]) -> Usage | None:
    """Read token counts, given the keys that may hold their total and each field of `Usage`."""
    if not fields:
        return None
    counts: dict[str, int] = {}
    for name, spellings in keys.items():
        for key in spellings:
            if key in fields and not wire.is_uncounted(fields, key):
                counts[name] = wire.count(fields, key)
                break
    sides = ("input_tokens", "output_tokens")
    in_all = wire.count(fields, *total)
    if missing := [side for side in sides if side not in counts]:
        rest = in_all - sum(counts.get(side, 0) for side in sides)
        if len(missing) == 1 and rest > 0:
            counts[missing[0]] = rest
        elif len(missing) > 1 or wire.is_uncounted(fields, *keys.get(missing[0], ())):
            return None
    return reconciled(Usage(**counts), in_all)


def reconciled(counted: Usage, total: int) -> Usage:
    """Add the cached tokens to the input, and the reasoning to the output, where the counts show them left out."""
    cached, reasoning = counted.cache_read_tokens + counted.cache_write_tokens, counted.reasoning_tokens
    beyond = total - counted.input_tokens - counted.output_tokens
    if reasoning and beyond in (reasoning, reasoning + cached):
        counted += Usage(output_tokens=reasoning)
        beyond -= reasoning
    leaves_out_cached = counted.input_tokens < cached or 0 < beyond == cached
    return with_cached_input(counted) if leaves_out_cached else counted


def with_cached_input(counted: Usage) -> Usage:
    """Correct a count of input tokens that leaves out the cached ones, as Anthropic's and Bedrock's own do."""
    return counted + Usage(input_tokens=counted.cache_read_tokens + counted.cache_write_tokens)
