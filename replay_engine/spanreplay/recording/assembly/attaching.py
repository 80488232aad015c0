"""Give each retrieval and evaluation the number of the step that holds it."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.attachments import Evaluation, Retrieval
from spanreplay.recording.steps import ModelStep, Step, ToolStep

_CONCURRENT_TOOLS = 64


def attach(nodes: Sequence[SpanNode], steps: Sequence[Step]) -> tuple[tuple[Retrieval, ...], tuple[Evaluation, ...]]:
    if not steps or not any(node.seen.retrieval or node.seen.evaluations for node in nodes):
        return (), ()
    holders = _holders(nodes, steps)
    tools = sorted((step for step in steps if isinstance(step, ToolStep)), key=lambda step: step.start_ns)
    by_response = {s.response.id: s.index for s in steps if isinstance(s, ModelStep) and s.response and s.response.id}
    retrievals: list[Retrieval] = []
    evaluations: list[Evaluation] = []
    for node in sorted(nodes, key=lambda node: node.order):
        holder, span = holders[node], node.span
        if (found := node.seen.retrieval) and not _repeats_a_child(node, found):
            step = holder if isinstance(holder, ToolStep) else _tool_under_way(node, tools, holder) or holder
            placed = replace(found, step=step.index, error=node.seen.error, span_id=span.span_id)
            retrievals.append(replace(placed, start_ns=span.start_ns, end_ns=span.end_ns))
        for evaluation, response_id in node.seen.evaluations or ():
            evaluations.append(replace(evaluation, step=by_response.get(response_id or "", holder.index)))
    return tuple(retrievals), tuple(evaluations)


def _holders(nodes: Sequence[SpanNode], steps: Sequence[Step]) -> dict[SpanNode, Step]:
    """For each span, the step of the nearest span at or above it that has one."""
    by_span = {step.span_id: step for step in steps}
    holders: dict[SpanNode, Step] = {}
    for node in nodes:
        own = by_span.get((node.twin or node).span.span_id)
        holders[node] = own or (holders[node.parent] if node.parent else steps[0])
    return holders


def _repeats_a_child(node: SpanNode, found: Retrieval) -> bool:
    """A framework's method and the one that it calls are often both traced."""
    inner = (child.seen.retrieval for child in node.children)
    return any(other and (other.kind, other.documents) == (found.kind, found.documents) for other in inner)


def _tool_under_way(node: SpanNode, tools: Sequence[ToolStep], holder: Step) -> ToolStep | None:
    """A tool may have no span, or one that a second instrumentation does not take for a parent."""
    after = bisect(tools, node.span.start_ns, key=lambda step: step.start_ns)
    earlier = reversed(tools[max(0, after - _CONCURRENT_TOOLS) : after])
    return next((tool for tool in earlier if node.span.end_ns <= tool.end_ns and tool.index > holder.index), None)
