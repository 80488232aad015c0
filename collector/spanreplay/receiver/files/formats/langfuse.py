"""Langfuse: a trace's download or API reply, and observations from the API, a table's export or blob storage.

An observation that came in over OTLP keeps the span's attributes in its metadata, less the messages, which Langfuse
moved to `input` and `output`. Those are put back where their convention has them, so that its own reader finds them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.receiver.files.formats import plain
from spanreplay.receiver.files.formats.plain import RawObject

_OWN = "langfuse.observation."
_OTEL_METADATA = ("attributes", "resourceAttributes", "scope")
# By an attribute that marks a convention: its keys for the input and the output.
_CONTENT_KEYS = {
    "openinference.span.kind": ("input.value", "output.value"),
    "langsmith.span.kind": ("gen_ai.prompt", "gen_ai.completion"),
    "mlflow.spanType": ("mlflow.spanInputs", "mlflow.spanOutputs"),
    "ai.toolCall.name": ("ai.toolCall.args", "ai.toolCall.result"),
    "traceloop.span.kind": ("traceloop.entity.input", "traceloop.entity.output"),
    "gen_ai.tool.name": ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
    "gcp.vertex.agent.invocation_id": ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
}
# Langfuse writes every attribute as text. Under these keys, one that reads as a number or a list was that.
_TYPED_KEYS = re.compile(r"(gen_ai|ai|llm|http)\.(usage|request|settings|token_count|response\.(finish|status)).*")
_TYPED_TEXT = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?|true|false")
_NO_CONTENT = "some observations were exported without input and output, so they will not replay; ask for fields=io too"


def matches(value: RawObject) -> bool:
    fields = _fields(value)
    if "observations" in fields or "trace" in fields:
        return any(_is_observation(_fields(each)) for each in _observations(value))
    return _is_observation(fields)


def decode(value: RawObject) -> Iterator[Batch]:
    document = _fields(value)
    if _is_observation(document):
        trace: RawObject = {}
        observations, scores = [document], []
    else:
        trace = _fields(document.get("trace")) or document
        observations = [_fields(each) for each in _observations(value)]
        scores = [_fields(score) for score in plain.objects_in(document.get("scores") or trace.get("scores"))]
    for observation in _with_root(trace, observations):
        metadata = plain.object_in(observation.get("metadata"))
        span = _span(trace, observation, metadata) | {"events": _evaluations(observation, scores)}
        batch = plain.batch_of(TRACES, [span], _part(metadata, "resourceAttributes"), _part(metadata, "scope"))
        if observation.get("type") == "GENERATION" and not observation.keys() & {"input", "output"}:
            batch.warn(_NO_CONTENT)
        yield batch


def _fields(value: object) -> RawObject:
    """The API writes `traceId`, and the SDK's models and blob storage `trace_id`. Here both are `traceid`."""
    return {key.replace("_", "").lower(): field for key, field in plain.object_in(value).items()}


def _is_observation(fields: RawObject) -> bool:
    has_place = fields.keys() & {"parentobservationid", "traceid"}
    return bool({"id", "type", "starttime"} <= fields.keys() and has_place and "runtype" not in fields)


def _observations(value: RawObject) -> list[RawObject]:
    """A download may list them twice, and the outer list is then the one that has their content."""
    inner = plain.objects_in(plain.object_in(value.get("trace")).get("observations"))
    merged: dict[str, RawObject] = {}
    listed = [*inner, *plain.objects_in(value.get("observations"))]
    for each in listed:  # grows on the way
        listed += plain.objects_in(each.get("children"))
        known = merged.setdefault(str(each.get("id")), {})
        known |= {key: field for key, field in each.items() if field is not None or key not in known}
    return list(merged.values())


def _with_root(trace: RawObject, observations: list[RawObject]) -> list[RawObject]:
    """Before OpenTelemetry, the trace itself was its observations' parent, and held the run's input and output."""
    tops = [each for each in observations if not each.get("parentobservationid")]
    if len(tops) < 2 or not trace.get("id"):
        return observations
    root = {key: trace.get(key) for key in ("name", "input", "output")} | {"id": f"t-{trace['id']}", "type": "SPAN"}
    root["starttime"] = min((each.get("starttime") for each in observations), key=plain.nanoseconds)
    root["endtime"] = max(
        (each.get("endtime") or each.get("starttime") for each in observations), key=plain.nanoseconds
    )
    return [
        root,
        *(each | {"parentobservationid": each.get("parentobservationid") or root["id"]} for each in observations),
    ]


def _span(trace: RawObject, observation: RawObject, metadata: RawObject) -> RawObject:
    trace_id, parent_id = observation.get("traceid") or trace.get("id"), observation.get("parentobservationid")
    attributes = {key: _typed(key, value) for key, value in _part(metadata, "attributes").items()}
    attributes = _own_attributes(observation, metadata) | _content(observation, attributes) | attributes
    attributes.setdefault("session.id", observation.get("sessionid") or trace.get("sessionid") or None)
    attributes.setdefault("user.id", observation.get("userid") or trace.get("userid") or None)
    if not parent_id:
        facts = {
            "id": trace_id,
            "name": trace.get("name") or observation.get("tracename") or None,
            "tags": trace.get("tags") or observation.get("tags") or None,
            **plain.prefixed("metadata.", _users_part(plain.object_in(trace.get("metadata")))),
        }
        attributes |= plain.prefixed("langfuse.trace.", facts)
    failed = observation.get("level") == "ERROR"
    is_moment = observation.get("type") == "EVENT"
    return {
        "traceId": plain.hex_id(trace_id, 16),
        "spanId": plain.hex_id(observation.get("id"), 8),
        "parentSpanId": plain.hex_id(parent_id, 8),
        "name": observation.get("name"),
        "startTimeUnixNano": plain.nanoseconds(observation.get("starttime")),
        "endTimeUnixNano": plain.nanoseconds(observation.get("starttime" if is_moment else "endtime")),
        "status": {"code": "ERROR", "message": observation.get("statusmessage")} if failed else None,
        "attributes": plain.span_attributes(attributes),
    }


def _part(metadata: RawObject, name: str) -> RawObject:
    """One of the parts that OTLP adds to the metadata, which newer versions flatten."""
    return plain.object_in(metadata.get(name)) | plain.under(f"{name}.", metadata)


def _users_part(metadata: RawObject) -> RawObject:
    return {key: value for key, value in metadata.items() if key.partition(".")[0] not in _OTEL_METADATA}


def _typed(key: str, value: object) -> object:
    if not (isinstance(value, str) and _TYPED_KEYS.fullmatch(key)):
        return value
    return json.loads(value) if _TYPED_TEXT.fullmatch(value) else plain.decoded(value)


def _own_attributes(observation: RawObject, metadata: RawObject) -> RawObject:
    """What the Langfuse SDK would have written on the span."""
    facts = {
        "id": observation.get("id"),
        "type": str(observation.get("type")).lower(),
        "level": observation.get("level"),
        "status_message": observation.get("statusmessage") or None,
        "model.name": observation.get("model") or observation.get("providedmodelname") or None,
        "model.parameters": plain.object_in(observation.get("modelparameters")) or None,
        "usage_details": _usage(observation) or None,
        **plain.prefixed("metadata.", _users_part(metadata)),
    }
    return plain.prefixed(_OWN, facts)


def _usage(observation: RawObject) -> RawObject:
    if details := plain.object_in(observation.get("usagedetails")):
        return details
    usage = plain.object_in(observation.get("usage"))
    if (usage.get("unit") or "TOKENS") != "TOKENS":
        return {}
    counts = {
        "input": usage.get("input")
        or usage.get("promptTokens")
        or observation.get("inputusage")
        or observation.get("prompttokens"),
        "output": usage.get("output")
        or usage.get("completionTokens")
        or observation.get("outputusage")
        or observation.get("completiontokens"),
    }
    return {name: count for name, count in counts.items() if count}


def _content(observation: RawObject, attributes: RawObject) -> RawObject:
    given, returned = _text(observation.get("input")), _text(observation.get("output"))
    turns = plain.objects_in(given)
    first = turns[-1] if turns else {}
    if first.keys() == {"message"}:  # OpenInference's indexed attributes, nested
        return _indexed("llm.input_messages", given) | _indexed("llm.output_messages", returned)
    if "event.name" in first:  # Pydantic AI's first format
        return {"events": [*turns, *filter(None, [plain.object_in(returned)])]}
    if "ai.operationId" in attributes and "ai.toolCall.name" not in attributes:
        return {"ai.prompt.messages" if turns else "ai.prompt": given} | _vercel_reply(returned)
    keys = next((keys for marker, keys in _CONTENT_KEYS.items() if marker in attributes), None)
    if "parts" in first and attributes:
        keys = "gen_ai.input.messages", "gen_ai.output.messages"
    return dict(zip(keys or (f"{_OWN}input", f"{_OWN}output"), (given, returned), strict=True))


def _text(value: object) -> str | None:
    """The download writes a text as JSON once more, and some exports write nothing as an empty text."""
    if isinstance(value, str) and len(value) > 1 and value[0] == value[-1] == '"':
        unquoted = plain.decoded(f"[{value}]")
        value = unquoted[0] if isinstance(unquoted, list) and len(unquoted) == 1 else value
    return plain.json_text(value) or None


def _indexed(prefix: str, messages: str | None) -> RawObject:
    return plain.flattened(prefix, plain.objects_in(messages) or None)


def _vercel_reply(returned: str | None) -> RawObject:
    """Langfuse keeps the text, or the tool calls, or a message that it makes of both."""
    message = plain.object_in(returned)
    if message.keys() == {"role", "content", "tool_calls"}:
        return {"ai.response.text": message["content"], "ai.response.toolCalls": message["tool_calls"]}
    is_calls = any("toolName" in item for item in plain.objects_in(returned))
    return {"ai.response.toolCalls" if is_calls else "ai.response.text": returned}


def _evaluations(observation: RawObject, scores: list[RawObject]) -> list[RawObject]:
    """A score of the whole trace goes on its root."""
    mine = (observation.get("id"),) if observation.get("parentobservationid") else (observation.get("id"), None)
    return [
        plain.evaluation_event(
            score.get("name"),
            score.get("value"),
            score.get("stringvalue"),
            score.get("comment"),
            score.get("timestamp"),
        )
        for score in scores
        if (score.get("observationid") or None) in mine
    ]
