"""The SDK's spans and log records as OTLP.

The result equals the stock encoder's, except where that one leaves out an attribute or fails a whole batch: over a
lone surrogate, an integer beyond 64 bits or a deeply nested value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, SeverityNumber
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanContext

from spanreplay.exporter.sdk_logs import ReadableLogRecord
from spanreplay.otlp.signals import LOGS, TRACES, Batch, Signal
from spanreplay.otlp.values import encodable, encode_attributes, encode_value

SdkRecord = TypeVar("SdkRecord", ReadableSpan, ReadableLogRecord)


def encode_spans(spans: Iterable[ReadableSpan]) -> Batch:
    return _grouped(TRACES, spans, _span)


def encode_logs(records: Iterable[ReadableLogRecord]) -> Batch:
    return _grouped(LOGS, records, _log_record)


def _grouped(signal: Signal, records: Iterable[SdkRecord], encode: Callable[[SdkRecord], object]) -> Batch:
    batch = Batch(signal, signal.request())
    groups: dict[int, Any] = {}  # by identity: hashing a resource writes it as JSON, which some values cannot be
    scopes: dict[tuple[int, int], Any] = {}
    for record in records:
        resource, scope = record.resource, record.instrumentation_scope
        if id(resource) not in groups:
            groups[id(resource)] = getattr(batch.request, signal.groups).add(**_resource(resource))
        if (key := (id(resource), id(scope))) not in scopes:
            scopes[key] = getattr(groups[id(resource)], signal.scopes).add(**_scope(scope))
        try:
            getattr(scopes[key], signal.records).append(encode(record))
        except (AttributeError, OverflowError, TypeError, ValueError) as error:  # the SDK checks few of its arguments
            batch.reject(str(error))
    return batch


def _resource(resource: Resource) -> dict[str, object]:
    return {
        "resource": {"attributes": encode_attributes(resource.attributes)},
        "schema_url": _text(resource.schema_url),
    }


def _scope(scope: InstrumentationScope | None) -> dict[str, object]:
    if scope is None:
        return {"scope": {}}
    attributes = encode_attributes(scope.attributes or {})
    return {
        "scope": {"name": _text(scope.name), "version": _text(scope.version), "attributes": attributes},
        "schema_url": _text(scope.schema_url),
    }


def _span(span: ReadableSpan) -> trace_pb2.Span:
    context = span.context or INVALID_SPAN_CONTEXT
    encoded = trace_pb2.Span(
        trace_id=context.trace_id.to_bytes(16),
        span_id=context.span_id.to_bytes(8),
        trace_state=context.trace_state.to_header() if context.trace_state else "",
        parent_span_id=span.parent.span_id.to_bytes(8) if span.parent else b"",
        flags=_flags(span.parent),
        name=_text(span.name),
        kind=trace_pb2.Span.SpanKind.Value(f"SPAN_KIND_{span.kind.name}"),
        start_time_unix_nano=int(span.start_time or 0),
        end_time_unix_nano=int(span.end_time or 0),
        attributes=encode_attributes(span.attributes or {}),
        status=trace_pb2.Status(
            code=trace_pb2.Status.StatusCode.Value(f"STATUS_CODE_{span.status.status_code.name}"),
            message=_text(span.status.description),
        ),
        dropped_attributes_count=span.dropped_attributes,
        dropped_events_count=span.dropped_events,
        dropped_links_count=span.dropped_links,
    )
    for event in span.events:
        encoded.events.add(
            name=_text(event.name),
            time_unix_nano=int(event.timestamp),
            attributes=encode_attributes(event.attributes or {}),
            dropped_attributes_count=event.dropped_attributes,
        )
    for link in span.links:
        encoded.links.add(
            trace_id=link.context.trace_id.to_bytes(16),
            span_id=link.context.span_id.to_bytes(8),
            flags=_flags(link.context),
            attributes=encode_attributes(link.attributes or {}),
            dropped_attributes_count=link.dropped_attributes,
        )
    return encoded


def _log_record(readable: ReadableLogRecord) -> LogRecord:
    record = readable.log_record
    return LogRecord(
        trace_id=record.trace_id.to_bytes(16) if record.trace_id else b"",
        span_id=record.span_id.to_bytes(8) if record.span_id else b"",
        flags=int(record.trace_flags or 0),
        time_unix_nano=int(record.timestamp or 0),
        observed_time_unix_nano=int(record.observed_timestamp or 0),
        severity_number=SeverityNumber.ValueType(record.severity_number.value if record.severity_number else 0),
        severity_text=_text(record.severity_text),
        event_name=_text(record.event_name),
        body=encode_value(record.body),
        attributes=encode_attributes(record.attributes or {}),
        dropped_attributes_count=readable.dropped_attributes,
    )


def _flags(context: SpanContext | None) -> int:
    remote = trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK if context and context.is_remote else 0
    return trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK | remote


def _text(value: object) -> str:
    return "" if value is None else encodable(str(value))
