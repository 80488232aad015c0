"""Puts runs into the test's store, and runs commands in a terminal of a given width."""

from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreplay.cli.output import console
from spanreplay.recording.native import new_trace_id, with_new_span_ids, write_trace
from spanreplay.store import open_store
from tests.support.corpus import application_trace, corpus_trace


def _store(trace_id, *requests):
    with open_store(None) as store:
        for request in requests:
            store.write(request)
    return trace_id


def store_corpus(name):
    trace = corpus_trace(name)
    return _store(trace.trace_id, trace.span_data, trace.log_data)


def store_application(name):
    trace = application_trace(name)
    return _store(trace.trace_id, trace.span_data)


def store_recording(recording, *, started_ns=None, **fields):
    """Under a new trace id, unless `fields` has one."""
    shift = started_ns - recording.steps[0].start_ns if started_ns else 0
    steps = [replace(step, start_ns=step.start_ns + shift, end_ns=step.end_ns + shift) for step in recording.steps]
    recording = replace(recording, **{"trace_id": new_trace_id(), "steps": with_new_span_ids(steps)} | fields)
    return _store(recording.trace_id, write_trace(recording).span_data)


def store_spans(*spans):
    """Spans of no convention, each `(name, parent's number or None)`. They are numbered from 1."""
    request, trace_id = ExportTraceServiceRequest(), new_trace_id()
    scope = request.resource_spans.add().scope_spans.add()
    for number, (name, parent) in enumerate(spans, 1):
        ids = {"span_id": number.to_bytes(8), "parent_span_id": parent.to_bytes(8) if parent else b""}
        times = {"start_time_unix_nano": 10**18 + number, "end_time_unix_nano": 10**18 + 10**7}
        scope.spans.add(trace_id=bytes.fromhex(trace_id), name=name, **ids, **times)
    return _store(trace_id, request)


def at_width(width, cli, monkeypatch, *args):
    """What the command prints."""
    with monkeypatch.context() as patch:
        patch.setenv("COLUMNS", str(width))
        console.cache_clear()
        try:
            return cli(*args).out
        finally:
            console.cache_clear()
