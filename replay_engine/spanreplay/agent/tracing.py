"""A live run's steps as OpenTelemetry spans."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode, Tracer

from spanreplay.otlp.values import encodable
from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, ToolStep
from spanreplay.recording.native import attributes as native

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
