"""A turn's history in a rerun: the recorded one, with the earlier turns replaced by their reruns.

The application's way with its history is kept. A turn that it trimmed away stays away, and where it keeps only the
answers, only the answers are replaced.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from spanreplay.messages import Message
from spanreplay.messages.matching import in_call_order, same_message
from spanreplay.recording import Recording
from spanreplay.recording.conversation import closing_messages, is_resumption

Messages = tuple[Message, ...]


@dataclass(frozen=True)
class Exchange:
    """A user's message and all that followed it, over a pause and its resumption too."""

    asked: Message
    said: Messages
    answer: str | None

    @classmethod
    def of(cls, turn: Recording) -> Exchange | None:
        messages = in_call_order(closing_messages(turn))
        places = [place for place, m in enumerate(messages) if m.role == "user" and m.text == turn.input]
        return cls(messages[places[-1]], messages[places[-1] + 1 :], turn.output) if places else None

    def equals(self, other: Exchange) -> bool:
        same_said = len(self.said) == len(other.said) and _starts_with(self.said, other.said)
        return same_said and same_message(self.asked, other.asked)


class Rewritten(NamedTuple):
    messages: Messages
    exact: bool  # False where a changed turn is in the history in a form that cannot be made again


class RerunHistory:
    def __init__(self) -> None:
        self._exchanges: list[tuple[Exchange, Exchange]] = []  # as recorded, and as rerun

    @property
    def changed(self) -> bool:
        return not all(then.equals(now) for then, now in self._exchanges)

    def add(self, original: Recording, rerun: Recording | None) -> None:
        """Add a turn. A resumption that had no `rerun`, since nothing paused, leaves the rerun's side as it is."""
        then = Exchange.of(original)
        now = Exchange.of(rerun) if rerun else None
        if is_resumption(original) and self._exchanges:
            _, paused = self._exchanges.pop()
            now = now or paused
        if then and now:
            self._exchanges.append((then, now))

    def rewrite(self, opening: Messages, *, resumed: bool) -> Rewritten:
        """`resumed`: the opening ends in the results of the calls that waited, and not in a new user message."""
        if not self.changed:
            return Rewritten(opening, exact=True)
        messages = list(in_call_order(opening))
        users = [place for place, message in enumerate(messages) if message.role == "user"]
        end = len(messages) if resumed or not users else users[-1]
        exact = True
        for then, now in reversed(self._exchanges):
            start = next((p for p in reversed(users) if p < end and messages[p].text == then.asked.text), None)
            if start is None:
                # Trimmed away, unless something else stands before the turns that are left, such as a summary.
                exact &= then.equals(now) or end == 0
                continue
            if not then.equals(now):
                said = _as_kept(tuple(messages[start + 1 : end]), then, now)
                exact &= said.exact
                messages[start:end] = (
                    now.asked if now.asked.text != then.asked.text else messages[start],
                    *said.messages,
                )
            end = start
        return Rewritten(tuple(messages), exact)


def _starts_with(messages: Sequence[Message], start: Sequence[Message]) -> bool:
    return len(messages) >= len(start) and all(map(same_message, start, messages))


def _as_kept(kept: Messages, then: Exchange, now: Exchange) -> Rewritten:
    """Return what the application would have kept of the rerun's exchange, given what it kept of the recorded one."""
    if _starts_with(kept, then.said):
        return Rewritten((*now.said, *_answering(kept[len(then.said) :], then, now)), exact=True)
    answers = (Message.assistant(now.answer),) if now.answer else ()
    if not kept or kept[0].role == "user":  # that turn had not ended yet, or had failed
        return Rewritten(kept, exact=True)
    if not kept[0].tool_calls and kept[0].text == then.answer:
        return Rewritten((*answers, *kept[1:]), exact=True)
    later = next((place for place, message in enumerate(kept) if message.role == "user"), len(kept))
    has_calls = any(message.tool_calls for message in kept[:later])
    return Rewritten((*(now.said if has_calls else answers), *kept[later:]), exact=False)


def _answering(rest: Messages, then: Exchange, now: Exchange) -> Messages:
    """Give the results of paused calls the ids that those calls have in the rerun."""
    ids = dict(zip(_open_calls(then), _open_calls(now), strict=False))
    return tuple(
        Message.tool(replace(results[0], call_id=ids[results[0].call_id]))
        if len(results := message.tool_results) == 1 and results[0].call_id in ids
        else message
        for message in rest
    )


def _open_calls(exchange: Exchange) -> list[str | None]:
    answered = {result.call_id for message in exchange.said for result in message.tool_results}
    calls = [call for message in exchange.said for call in message.tool_calls if call.id not in answered]
    return [call.id for call in sorted(calls, key=lambda call: call.name)]
