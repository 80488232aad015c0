"""Merge the spans that describe one call: wrappers around it, and duplicates from a second instrumentation."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from functools import partial

from spanreplay.messages import Usage
from spanreplay.recording.assembly.drafts import ModelDraft
from spanreplay.recording.assembly.fingerprints import canonical, outline
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.observation import Observation, Payload

_CONCURRENT = 32  # how many spans back a twin is looked for
_MOST_SPANS = 8  # that are kept for one call


def fold_tool_spans(nodes: Sequence[SpanNode]) -> list[SpanNode]:
    """The tool spans that are not repeats, in the order they started."""
    ran_a_model: set[SpanNode | None] = set()
    tools: list[SpanNode] = []
    for node in nodes:
        if node.seen.kind == "model":
            ran_a_model.add(node.tool)
        elif node.seen.kind == "tool":
            outer = node.tool
            if outer and outer not in ran_a_model and _same_tool_call(outer.seen, node.seen):
                node.twin = outer.twin or outer
                node.twin.seen.absorb(node.seen)
            else:
                tools.append(node)

    recent: deque[SpanNode] = deque(maxlen=_CONCURRENT)
    for node in sorted(tools, key=lambda node: node.order):
        twins = [other for other in recent if _twin_tools(other, node)]
        if twins:
            node.twin = min(twins, key=lambda other: _distance(other, node))
            node.twin.seen.absorb(node.seen)
            recent.remove(node.twin)
        else:
            recent.append(node)

    for node in nodes:
        while node.tool and node.tool.twin:
            node.tool = node.tool.twin
    return sorted((node for node in tools if node.twin is None), key=lambda node: node.order)


def _same_tool_call(one: Observation, other: Observation) -> bool:
    if one.call_id and one.call_id == other.call_id:
        return True
    return one.name == other.name and not (one.call_id and other.call_id and _differ(one, other, "arguments"))


def _twin_tools(one: SpanNode, other: SpanNode) -> bool:
    if one.span.scope == other.span.scope or other.tool is one or not _overlap(one, other):
        return False
    return _same_tool_call(one.seen, other.seen) and not _differ(one.seen, other.seen, "arguments")


def fold_model_spans(nodes: Sequence[SpanNode]) -> list[ModelDraft]:
    """Return the model calls in the order they started. Where spans disagree, the innermost is believed."""
    inside: defaultdict[SpanNode | None, list[ModelDraft]] = defaultdict(list)
    loops = _handlers(nodes)  # and the model spans that turn out to enclose several calls
    for node in reversed(nodes):
        if node.seen.kind != "model":
            continue
        _discount_later_error(node)
        call = ModelDraft(node.seen, [node], node.order)
        inner = _fold_twins(inside.pop(node, []))
        answered = [other for other in inner if not other.failed]
        if node in loops or len(answered) > 1:
            node.seen.kind = "other"
            loops.add(node.wrapper)
            _lend_settings(node.seen, inner)
        elif inner and _wraps(call, core := (answered or inner)[-1]):
            inner.remove(core)
            inside[node.wrapper].append(_merged(core, call))
        else:
            call.order = inner[-1].order + 0.5 if inner else call.order
            inside[node.wrapper].append(call)
        inside[None] += inner

    calls = _without_summaries(_without_echoes(_fold_streams(_fold_twins(inside[None]))))
    for call in calls:
        if call.failed:
            call.seen.reply = None
            # No model answered, so a name that the span holds is the one asked for.
            call.seen.model, call.seen.served_model = call.seen.model or call.seen.served_model, None
    return calls


def count_calls(calls: Sequence[ModelDraft], nodes: Sequence[SpanNode]) -> None:
    """Set each span's `model_calls`."""
    for call in calls:
        call.node.model_calls += 1
    for node in reversed(nodes):
        if node.parent and node.seen.kind != "tool":
            node.parent.model_calls += node.model_calls


def _handlers(nodes: Sequence[SpanNode]) -> set[SpanNode | None]:
    """Spans that are marked as model calls, but enclose a whole agent and have no reply of their own."""
    last_beneath: dict[SpanNode, SpanNode] = {}  # the last model span under each span, leaving out those in tools
    handlers: set[SpanNode | None] = set()
    for node in reversed(nodes):
        seen, inner = node.seen, last_beneath.get(node)
        if seen.kind == "model" and inner and inner.agent is not node.agent:
            has_chat = seen.holds("messages") and not seen.bare_prompt
            bare = not (seen.usage or ((seen.model or seen.served_model) and has_chat))
            if bare or (seen.holds("reply") and inner.seen.holds("reply") and not _differ(seen, inner.seen, "reply")):
                handlers.add(node)
                seen.payload = partial(Payload, seen.messages or (), (), seen.reply.text if seen.reply else None)
        if node.parent and seen.kind != "tool" and (last := inner or (node if seen.kind == "model" else None)):
            last_beneath.setdefault(node.parent, last)
    return handlers


def _without_echoes(calls: list[ModelDraft]) -> list[ModelDraft]:
    """Drop spans without content that only repeat the usage of the call beside them."""
    kept: list[ModelDraft] = []
    for call in calls:
        last = kept[-1] if kept else None
        same = last and last.seen.usage and last.seen.usage.output_tokens and _counts(last) == _counts(call)
        if last is None or not same or call.failed or last.failed or _bareness(last) == _bareness(call):
            kept.append(call)
            continue
        real, echo = sorted((last, call), key=_bareness)
        # Calls that follow each other differ in their input tokens, and lose their content all alike.
        if (echo.nodes[0].span.name, echo.nodes[0].span.scope) == (real.nodes[0].span.name, real.nodes[0].span.scope):
            kept.append(call)
        else:
            real.seen.served_model = real.seen.served_model or echo.seen.served_model
            kept[-1] = real
    return kept


def _without_summaries(calls: list[ModelDraft]) -> list[ModelDraft]:
    """Drop doubtful calls that repeat a real call's reply, or the sum of the real calls' tokens."""
    doubtful = {call for call in calls if call.seen.may_be_summary or _bareness(call) == 2}
    if not doubtful:
        return calls
    real = [call for call in calls if call not in doubtful]
    replies = {outline(call.seen.reply) for call in real if call.seen.reply}
    total = sum((call.seen.usage or Usage() for call in real), Usage())
    summaries = {call for call in doubtful if call.seen.reply and outline(call.seen.reply) in replies}
    summaries |= {call for call in doubtful if _counts(call) == (total.input_tokens, total.output_tokens)}
    return [call for call in calls if call not in summaries]


def _counts(call: ModelDraft) -> tuple[int, int] | None:
    return (usage.input_tokens, usage.output_tokens) if (usage := call.seen.usage) else None


def _bareness(call: ModelDraft) -> int:
    """0 for a call with content, 1 for one without, and 2 if no convention even marks its span as a call."""
    if call.seen.messages is not None or call.seen.reply is not None:
        return 0
    return 2 if call.seen.convention == "unknown" else 1


def _lend_settings(loop: Observation, calls: Sequence[ModelDraft]) -> None:
    """Give calls that name no model the model and settings of the span around them."""
    for seen in (call.seen for call in calls):
        if seen.model is None and seen.served_model is None:
            seen.absorb(Observation(provider=loop.provider, model=loop.model, parameters=loop.parameters))


def _discount_later_error(node: SpanNode) -> None:
    """Clear the error of a span with a whole reply: it came from the tools or the parsing that the span also covers."""
    seen = node.seen
    if seen.reply and seen.reply.parts and seen.holds("reply") and seen.finish_reason not in (None, "error"):
        seen.error = None


def _wraps(outer: ModelDraft, inner: ModelDraft) -> bool:
    if inner.failed and not outer.failed and outer.seen.holds("reply"):
        return False  # an attempt that the wrapper got over
    return not (_differ(outer.seen, inner.seen, "reply") and _differ(outer.seen, inner.seen, "messages"))


def _merged(inner: ModelDraft, outer: ModelDraft) -> ModelDraft:
    answered = not inner.failed and inner.seen.holds("reply")
    if inner.seen.holds("messages") and inner.seen.system is None and _differ(inner.seen, outer.seen, "messages"):
        outer.seen.system = None
    if outer.failed and inner.seen.error == inner.seen.error_type:
        inner.seen.error = None  # the other may have the words
    inner.seen.absorb(outer.seen)
    if answered:
        inner.seen.error = None
    inner.nodes = inner.nodes[: _MOST_SPANS - 1] + outer.nodes[-_MOST_SPANS:]
    return inner


def _fold_twins(calls: list[ModelDraft]) -> list[ModelDraft]:
    folded: list[ModelDraft] = []
    by_response: dict[str | None, int] = {}
    busy_until = 0
    for call in sorted(calls, key=lambda call: call.order):
        places = {*range(max(0, len(folded) - _CONCURRENT), len(folded))} if call.start_ns < busy_until else set()
        busy_until = max(busy_until, call.end_ns)
        if call.seen.response_id in by_response:
            places.add(by_response[call.seen.response_id])
        if twins := [place for place in places if _twin_calls(folded[place], call)]:
            place = min(twins, key=lambda place: _distance(folded[place].nodes[0], call.nodes[0]))
            first = folded[place]
            inner, outer = sorted((call, first), key=lambda one: one.end_ns - one.start_ns)
            folded[place] = _merged(inner, outer)
            folded[place].order = first.order
        else:
            place = len(folded)
            folded.append(call)
        if response_id := folded[place].seen.response_id:
            by_response[response_id] = place
    return folded


def _fold_streams(calls: list[ModelDraft]) -> list[ModelDraft]:
    """Merge a span that ends as its stream opens with the later, instant span that holds the reply."""
    folded: list[ModelDraft] = []
    opened: dict[Hashable, ModelDraft] = {}
    for call in calls:
        seen = call.seen
        if not call.failed and (seen.reply is None or call.start_ns == call.end_ns):
            key = call.nodes[0].parent, len(seen.messages or ()), seen.messages and outline(seen.messages[-1])
            if seen.reply is None:
                opened[key] = call
            elif seen.holds("messages") and (opening := opened.pop(key, None)):
                seen.absorb(opening.seen)
                opening.seen, opening.nodes = seen, opening.nodes + call.nodes
                continue
        folded.append(call)
    return folded


def _twin_calls(one: ModelDraft, other: ModelDraft) -> bool:
    if not _overlap(one.nodes[0], other.nodes[0]) or one.failed != other.failed:
        return False
    first, second = one.seen, other.seen
    same_id = first.response_id is not None and first.response_id == second.response_id
    if {node.span.scope for node in one.nodes} & {node.span.scope for node in other.nodes}:
        return same_id and not _differ(first, second, "messages") and not _differ(first, second, "reply")
    if same_id:
        return True
    if first.holds("reply") and second.holds("reply"):
        return not _differ(first, second, "reply")
    if first.response_id and second.response_id:
        return False
    one_model, other_model = (seen.model or seen.served_model or "" for seen in (first, second))
    return (one_model in other_model or other_model in one_model) and not _differ(first, second, "messages")


def _differ(one: Observation, other: Observation, fact: str) -> bool:
    """Whether both hold the fact, and disagree on it."""
    if not (one.holds(fact) and other.holds(fact)):
        return False
    if fact == "arguments":
        return canonical(one.arguments or "") != canonical(other.arguments or "")
    if fact == "reply" and one.reply and other.reply:
        return outline(one.reply) != outline(other.reply)
    asked = ([turn.text.strip() for turn in seen.messages or () if turn.role == "user"][-1:] for seen in (one, other))
    return next(asked) != next(asked)


def _overlap(one: SpanNode, other: SpanNode) -> bool:
    """Whether they share most of the shorter one's time."""
    first, second = one.span, other.span
    shared = min(first.end_ns, second.end_ns) - max(first.start_ns, second.start_ns)
    return shared > 0 and 2 * shared > min(first.end_ns - first.start_ns, second.end_ns - second.start_ns)


def _distance(one: SpanNode, other: SpanNode) -> int:
    return abs(one.span.start_ns - other.span.start_ns) + abs(one.span.end_ns - other.span.end_ns)
