"""Jaeger's JSON, from its query API or the UI's download. Jaeger keeps as tags what OTLP has fields for."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Context, Decimal, localcontext
from typing import Any

from msgspec import Struct, ValidationError, convert, field

from spanreplay.otlp.json_codec import from_document
from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.receiver.files.formats.plain import any_value

_TYPED = {"int64": "intValue", "float64": "doubleValue", "bool": "boolValue", "binary": "bytesValue"}
_FIELD_TAGS = frozenset(
    {"otel.scope.name", "otel.scope.version", "otel.library.name", "otel.library.version", "span.kind"}
    | {"otel.status_code", "otel.status_description", "error", "w3c.tracestate"}
    | {"otel.dropped_attributes_count", "otel.dropped_events_count", "otel.dropped_links_count"}
)


class _Tag(Struct):
    key: str
    type: str = ""
    value: Any = None


class _Process(Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] | None = None


class _JaegerLog(Struct):
    timestamp: Decimal | None = None
    fields: list[_Tag] | None = None


class _JaegerReference(Struct):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    ref_type: str = field(name="refType", default="CHILD_OF")


class _JaegerSpan(Struct, rename="camel"):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    parent_span_id: str | None = field(name="parentSpanID", default=None)
    process_id: str = field(name="processID", default="")
    process: _Process | None = None
    operation_name: str | None = None
    references: list[_JaegerReference] | None = None
    start_time: Decimal | None = None  # microseconds, like the duration
    duration: Decimal | None = None
    tags: list[_Tag] | None = None
    logs: list[_JaegerLog] | None = None


class _JaegerTrace(Struct):
    spans: list[Any]
    processes: dict[str, _Process] | None = None


def matches(value: dict[str, Any]) -> bool:
    return "spans" in value and ("processes" in value or "traceID" in value)


def decode(value: dict[str, Any]) -> Iterator[Batch]:
    trace = convert(value, _JaegerTrace)
    groups: dict[str, dict[str, Any]] = {}
    faults = []
    for raw in trace.spans:
        try:
            span = convert(raw, _JaegerSpan, strict=False)
        except (ValidationError, UnicodeError) as error:
            faults.append(str(error))
            continue
        process = span.process or (trace.processes or {}).get(span.process_id) or _Process()
        key = repr(span.process) if span.process else span.process_id
        if key not in groups:
            service = [_Tag("service.name", value=process.service_name)] if process.service_name else []
            groups[key] = {"resource": {"attributes": _attributes(service + (process.tags or []))}, "scopeSpans": []}
        groups[key]["scopeSpans"].append(_scoped(span))
    batch = from_document(TRACES, {"resourceSpans": list(groups.values())})
    for fault in faults:
        batch.reject(fault)
    yield batch


def _scoped(span: _JaegerSpan) -> dict[str, Any]:
    tags = span.tags or []
    facts = {tag.key: str(tag.value) for tag in tags if tag.key in _FIELD_TAGS}
    references = span.references or []
    parent = next((to for to in references if to.ref_type == "CHILD_OF" and to.trace_id == span.trace_id), None)
    parent_id = parent.span_id if parent else span.parent_span_id
    failed = facts.get("error", "").lower() == "true"
    record = _ids(span) | {
        "parentSpanId": parent_id and parent_id.zfill(16),
        "traceState": facts.get("w3c.tracestate"),
        "name": span.operation_name,
        "kind": facts.get("span.kind", "internal"),
        "startTimeUnixNano": _nanoseconds(span.start_time),
        "endTimeUnixNano": _nanoseconds(span.start_time, span.duration),
        "attributes": _attributes([tag for tag in tags if tag.key not in _FIELD_TAGS]),
        "events": [_event(log) for log in span.logs or ()],
        "links": [_ids(to) for to in references if to is not parent],
        "status": {
            "code": "ERROR" if failed else facts.get("otel.status_code"),
            "message": facts.get("otel.status_description"),
        },
    }
    record |= {key.removeprefix("otel."): count for key, count in facts.items() if key.endswith("_count")}
    scope = {key: facts.get(f"otel.scope.{key}") or facts.get(f"otel.library.{key}") for key in ("name", "version")}
    return {"scope": scope, "spans": [record]}


def _ids(holder: _JaegerSpan | _JaegerReference) -> dict[str, Any]:
    """Jaeger leaves out leading zeros."""
    return {"traceId": holder.trace_id.zfill(32), "spanId": holder.span_id.zfill(16)}


def _nanoseconds(*microseconds: Decimal | None) -> Decimal:
    with localcontext(Context(traps=[])):  # what is no time is refused with the span's other fields
        return (sum(filter(None, microseconds), Decimal(0)) * 1000).to_integral_value()


def _event(log: _JaegerLog) -> dict[str, Any]:
    tags = log.fields or []
    name = next((tag for tag in tags if tag.key == "event"), None)
    return {
        "name": str(name.value) if name else "",
        "timeUnixNano": _nanoseconds(log.timestamp),
        "attributes": _attributes([tag for tag in tags if tag is not name]),
    }


def _attributes(tags: list[_Tag]) -> list[dict[str, Any]]:
    return [
        {"key": tag.key, "value": {_TYPED[tag.type]: tag.value} if tag.type in _TYPED else any_value(tag.value)}
        for tag in tags
    ]
