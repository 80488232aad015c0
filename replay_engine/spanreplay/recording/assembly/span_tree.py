"""Arrange spans as trees, in which each knows the agent, tool and model spans that enclose it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from spanreplay.otlp.trace import Span
from spanreplay.recording.observation import Observation, Payload

_FARTHEST_ANCESTOR = 12


@dataclass(eq=False, slots=True)
class SpanNode:
    """A span with its links in the tree. Spans inside a tool do not inherit the agent or model span around the tool."""

    span: Span
    seen: Observation
    order: int  # its rank by start time
    error: str | None = None  # the span's own, whatever folding makes of `seen`
    is_model_span: bool = False  # likewise
    has_content: bool = False  # it holds a whole request or reply of its own
    parent: SpanNode | None = None
    children: list[SpanNode] = field(default_factory=list)
    tool: SpanNode | None = None
    agent: SpanNode | None = None
    wrapper: SpanNode | None = None  # the model span directly around it
    top: SpanNode | None = None  # the outermost span around it
    in_guardrail: bool = False
    twin: SpanNode | None = None  # the tool span that this one repeats
    model_calls: int = 0  # beneath it, leaving out those inside tools
    _payload: Payload | None = None

    @property
    def payload(self) -> Payload:
        if self._payload is None:
            self._payload = self.seen.payload() if self.seen.payload else Payload()
        return self._payload

    def ancestors(self) -> Iterator[SpanNode]:
        """Yield the nearest ancestors, innermost first, stopping at a tool span."""
        node = self.parent
        for _ in range(_FARTHEST_ANCESTOR):
            if node is None or node is self.tool or node.seen.kind == "tool":
                return
            yield node
            node = node.parent


def build(observed: Sequence[tuple[Span, Observation]]) -> list[SpanNode]:
    """Return each span once, parents before their children. A span whose parent never arrived is a root."""
    by_id: dict[str, SpanNode] = {}
    for order, (span, seen) in enumerate(observed):
        has_content = seen.holds("messages") or seen.holds("reply")
        by_id.setdefault(span.span_id, SpanNode(span, seen, order, seen.error, seen.kind == "model", has_content))
    for node in by_id.values():
        node.parent = by_id.get(node.span.parent_id or "")
    _break_cycles(list(by_id.values()))
    for node in by_id.values():
        if node.parent:
            node.parent.children.append(node)

    nodes: list[SpanNode] = []
    waiting = [node for node in reversed(by_id.values()) if node.parent is None]
    while waiting:
        node = waiting.pop()
        if node.parent:
            _inherit(node, node.parent)
        nodes.append(node)
        waiting += reversed(node.children)
    return nodes


def _break_cycles(nodes: list[SpanNode]) -> None:
    reached_from: dict[SpanNode, SpanNode] = {}
    for start in nodes:
        node: SpanNode | None = start
        while node is not None and node not in reached_from:
            reached_from[node] = start
            node = node.parent
        if node is not None and reached_from[node] is start and node.parent is not None:
            node.parent = None


def _inherit(node: SpanNode, parent: SpanNode) -> None:
    kind = parent.seen.kind
    if kind == "tool":
        node.tool = parent
        return
    node.tool = parent.tool
    node.top = parent.top or parent
    node.agent = parent if kind == "agent" else parent.agent
    node.wrapper = parent if kind == "model" else None if kind in ("agent", "guardrail") else parent.wrapper
    node.in_guardrail = parent.in_guardrail or kind == "guardrail"
