"""Loose comparisons, for telling that two records are of the same thing."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import msgspec

from spanreplay.messages import Message, Text, ToolCall, ToolResult
from spanreplay.messages.jsontext import parse_or_text

L = TypeVar("L")
R = TypeVar("R")

_one_spelling = msgspec.json.Encoder(order="sorted").encode
_NOISE = re.compile(r"[\s\"'{}\[\](),:=]+")
_HANDOFF = re.compile(r"^(transfer|delegate)[_ -]?(back[_ -]?)?to(?![a-z])|hand[_ -]?(off|over)", re.IGNORECASE)


def canonical(text: str) -> str:
    """JSON in one spelling, and any other text as it is."""
    value = parse_or_text(text) if text.strip() else {}
    try:
        return value if isinstance(value, str) else _one_spelling(value).decode()
    except (RecursionError, UnicodeEncodeError):
        return text


def gist(text: str) -> str:
    """Strip quotes, brackets, spaces and case, so that a value compares equal as JSON, as a repr or as bare text."""
    value = parse_or_text(text)
    return _NOISE.sub("", (value if isinstance(value, str) else str(value)).replace("\\n", "\n")).casefold()


def signature(call: ToolCall) -> tuple[str, str]:
    return call.name, canonical(call.arguments)


def outline(message: Message) -> Hashable:
    """A message's role, text, calls and results, without ids."""
    text = ""
    calls, results = [], []
    for part in message.parts:
        if isinstance(part, Text):
            text += part.text
        elif isinstance(part, ToolResult):
            results.append(part.content)
        elif isinstance(part, ToolCall):
            calls.append(signature(part))
    return message.role, text.strip(), tuple(calls), tuple(results)


def is_handoff(tool_name: str) -> bool:
    return _HANDOFF.search(tool_name) is not None


def match(
    left: Sequence[L],
    right: Sequence[R],
    left_key: Callable[[L], Hashable],
    right_key: Callable[[R], Hashable],
    places: dict[int, int],
) -> list[int]:
    """Extend `places` (right index to left index) with pairs of equal keys, in order, and give the new right indexes.

    A key of None matches nothing.
    """
    if len(places) >= min(len(left), len(right)):
        return []
    taken = set(places.values())
    free: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for place, item in enumerate(left):
        if place not in taken and (key := left_key(item)) is not None:
            free[key].append(place)
    added = []
    for place, other in enumerate(right):
        if place not in places and (fitting := free.get(right_key(other))):
            places[place] = fitting.popleft()
            added.append(place)
    return added
