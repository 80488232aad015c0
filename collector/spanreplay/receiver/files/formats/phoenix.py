"""Arize Phoenix: spans from its REST API and its download, and the rows of its client's data frame.

Phoenix takes the kind and the status out of a span's attributes, and nests the rest or parses the JSON among them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

from spanreplay.guard.literals import repr_as_json
from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.otlp.values import decode_attributes, encode_attributes
from spanreplay.receiver.files.formats import plain
from spanreplay.receiver.files.formats.plain import RawObject

# OpenInference writes each of these as one JSON text.
_JSON_KEY = re.compile(
    r"(metadata|(.*?\.)??((document|annotation)\.metadata|tool\.parameters|json_schema|prompt_template\.variables"
    r"|invocation_parameters))(?=\.|$)"
)
_KIND = "openinference.span.kind"
_GENAI_MARKS = {"gen_ai.operation.name", "gen_ai.system", "gen_ai.provider.name", "gen_ai.request.model"}
_COPIED = re.compile(
    rf"{_KIND}|(tool|output)\."
    r"|llm\.(invocation_parameters|model_name|provider|system|token_count|tools|(in|out)put_messages|finish_reason)\b"
)
_TEXT_COLUMNS = (".value", ".content", ".id", ".name")


def matches(value: RawObject) -> bool:
    if spans := _otlp_spans(value):
        return any(pair.get("key") == _KIND for pair in plain.objects_in(spans[0].get("attributes")))
    has_ids = value.keys() & {"context", "context.trace_id"} or value.keys() >= {"trace_id", "span_id", "start_time"}
    is_mlflows = "mlflow.traceRequestId" in plain.object_in(value.get("attributes")) and "span_kind" not in value
    # The console exporter's spans look alike, but have a `kind` of OpenTelemetry's and a `status` object.
    return bool(has_ids and value.keys() & {"span_kind", "spanKind", "status_code"}) and not is_mlflows


def decode(value: RawObject) -> Iterator[Batch]:
    if spans := _otlp_spans(value):
        yield _from_otlp(spans)
        return
    rows = [plain.snake_keys(value)]
    if isinstance(kinds := value.get("span_kind"), dict):  # a data frame written by column
        rows = [{name: plain.object_in(column).get(row) for name, column in value.items()} for row in kinds]
    yield plain.batch_of(TRACES, map(_span, rows))


def _otlp_spans(value: RawObject) -> list[RawObject]:
    """A span from /spans/otlpv1, or those of the OTLP download, which puts them under no resource and no scope."""
    if "start_time_unix_nano" in value:
        return [value]
    scopes = plain.objects_in(value.get("scope_spans"))
    if value.keys() == {"scope_spans"} and [scoped.keys() for scoped in scopes] == [{"spans"}]:
        return plain.objects_in(scopes[0]["spans"])
    return []


def _from_otlp(given: list[RawObject]) -> Batch:
    batch = plain.batch_of(TRACES, given)
    for spans in TRACES.record_lists(batch.request):
        for span in spans:
            attributes = _as_sent(decode_attributes(span.attributes))
            del span.attributes[:]
            span.attributes.extend(encode_attributes(plain.as_sdk_values(attributes)))
    return batch


def _as_sent(attributes: RawObject) -> RawObject:
    """Phoenix adds an OpenInference copy of a span in the GenAI conventions, which says less than the original."""
    flat = _flat(attributes)
    has_own_messages = "llm.input_messages.0.message.role" in flat and "gen_ai.input.messages" not in flat
    if "input.value" in flat or has_own_messages or not flat.keys() & _GENAI_MARKS:
        return flat
    return {key: value for key, value in flat.items() if not _COPIED.match(key)}


def _span(row: RawObject) -> RawObject:
    context = row | plain.snake_keys(plain.object_in(row.get("context"))) | plain.under("context.", row)
    columns = {key: _from_cell(key, cell) for key, cell in plain.under("attributes.", row).items()}
    attributes = plain.object_in(row.get("attributes")) | columns
    if (kind := _enum_name(row.get("span_kind") or row.get("kind"))) not in (None, "UNKNOWN", "INTERNAL"):
        attributes.setdefault(_KIND, kind)
    status = plain.object_in(row.get("status"))
    code = row.get("status_code") or status.get("status_code") or status.get("code")
    message = row.get("status_message") or status.get("description") or status.get("message")
    events = [
        {
            "name": event.get("name"),
            "timeUnixNano": plain.nanoseconds(event.get("timestamp")),
            "attributes": plain.span_attributes(_flat(plain.object_in(event.get("attributes")))),
        }
        for event in plain.objects_in(_from_cell("events", row.get("events")))
    ]
    return {
        "traceId": plain.hex_id(context.get("trace_id"), 16),
        "spanId": plain.hex_id(context.get("span_id"), 8),
        "parentSpanId": plain.hex_id(row.get("parent_id") or row.get("parent_span_id"), 8),
        "name": row.get("name"),
        "startTimeUnixNano": plain.nanoseconds(row.get("start_time")),
        "endTimeUnixNano": plain.nanoseconds(row.get("end_time")),
        "status": {"code": _enum_name(code), "message": message},
        "attributes": plain.span_attributes(_as_sent(attributes)),
        "events": events,
    }


def _enum_name(value: object) -> object:
    """Python prints an enum behind its class, as in `SpanKind.LLM`."""
    return value.rpartition(".")[2].upper() if isinstance(value, str) else value


def _from_cell(column: str, cell: object) -> object:
    """A data frame makes counts fractions, and prints a structure into CSV as Python does."""
    if "token_count" in column and isinstance(cell, Decimal | str):
        whole, _, fraction = str(cell).partition(".")
        return int(whole) if whole.isdecimal() and fraction in ("", "0") else cell
    if isinstance(cell, str) and cell.startswith(("{'", "[{'", "['")) and not column.endswith(_TEXT_COLUMNS):
        return plain.decoded(repr_as_json(cell)) or cell
    return cell


def _flat(attributes: RawObject) -> RawObject:
    flat: RawObject = {}
    for name, value in attributes.items():
        for key, leaf in plain.flattened(name, value, _JSON_KEY).items():
            holder = found[0] if (found := _JSON_KEY.match(key)) and found[0] != key else ""
            if holder and isinstance(flat.setdefault(holder, {}), dict):  # the REST API flattens these too
                _put(flat[holder], key[len(holder) + 1 :].split("."), leaf)
            elif leaf is not None:
                flat[key] = leaf
    return flat


def _put(tree: RawObject, path: list[str], leaf: object) -> None:
    first, *rest = path
    if rest and isinstance(tree.setdefault(first, {}), dict):
        _put(tree[first], rest, leaf)
    else:
        tree[".".join(path)] = leaf
