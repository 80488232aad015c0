"""The parts of OTLP that do not depend on the database."""

import gzip
import tracemalloc
import zlib

import grpc
import pytest
import zstandard
from google.rpc.error_details_pb2 import BadRequest
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcLogExporter
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpanExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter as HttpLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from sqlalchemy import select

from spanreplay.exporter import SpanreplaySpanExporter
from spanreplay.otlp.json_codec import encode_json
from spanreplay.otlp.protobuf import decode_protobuf
from spanreplay.otlp.signals import LOGS, TRACES
from spanreplay.receiver import intake
from spanreplay.service import Limits, Service
from spanreplay.store.tables import spans
from tests.receiver.samples import names, span, spans_request
from tests.receiver.transports import JSON, PROTOBUF, TRANSPORTS, call, http, post, send
from tests.support.service import wait_until

REQUEST = spans_request(span(1))
BODY = REQUEST.SerializeToString()
LIMIT = 100_000


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("protocol") / "store.db") as running:
        yield running


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("strict") / "store.db", limits=Limits(request_bytes=LIMIT)) as running:
        yield running


def run_traced(span_exporter, log_exporter=None, attributes=None):
    tracers, loggers = TracerProvider(), LoggerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(span_exporter))
    if log_exporter:
        loggers.add_log_record_processor(SimpleLogRecordProcessor(log_exporter))
    with tracers.get_tracer("test").start_as_current_span("work", attributes=attributes) as work:
        loggers.get_logger("test").emit(body={"role": "user"}, event_name="gen_ai.user.message")
    tracers.shutdown()
    loggers.shutdown()
    return f"{work.get_span_context().trace_id:032x}"


@pytest.mark.parametrize("compression", ["NoCompression", "Gzip", "Deflate"])
@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_the_stock_exporters_deliver_spans_and_logs(service, monkeypatch, transport, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", getattr(service, f"{transport}_endpoint"))
    exporters = (GrpcSpanExporter, GrpcLogExporter) if transport == "grpc" else (HttpSpanExporter, HttpLogExporter)
    how = (grpc.Compression if transport == "grpc" else Compression)[compression]
    trace = service.store.load(run_traced(*(exporter(compression=how) for exporter in exporters)))
    assert [each.name for each in trace.spans] == ["work"]
    assert [(each.body, each.span_id) for each in trace.logs] == [({"role": "user"}, trace.spans[0].span_id)]


def test_a_5_mb_span_passes_over_grpc(service):
    large = "x" * 5_000_000
    trace_id = run_traced(GrpcSpanExporter(service.grpc_endpoint, timeout=60), attributes={"embedding": large})
    assert service.store.load(trace_id).spans[0].attributes == {"embedding": large}


def test_a_tool_span_has_its_kind_whichever_way_it_came(tmp_path):
    with Service(tmp_path / "store.db") as service:
        for exporter in (
            GrpcSpanExporter(service.grpc_endpoint),
            HttpSpanExporter(f"{service.http_endpoint}/v1/traces"),
            SpanreplaySpanExporter(tmp_path / "store.db"),
        ):
            run_traced(exporter, attributes={"gen_ai.operation.name": "execute_tool"})
        with service.store.database.reading() as connection:
            assert connection.scalars(select(spans.c.kind)).all() == ["tool"] * 3


def test_success_is_an_empty_reply_in_the_type_of_the_request(service):
    replies = [send(service, transport, REQUEST) for transport in TRANSPORTS]
    assert [(reply.code, reply.body) for reply in replies] == [(grpc.StatusCode.OK, b""), (200, b""), (200, b"{}")]
    assert post(service, encode_json(REQUEST), "Application/JSON; charset=utf-8").accepted_whole


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_empty_requests_succeed(service, transport):
    for request in (TRACES.request(), LOGS.request(), spans_request(), TRACES.request(resource_spans=[{}])):
        assert send(service, transport, request).accepted_whole


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("GZIP", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("zstd", zstandard.compress),
        ("zstd", lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:])),
        ("identity", bytes),
    ],
)
def test_compressed_bodies(strict, encoding, compress):
    assert post(strict, compress(BODY), PROTOBUF, encoding=encoding).accepted_whole
    assert post(strict, compress(encode_json(REQUEST)), JSON, encoding=encoding).accepted_whole
    assert names(strict.store) == ["span 1"]


@pytest.mark.parametrize(
    ("body", "content_type", "encoding", "cause"),
    [
        (BODY[:-2], PROTOBUF, None, "cut short"),
        (b"{", JSON, None, "not valid JSON"),
        (BODY, PROTOBUF, "gzip", "not valid gzip"),
        (gzip.compress(BODY)[:-5], PROTOBUF, "gzip", "not valid gzip"),
        (zlib.compress(BODY)[:-5], PROTOBUF, "deflate", "cut short"),
        (gzip.compress(BODY), PROTOBUF, None, "needs the header Content-Encoding"),
        (zstandard.compress(BODY)[:-5], PROTOBUF, "zstd", "cut short"),
        (BODY, PROTOBUF, "zstd", "not valid zstd"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_a_400_with_its_cause(service, body, content_type, encoding, cause):
    reply = post(service, body, content_type, encoding=encoding)
    assert (reply.code, "retry-after" in reply.headers) == (400, False)
    assert cause in reply.status.message
    assert reply.status.details[0].Is(BadRequest.DESCRIPTOR)


def test_a_bad_message_is_an_invalid_argument_with_its_cause(service):
    reply = call(service, BODY[:-2])
    assert reply.code == grpc.StatusCode.INVALID_ARGUMENT
    assert "cut short" in reply.status.message
    assert reply.status.details[0].Is(BadRequest.DESCRIPTOR)


def test_other_types_and_encodings_are_a_415(service):
    for reply in (post(service, BODY, "text/plain"), post(service, BODY, PROTOBUF, encoding="br")):
        assert (reply.code, "must be" in reply.status.message) == (415, True)


def test_a_wrong_path_says_where_to_send_and_nothing_is_redirected(service):
    assert post(service, BODY, PROTOBUF, path="/v1/traces/").accepted_whole
    for path in ("/", "/v1/traces//", "/v1/traces/v1/traces", "/healthz/"):
        reply = post(service, BODY, PROTOBUF, path=path)
        assert (reply.code, "POST to /v1/traces" in reply.status.message) == (404, True)
    reply = http(service, "GET", "/v1/traces")
    assert (reply.code, reply.headers["allow"], b"POST to /v1/traces" in reply.body) == (405, "POST", True)


def test_the_reply_stays_small_however_much_is_rejected(service):
    request = spans_request(*(span(0, name="語" * 1000) for _ in range(300)))
    for transport in TRANSPORTS:
        reply = send(service, transport, request)
        assert reply.response.partial_success.rejected_spans == 300
        assert len(reply.body) < 4000


def test_over_the_size_limit_is_refused_for_good_also_after_decompression(strict, caplog):
    body = spans_request(span(9, attributes={"text": "x" * LIMIT})).SerializeToString()
    for reply in (call(strict, body), call(strict, body, compression=grpc.Compression.Gzip)):
        assert reply.code == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert ("google.rpc.retryinfo-bin" in reply.headers, list(reply.status.details)) == (False, [])
    wait_until(lambda: "gRPC call ended" in caplog.text or "held no message" in caplog.text)
    for reply in (
        post(strict, body, PROTOBUF),
        post(strict, iter([body]), PROTOBUF),  # chunked, so with no length
        post(strict, gzip.compress(body), PROTOBUF, encoding="gzip"),
        post(strict, zlib.compress(body), PROTOBUF, encoding="deflate"),
    ):
        assert (reply.code, "--max-request-size" in reply.status.message) == (413, True)


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress)]
)
def test_a_small_body_that_inflates_hugely_takes_little_memory(strict, encoding, compress):
    body = compress(bytes(40_000_000))
    assert len(body) < LIMIT
    tracemalloc.start()
    try:
        assert post(strict, body, PROTOBUF, encoding=encoding).code == 413
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_with_too_much_in_progress_senders_are_turned_away_until_there_is_room(service):
    with service.intake.room() as hold:
        hold(service.intake.limits.request_bytes - 10)
        assert [send(service, transport, REQUEST).code for transport in TRANSPORTS] == [
            grpc.StatusCode.UNAVAILABLE,
            503,
            503,
        ]
    assert all(send(service, transport, REQUEST).accepted_whole for transport in TRANSPORTS)


def test_a_request_waits_for_its_turn_but_not_for_ever(service, monkeypatch):
    monkeypatch.setattr(intake, "WORKING_BYTES_WITH_ONE_WRITER", 1)
    monkeypatch.setattr(intake, "TURN_SECONDS", 0.01)
    replies = []

    def decode_while_another_arrives(signal, body, _):
        replies.append(send(service, "protobuf", REQUEST))
        return decode_protobuf(signal, body)

    service.intake.accept(TRACES, BODY, decode_while_another_arrives)
    assert [reply.code for reply in (*replies, send(service, "protobuf", REQUEST))] == [503, 200]


def test_a_fault_of_our_own_is_retryable_and_logged(service, monkeypatch, caplog):
    def fail(request):
        raise KeyError("inner detail")

    monkeypatch.setattr(service.store, "write", fail)
    replies = [send(service, transport, REQUEST) for transport in TRANSPORTS]
    assert [reply.code for reply in replies] == [grpc.StatusCode.UNAVAILABLE, 503, 503]
    assert all("inner detail" not in reply.status.message for reply in replies)
    assert "inner detail" in caplog.text


def test_a_full_store_is_a_503_until_there_is_space(tmp_path):
    request = spans_request(*(span(number) for number in range(1, 2000)))
    with Service(tmp_path / "store.db") as service:
        with service.store.database.writing() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 1").close()  # no fewer than it has
        reply = send(service, "protobuf", request)
        assert (reply.code, "is full" in reply.status.message) == (503, True)
        with service.store.database.writing() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 100000").close()
        assert send(service, "protobuf", request).accepted_whole
