"""MLflow: a trace from `Trace.to_json()`, `mlflow traces get` or the REST API, in the schema of MLflow 2 or 3.

The result is what MLflow's own OTLP export holds, where every attribute's value is JSON text.
"""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterator

from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.otlp.values import decode_value
from spanreplay.receiver.files.formats import plain
from spanreplay.receiver.files.formats.plain import RawObject

_KEPT_METADATA = {"mlflow.trace.session": "session.id", "mlflow.trace.user": "user.id"}


def matches(value: RawObject) -> bool:
    if value.keys() & {"info", "trace_info"}:
        return bool(_spans_of(value))
    spans = _spans_of(value) or [value]
    return "mlflow.traceRequestId" in plain.object_in(spans[0].get("attributes")) and not value.keys() & {
        "resource",
        "trace",
    }


def decode(value: RawObject) -> Iterator[Batch]:
    info = plain.object_in(value.get("info") or value.get("trace_info"))
    spans = [_span(span, info) for span in _spans_of(value) or [value]]
    batch = plain.batch_of(TRACES, spans, scope={"name": "mlflow"})
    # Only now, since the REST API's typed values are easiest to read once they are protobuf.
    for records in TRACES.record_lists(batch.request):
        for pair in (pair for span in records for pair in span.attributes):
            if "trace_info" in value and pair.key not in _KEPT_METADATA.values():
                _write_as_json(pair)
    yield batch


def _spans_of(trace: RawObject) -> list[RawObject]:
    return plain.objects_in(trace.get("spans") or plain.object_in(trace.get("data")).get("spans"))


def _span(span: RawObject, info: RawObject) -> RawObject:
    ids = plain.object_in(span.get("context")) or span
    parent_id = span.get("parent_span_id") or span.get("parent_id")
    status = plain.object_in(span.get("status"))
    attributes = _attributes(span)
    if not parent_id:
        attributes += plain.span_attributes(_trace_attributes(span, info))
    events = [
        {
            "name": event.get("name"),
            "timeUnixNano": plain.nanoseconds(event.get("time_unix_nano") or event.get("timestamp")),
            "attributes": _attributes(event),
        }
        for event in plain.objects_in(span.get("events"))
    ]
    for assessment in plain.objects_in(info.get("assessments")):
        scored = assessment.get("span_id")
        is_mine = _id(scored, 8) == _id(ids.get("span_id"), 8) if scored else not parent_id
        if is_mine and "feedback" in assessment and assessment.get("valid") is not False:
            events.append(_evaluation(assessment))
    return {
        "traceId": _id(ids.get("trace_id"), 16),
        "spanId": _id(ids.get("span_id"), 8),
        "parentSpanId": _id(parent_id, 8),
        "name": span.get("name"),
        "kind": span.get("kind"),
        "startTimeUnixNano": plain.nanoseconds(span.get("start_time_unix_nano") or span.get("start_time")),
        "endTimeUnixNano": plain.nanoseconds(span.get("end_time_unix_nano") or span.get("end_time")),
        "status": status or {"code": span.get("status_code"), "message": span.get("status_message")},
        "attributes": attributes,
        "events": events,
    }


def _attributes(holder: RawObject) -> list[RawObject]:
    attributes = holder.get("attributes")
    return list(attributes) if isinstance(attributes, list) else plain.span_attributes(plain.object_in(attributes))


def _trace_attributes(root: RawObject, info: RawObject) -> RawObject:
    metadata = plain.object_in(info.get("trace_metadata") or info.get("request_metadata"))
    facts = plain.object_in(info.get("tags")) | metadata
    own = {pair.get("key") for pair in plain.objects_in(_attributes(root))}
    named = {_KEPT_METADATA.get(key, key): value for key, value in facts.items()}
    return {key: value for key, value in named.items() if not key.startswith("mlflow.") and key not in own}


def _evaluation(assessment: RawObject) -> RawObject:
    value = plain.object_in(assessment["feedback"]).get("value")
    name, rationale = assessment.get("assessment_name"), assessment.get("rationale")
    return plain.evaluation_event(name, value, None, rationale, assessment.get("create_time"))


def _id(value: object, size: int) -> str | None:
    """Base64, hex, or hex behind `tr-` or a location."""
    if not isinstance(value, str) or not value.endswith("="):
        return plain.hex_id(value and str(value).rpartition("/")[2].removeprefix("tr-"), size)
    try:
        return b64decode(value).hex()
    except ValueError:
        return plain.hex_id(value, size)


def _write_as_json(pair: KeyValue) -> None:
    value = decode_value(pair.value)
    if pair.key.startswith("mlflow.") or isinstance(value, dict | list):
        pair.value.string_value = json.dumps(value, ensure_ascii=False, default=repr)
