"""The messages of a model call's request, each marked as seen before or new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from spanreplay.messages import Message, ToolCall
from spanreplay.recording import ModelStep, Recording


@dataclass(frozen=True)
class MarkedMessage:
    message: Message
    new: bool
    calls: Mapping[str | None, ToolCall]  # those that its results answer, by id


@dataclass(frozen=True)
class RequestMessages:
    system_is_new: bool
    earlier: tuple[MarkedMessage, ...]  # folded away
    recent: tuple[MarkedMessage, ...]


_SHOWN_UNFOLDED = 4


def request_messages(recording: Recording, step: ModelStep) -> RequestMessages:
    calls = [other for other in recording.model_steps if other.parent == step.parent and other.index < step.index]
    previous = calls[-1] if calls else None
    marked = _since(previous, step) if previous else _opening(step.request.messages)
    first_new = next((place for place, each in enumerate(marked) if each.new), len(marked))
    fold = max(first_new - 1, 0) if len(marked) > _SHOWN_UNFOLDED else 0  # what was answered stays in sight
    if fold == 1:  # a fold would take as much room as the message
        fold = 0
    return RequestMessages(
        system_is_new=previous is None or previous.request.system != step.request.system,
        earlier=tuple(marked[:fold]),
        recent=tuple(marked[fold:]),
    )


def with_calls(messages: Sequence[Message]) -> Iterator[MarkedMessage]:
    """Pair each message with the calls that it answers. Some models reuse ids, so the latest call with an id counts."""
    asked: dict[str | None, ToolCall] = {}
    for message in messages:
        asked |= {call.id: call for call in message.tool_calls if call.id}
        answered = {result.call_id: asked[result.call_id] for result in message.tool_results if result.call_id in asked}
        yield MarkedMessage(message, False, answered)


def _opening(messages: tuple[Message, ...]) -> list[MarkedMessage]:
    """Mark the first request of an agent: what follows the last assistant message is new."""
    answered = max((place for place, message in enumerate(messages) if message.role == "assistant"), default=-1)
    return [replace(each, new=place > answered) for place, each in enumerate(with_calls(messages))]


def _since(previous: ModelStep, step: ModelStep) -> list[MarkedMessage]:
    """Mark what the previous call lacked. Match by content, since a framework may trim or rewrite the history."""
    seen = Counter(map(_content, previous.request.messages))
    if previous.response:
        seen[_content(previous.response.message)] += 1
    marked: list[MarkedMessage] = []
    for each in with_calls(step.request.messages):
        content = _content(each.message)
        marked.append(replace(each, new=seen[content] <= 0))
        seen[content] -= 1
    return marked


def _content(message: Message) -> tuple[object, ...]:
    """Return a key that leaves out what frameworks change as they echo a reply: reasoning and arguments."""
    calls = tuple((call.id, call.name) for call in message.tool_calls)
    results = tuple((result.call_id, result.content) for result in message.tool_results)
    return message.role, message.text.strip(), calls, results
