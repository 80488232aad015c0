"""What the Python SDK's `ConsoleSpanExporter` and `ConsoleLogRecordExporter` print."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct, convert

from spanreplay.otlp.json_codec import from_document
from spanreplay.otlp.signals import LOGS, TRACES, Batch
from spanreplay.receiver.files.formats.plain import any_value, key_values, nanoseconds

_PrintedAttributes = dict[str, Any] | None


class _PrintedResource(Struct, frozen=True):
    attributes: _PrintedAttributes = None
    schema_url: str | None = None


class _PrintedScope(_PrintedResource, frozen=True):
    name: str | None = None
    version: str | None = None


class _PrintedContext(Struct):
    trace_id: str
    span_id: str
    trace_state: str = ""


class _PrintedEvent(Struct):
    name: str
    timestamp: datetime | None = None
    attributes: _PrintedAttributes = None


class _PrintedLink(Struct):
    context: _PrintedContext
    attributes: _PrintedAttributes = None


class _PrintedStatus(Struct, frozen=True):
    status_code: str = "UNSET"
    description: str | None = None


class _PrintedSpan(Struct):
    name: str
    context: _PrintedContext
    kind: str = ""
    parent_id: str | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    status: _PrintedStatus = _PrintedStatus()
    attributes: _PrintedAttributes = None
    events: list[_PrintedEvent] | None = None
    links: list[_PrintedLink] | None = None
    resource: _PrintedResource = _PrintedResource()


class _PrintedLog(Struct):
    body: Any
    severity_number: int | str | None = None  # older SDKs print "<SeverityNumber.INFO: 9>"
    severity_text: str | None = None
    attributes: _PrintedAttributes = None
    dropped_attributes: int = 0
    timestamp: datetime | None = None
    observed_timestamp: datetime | None = None
    trace_id: str | None = None
    span_id: str | None = None
    trace_flags: int | None = None
    resource: _PrintedResource | str | None = None
    instrumentation_scope: _PrintedScope | None = None
    event_name: str | None = None


def matches(value: dict[str, Any]) -> bool:
    return _is_span(value) or {"body", "severity_number", "trace_id"} <= value.keys()


def decode(value: dict[str, Any]) -> Iterator[Batch]:
    yield _decode_span(value) if _is_span(value) else _decode_log(value)


def _is_span(value: dict[str, Any]) -> bool:
    return {"name", "context", "start_time"} <= value.keys()


def _decode_span(value: object) -> Batch:
    span = convert(value, _PrintedSpan)
    record = _ids(span.context) | {
        "parentSpanId": span.parent_id,
        "name": span.name,
        "kind": span.kind.removeprefix("SpanKind."),
        "startTimeUnixNano": nanoseconds(span.start_time),
        "endTimeUnixNano": nanoseconds(span.end_time),
        "status": {"code": span.status.status_code, "message": span.status.description},
        "attributes": key_values(span.attributes),
        "events": [
            {"name": e.name, "timeUnixNano": nanoseconds(e.timestamp), "attributes": key_values(e.attributes)}
            for e in span.events or ()
        ],
        "links": [_ids(link.context) | {"attributes": key_values(link.attributes)} for link in span.links or ()],
    }
    group = _group(span.resource) | {"scopeSpans": [{"spans": [record]}]}
    return from_document(TRACES, {"resourceSpans": [group]})


def _decode_log(value: object) -> Batch:
    log = convert(value, _PrintedLog)
    record = {
        "traceId": log.trace_id,
        "spanId": log.span_id,
        "flags": log.trace_flags,
        "eventName": log.event_name,
        "timeUnixNano": nanoseconds(log.timestamp),
        "observedTimeUnixNano": nanoseconds(log.observed_timestamp),
        "severityNumber": str(log.severity_number or 0).rpartition(" ")[2].rstrip(">"),
        "severityText": log.severity_text,
        "body": any_value(log.body),
        "attributes": key_values(log.attributes),
        "droppedAttributesCount": log.dropped_attributes,
    }
    scope = log.instrumentation_scope or _PrintedScope()
    scoped = {
        "scope": {"name": scope.name, "version": scope.version, "attributes": key_values(scope.attributes)},
        "schemaUrl": scope.schema_url,
        "logRecords": [record],
    }
    group = _group(log.resource if isinstance(log.resource, _PrintedResource) else _PrintedResource()) | {
        "scopeLogs": [scoped]
    }
    return from_document(LOGS, {"resourceLogs": [group]})


def _group(resource: _PrintedResource) -> dict[str, Any]:
    return {"resource": {"attributes": key_values(resource.attributes)}, "schemaUrl": resource.schema_url}


def _ids(context: _PrintedContext) -> dict[str, Any]:
    state = ",".join(map("=".join, re.findall(r"\{key=([^,]{1,256}), value=([^,=]{1,256})\}", context.trace_state)))
    return {"traceId": context.trace_id, "spanId": context.span_id, "traceState": state}
