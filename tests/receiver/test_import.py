import gzip
import io
import json
import os
import pty
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreplay.otlp.json_codec import encode_json, to_document
from spanreplay.otlp.signals import TRACES
from spanreplay.receiver.files import json_stream
from spanreplay.receiver.files.binary import length_prefixed
from spanreplay.receiver.files.findings import Flaw, Piece
from spanreplay.receiver.files.importer import read_stream
from spanreplay.store import open_store
from tests.receiver.samples import TRACE, json_request, json_span, names, span, spans_in, spans_request
from tests.support.corpus import CORPUS, corpus_trace

REQUESTS = [spans_request(span(number, attributes={"city": "Zürich 東京 ሒ", "n": 1.5})) for number in (1, 2, 3)]
DOCUMENTS = [to_document(request) for request in REQUESTS]
GROUPS = [document["resourceSpans"][0] for document in DOCUMENTS]
LINES = [json.dumps(document, ensure_ascii=False) for document in DOCUMENTS]
JSONL = "\n".join(LINES) + "\n"
PRETTY = json.dumps({"resourceSpans": GROUPS}, indent=2, ensure_ascii=False)
MESSAGES = [request.SerializeToString() for request in REQUESTS]
TEMPO = [{"resource": group["resource"], "instrumentationLibrarySpans": group["scopeSpans"]} for group in GROUPS]

FORMS = {
    "protobuf": b"".join(MESSAGES),
    "length-prefixed": b"".join(map(length_prefixed, MESSAGES)),
    "length-prefixed zstd": b"".join(length_prefixed(zstandard.compress(each)) for each in MESSAGES),
    "length-prefixed zstd JSON": b"".join(length_prefixed(zstandard.compress(each.encode())) for each in LINES),
    "gzipped protobuf": gzip.compress(b"".join(MESSAGES), mtime=0),
    "one document": PRETTY.encode(),
    "lines": JSONL.encode(),
    "no line breaks": "".join(LINES).encode(),
    "array": json.dumps(DOCUMENTS, indent=1).encode(),
    "documents in a row": "\n".join(json.dumps(each, indent=4) for each in DOCUMENTS).encode(),
    "Tempo": json.dumps({"batches": TEMPO}).encode(),
    "Tempo v2": json.dumps({"trace": {"resourceSpans": GROUPS}, "metrics": {}}).encode(),
    "Jaeger v3": json.dumps({"result": {"resourceSpans": GROUPS}}).encode(),
    "snake case": PRETTY.replace("resourceSpans", "resource_spans").replace("scopeSpans", "scope_spans").encode(),
    "gzip in parts": b"".join(gzip.compress(f"{line}\n".encode(), mtime=0) for line in LINES),
    "zstd": zstandard.compress(JSONL.encode()),
    "CRLF and blank lines": ("\n\n" + JSONL.replace("\n", "\n \n")).replace("\n", "\r\n").encode(),
    "pasted from a page": f"// exported today\n```json\n{PRETTY}\n```\n".encode(),
    "a BOM on each line": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    **{name: f"\n{PRETTY}".encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
}


def read(data):
    findings = list(read_stream(io.BytesIO(data)))
    pieces = [found.batch for found in findings if isinstance(found, Piece)]
    spans = [each for batch in pieces if batch.signal is TRACES for each in spans_in(batch.request)]
    return spans, [found for found in findings if isinstance(found, Flaw)]


def numbers(spans):
    return [int.from_bytes(each.span_id) for each in spans]


@pytest.fixture
def file(tmp_path):
    def write(data, name="traces"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chunk", [1, 100_000])
def test_every_form_gives_the_same_spans(form, chunk, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    assert read(FORMS[form]) == ([spans_in(request)[0] for request in REQUESTS], [])


def test_protobuf_that_begins_like_json_is_still_protobuf():
    requests = (spans_request(span(1, name="x" * size)).SerializeToString() for size in range(60))
    lookalikes = [data for data in requests if data[:2] in (b"\n{", b"\n[")]
    assert [numbers(read(data)[0]) for data in lookalikes] == [[1], [1]]


@pytest.mark.parametrize(("name", "encoding"), [("café €", "cp1252"), ("Где мой заказ?", "cp1251")])
def test_a_windows_encoding_is_read_with_a_note(name, encoding):
    spans, flaws = read(json.dumps(json_request(json_span(1, name=name)), ensure_ascii=False).encode(encoding))
    assert (spans[0].name, [flaw.kind for flaw in flaws]) == (name, ["note"])


def test_a_line_cut_short_anywhere_is_named_and_costs_no_other():
    for length in range(1, len(LINES[1])):
        spans, flaws = read("\n".join([LINES[0], LINES[1][:length], LINES[2], LINES[0]]).encode())
        assert [number for number in numbers(spans) if number != 2] == [1, 3, 1], length
        assert [flaw.place for flaw in flaws] == ["line 2"], length


def test_a_writer_that_restarted_in_the_middle_of_a_line_loses_only_that_request():
    spans, flaws = read((LINES[0][:150] + LINES[1] + "\n" + LINES[2]).encode())
    assert (numbers(spans), [flaw.place for flaw in flaws]) == ([2, 3], ["line 1"])


def test_damage_in_a_pretty_document_is_named_by_its_line():
    broken = PRETTY.replace('"span 2"', "span 2")
    spans, flaws = read(broken.encode())
    line = broken[: broken.index("span 2")].count("\n") + 1
    assert (numbers(spans), [flaw.place for flaw in flaws]) == ([1, 3], [f"line {line}"])


@pytest.mark.parametrize("form", ["protobuf", "length-prefixed", "gzip in parts", "array", "one document"])
def test_a_file_cut_short_keeps_its_start_and_says_so(form):
    spans, flaws = read(FORMS[form][:-60])
    assert numbers(spans) == [1, 2]
    assert "cut short" in flaws[-1].cause


def test_bad_lines_and_bad_spans_are_named_and_the_rest_is_stored(cli, file):
    mixed = json.dumps(json_request(json_span(4, traceId="abcd"), json_span(5)))
    path = file(
        "\n".join([LINES[0], "oops", "", mixed, '{"resourceSpans": [{"scopeSpans": [oops]}]}', "also bad", LINES[2]])
    )
    outcome = cli("import", path, "--json")
    assert (outcome.status, outcome.json["spans"], outcome.json["rejected"]) == (2, 3, 1)
    assert f"{path}, line 2: not JSON: 'oops'" in outcome.err
    assert f'{path}, line 4: rejected 1 span: "span 4": its trace id has 2 bytes, not 16' in outcome.err
    assert re.findall(r"line (\d+): ", outcome.err) == ["2", "4", "5", "6"]
    with open_store() as store:
        assert names(store) == ["span 1", "span 3", "span 5"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ('{"resourceSpans": []}', "empty export"),
        ('{"data": [], "errors": null}', "empty export"),
        ('{"data": null, "errors": [{"code": 404}]}', "error reply"),
        ('{"resourceMetrics": [{"scopeMetrics": []}]}', "metrics"),
        ('[{"traceId": "ab", "id": "cd", "name": "get"}]', "Zipkin"),
        ('{"traces": [{"traceID": "ab", "rootServiceName": "s"}]}', "search result"),
        ('{"messages": [], "model": "m"}', "the keys messages, model"),
        (json.dumps(LINES[0]), "inside a string"),
        ("<!DOCTYPE html>\n<html>", "line 1: not JSON: '<!DOCTYPE html>'"),
        (b"PK\x03\x04", "zip archive"),
        (b"\x1f\x8b\x08 not really", "cut short or damaged"),
        (json.dumps(json_request(json_span(0))), "span id is all zeros"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_with_no_spans_or_logs_is_an_error_that_names_the_likely_cause(cli, file, content, cause):
    outcome = cli("import", path := file(content), "--json")
    assert (outcome.status, outcome.json.keys()) == (2, {"code", "error"})
    assert f"{path} holds no spans or logs" in outcome.err
    assert cause in outcome.err


def test_a_missing_file_stops_the_import_before_it_starts(cli, file, tmp_path):
    outcome = cli("import", file(JSONL), tmp_path / "missing.json")
    assert (outcome.status, "missing.json: No such file" in outcome.err) == (2, True)
    assert not (tmp_path / "store.db").exists()


def test_a_folder_is_searched_and_other_files_in_it_are_passed_over(cli, file, tmp_path):
    file(MESSAGES[0], "a/b/logs.bin")
    file(LINES[1], "spans.txt")
    file(LINES[2], ".git/hidden.json")
    file("Notes", "README.md")
    outcome = cli("import", tmp_path, "--json")  # which holds the store too
    assert (outcome.status, outcome.json["spans"], outcome.json["trace_ids"]) == (0, 2, [TRACE])
    assert [Path(warning.split()[0]).name for warning in outcome.json["warnings"]] == ["README.md"]


def test_importing_again_stores_nothing_twice(cli, any_store):
    trace = corpus_trace("openai-loop-otel/refund")
    first, second = (cli("import", CORPUS / "openai-loop-otel/refund", "--json").json for _ in range(2))
    for report in (first, second):
        assert (report["spans"], report["logs"]) == (len(trace.spans), len(trace.logs))
    assert (first["duplicates"], second["duplicates"]) == (0, len(trace.spans) + len(trace.logs))
    stored = any_store.load(trace.trace_id)
    assert (stored.spans, stored.logs) == (trace.spans, trace.logs)


@pytest.mark.subprocess
def test_standard_input_with_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    arguments = [Path(sys.executable).with_name("spanreplay"), "import"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(arguments, input=FORMS["zstd"], stdout=subprocess.PIPE, stderr=terminal, env=environment)
    os.write(terminal, b"end")
    shown = os.read(screen, 65536)
    os.close(terminal)
    os.close(screen)
    assert done.stdout.decode() == f"Imported 3 spans in 1 trace.\n  {TRACE}\n"
    assert b"Importing" in shown


@pytest.mark.parametrize("form", ["one line", "lines", "protobuf"])
def test_a_large_file_is_never_in_memory_whole(form):
    request = spans_request(span(1, attributes={"text": "x" * 50_000}))
    group = json.dumps(to_document(request.resource_spans[0])).encode()
    data = {
        "one line": b'{"resourceSpans":[' + b",".join([group] * 300) + b"]}",
        "lines": (encode_json(request) + b"\n") * 300,
        "protobuf": request.SerializeToString() * 300,
    }[form]
    tracemalloc.start()
    try:
        assert sum(isinstance(found, Piece) for found in read_stream(io.BytesIO(data))) == 300
        assert tracemalloc.get_traced_memory()[1] < len(data) / 4
    finally:
        tracemalloc.stop()


@settings(max_examples=400)
@given(st.sampled_from(sorted(FORMS)), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=6))
def test_any_damage_gives_spans_or_a_named_flaw(form, where, cut, noise):
    at = int(where * len(FORMS[form]))
    spans, flaws = read(FORMS[form][:at] + noise + FORMS[form][at + cut :])
    assert spans or flaws
    assert all(flaw.cause for flaw in flaws)


@settings(max_examples=200)
@given(st.binary() | st.text('[]{}",:\n\\ 1ae').map(str.encode))
def test_any_bytes_give_only_named_flaws(data):
    spans, flaws = read(data)
    assert not spans
    assert all(flaw.cause for flaw in flaws)
