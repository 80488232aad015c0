"""Files of JSON, in any encoding. Each object in one is recognised by its keys."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from spanreplay.otlp.json_decoder import from_document
from spanreplay.otlp.signals import LOGS, TRACES, Batch, OtlpError
from spanreplay.receiver.files import console, jaeger
from spanreplay.receiver.files.findings import METRICS, Finding, Flaw, Piece
from spanreplay.receiver.files.json_stream import scan
from spanreplay.text.files import detect_encoding

_FOREIGN_HELD = 1000
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def read_text(stream: io.BufferedReader[Any]) -> Iterator[Finding]:
    text = _Text(stream)
    is_console: bool | None = None
    foreign: list[Finding] = []  # held until that is known, since in console output they are the program's own prints
    for finding, value in _findings(text):
        if _is_foreign(finding) and is_console is not False:
            if len(foreign) < _FOREIGN_HELD:
                foreign.append(finding)
            continue
        if isinstance(finding, Piece) and not is_console:
            is_console = console.is_span(value) or console.is_log(value)
            if not is_console:
                yield from foreign
                foreign.clear()
        yield finding
    if not is_console:
        yield from foreign
    elif foreign:
        yield Flaw(foreign[0].place, "other output among the spans was passed over, from here on", "note")
    if text.other_encoding:
        yield Flaw("", f"it is not valid UTF-8, so the text in question was read as {text.other_encoding}", "note")


def _findings(text: _Text) -> Iterator[tuple[Finding, object]]:
    for found in scan(text.read):
        if isinstance(found, Flaw):
            yield found, None
            continue
        finding = _recognise(f"line {found.line}", found.value)
        if finding and not (found.in_wreckage and _is_foreign(finding)):
            yield finding, found.value


def _is_foreign(finding: Finding) -> bool:
    return isinstance(finding, Flaw) and finding.kind == "foreign"


def _recognise(place: str, value: Any) -> Finding | None:
    if not isinstance(value, dict):
        return Flaw(place, "expected an object, not a bare value", "foreign")
    try:
        batch = _decode(value)
    except (OtlpError, msgspec.ValidationError, UnicodeError, RecursionError) as error:
        return Flaw(place, str(error))
    if batch:
        return Piece(place, batch)
    if value.keys() <= {"resource", "schemaUrl"}:  # an empty envelope
        return None
    return Flaw(place, _likely_cause(value), "foreign")


def _decode(value: dict[str, Any]) -> Batch | None:
    if value.keys() & {"scopeSpans", "scope_spans", "instrumentationLibrarySpans"}:
        return from_document(TRACES, {"resourceSpans": [value]})
    if value.keys() & {"scopeLogs", "scope_logs", "instrumentationLibraryLogs"}:
        return from_document(LOGS, {"resourceLogs": [value]})
    if jaeger.is_trace(value):
        return jaeger.decode_trace(value)
    if console.is_span(value):
        return console.decode_span(value)
    return console.decode_log(value) if console.is_log(value) else None


def _likely_cause(value: dict[str, Any]) -> str:
    if value.keys() & {"scopeMetrics", "resource_metrics"}:
        return METRICS
    if "localEndpoint" in value or {"traceId", "id"} <= value.keys():
        return "it looks like Zipkin JSON; export the trace as OTLP or Jaeger JSON"
    if value.keys() & {"rootServiceName", "rootTraceName"}:
        return "it is a Tempo search result; fetch the trace itself from /api/traces/ID"
    if value.get("errors") or value.get("error"):
        return "it is a server's error reply; fetch the trace again"
    keys = ", ".join(key[:30] for key in list(value)[:5])
    return f"an object with the keys {keys} is not OTLP, Jaeger, Tempo or SDK console output"


class _Text:
    """The file as text. A string that is not in JSON's own encoding was saved by an editor, and is read as such."""

    def __init__(self, stream: io.BufferedReader[Any]) -> None:
        encoding = json.detect_encoding(stream.peek(4))
        self._stream = io.TextIOWrapper(stream, encoding, "surrogateescape" if "utf-8" in encoding else "replace")
        self.other_encoding = ""

    def read(self, size: int) -> str:
        text = self._stream.read(size)
        if text.isascii() or not _NOT_UTF8.search(text):
            return text
        self.other_encoding = self.other_encoding or detect_encoding(text.encode(errors="surrogateescape"))
        return '"'.join(self._reread(part) if _NOT_UTF8.search(part) else part for part in text.split('"'))

    def _reread(self, string: str) -> str:
        return string.encode(errors="surrogateescape").decode(self.other_encoding, "replace")
