"""MLflow: a trace from `Trace.to_json()`, `mlflow traces get` or the REST API, in the schema of MLflow 2 or 3.

MLflow keeps every attribute as JSON text. Its own stay so, as in its OTLP export, and the others get their values back.
"""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.otlp.values import decode_attributes, encode_attributes
from spanreplay.receiver.files.formats import plain
from spanreplay.receiver.files.formats.plain import RawObject

_KEPT_METADATA = {"mlflow.trace.session": "session.id", "mlflow.trace.user": "user.id"}
_INPUTS = "mlflow.spanInputs"
_OTHER_CONVENTIONS = {"openinference.span.kind", "traceloop.span.kind", "gen_ai.operation.name", "gen_ai.system"}
_COPIED = ("mlflow.spanType", _INPUTS, "mlflow.spanOutputs", "mlflow.chat.", "mlflow.llm.", "mlflow.message.")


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
    for group in getattr(batch.request, TRACES.groups):
        for span in (span for scoped in group.scope_spans for span in scoped.spans):
            attributes = _as_sent(decode_attributes(span.attributes), are_typed="trace_info" in value)
            if not span.parent_span_id and not group.resource.attributes and "service.name" in attributes:
                group.resource.attributes.extend(encode_attributes({"service.name": attributes["service.name"]}))
            del span.attributes[:]
            span.attributes.extend(encode_attributes(attributes))
    yield batch


def _as_sent(stored: RawObject, *, are_typed: bool) -> RawObject:
    """MLflow adds its own copy of a span in another convention, which says less than the original."""
    values = stored if are_typed else {key: _from_json(text) for key, text in stored.items()}
    others = {key: value for key, value in values.items() if not key.startswith("mlflow.")}
    inputs = plain.decoded(values.get(_INPUTS))
    has_own_inputs = inputs is not None and inputs not in map(plain.decoded, others.values())
    is_a_copy = bool(others.keys() & _OTHER_CONVENTIONS) and not has_own_inputs
    own = {
        key: json.dumps(value, ensure_ascii=False, default=repr) if are_typed else value
        for key, value in stored.items()
        if key not in others and not (is_a_copy and key.startswith(_COPIED))
    }
    return plain.as_sdk_values(others) | own


def _from_json(text: object) -> object:
    if isinstance(text, str):
        with suppress(ValueError):
            return json.loads(text)
    return text


def _spans_of(trace: RawObject) -> list[RawObject]:
    return plain.objects_in(trace.get("spans") or plain.object_in(trace.get("data")).get("spans"))


def _span(span: RawObject, info: RawObject) -> RawObject:
    ids = plain.object_in(span.get("context")) or span
    parent_id = span.get("parent_span_id") or span.get("parent_id")
    status = plain.object_in(span.get("status"))
    attributes = _attributes(span)
    if not parent_id:
        attributes += plain.span_attributes(
            _trace_attributes(span, info, quoted=not isinstance(span.get("attributes"), list))
        )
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


def _trace_attributes(root: RawObject, info: RawObject, *, quoted: bool) -> RawObject:
    """The trace's tags and metadata. `quoted` writes them as JSON, like the attributes that they join."""
    metadata = plain.object_in(info.get("trace_metadata") or info.get("request_metadata"))
    facts = plain.object_in(info.get("tags")) | metadata
    own = {pair.get("key") for pair in plain.objects_in(_attributes(root))}
    named = {_KEPT_METADATA.get(key, key): value for key, value in facts.items()}
    added = {key: value for key, value in named.items() if not key.startswith("mlflow.") and key not in own}
    return {key: json.dumps(value, default=str) for key, value in added.items()} if quoted else added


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
