"""Finding a reply and its tool results in a later request, and pairing results with calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from spanreplay.messages import Message, ToolCall, ToolResult
from spanreplay.recording.assembly.drafts import ModelDraft
from spanreplay.recording.assembly.fingerprints import gist, match, outline, signature


def where_reply_begins(call: ModelDraft, later: Sequence[Message]) -> int | None:
    """The position in a later request of the call's reply or, if that is left out, of what followed it."""
    own = call.seen.messages if call.seen.holds("messages") else call.messages
    if own and len(later) > len(own):
        repeated = later[len(own) - 1]
        if repeated is own[-1] or outline(repeated) == outline(own[-1]):
            return len(own)
    if ids := {asked.id for asked in call.asks if asked.id}:
        for at, message in enumerate(later):
            if any(asked.id in ids for asked in message.tool_calls):
                return at
    if not later or later[-1].role != "tool":
        return None
    at = next((at for at in reversed(range(len(later))) if later[at].role != "tool"), -1)
    if at < 0 or later[at].role != "assistant":
        return at + 1
    earlier = {asked.id for message in own or () for asked in message.tool_calls if asked.id}
    return None if any(asked.id in earlier for asked in later[at].tool_calls) else at


def pair_calls(asked: Sequence[ToolCall], repeated: Sequence[ToolCall]) -> dict[int, int]:
    """For each call that a later request repeats, its place in the reply."""
    if list(asked) == list(repeated):
        return {place: place for place in range(len(asked))}
    places: dict[int, int] = {}
    match(asked, repeated, lambda call: (call.id, signature(call)), lambda call: (call.id, signature(call)), places)
    match(asked, repeated, lambda call: call.id, lambda call: call.id, places)
    match(asked, repeated, signature, signature, places)
    match(asked, repeated, lambda call: call.name, lambda call: call.name, places)
    return places


@dataclass(frozen=True, slots=True)
class Pairing:
    places: dict[int, int]  # for each result, the place of its call
    doubtful: bool  # some result fitted several calls, and only the order chose


def pair_results(
    calls: Sequence[ToolCall], results: Sequence[ToolResult], returned: Sequence[str | None] = ()
) -> Pairing:
    """Pair by id, then by what each call is known to have `returned`, then by name, then by order."""
    ids = [call.id for call in calls]
    if None not in ids and ids == [result.call_id for result in results]:
        return Pairing({place: place for place in range(len(ids))}, False)
    places: dict[int, int] = {}
    match(calls, results, lambda call: call.id, lambda result: result.call_id, places)
    match(returned, results, lambda text: text and gist(text), lambda result: gist(result.content), places)
    by_name = match(calls, results, lambda call: call.name, lambda result: result.name, places)
    by_order = match(calls, results, lambda _: True, lambda _: True, places)
    if not by_name and not by_order:
        return Pairing(places, False)

    # Where calls have no ids, as with Gemini, the order of one tool's results is the protocol and no guess.
    guessed = by_order + [place for place in by_name if calls[places[place]].id]
    certain = {places[place] for place in places.keys() - guessed}
    rivals: defaultdict[str | None, set[tuple[str, str]]] = defaultdict(set)
    for place, call in enumerate(calls):
        if place not in certain:
            rivals[None if by_order else call.name].add(signature(call))
    alike = len(results) == len(calls) and len({results[place].content for place in guessed}) == 1
    return Pairing(places, bool(guessed) and not alike and any(len(fitting) > 1 for fitting in rivals.values()))


def with_ids(calls: Sequence[ToolCall], prefix: str) -> list[ToolCall]:
    """The calls, with a made-up id wherever one is missing or repeated."""
    used: set[str | None] = {None, ""}
    named = []
    for place, call in enumerate(calls):
        named.append(replace(call, id=f"{prefix}_{place}") if call.id in used else call)
        used.add(call.id)
    return named


def with_calls(message: Message, calls: Sequence[ToolCall]) -> Message:
    """The message with its calls replaced, one for one."""
    if message.tool_calls == tuple(calls):
        return message
    fresh = iter(calls)
    return replace(message, parts=tuple(next(fresh) if isinstance(p, ToolCall) else p for p in message.parts))


def identified(messages: Sequence[Message], first_place: int = 0) -> tuple[tuple[Message, ...], bool]:
    """The messages with an id on every call and result, and whether some result's call is in doubt."""
    settled: list[Message] = []
    calls: Sequence[ToolCall] = ()
    named: Sequence[ToolCall] = ()
    doubtful = False
    at = 0
    while at < len(messages):
        end = at
        while end < len(messages) and messages[end].role == "tool":
            end += 1
        if end == at:
            if messages[at].role == "assistant" or messages[at].tool_calls:
                calls = messages[at].tool_calls
                named = with_ids(calls, f"call_turn{first_place + at}")
            settled.append(with_calls(messages[at], named) if messages[at].tool_calls else messages[at])
            at += 1
            continue
        results = [result for message in messages[at:end] for result in message.tool_results]
        pairing = pair_results(calls, results)
        doubtful = doubtful or pairing.doubtful or len(pairing.places) < len(results)
        for place, result in enumerate(results):
            if place in pairing.places:
                call = named[pairing.places[place]]
                result = replace(result, call_id=call.id, name=call.name)
            elif not result.call_id:
                result = replace(result, call_id=f"call_turn{first_place + at + place}")
            settled.append(Message.tool(result))
        at = end
    return tuple(settled), doubtful
