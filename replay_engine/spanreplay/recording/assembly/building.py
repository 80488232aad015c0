"""Turn draft runs into numbered steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

from spanreplay.messages import Message, Response
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.messages.shapes import wire
from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft, ToolDraft
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.blueprint import Blueprint, GuardrailSpec
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.fragments import enveloped_result
from spanreplay.recording.steps import AgentStep, GuardrailStep, ModelStep, Step, ToolStep
from spanreplay.recording.tree import Node, numbered, walk

LocatedGap = tuple[PendingGap, int, Sequence[SpanNode]]  # with its step, and the spans that fell short


class _Timing(TypedDict, total=False):
    span_id: str | None
    start_ns: int
    end_ns: int


def build_steps(outermost: Sequence[RunDraft]) -> tuple[tuple[Step, ...], list[LocatedGap]]:
    builder = _Builder()
    roots = builder.build(outermost)
    located = [
        (pending, index, nodes)
        for index, (step_node, _) in enumerate(walk(roots))
        for pending, nodes in builder.pending.get(step_node, ())
    ]
    return numbered(roots), located


class _Builder:
    def __init__(self) -> None:
        self.pending: dict[Node, list[tuple[PendingGap, Sequence[SpanNode]]]] = {}
        self._waiting: list[
            tuple[Sequence[RunDraft], list[Node]]
        ] = []  # no recursion, since sub-agents nest without end
        self._handoffs: dict[RunDraft | None, Node] = {}

    def build(self, outermost: Sequence[RunDraft]) -> list[Node]:
        roots: list[Node] = []
        self._waiting.append((outermost, roots))
        while self._waiting:
            runs, siblings = self._waiting.pop()
            siblings += map(self._agent, runs)
        return roots

    def _step_node(self, step: Step, gaps: list[PendingGap], nodes: Sequence[SpanNode]) -> Node:
        step_node = Node(step)
        if gaps:
            self.pending[step_node] = [(pending, nodes) for pending in dict.fromkeys(gaps)]
        return step_node

    def _agent(self, run: RunDraft) -> Node:
        step_node = self._step_node(_agent_step(run), run.gaps, [run.node])
        step_node.handoff_from = self._handoffs.get(run.handoff_from)
        step_node.children += _checks(check for check in run.checks if check.seen.stage == "input")
        step_node.children += self._tools(run, run.opening, None)
        for call in run.calls:
            step_node.children.append(self._step_node(_model_step(call), call.gaps, call.nodes))
            step_node.children += self._tools(run, call.uses, call)
        step_node.children += _checks(check for check in run.checks if check.seen.stage != "input")
        return step_node

    def _tools(self, run: RunDraft, uses: Sequence[ToolDraft], call: ModelDraft | None) -> Iterator[Node]:
        for use in uses:
            step_node = self._step_node(_tool_step(use, call), use.gaps, call.nodes if call else [run.node])
            if use.subagents:
                self._waiting.append((use.subagents, step_node.children))
            if use.handoff:
                self._handoffs[run] = step_node
            if not use.checks:
                yield step_node
                continue
            yield from _checks(check for check in use.checks if check.seen.stage == "tool_call")
            yield step_node
            yield from _checks(check for check in use.checks if check.seen.stage != "tool_call")


def _timing(node: SpanNode) -> _Timing:
    return {"span_id": node.span.span_id, "start_ns": node.span.start_ns, "end_ns": node.span.end_ns}


def _agent_step(run: RunDraft) -> AgentStep:
    name = _agent_name(run)
    own = run.agent if not run.shares_agent else None
    if own is None and run.node.top and run.node.top.model_calls == len(run.calls):
        own = run.node.top
    ends = [use.node.span.end_ns for call in run.calls[-1:] for use in call.uses if use.node]
    timing = _timing(own) if own else _Timing(start_ns=run.start_ns, end_ns=max([run.end_ns, *ends]))
    given = run.agent.payload.given if run.agent and not (run.calls and run.calls[0].messages) else ()
    return AgentStep(
        name=name,
        blueprint=_blueprint(run, name),
        messages=(run.calls[0].messages if run.calls else ()) or given,
        output=run.output,
        outcome=run.outcome,
        error=run.error,
        aside=run.aside,
        resumed=run.resumed,
        **timing,
    )


def _agent_name(run: RunDraft) -> str:
    """Return the agent's own name, or else that of the tool that ran it, or else the service's."""
    agent, top = run.agent, run.node.top
    service = run.node.span.resource.get("service.name")
    names = (
        agent and agent.seen.name,
        run.calls and (agent or not run.node.agent) and run.calls[0].seen.agent_name,
        agent and agent.span.name,
        run.host and run.host.call.name,
        run.aside and "helper",
        top and top.seen.kind and (top.seen.name or top.span.name),
        isinstance(service, str) and not service.startswith("unknown_service") and service,
        top and top.span.name,
    )
    return next((name for name in names if name and isinstance(name, str)), "agent")


def names_its_agent(run: RunDraft) -> bool:
    """Whether the agent's name is reliable. It is not if it is a fallback and the parent span never arrived."""
    if run.agent or (run.calls and run.calls[0].seen.agent_name):
        return True
    return (run.node.top or run.node).span.parent_id is None or run.enclosing_span is not None


def _blueprint(run: RunDraft, name: str) -> Blueprint:
    guardrails = _guardrails(run)
    if not run.calls:
        told = run.node.seen
        return Blueprint(name=name, model=told.model, system=told.system, tools=told.tools or (), guardrails=guardrails)
    first = run.calls[0]
    request = first.request
    served = (call.seen.served_model for call in run.calls if call.request.model == request.model and not call.failed)
    return Blueprint(
        name=name,
        route=first.route,
        model=request.model,
        served_model=next(filter(None, served), None),
        system=request.system,
        system_role=request.system_role,
        parameters=request.parameters,
        tools=request.tools,
        output_format=request.output_format,
        output_tools=run.output_tools,
        extras=request.extras,
        guardrails=guardrails,
    )


def _guardrails(run: RunDraft) -> tuple[GuardrailSpec, ...]:
    """Return the guardrails that the agent declares, and any other that ran, as kind `code`."""
    specs = {(spec.name, spec.stage): spec for spec in (run.agent and run.agent.seen.guardrails) or ()}
    for check in (*run.checks, *(check for call in run.calls for use in call.uses for check in use.checks)):
        step = _guardrail_step(check)
        blocking = step.passed is not False or run.outcome == "failed"
        spec = GuardrailSpec(name=step.name, stage=step.stage, kind="code", blocking=blocking)
        specs.setdefault((step.name, step.stage), spec)
    return tuple(specs.values())


def _model_step(call: ModelDraft) -> ModelStep:
    seen = call.seen
    response = Response(
        message=seen.reply or Message("assistant"),
        model=seen.served_model,
        id=seen.response_id,
        finish_reason="tool_call" if call.asks and seen.finish_reason in (None, "stop") else seen.finish_reason,
        usage=seen.usage,
    )
    return ModelStep(
        name=call.request.model or "model",
        route=call.route,
        request=call.request,
        response=None if call.failed else response,
        error=seen.error,
        status=_http_status(call) if call.failed else None,
        lacks=tuple(dict.fromkeys(call.lacks)),
        span_id=None if call.lost or call.hidden else call.nodes[0].span.span_id,
        start_ns=call.start_ns,
        end_ns=call.end_ns,
    )


def _http_status(call: ModelDraft) -> int | None:
    """Return a failed call's HTTP status, preferring the last HTTP span beneath it to the error's type."""
    requests = (child.seen.http_status for child in reversed(call.nodes[0].children) if child.seen.kind is None)
    return next(filter(None, requests), call.seen.http_status)


def _tool_step(use: ToolDraft, call: ModelDraft | None) -> ToolStep:
    seen = use.node.seen if use.node else None
    result = use.result.content if use.result else None
    # Without a span of its own, a tool ran somewhere between the reply and the next request.
    start_ns = call.end_ns if call else 0
    end_ns = max(start_ns, call.followers[0].start_ns) if call and call.followers else start_ns
    return ToolStep(
        name=use.call.name,
        call_id=use.call.id if use.asked else None,
        arguments=use.call.arguments,
        result=result,
        result_media=use.result.media if use.result else (),
        result_seen=use.result_seen,
        raw_result=_raw_result(seen, result) if seen and seen.holds("result") and use.raw_result_known else None,
        error=use.error,
        error_type=seen.error_type if seen and seen.error is not None else None,
        handoff=use.handoff,
        waiting=use.waiting,
        resumes=use.resumes,
        replay_class=seen.replay_class if seen else None,
        **(_timing(use.node) if use.node else _Timing(start_ns=start_ns, end_ns=end_ns)),
    )


def _raw_result(seen: Observation, shown: str | None) -> str | None:
    """What the tool returned, if that is not the text that the model was shown, bare or in JSON's quotes."""
    raw = seen.result or ""
    if raw == shown or (raw.startswith('"') and parse_or_text(raw) == shown):
        return None
    # An envelope with a `state` is the framework's own; the tool returned the text in it.
    envelope = wire.section(parse_or_text(raw)) if '"state"' in raw else {}
    inner = enveloped_result(envelope) if "state" in envelope else None
    return None if inner and inner.content == shown else raw


def _checks(nodes: Iterable[SpanNode]) -> list[Node]:
    return [Node(_guardrail_step(node)) for node in nodes]


def _guardrail_step(node: SpanNode) -> GuardrailStep:
    seen = node.seen
    passed = seen.error is None if seen.passed is None else seen.passed
    return GuardrailStep(
        name=seen.name or node.span.name,
        stage=seen.stage or ("tool_result" if node.tool and not node.agent else "input"),
        passed=passed,
        reason=None if passed else seen.error,
        **_timing(node),
    )
