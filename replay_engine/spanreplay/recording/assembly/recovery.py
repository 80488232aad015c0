"""Recover what a model span lacks from the spans beside or around it, from the root, or from the next request."""

from __future__ import annotations

from collections.abc import Sequence

from spanreplay.messages import Message
from spanreplay.recording.assembly.drafts import LONGEST_REBUILT, ModelDraft, PendingGap, RunDraft
from spanreplay.recording.assembly.fingerprints import outline, signature
from spanreplay.recording.assembly.pairing import where_reply_begins
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.damage import damage_in_messages


def from_preparations(nodes: Sequence[SpanNode]) -> None:
    """Take a missing request from the sibling span that prepared it, such as a middleware's."""
    prepared: dict[SpanNode | None, Observation] = {}
    for node in nodes:
        seen = node.seen
        if seen.prepares:
            prepared[node.parent] = seen
        elif seen.kind == "model" and (request := prepared.pop(node.parent, None)) and not seen.holds("messages"):
            seen.losses |= request.losses  # why it too lacks them says more
            seen.absorb(Observation(messages=request.messages, system=request.system, losses=request.losses))


def from_wrappers(calls: Sequence[ModelDraft]) -> None:
    """Take a missing request or reply from a span around that call alone, such as a graph's node."""
    for call in calls:
        for node in call.node.ancestors():
            if node.model_calls != 1 or (call.seen.holds("messages") and not _lacks_reply(call)):
                break
            given, produced = node.payload.given, node.payload.produced
            if not call.seen.holds("messages") and _is_whole(given, call) and _agree(call.seen.messages, given):
                _take_messages(call, given)
            if (reply := _only_reply(given, produced)) and _is_whole([reply], call):
                if node.payload.response:
                    call.seen.usage = call.seen.usage or node.payload.response.usage
                if _lacks_reply(call):
                    _take_reply(call, reply)


def _lacks_reply(call: ModelDraft) -> bool:
    return not call.failed and not call.seen.holds("reply")


def _is_whole(messages: Sequence[Message], call: ModelDraft) -> bool:
    return damage_in_messages(messages, call.seen.limit) is None


def _agree(fragment: Sequence[Message] | None, whole: Sequence[Message]) -> bool:
    """Whether an enclosing span's input can be the whole request. Often it is just the newest turn."""
    return not fragment or len(whole) >= len(fragment)


def _only_reply(given: Sequence[Message], produced: Sequence[Message]) -> Message | None:
    new = produced[len(given) :] if len(produced) > len(given) and produced[0].role != "assistant" else produced
    replies = [message for message in new if message.role == "assistant"]
    return replies[0] if len(replies) == 1 else None


def _take_messages(call: ModelDraft, messages: tuple[Message, ...]) -> None:
    if call.seen.system is None and not call.seen.messages:
        call.seen.losses.setdefault("system", call.seen.losses.get("messages", "absent"))
    call.seen.messages = messages
    call.seen.losses.pop("messages", None)


def _take_reply(call: ModelDraft, reply: Message) -> None:
    call.gaps.append(PendingGap("response_recovered", call.seen.losses.pop("reply", "absent")))
    call.seen.reply = reply


def from_transcripts(runs: Sequence[RunDraft]) -> None:
    """Take missing requests and replies from a whole conversation on the agent's span or on the root."""
    for run in runs:
        answered = [call for call in run.calls if not call.failed]
        if all(call.seen.holds("messages") and call.seen.holds("reply") for call in answered):
            continue
        for node in run.node.ancestors():
            if node.model_calls > len(run.calls) + 2:
                break
            transcript = node.payload.produced
            if transcript and transcript[0].role == "assistant":
                transcript = node.payload.given + transcript
            usable = len(transcript) <= LONGEST_REBUILT and _is_whole(transcript, run.calls[0])
            if usable and (places := _align(answered, transcript)):
                for call, place in zip(answered, places, strict=True):
                    if not call.seen.holds("messages") and transcript[0].role == "user":
                        _take_messages(call, transcript[:place])
                    if _lacks_reply(call):
                        _take_reply(call, transcript[place])
                break


def _align(calls: Sequence[ModelDraft], transcript: Sequence[Message]) -> list[int] | None:
    """The place of each call's reply, if the transcript ends in exactly these calls."""
    asked_at = next((at for at in reversed(range(len(transcript))) if transcript[at].role == "user"), -1)
    places = [at for at in range(asked_at + 1, len(transcript)) if transcript[at].role == "assistant"]
    if len(places) != len(calls):
        return None
    known = (
        (call.seen.reply, transcript[at]) for call, at in zip(calls, places, strict=True) if not _lacks_reply(call)
    )
    return places if all(reply and outline(reply) == outline(turn) for reply, turn in known) else None


def from_later_requests(runs: Sequence[RunDraft]) -> None:
    """Take missing replies from the next request, and rebuild the calls whose spans were lost."""
    for run in runs:
        calls: list[ModelDraft] = []
        for call in run.calls:
            calls.append(call)
            follower = next((later for later in call.followers if later.seen.holds("messages")), None)
            if follower is None or not follower.seen.messages:
                continue
            at = where_reply_begins(call, follower.seen.messages)
            if at is None or follower.seen.messages[at].role != "assistant":
                continue
            repeated = follower.seen.messages[at]
            lost_its_calls = call.seen.finish_reason == "tool_call" and repeated.tool_calls and not call.asks
            if (_lacks_reply(call) and repeated.parts) or (lost_its_calls and not call.failed):
                _take_reply(call, repeated)
            if follower is call.followers[0] and follower.seen.system == call.seen.system:
                calls += _lost_calls(call, follower, at)
        run.calls = calls


def _lost_calls(call: ModelDraft, follower: ModelDraft, reply_at: int) -> list[ModelDraft]:
    """Put back the calls between two that arrived, in their places in the conversation."""
    messages = follower.seen.messages or ()
    since = messages[reply_at + 1 :]
    if not since or len(messages) > LONGEST_REBUILT or any(turn.role not in ("assistant", "tool") for turn in since):
        return []
    asked = {tool.id or signature(tool) for tool in call.asks}
    places = [
        at
        for at in range(reply_at + 1, len(messages) - 1)
        if messages[at - 1].role == "tool" == messages[at + 1].role
        and not all((tool.id or signature(tool)) in asked for tool in messages[at].tool_calls)
    ]
    lost: list[ModelDraft] = []
    last, followers = call, call.followers
    for number, at in enumerate(places, 1):
        seen = Observation(kind="model", messages=messages[:at], reply=messages[at], system=call.seen.system)
        order = call.order + (follower.order - call.order) * number / (len(places) + 1)
        found = ModelDraft(seen, follower.nodes, order, lost=True, previous=last, gaps=[PendingGap("lost_model_span")])
        last.followers, last = [found], found
        lost.append(found)
    last.followers = followers
    for later in followers:
        later.previous = last
    return lost
