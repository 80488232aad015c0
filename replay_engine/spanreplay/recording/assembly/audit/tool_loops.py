"""Splitting a model span that stands for a whole tool loop into the calls that it hides.

An SDK may run the tools itself and ask the model again, all inside one traced method, as Google's does by default. The
signs are turns that the response lists before its last reply, or tool spans inside the model span.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.messages import Message, Opaque, Part, Text, ToolCall, ToolResult
from spanreplay.messages.shapes.normal import join_replies
from spanreplay.recording.assembly.drafts import LONGEST_REBUILT, ModelDraft, PendingGap
from spanreplay.recording.assembly.fingerprints import outline, signature
from spanreplay.recording.assembly.span_tree import SpanNode

# A pause between two tool spans holds a model call if it lasts this share of the calls before and after all of them.
_SHORTEST_CALL = 0.25
# After its last tool, a span that merely outlives its reply ends within this share of the time before its first.
_LONGEST_CLEANUP = 0.02


def split(calls: Sequence[ModelDraft], tools: Sequence[SpanNode]) -> list[ModelDraft]:
    """The calls in order, with each hidden one in its place."""
    inside: defaultdict[SpanNode | None, list[SpanNode]] = defaultdict(list)
    for node in tools:
        inside[node.wrapper].append(node)
    found: list[ModelDraft] = []
    for call in calls:
        ran = inside.get(call.nodes[0], [])
        if (ran or call.seen.inner_turns) and call.seen.holds("messages"):
            found += _hidden_calls(call, ran)
        found.append(call)
    return sorted(found, key=lambda call: call.order)


def _hidden_calls(call: ModelDraft, ran: Sequence[SpanNode]) -> list[ModelDraft]:
    """Return the calls before the last, and make `call` the last."""
    seen, asked = call.seen, call.seen.messages or ()
    rounds = _rounds(call, ran) if ran else []
    recorded = _after_request(seen.inner_turns or (), asked)
    turns = recorded or (_turns_from_spans(call, rounds) if _went_on_after(call, ran) else ())
    places = [at for at, turn in enumerate(turns) if turn.role == "assistant"]
    if not places or turns[-1].role != "tool" or len(turns) > LONGEST_REBUILT:
        return []

    hidden: list[ModelDraft] = []
    start_ns, end_ns, order = call.start_ns, call.end_ns, call.order
    for number, at in enumerate(places):
        part = replace(seen, messages=(*asked, *turns[:at]), reply=turns[at], finish_reason="tool_call", usage=None)
        part.error = part.error_type = part.http_status = part.response_id = None
        part.losses = {fact: cause for fact, cause in seen.losses.items() if fact != "reply"}
        spans = rounds[number] if len(rounds) == len(places) else []
        interval = start_ns, spans[0].span.start_ns if spans else start_ns
        hidden.append(ModelDraft(part, call.nodes, order, hidden=True, interval=interval))
        start_ns = max([start_ns, *(node.span.end_ns for node in spans)])
        order = spans[-1].order + 0.5 if spans else order + 0.5 / len(places)
    hidden[0].gaps.append(PendingGap("loop_from_history" if recorded else "loop_from_spans"))
    for later in (*hidden[1:], call):
        later.results_from_spans = not recorded
    seen.messages, call.order, call.interval = (*asked, *turns), order, (start_ns, end_ns)
    seen.reply = seen.reply and _last_reply(seen.reply, turns)
    return hidden


def _after_request(turns: tuple[Message, ...], asked: Sequence[Message]) -> tuple[Message, ...]:
    """A recorded history may begin with the request. A streamed one repeats itself, and has a turn for each chunk."""
    last = outline(asked[-1]) if asked else None
    start = next((at + 1 for at in reversed(range(len(turns))) if outline(turns[at]) == last), 0)
    return join_replies(turns[start:])


def _went_on_after(call: ModelDraft, ran: Sequence[SpanNode]) -> bool:
    """Whether the model was asked again after these tools, which ran in the program and not at the provider."""
    seen = call.seen
    if not ran or not all(node.seen.holds("arguments") for node in ran):
        return False
    before, after = _time_around(call, ran)
    offered = {tool.name for tool in seen.tools or () if not tool.hosted}
    if after <= _LONGEST_CLEANUP * before or (seen.tools and not all(node.seen.name in offered for node in ran)):
        return False
    if call.failed:
        return ran[-1].seen.error is None
    parts = seen.reply.parts if seen.reply and seen.finish_reason != "tool_call" else ()
    return bool(parts) and isinstance(parts[-1], Text) and not any(isinstance(part, Opaque) for part in parts)


def _time_around(call: ModelDraft, ran: Sequence[SpanNode]) -> tuple[int, int]:
    return ran[0].span.start_ns - call.start_ns, call.end_ns - max(node.span.end_ns for node in ran)


def _rounds(call: ModelDraft, ran: Sequence[SpanNode]) -> list[list[SpanNode]]:
    """The tool spans, grouped by the reply that asked for them."""
    shortest = _SHORTEST_CALL * min(_time_around(call, ran))
    rounds: list[list[SpanNode]] = []
    busy_until = 0
    for node in ran:
        if not rounds or node.span.start_ns - busy_until > shortest:
            rounds.append([])
        rounds[-1].append(node)
        busy_until = max(busy_until, node.span.end_ns)
    return rounds


def _turns_from_spans(call: ModelDraft, rounds: Sequence[Sequence[SpanNode]]) -> tuple[Message, ...]:
    """A streamed reply holds the parts of all rounds, and so the words before each round's calls."""
    streamed = iter(call.seen.reply.parts if call.seen.reply and call.asks else ())
    turns: list[Message] = []
    for spans in rounds:
        parts: list[Part] = []
        results: list[Message] = []
        for node in spans:
            seen = node.seen
            for part in streamed:
                if isinstance(part, ToolCall):
                    break
                parts.append(part)
            seen.call_id = seen.call_id or f"call_{node.span.span_id}"
            parts.append(ToolCall(seen.name or node.span.name, seen.arguments or "", seen.call_id))
            results.append(Message.tool(ToolResult(seen.result or seen.error or "", seen.call_id, seen.name)))
        turns += (Message("assistant", tuple(parts)), *results)
    return tuple(turns)


def _last_reply(reply: Message, turns: Sequence[Message]) -> Message:
    """Of a reply that joins all rounds, keep what follows the calls that were answered."""
    answered = [signature(asked) for turn in turns for asked in turn.tool_calls]
    places = [at for at, part in enumerate(reply.parts) if isinstance(part, ToolCall)][: len(answered)]
    if not places or [*map(signature, reply.tool_calls[: len(answered)])] != answered:
        return reply
    return replace(reply, parts=reply.parts[places[-1] + 1 :]) if places[-1] + 1 < len(reply.parts) else reply
