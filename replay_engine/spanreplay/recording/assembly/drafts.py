"""Mutable drafts of a run and its steps, which the passes of assembly fill in."""

from __future__ import annotations

from dataclasses import dataclass, field

from spanreplay.messages import Message, Request, ToolCall, ToolResult
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.blueprint import Route
from spanreplay.recording.observation import LossCause, Observation
from spanreplay.recording.steps import Fact, RunOutcome

# Rebuilding each request of a conversation that the trace holds only once takes quadratic time, so it has an end.
LONGEST_REBUILT = 2000


@dataclass(frozen=True, slots=True)
class PendingGap:
    """A gap that has no step number yet. Its kind is a key of `gap_kinds.KINDS`."""

    kind: str
    cause: LossCause = "absent"
    subject: str = ""


@dataclass(eq=False, slots=True)
class ToolDraft:
    """A tool call and its result."""

    call: ToolCall
    asked: bool = True  # by a model
    node: SpanNode | None = None
    span_guessed: bool = False  # several spans fitted, and only their order chose this one
    result: ToolResult | None = None
    result_seen: bool = False
    raw_result_known: bool = True  # False where its span may be another call's
    handoff: bool = False
    waiting: bool = False
    resumes: str | None = None
    subagents: list[RunDraft] = field(default_factory=list)
    checks: list[SpanNode] = field(default_factory=list)
    gaps: list[PendingGap] = field(default_factory=list)

    @property
    def error(self) -> str | None:
        if self.node and (seen := self.node.seen).error is not None:
            only_a_class = seen.error == seen.error_type
            return self.result.content if only_a_class and self.result and self.result.content else seen.error
        return self.result.content or "failed" if self.result and self.result.is_error else None


@dataclass(eq=False, slots=True)
class ModelDraft:
    """One model call, however many spans tell of it."""

    seen: Observation
    nodes: list[SpanNode]  # innermost first
    order: float
    lost: bool = False  # its span never came; it borrows the place of the call that shows it
    hidden: bool = False  # an earlier call of a tool loop that has one span, which is the last call's
    interval: tuple[int, int] | None = None  # its own start and end within such a span
    results_from_spans: bool = False  # the newest results in its messages are what tool spans hold
    previous: ModelDraft | None = None  # the last answered call of its conversation, which may be another agent's
    followers: list[ModelDraft] = field(default_factory=list)  # the calls that go on from it: one, unless some failed
    uses: list[ToolDraft] = field(default_factory=list)
    messages: tuple[Message, ...] = ()
    request: Request = field(default_factory=Request)
    route: Route = field(default_factory=Route)
    lacks: list[Fact] = field(default_factory=list)
    gaps: list[PendingGap] = field(default_factory=list)
    _asks: tuple[Message | None, tuple[ToolCall, ...]] = (None, ())  # every pass asks, and few change the reply

    @property
    def node(self) -> SpanNode:
        """The span that decides which agent or tool the call belongs to."""
        for node in reversed(self.nodes):
            if node.agent or node.tool:
                return node
        return self.nodes[-1]

    @property
    def start_ns(self) -> int:
        return self.interval[0] if self.interval else self.nodes[0].span.start_ns

    @property
    def end_ns(self) -> int:
        if self.interval:
            return self.interval[1]
        return self.start_ns if self.lost else self.nodes[0].span.end_ns

    @property
    def failed(self) -> bool:
        return self.seen.error is not None

    @property
    def asks(self) -> tuple[ToolCall, ...]:
        reply = self.seen.reply
        if reply is not self._asks[0]:
            self._asks = reply, reply.tool_calls if reply else ()
        return self._asks[1]

    @property
    def agent_name(self) -> str | None:
        agent = self.node.agent
        return (agent.seen.name or agent.span.name) if agent else self.seen.agent_name


@dataclass(eq=False, slots=True)
class RunDraft:
    """One agent's model calls from an input to an answer."""

    node: SpanNode  # its first model call's; for a run without any, that of the span around it
    calls: list[ModelDraft] = field(default_factory=list)
    agent: SpanNode | None = None  # its own agent span
    shares_agent: bool = False  # other runs lie under the same agent span
    handoff_from: RunDraft | None = None  # the run that handed over to it
    handoff_to: RunDraft | None = None
    host: ToolDraft | None = None  # the tool call that ran it
    aside: bool = False
    given_up: bool = False  # it failed, and a later run began the same task again
    opening: list[ToolDraft] = field(default_factory=list)  # tools that the program ran before the first model call
    checks: list[SpanNode] = field(default_factory=list)
    outcome: RunOutcome = "answered"
    resumed: bool = False
    output: str | None = None
    error: str | None = None
    output_tools: tuple[str, ...] = ()
    gaps: list[PendingGap] = field(default_factory=list)

    @property
    def order(self) -> float:
        return self.calls[0].order if self.calls else self.node.order

    @property
    def start_ns(self) -> int:
        return self.calls[0].start_ns if self.calls else self.node.span.start_ns

    @property
    def end_ns(self) -> int:
        return self.calls[-1].end_ns if self.calls else self.node.span.end_ns

    @property
    def enclosing_span(self) -> SpanNode | None:
        """The span whose status and output are this run's, if there is one."""
        top = self.node.top
        return self.agent or (top if top and not self._is_fragment(top) else None) or self.node.tool

    def _is_fragment(self, top: SpanNode) -> bool:
        """Whether the span is only a part of the run, such as a graph's node, left over when the root was lost."""
        if top.span.parent_id is None or top.seen.kind == "agent" or not self.calls:
            return False
        if len(self.calls) > 1:
            return top.model_calls < len(self.calls)
        ran_a_tool = any(use.node and use.node.top is top for use in self.calls[0].uses)
        return bool(self.calls[0].asks) and top.seen.kind is not None and not ran_a_tool

    @property
    def uses_tools(self) -> bool:
        return any(call.asks or call.seen.tools for call in self.calls)
