"""CloudWatch Logs, where AgentCore keeps traces: spans in `aws/spans`, and log records in the agent's own log group.

Each event is one span or log record, with OTLP's field names and plain attributes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from spanreplay.otlp.signals import LOGS, TRACES, Batch
from spanreplay.receiver.files.formats import plain
from spanreplay.receiver.files.formats.plain import RawObject

_STRUCTURED = re.compile(r"gen_ai\.(.*\.messages|system_instructions|tool\.(definitions|call\.(arguments|result)))")


def matches(value: RawObject) -> bool:
    if value.keys() & {"startTimeUnixNano", "start_time_unix_nano"}:
        return {"trace_id", "span_id"} <= plain.snake_keys(value).keys()
    return "body" in value and bool(value.keys() & {"timeUnixNano", "observedTimeUnixNano"})


def decode(value: RawObject) -> Iterator[Batch]:
    record = _with_typed_attributes(value)
    resource = plain.object_in(value.get("resource")).get("attributes")
    if value.keys() & {"startTimeUnixNano", "start_time_unix_nano"}:
        record.setdefault("name", value.get("span_name"))
        record.setdefault("status", {"code": value.get("status_code"), "message": value.get("status_message")})
        for name in ("events", "links"):
            record[name] = [_with_typed_attributes(each) for each in plain.objects_in(value.get(name))]
        yield plain.batch_of(TRACES, [record], resource, value.get("scope"))
    elif value.get("traceId"):  # the rest of the group is the program's own log
        yield plain.batch_of(LOGS, [record | {"body": plain.any_value(value["body"])}], resource, value.get("scope"))


def _with_typed_attributes(holder: RawObject) -> RawObject:
    attributes = dict(plain.object_in(holder.get("attributes")))
    if any(isinstance(attributes.get(namespace), dict) for namespace in ("gen_ai", "openinference")):
        # A query or a log shipper has nested the dotted keys.
        nested = (plain.flattened(key, value, _STRUCTURED) for key, value in attributes.items())
        attributes = {key: leaf for flat in nested for key, leaf in flat.items()}
    return holder | {"attributes": plain.key_values(attributes)}
