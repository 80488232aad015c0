"""Files of JSON or CSV, in any encoding. Each object or row in one is recognised by its keys."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import chain, takewhile
from typing import Any

import msgspec

from spanreplay.otlp.signals import OtlpError
from spanreplay.receiver.files.findings import METRICS, Finding, Flaw, Piece
from spanreplay.receiver.files.formats import FORMATS
from spanreplay.receiver.files.formats.plain import RawObject, decoded, objects_in
from spanreplay.receiver.files.json_stream import ScannedValue, scan
from spanreplay.text.files import detect_encoding

_FOREIGN_HELD = 1000
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
# Keys under which an API's reply or a table's row holds records, as they are or as JSON text.
_ENVELOPES = (
    *("trace", "data", "result", "items", "spans", "sessionSpans", "records", "rows", "observations"),
    *("json", "body", "project", "edges", "node"),  # tRPC, command lines and GraphQL
    *("events", "logEvents", "results", "message", "@message"),
)
_LINE_END = re.compile(r"\r\n?|\n")
_CSV_COLUMNS = {"span_kind", "traceId", "trace_id", "@message", "message"}  # every format's table has one of these
_MOST_TITLES = 20
_UNKNOWN_TABLE = (
    "it looks like CSV, but its header {!r} has none of the columns span_kind, trace_id, traceId and message; "
    "keep the names that the export gave its columns"
)
_LARGEST_CELL = 2**31 - 1


def read_text(stream: io.BufferedReader[Any]) -> Iterator[Finding]:
    text = _Text(stream)
    is_a_log: bool | None = None
    foreign: list[Finding] = []  # held until that is known, since in a log they are the program's own prints
    for finding in _findings(text):
        if _is_foreign(finding) and is_a_log is not False:
            if len(foreign) < _FOREIGN_HELD:
                foreign.append(finding)
            continue
        if isinstance(finding, Piece) and not is_a_log:
            is_a_log = finding.from_a_log
            if not is_a_log:
                yield from foreign
                foreign.clear()
        yield finding
    if not is_a_log:
        yield from foreign
    elif foreign:
        yield Flaw(foreign[0].place, "other output among the spans was passed over, from here on", "note")
    if text.other_encoding:
        yield Flaw("", f"it is not valid UTF-8, so the text in question was read as {text.other_encoding}", "note")


def _findings(text: _Text) -> Iterator[Finding]:
    for found in _values(text):
        if isinstance(found, Flaw):
            yield found
            continue
        place = f"line {found.line}"
        try:
            for finding in _recognise(place, found.value):
                if not (found.in_wreckage and _is_foreign(finding)):
                    yield finding
        except (OtlpError, msgspec.ValidationError, UnicodeError, RecursionError) as error:
            yield Flaw(place, str(error))


def _values(text: _Text) -> Iterator[ScannedValue | Flaw]:
    """Read the file as a table if it has a known header, which may come after titles or Excel's `sep=`."""
    lines = list(takewhile(lambda line: "{" not in line, _LINE_END.split(text.head, _MOST_TITLES)[:-1]))
    unknown: Flaw | None = None
    for titles, line in enumerate(lines):
        comma = max(",;\t", key=line.count)
        names = [name.strip(' "') for name in line.split(comma)]
        if names[1:] and _CSV_COLUMNS.intersection(names):
            if any(title.strip(" ,;\t") and not title.startswith("sep=") for title in lines[:titles]):
                yield Flaw(f"line {titles + 1}", "the lines above this header were passed over", "note")
            yield from _rows(text, comma, titles)
            return
        if unknown is None and names[2:] and all(names[1:]):
            unknown = Flaw(f"line {titles + 1}", _UNKNOWN_TABLE.format(line[:60]), "foreign")
    yield from _unless_a_table(scan(text.read), unknown) if unknown else scan(text.read)


def _unless_a_table(scanned: Iterator[ScannedValue | Flaw], table: Flaw) -> Iterator[ScannedValue | Flaw]:
    """A log may print a line like a header before its spans, so only a file with no JSON at all is called a table."""
    held: list[Flaw] = []
    for found in scanned:
        if isinstance(found, ScannedValue):
            yield from chain(held, [found], scanned)
            return
        if len(held) < _FOREIGN_HELD:
            held.append(found)
    yield table


def _rows(text: _Text, comma: str, titles: int) -> Iterator[ScannedValue | Flaw]:
    csv.field_size_limit(_LARGEST_CELL)
    for _ in range(titles):
        text.read_line()
    rows = csv.reader(iter(text.read_line, ""), delimiter=comma, skipinitialspace=True, strict=True)
    try:
        names = [name.strip() for name in next(rows)]
        for row in rows:
            if any(map(str.strip, row)):
                cells = {name: cell or None for name, cell in zip(names, row, strict=False)}
                yield ScannedValue(titles + rows.line_num, cells, in_wreckage=False)
    except csv.Error as error:
        yield Flaw(f"line {titles + rows.line_num}", f"the CSV cannot be read from here on: {error}")


def _is_foreign(finding: Finding) -> bool:
    return isinstance(finding, Flaw) and finding.kind == "foreign"


def _recognise(place: str, value: Any) -> Iterator[Finding]:
    value = decoded(value)
    if not isinstance(value, dict):
        yield Flaw(place, "expected an object, not a bare value", "foreign")
    elif form := next((form for form in FORMATS if form.matches(value)), None):
        yield from (Piece(place, batch, form.is_a_log) for batch in form.decode(value))
        for child in objects_in(value.get("children")):  # a viewer's download may be a tree
            yield from _recognise(place, child)
    elif cause := _likely_cause(value):
        yield Flaw(place, cause, "foreign")
    elif (inner := _unwrapped(value)) is not None:
        for item in inner:
            yield from _recognise(place, item)
    elif not value.keys() <= {"resource", "schemaUrl"}:  # an empty envelope
        keys = ", ".join(key[:30] for key in list(value)[:5])
        yield Flaw(place, f"an object with the keys {keys} is not in a format that `import --help` names", "foreign")


def _unwrapped(value: RawObject) -> list[object] | None:
    if value.keys() & {"start_time", "startTime", "startTimeUnixNano"} and not value.keys() & {"spans", "observations"}:
        return None  # a span in no known format, whose `events` are its own
    for key in _ENVELOPES:
        inner = decoded(value.get(key))
        if isinstance(inner, dict):
            return [inner]
        if isinstance(inner, list):
            return [_as_row(item) if isinstance(item, list) else item for item in inner]
    return None


def _as_row(cells: list[Any]) -> RawObject:
    """CloudWatch Logs Insights gives each row as a list of fields."""
    return {str(cell.get("field")): cell.get("value") for cell in cells if isinstance(cell, dict)}


def _likely_cause(value: RawObject) -> str | None:
    keys = value.keys()
    if keys & {"scopeMetrics", "resource_metrics"}:
        return METRICS
    if keys & {"rootServiceName", "rootTraceName"}:
        return "it is a Tempo search result; fetch the trace itself from /api/traces/ID"
    if {"id", "timestamp"} <= keys and keys & {"htmlPath", "sessionId", "session_id", "bookmarked"}:
        return "it is a Langfuse trace without its observations; download the trace itself, or export observations"
    has_attributes = any("attributes" in span for span in objects_in(value.get("spans")))
    if keys & {"info", "trace_info"} or ({"project_id", "trace_id", "spans"} <= keys and not has_attributes):
        return "it only lists the trace; fetch it with `mlflow traces get`, or from Phoenix's /spans"
    if keys & {"Traces", "TraceSummaries", "Segments"}:
        return "it holds X-Ray segments; fetch the spans from the log group aws/spans"
    if "localEndpoint" in value or {"traceId", "id"} <= keys:
        return "it looks like Zipkin JSON; export the trace as OTLP or Jaeger JSON"
    if value.get("errors") or value.get("error") or keys == {"detail"} or "error_code" in keys:
        return "it is a server's error reply; fetch the trace again"
    return None


class _Text:
    """The file as text. A string that is not in JSON's own encoding was saved by an editor, and is read as such."""

    def __init__(self, stream: io.BufferedReader[Any]) -> None:
        encoding = json.detect_encoding(stream.peek(4))
        self.head = stream.peek().decode(encoding, "replace")
        self._stream = io.TextIOWrapper(stream, encoding, "surrogateescape" if "utf-8" in encoding else "replace")
        self.other_encoding = ""

    def read(self, size: int) -> str:
        return self._mended(self._stream.read(size))

    def read_line(self) -> str:
        return self._mended(self._stream.readline())

    def _mended(self, text: str) -> str:
        if text.isascii() or not _NOT_UTF8.search(text):
            return text
        self.other_encoding = self.other_encoding or detect_encoding(text.encode(errors="surrogateescape"))
        return '"'.join(self._reread(part) if _NOT_UTF8.search(part) else part for part in text.split('"'))

    def _reread(self, string: str) -> str:
        return string.encode(errors="surrogateescape").decode(self.other_encoding, "replace")
