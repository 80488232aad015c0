"""Place the spans that no model asked for: tools that the program ran, guardrails, retrievals and evaluations."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from spanreplay.messages import ToolCall, ToolResult
from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft, ToolDraft
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.attachments import Evaluation, Retrieval
from spanreplay.recording.steps import ModelStep, Step, ToolStep

_CONCURRENT_TOOLS = 64


def place(runs: Sequence[RunDraft], unasked: Sequence[SpanNode], nodes: Sequence[SpanNode]) -> list[RunDraft]:
    """Add unasked tools and guardrails to the runs, and a run for each agent that ended before any model call."""
    places = _Places(runs)
    for node in nodes:
        if node.seen.kind == "agent" and not node.model_calls and (node.seen.error is not None or not runs):
            places.idle_run(node)
    for node in unasked:
        places.add_tool(node)
    hosts = {use.node: use for run in runs for call in run.calls for use in call.uses if use.node}
    for node in nodes:
        if node.seen.kind == "guardrail" and not node.in_guardrail:
            places.add_check(node, hosts.get(node.tool) if node.tool and not node.agent else None)
    return sorted([*runs, *places.idle.values()], key=lambda run: run.order)


class _Places:
    def __init__(self, runs: Sequence[RunDraft]) -> None:
        self.idle: dict[SpanNode | None, RunDraft] = {}
        self._any_calls = bool(runs)
        self._calls: defaultdict[Hashable, list[tuple[ModelDraft, RunDraft]]] = defaultdict(list)
        calls = [(call, run) for run in runs for call in run.calls]
        for call, run in sorted(calls, key=lambda pair: pair[0].order):
            if not call.node.in_guardrail:
                self._calls[call.node.tool].append((call, run))
                self._calls[call.node.tool, call.node.agent].append((call, run))

    def idle_run(self, node: SpanNode) -> RunDraft:
        agent = node if node.seen.kind == "agent" else node.agent
        if agent not in self.idle:
            self.idle[agent] = RunDraft(agent or node, agent=agent)
            if agent and agent.agent in self.idle and not self.idle[agent.agent].opening:
                del self.idle[agent.agent]  # a mere wrapper around this one
        return self.idle[agent]

    def _nearest(self, node: SpanNode, *, ahead: bool = False) -> tuple[ModelDraft, RunDraft] | None:
        """The last model call before the span, or the first after it, under the same spans if there is one."""
        calls = self._calls.get((node.tool, node.agent)) or self._calls.get(node.tool)
        if not calls:
            return None
        after = bisect(calls, float(node.order), key=lambda pair: pair[0].order)
        return calls[min(after, len(calls) - 1) if ahead else max(after - 1, 0)]

    def add_tool(self, node: SpanNode) -> None:
        seen = node.seen
        use = ToolDraft(ToolCall(seen.name or node.span.name, seen.arguments or ""), asked=False, node=node)
        if seen.holds("result"):
            use.result = ToolResult(seen.result or "")
        if nearest := self._nearest(node):
            call, run = nearest
            (call.uses if call.order < node.order else run.opening).append(use)
            if seen.call_id and call.seen.holds("reply"):
                use.gaps.append(PendingGap("unasked_tool", subject=use.call.name))
        elif not self._any_calls and node.tool is None:
            self.idle_run(node).opening.append(use)
        # Any other is the inner working of a tool, or the entry point that ran the agent.

    def add_check(self, node: SpanNode, host: ToolDraft | None) -> None:
        stage = node.seen.stage
        if host:
            host.checks.append(node)
        elif node.agent and not node.agent.model_calls:
            self.idle_run(node).checks.append(node)
        elif nearest := self._nearest(node, ahead=stage == "input"):
            call, run = nearest
            if stage is None:
                node.seen.stage = "input" if node.span.start_ns <= run.calls[0].end_ns else "output"
            around = _tool_around(node, call.uses) if stage in ("tool_call", "tool_result") else None
            (around or run).checks.append(node)


def _tool_around(check: SpanNode, uses: Sequence[ToolDraft]) -> ToolDraft | None:
    if check.seen.stage == "tool_call":
        return next((use for use in uses if use.node is None or use.node.order > check.order), None)
    return next((use for use in reversed(uses) if use.node and use.node.order < check.order), None)


def attach(nodes: Sequence[SpanNode], steps: Sequence[Step]) -> tuple[tuple[Retrieval, ...], tuple[Evaluation, ...]]:
    """Give each retrieval and evaluation the number of the step that holds it."""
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
    """Whether a child span has the same documents, as when a method and the one that it calls are both traced."""
    inner = (child.seen.retrieval for child in node.children)
    return any(other and (other.kind, other.documents) == (found.kind, found.documents) for other in inner)


def _tool_under_way(node: SpanNode, tools: Sequence[ToolStep], holder: Step) -> ToolStep | None:
    """Find the tool step that was running during the span, for a tool whose span is missing or not its parent."""
    after = bisect(tools, node.span.start_ns, key=lambda step: step.start_ns)
    earlier = reversed(tools[max(0, after - _CONCURRENT_TOOLS) : after])
    return next((tool for tool in earlier if node.span.end_ns <= tool.end_ns and tool.index > holder.index), None)
