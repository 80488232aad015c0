import logging
import random

import pytest
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import Link, SpanKind, StatusCode

from spanreplay.errors import UsageError
from spanreplay.exporter import SpanreplayLogExporter, SpanreplaySpanExporter
from spanreplay.exporter.limits import lift_for
from spanreplay.store import open_store
from spanreplay.store.backends.database import Database
from tests.exporter.agents import IN_TRACE, REMOTE, ended, run_agent
from tests.receiver.samples import TRACE, names


def test_what_is_stored_equals_the_stock_encoding(any_store):
    resource = Resource({"service.name": "support"}, "https://example.com/resource")
    tracers = TracerProvider(resource=resource, span_limits=SpanLimits(max_span_attributes=4, max_events=1))
    tracers.add_span_processor(BatchSpanProcessor(SpanreplaySpanExporter()))
    loggers, emitted = LoggerProvider(resource), InMemoryLogRecordExporter()
    for exporter in (SpanreplayLogExporter(), emitted):
        loggers.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    tracer = tracers.get_tracer("library", "1.0", "https://example.com/scope", {"scoped": True})
    pairs = {"a": b"\xff", "b": {"list": [1, "x", None]}, "c": 0.5, "d": "a\0b", "e": "over the limit"}
    with tracer.start_as_current_span("root", IN_TRACE, SpanKind.CLIENT, pairs, [Link(REMOTE, {"why": 1})]) as span:
        span.add_event("first")
        span.add_event("second", {"n": 2})
        span.set_status(StatusCode.ERROR, "it broke")
        loggers.get_logger("library").emit(body={"role": "user"}, attributes={"n": 1}, event_name="chat")
    records = emitted.get_finished_logs()
    tracers.shutdown()
    loggers.shutdown()
    trace = any_store.load(TRACE)
    assert trace.span_data == encode_spans([span])
    assert trace.log_data == encode_logs(records)
    assert (trace.spans[0].dropped_attributes, trace.spans[0].dropped_events) == (1, 1)


def test_values_that_the_stock_encoder_loses_are_kept(any_store, cli):
    awkward = ended("cut \ud83e", attributes={"text": "\ud83e", "\udc00": 1, "huge": 2**70})
    exporter = SpanreplaySpanExporter()
    assert exporter.export([awkward, ended("good")]) == SpanExportResult.SUCCESS
    exporter.shutdown()
    assert names(any_store) == ["cut \\ud83e", "good"]
    assert any_store.load(TRACE).spans[0].attributes == {"text": "\\ud83e", "\\udc00": 1, "huge": str(2**70)}
    assert len(cli("export", TRACE).json["resourceSpans"][0]["scopeSpans"][0]["spans"]) == 2


def test_a_span_that_cannot_be_encoded_costs_no_other_and_is_owned_up_to(caplog):
    exporter = SpanreplaySpanExporter()
    assert exporter.export([ended("bad", start_time=-1), ended("good")]) == SpanExportResult.FAILURE
    assert [exporter.force_flush(), exporter.force_flush()] == [False, True]
    exporter.shutdown()
    assert "rejected 1 span" in caplog.text
    with open_store() as store:
        assert names(store) == ["good"]


def test_spans_wait_out_a_locked_store_and_flush_tells_the_truth(monkeypatch, caplog):
    monkeypatch.setattr(Database, "lock_timeout", 0.02)
    exporter = SpanreplaySpanExporter()
    with open_store() as store:
        with store.database.writing():
            assert {exporter.export([ended(name)]) for name in "abc"} == {SpanExportResult.SUCCESS}  # on disk
            assert caplog.text.count("is busy") == 1
            assert not exporter.force_flush()
        assert exporter.force_flush()
        assert names(store) == ["a", "b", "c"]
    exporter.shutdown()


def test_the_wait_is_bounded(monkeypatch, caplog):
    monkeypatch.setattr(Database, "lock_timeout", 0.02)
    monkeypatch.setenv("SPANREPLAY_SPOOL_SIZE", "25kB")
    exporter = SpanreplaySpanExporter()
    with open_store() as store:
        with store.database.writing():
            for name in "abcd":
                exporter.export([ended(name, attributes={"noise": random.Random(name).randbytes(10_000)})])
        assert not exporter.force_flush()
        assert names(store) == ["a", "b"]
    assert [record.levelno for record in caplog.records if "dropped" in record.message] == [logging.ERROR]
    exporter.shutdown()


def test_the_log_tells_when_the_sdk_s_limits_cannot_be_lifted_or_have_cut_a_span(exporter_to, caplog):
    span = TracerProvider(shutdown_on_exit=False).get_tracer("test").start_span("a", IN_TRACE)
    lift_for(span)
    assert caplog.text == ""
    span._renamed = vars(span).pop("_limits")
    lift_for(span)
    assert "cannot be lifted" in caplog.text
    exporter_to().export([ended("long", attributes={f"m.{n}": n for n in range(200)})])
    assert "dropped part of a span" in caplog.text


def test_a_location_that_is_no_store_is_an_error_at_once():
    with pytest.raises(UsageError, match="cannot be a store"):
        SpanreplaySpanExporter("mysql://127.0.0.1/traces")


@pytest.mark.subprocess
def test_the_set_up_keeps_a_forked_worker_that_exits_abruptly(any_store):
    done = run_agent("""
        setup_tracing()
        tracer.start_span("before").end()
        if not os.fork():
            tracer.start_span("worker").end()
            os._exit(0)
        assert os.wait()[1] == 0
        tracer.start_span("after").end()
        os._exit(0)
    """)
    assert (names(any_store), done.stderr) == (["after", "before", "worker"], "")
