"""Pairing tool spans with the calls that a model asked for: by id, then by name and arguments, then by order."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from spanreplay.guard.literals import parse
from spanreplay.messages import ToolCall
from spanreplay.messages.jsontext import as_text, parse_or_text
from spanreplay.messages.shapes import wire
from spanreplay.recording.assembly.drafts import ModelDraft, ToolDraft
from spanreplay.recording.assembly.fingerprints import canonical, is_handoff, signature
from spanreplay.recording.assembly.span_tree import SpanNode

PairingKey: TypeAlias = Callable[[ToolCall], Hashable]

_ENVELOPES = (
    *("kwargs", "arguments", "args", "input", "inputs", "parameters", "params", "tool_input", "tool_args"),
    *("tool_arguments", "tool_call", "toolCall", "toolUse", "function"),
)
# What frameworks pass to a tool beside the model's arguments.
_INJECTED = ("self", "ctx", "context", "tool_context", "run_context", "config", "runtime", "state", "tool_call_id")
_DEEPEST_ENVELOPE = 4
_DECORATION = re.compile(r"tools?|function|call|execute(_tool)?|a?run|invoke|__call__")


def _by_values(call: ToolCall) -> Hashable:
    """Key a call by its argument values alone, which is all that some spans hold."""
    value = parse_or_text(call.arguments)
    values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return call.name, tuple(sorted(canonical(as_text(item)) for item in values))


def _by_contents(call: ToolCall) -> Hashable:
    """Key a call by its plain name and its arguments, taken out of any envelope."""
    value = parse(call.arguments, call.arguments)
    for _ in range(_DEEPEST_ENVELOPE):
        inner = wire.first(value, *_ENVELOPES) if isinstance(value, dict) else None
        inner = parse(inner) if isinstance(inner, str) else inner
        if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
            inner = value[0]
        if not isinstance(inner, dict | list) or not inner:
            break
        value = inner
    if isinstance(value, dict):
        value = {name: item for name, item in value.items() if name not in _INJECTED}
    return _by_word(call), canonical(as_text(value))


def _by_word(call: ToolCall) -> Hashable:
    """Key a call by its plain name: `Tool: find_book`, `tools/call find_book` and `find_book.__call__` are alike."""
    words = [word for word in re.findall(r"[\w-]+", call.name.lower()) if not _DECORATION.fullmatch(word)]
    return words[-1].replace("_", "").replace("-", "") if words else call.name


_CERTAIN: tuple[PairingKey, ...] = (
    lambda call: call.id and (call.id, signature(call)),
    lambda call: call.id,
    signature,
    _by_values,
    _by_contents,
)
_BY_ORDER: tuple[PairingKey, ...] = (lambda call: call.name, _by_word, lambda call: is_handoff(call.name) or None)


def pair(calls: Sequence[ModelDraft], spans: Sequence[SpanNode]) -> list[SpanNode]:
    """Give each tool call its span, and return the spans that no model asked for."""
    for call in calls:
        call.uses = [ToolDraft(asked) for asked in call.asks]
    unasked = _pair_all(calls, [node for node in spans if not node.seen.pauses])
    # A call that was approved within the trace has two spans, and the one that ran counts.
    _pair_all(calls, [node for node in spans if node.seen.pauses])
    return unasked


def _pair_all(calls: Sequence[ModelDraft], spans: list[SpanNode]) -> list[SpanNode]:
    for key in (*_CERTAIN, *_BY_ORDER):
        for same_place in (True, False):
            spans = _sweep(calls, spans, key, same_place) if spans else spans
    return spans


def _sweep(calls: Sequence[ModelDraft], spans: Sequence[SpanNode], key: PairingKey, same_place: bool) -> list[SpanNode]:
    """Pair each span with the latest unanswered call before it that has the same key, and return the other spans."""
    open_uses: defaultdict[Hashable, list[tuple[ToolDraft, ModelDraft, bool]]] = defaultdict(list)
    unpaired: list[SpanNode] = []
    upcoming = list(reversed(calls))
    for node in spans:
        while upcoming and _begins_before(upcoming[-1], node):
            call = upcoming.pop()
            place = (call.node.tool, call.node.agent) if same_place else None
            for fit, uses in _unpaired_by_key(call, key).items():
                guess = key in _BY_ORDER and len({signature(use.call) for use in uses}) > 1
                open_uses[place, fit] += ((use, call, guess) for use in reversed(uses))
        told = ToolCall(node.seen.name or node.span.name, node.seen.arguments or "", node.seen.call_id)
        fitting = open_uses.get(((node.tool, node.agent) if same_place else None, key(told)), [])
        while fitting and _is_over(fitting[-1][1], node) and not (told.id and told.id == fitting[-1][0].call.id):
            fitting.pop()
        if fitting:
            use, _, guess = fitting.pop()
            use.node, use.span_guessed = node, guess
        else:
            unpaired.append(node)
    return unpaired


def _begins_before(call: ModelDraft, node: SpanNode) -> bool:
    return (call.previous.order if call.lost and call.previous else call.order) < node.order


def _is_over(call: ModelDraft, node: SpanNode) -> bool:
    follower = call.followers[0] if call.followers else None
    return follower is not None and not follower.lost and follower.start_ns < node.span.start_ns


def _unpaired_by_key(call: ModelDraft, key: PairingKey) -> dict[Hashable, list[ToolDraft]]:
    grouped: defaultdict[Hashable, list[ToolDraft]] = defaultdict(list)
    for use in call.uses:
        if use.node is None and (fit := key(use.call)):
            grouped[fit].append(use)
    return grouped
