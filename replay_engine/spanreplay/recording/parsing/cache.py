"""Parse only once the tools, settings and history that each model span repeats from the one before."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from spanreplay.messages import Message
from spanreplay.messages.shapes import wire

T = TypeVar("T")
MessageReader: TypeAlias = Callable[[Any], Sequence[Message]]

_CONVERSATIONS = 3  # that may take turns, as an agent and its sub-agents do


@dataclass(frozen=True, slots=True)
class _ReadBefore:
    stem: str | list[Any]  # the items, or their JSON text without its closing bracket
    messages: tuple[Message, ...]

    def added_in(self, value: object) -> list[Any]:
        """The items that the value has beyond these; none if it does not begin with them."""
        if isinstance(self.stem, list):
            count = len(self.stem)
            return value[count:] if isinstance(value, list) and value[:count] == self.stem else []
        if not (isinstance(value, str) and value.startswith(self.stem) and value.startswith(",", len(self.stem))):
            return []
        added = wire.decoded("[" + value[len(self.stem) + 1 :])
        return added if isinstance(added, list) else []


class ParseCache:
    """The parsed values of one trace, kept while it is read."""

    def __init__(self) -> None:
        self._last: dict[object, tuple[Any, Any]] = {}
        self._conversations: defaultdict[object, deque[_ReadBefore]] = defaultdict(lambda: deque(maxlen=_CONVERSATIONS))
        self._messages: dict[Message, Message] = {}
        self._namespaces: dict[tuple[str, ...], frozenset[str]] = {}
        self.checked: tuple[Message, ...] = ()  # the last conversation in which nothing was damaged or packed as text

    def namespaces(self, keys: tuple[str, ...]) -> frozenset[str]:
        """The first words of a span's keys."""
        found = self._namespaces.get(keys)
        if found is None:
            found = self._namespaces[keys] = frozenset([key.partition(".")[0] for key in keys])
        return found

    def recall(self, reader: Callable[[Any], T], value: object) -> T | None:
        """What the reader made of the last value that it was given, if this one is equal."""
        last = self._last.get(reader)
        found: T | None = last[1] if last and last[0] == value else None
        return found

    def keep(self, reader: Callable[[Any], T], value: object, found: T) -> None:
        self._last[reader] = value, found

    def unless_same(self, reader: Callable[[Any], T], value: object) -> T:
        found = self.recall(reader, value)
        if found is None:
            found = reader(value)
            self.keep(reader, value, found)
        return found

    def conversation(self, reader: MessageReader, value: object) -> tuple[Message, ...]:
        """Read a list of messages, of which only those are parsed that an earlier list did not have."""
        messages = self.extended(reader, value) or tuple(reader(value))
        self.remember(reader, value, messages)
        return messages

    def extended(self, reader: MessageReader, value: object) -> tuple[Message, ...] | None:
        """The messages of a list, or of its JSON text, if it only adds to one that was read before."""
        earlier = self._conversations[reader]
        for before in reversed(earlier):
            if added := before.added_in(value):
                new = reader(added)
                # A reply means the same whatever stands before it; other turns may not.
                if new and new[0].role == "assistant":
                    earlier.remove(before)
                    return (*before.messages, *new)
        return None

    def remember(self, reader: MessageReader, value: object, messages: tuple[Message, ...]) -> None:
        if messages and messages[-1].role != "assistant":
            if isinstance(value, list):
                self._conversations[reader].append(_ReadBefore(value, messages))
            elif isinstance(value, str) and value.endswith("]"):
                self._conversations[reader].append(_ReadBefore(value[:-1], messages))

    def checked_length(self, messages: tuple[Message, ...]) -> int:
        """Count the leading messages that were already checked on an earlier span."""
        count = len(self.checked)
        return count if messages[:count] == self.checked else 0

    def shared(self, messages: tuple[Message, ...], known: int) -> tuple[Message, ...]:
        """Return the messages with equal ones replaced by one object. The first `known` are those of `checked`."""
        return (*self.checked[:known], *map(self._one_copy, messages[known:]))

    def _one_copy(self, message: Message) -> Message:
        with suppress(TypeError):  # an opaque part holds a dict, which has no hash
            return self._messages.setdefault(message, message)
        return message
