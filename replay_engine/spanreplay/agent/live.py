"""The backend of a live run. It calls a real model and the tools' code, and writes a span for each step."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode, Tracer

from spanreplay.agent.guardrails import Guardrail
from spanreplay.agent.loop import Ending
from spanreplay.agent.tools import Tool, answered_call, failed_call
from spanreplay.errors import UsageError
from spanreplay.messages import Request, ToolCall, Usage
from spanreplay.otlp.values import encodable
from spanreplay.providers import Provider
from spanreplay.recording import AgentStep, Blueprint, GuardrailSpec, GuardrailStep, ModelStep, Route, ToolStep
from spanreplay.recording.native import attributes as native
from spanreplay.recording.native.attributes import POSITION_KEY

AnyStep = TypeVar("AnyStep", AgentStep, ModelStep, ToolStep, GuardrailStep)


@dataclass
class Traced(Generic[AnyStep]):
    """A step in progress. The span's attributes are written from `step` when the span ends."""

    step: AnyStep
    trace_id: str | None  # None where no tracer provider is set up
    placement: dict[str, int] = field(default_factory=dict)


@contextmanager
def traced(tracer: Tracer, step: AnyStep) -> Iterator[Traced[AnyStep]]:
    kind = SpanKind.CLIENT if isinstance(step, ModelStep) else SpanKind.INTERNAL
    span = tracer.start_span(native.span_name(step), kind=kind)
    current = Traced(step, f"{span.get_span_context().trace_id:032x}" if span.is_recording() else None)
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield current
        except BaseException as error:
            if current.step.error is None:
                current.step = replace(current.step, error=str(error) or type(error).__name__)
            raise
        finally:
            if span.is_recording():
                span.set_attributes({**native.span_attributes(current.step), **current.placement})
                if current.step.error is not None:
                    span.set_status(StatusCode.ERROR, encodable(current.step.error))


def route_of(provider: Provider) -> Route:
    return Route(provider=provider.name, api=provider.api, host=provider.host)


class LiveBackend:
    def __init__(
        self,
        blueprint: Blueprint,
        provider: Provider,
        tools: Mapping[str, Tool],
        guardrails: Sequence[Guardrail],
        tracer: Tracer,
        max_steps: int,
    ) -> None:
        self._blueprint = blueprint
        self._provider = provider
        self._tools = tools
        self._guardrails = guardrails
        self._tracer = tracer
        self._max_steps = max_steps
        self._model_calls = 0
        self.step_count = 0
        self.usage = Usage()
        self.notices: dict[str, None] = {}  # a set that keeps its order
        self.served_model: str | None = None

    def revise(self, request: Request) -> Request:
        return request

    async def ask(self, request: Request) -> ModelStep:
        self._model_calls += 1
        request, notes = self._provider.prepare(request)
        with self._step(ModelStep(name=request.model or "", route=route_of(self._provider), request=request)) as call:
            completion = await self._provider.complete(request)
            call.step = replace(call.step, request=completion.request, response=completion.response)
        self.notices |= dict.fromkeys((*notes, *completion.notes))
        self.usage += completion.response.usage or Usage()
        self.served_model = self.served_model or completion.response.model
        return call.step

    async def use_tools(self, calls: Sequence[ToolCall]) -> Sequence[ToolStep]:
        defined = {tool.name for tool in self._blueprint.tools}
        if uncoded := [call.name for call in calls if call.name in defined and call.name not in self._tools]:
            raise UsageError(
                f"The model called {uncoded[0]}, and this agent has only its definition. "
                "Supply the code with Agent.from_dict(data, tools=[...]) or replay.agent(tools=[...])."
            )
        return await asyncio.gather(*map(self._use_tool, calls))

    async def _use_tool(self, call: ToolCall) -> ToolStep:
        tool = self._tools.get(call.name)
        with self._step(answered_call(call, None)) as use:
            use.step = await tool.run(call) if tool else failed_call(call, f"there is no tool named {call.name}")
        return use.step

    async def check(self, guardrail: GuardrailSpec, text: str) -> GuardrailStep:
        own = next(candidate for candidate in self._guardrails if candidate.spec is guardrail)
        with self._step(GuardrailStep(name=guardrail.name, stage=guardrail.stage, passed=None)) as check:
            verdict = await own.judge(text)
            check.step = replace(verdict, passed=bool(verdict.passed))  # a check that broke lets nothing through
        return check.step

    def is_answer(self, call: ToolCall) -> bool:
        return call.name in self._blueprint.output_tools

    def settle(self, ending: Ending | None) -> Ending | None:
        if ending is None and self._model_calls >= self._max_steps:
            return Ending(
                "failed", error=f"No answer after {self._max_steps} model calls. Raise max_steps to allow more."
            )
        return ending

    @contextmanager
    def _step(self, step: AnyStep) -> Iterator[Traced[AnyStep]]:
        with traced(self._tracer, step) as current:
            current.placement[POSITION_KEY] = self.step_count
            self.step_count += 1
            yield current
