"""OTLP/JSON: a resource's spans or log records, or one span without its envelopes, as some query APIs give it."""

from __future__ import annotations

from collections.abc import Iterator

from spanreplay.otlp.json_codec import from_document
from spanreplay.otlp.signals import LOGS, TRACES, Batch
from spanreplay.receiver.files.formats.plain import RawObject, batch_of

_SPAN_LISTS = {"scopeSpans", "scope_spans", "instrumentationLibrarySpans"}
_LOG_LISTS = {"scopeLogs", "scope_logs", "instrumentationLibraryLogs"}


def matches(value: RawObject) -> bool:
    is_bare_span = value.keys() & {"startTimeUnixNano", "start_time_unix_nano"} and value.keys() & {"spanId", "span_id"}
    return bool(
        value.keys() & (_SPAN_LISTS | _LOG_LISTS) or (is_bare_span and isinstance(value.get("attributes"), list))
    )


def decode(value: RawObject) -> Iterator[Batch]:
    if value.keys() & _SPAN_LISTS:
        yield from_document(TRACES, {"resourceSpans": [value]})
    elif value.keys() & _LOG_LISTS:
        yield from_document(LOGS, {"resourceLogs": [value]})
    else:
        yield batch_of(TRACES, [value])
