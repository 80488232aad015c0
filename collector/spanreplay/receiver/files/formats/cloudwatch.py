"""CloudWatch Logs, where AgentCore keeps traces: spans in `aws/spans`, and log records in the agent's own log group.

Each event is one span or log record, with OTLP's field names and plain attributes.
"""

from __future__ import annotations

from collections.abc import Iterator

from spanreplay.otlp.signals import LOGS, TRACES, Batch
from spanreplay.receiver.files.formats import plain
from spanreplay.receiver.files.formats.plain import RawObject


def matches(value: RawObject) -> bool:
    if "startTimeUnixNano" in value:
        return {"traceId", "spanId"} <= value.keys()
    return "body" in value and bool(value.keys() & {"timeUnixNano", "observedTimeUnixNano"})


def decode(value: RawObject) -> Iterator[Batch]:
    record = _with_typed_attributes(value)
    resource = plain.object_in(value.get("resource")).get("attributes")
    if "startTimeUnixNano" in value:
        for name in ("events", "links"):
            record[name] = [_with_typed_attributes(each) for each in plain.objects_in(value.get(name))]
        yield plain.batch_of(TRACES, [record], resource, value.get("scope"))
    elif value.get("traceId"):  # the rest of the group is the program's own log
        yield plain.batch_of(LOGS, [record | {"body": plain.any_value(value["body"])}], resource, value.get("scope"))


def _with_typed_attributes(holder: RawObject) -> RawObject:
    return holder | {"attributes": plain.key_values(plain.object_in(holder.get("attributes")))}
