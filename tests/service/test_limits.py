import gzip
import resource
import socket
import sqlite3
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import grpc
import psutil
import pytest
from grpc import StatusCode

from spanreplay.otlp.json_codec import decode_json, encode_json
from spanreplay.otlp.protobuf import decode_protobuf
from spanreplay.otlp.signals import TRACES
from spanreplay.otlp.value_limits import TooManyValuesError
from spanreplay.otlp.wire import delimited
from spanreplay.receiver import intake
from spanreplay.service import Limits, Service
from spanreplay.store import UnknownTraceError, open_store
from tests.receiver.transports import JSON, METHODS, PROTOBUF, TRANSPORTS, call, http, post, send
from tests.support.exports import hex_id, log_record, log_request, span, span_request
from tests.support.service import serve, wait_until

MIB = 2**20
MEMORY_CAP = 2048 * MIB  # threads' stacks count against it, used or not


def in_a_scope(spans):
    return delimited(1, delimited(2, spans))


def bomb():
    """Four gibibytes of zeros, in four megabytes."""
    return gzip.compress(bytes(16 * MIB)) * 256


class Capped:
    def __init__(self, served):
        self.served, self._folder = served, Path(f"/proc/{served.process.pid}")
        resource.prlimit(served.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    def peak_mib(self):
        return int((self._folder / "status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the memory is capped and measured as Linux does it")
    with serve(tmp_path_factory.mktemp("limits") / "store.db") as served:
        yield Capped(served)


def grpc_channel(service):
    return grpc.insecure_channel(service.grpc_endpoint.removeprefix("http://"))


def connect(service):
    return socket.create_connection(("127.0.0.1", int(service.http_endpoint.rpartition(":")[2])), timeout=60)


def everything_from(connection):
    received = b""
    with suppress(ConnectionResetError):
        while piece := connection.recv(MIB):
            received += piece
    return received


@pytest.mark.subprocess
def test_bombs_are_refused_on_both_ports_with_flat_memory(capped):
    served, zeros = capped.served, bomb()
    assert post(served, zeros, PROTOBUF, encoding="gzip").code == 413
    assert post(served, zeros, JSON, encoding="gzip").code == 413
    assert http(served, "POST", "/api/v1/spans", zeros, {"Content-Type": JSON, "Content-Encoding": "gzip"}).code == 413
    assert call(served, zeros).code == StatusCode.RESOURCE_EXHAUSTED
    assert call(served, bytes(100 * MIB), compression=grpc.Compression.Gzip).code == StatusCode.RESOURCE_EXHAUSTED
    assert call(served, bytes(100 * MIB)).code == StatusCode.RESOURCE_EXHAUSTED
    assert post(served, (bytes(MIB) for _ in range(100)), PROTOBUF).code == 413
    assert capped.peak_mib() < 400
    assert all(send(served, door, span_request(span(1))).accepted_whole for door in TRANSPORTS)


def test_a_request_of_millions_of_tiny_values_is_refused_before_it_is_parsed(capped):
    served = capped.served
    empty_spans = zlib.compress(in_a_scope(b"\x12\0" * 30 * MIB))  # gigabytes, once parsed
    empty_objects = zlib.compress(b'{"resourceSpans": [' + b"{}," * 20 * MIB + b"{}]}")
    for reply, code in (
        (call(served, empty_spans), StatusCode.RESOURCE_EXHAUSTED),
        (post(served, empty_objects, JSON, encoding="deflate"), 413),
    ):
        assert (reply.code, "more than 1,000,000 values" in reply.status.message) == (code, True)
    reply = post(served, in_a_scope(b"\x12\0" * 100_001), PROTOBUF)
    assert (reply.code, "more than 100,000 spans" in reply.status.message) == (413, True)
    assert capped.peak_mib() < 400


def test_nesting_without_end_is_refused_on_both_ports(capped):
    value = b""
    for _ in range(3000):
        value = delimited(5, delimited(1, value))  # an array that holds the value
    deep = in_a_scope(delimited(2, span(2).SerializeToString() + delimited(9, delimited(2, value))))
    for reply in (call(capped.served, deep), post(capped.served, deep, PROTOBUF)):
        outcome = reply.response.partial_success
        assert (outcome.rejected_spans, "nested too deeply" in outcome.error_message) == (1, True)
    reply = post(capped.served, b"[" * 2 * MIB)
    assert (reply.code, "nested too deeply" in reply.status.message) == (400, True)


def test_a_held_lock_turns_a_crowd_away_with_a_hint_and_flat_memory(capped):
    served = capped.served
    body = span_request(span(3, attributes={"text": "x" * 8 * MIB})).SerializeToString()
    with closing(sqlite3.connect(served.store)) as other, ThreadPoolExecutor(96) as pool:
        other.execute("BEGIN IMMEDIATE")
        by_grpc = [pool.submit(call, served, body) for _ in range(48)]
        by_http = [pool.submit(post, served, body, PROTOBUF) for _ in range(48)]
        assert [http(served, "GET", path).code for path in ("/readyz", f"/api/v1/traces/{'f' * 32}")] == [200, 404]
        assert {(each.result().code, each.result().headers["retry-after"]) for each in by_http} == {(503, "2")}
        assert {each.result().code for each in by_grpc} == {StatusCode.UNAVAILABLE}
        assert all("google.rpc.retryinfo-bin" in each.result().headers for each in by_grpc)
    assert capped.peak_mib() < 600  # the crowd sent 768
    assert post(served, body, PROTOBUF).accepted_whole


def test_a_request_that_queued_too_long_is_turned_away(monkeypatch):
    monkeypatch.setattr(intake, "TURN_SECONDS", -1)
    with Service() as service:
        assert [send(service, door, span_request(span(1))).code for door in TRANSPORTS] == [
            StatusCode.UNAVAILABLE,
            503,
            503,
        ]
        assert service.intake.bytes_in_flight == 0


def test_text_that_looks_like_many_values_counts_as_one():
    request = span_request(span(1, attributes={"text": '[{"a\\":\n1},' * 500}))
    crowded = span_request(span(1, attributes={"list": [0] * 500}))
    for decode, encode in ((decode_protobuf, TRACES.request.SerializeToString), (decode_json, encode_json)):
        assert decode(TRACES, encode(request), 100).request == request
        with pytest.raises(TooManyValuesError):
            decode(TRACES, encode(crowded), 100)


def test_a_full_trace_takes_no_more_and_costs_its_neighbours_nothing(store_location):
    with Service(store_location, limits=Limits(trace_spans=3, trace_bytes=1000)) as service:
        for trace, door in enumerate(TRANSPORTS, 1):
            assert send(service, door, span_request(span(trace, 1), span(trace, 2))).accepted_whole
            reply = send(service, door, span_request(*(span(trace, n) for n in (3, 4, 5)), span(9, trace)))
            outcome = reply.response.partial_success
            assert (outcome.rejected_spans, outcome.error_message.count("limit of 3 spans")) == (2, 1)
        assert [service.store.summary(hex_id(trace)).span_count for trace in (1, 2, 3, 9)] == [3, 3, 3, 3]

        assert send(service, "grpc", log_request(log_record(1, "x" * 1000))).accepted_whole
        outcome = send(service, "grpc", log_request(log_record(1, "more"))).response.partial_success
        assert (outcome.rejected_log_records, "--max-trace-size" in outcome.error_message) == (1, True)


def test_what_is_sent_again_takes_no_room_in_its_trace(store_location):
    with Service(store_location, limits=Limits(trace_spans=3)) as service:
        for make, record in ((span_request, partial(span, 1)), (log_request, lambda n: log_record(1, str(n)))):
            for numbers in ([1, 2], [1, 2], [1, 2, 3], [3, 2, 1]):
                assert send(service, "grpc", make(*map(record, numbers))).accepted_whole
            outcome = send(service, "grpc", make(*map(record, [4, 1]))).response.partial_success
            assert outcome.error_message.startswith("rejected 1 ")
        assert send(service, "grpc", span_request(*(span(2, n) for n in (1, 1, 2, 2, 3)))).accepted_whole
        assert [service.store.summary(hex_id(trace)).span_count for trace in (1, 2)] == [3, 3]


def test_a_trace_of_50_000_spans_stores_shows_and_deletes(capped, cli):
    served = capped.served
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
    request = span_request(span(50, 1, attributes={"gen_ai.operation.name": "invoke_agent"}))
    spans, model = request.resource_spans[0].scope_spans[0].spans, span(50, parent=1, attributes=tool)
    for number in range(2, 50_001):
        model.span_id = number.to_bytes(8)
        spans.append(model)
    assert send(served, "grpc", request).accepted_whole

    shown = cli("show", hex_id(50), "--store", served.http_endpoint)
    assert (shown.status, "50,000" in shown.out, shown.out.count("\n") < 500) == (0, True, True)
    assert cli("delete", hex_id(50), "--json", "--store", served.http_endpoint).json["spans"] == 50_000
    with open_store(served.store) as store, pytest.raises(UnknownTraceError):
        store.resolve(hex_id(50))


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("slow") / "store.db", limits=Limits(slow_seconds=0.5)) as service:
        yield service


def test_http_clients_that_stall_are_let_go(impatient):
    head = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with ExitStack() as stack:
        silent, in_the_head, in_the_body = (stack.enter_context(connect(impatient)) for _ in range(3))
        in_the_head.sendall(head)
        in_the_body.sendall(head + b"Content-Length: 100\r\n\r\n{")
        assert everything_from(silent) == everything_from(in_the_head) == b""
        reply = everything_from(in_the_body)
    assert (reply.startswith(b"HTTP/1.1 503"), b"--slow-client" in reply) == (True, True)  # OTLP never retries a 408
    assert impatient.intake.bytes_in_flight == 0


def test_a_reply_that_nobody_reads_is_dropped(impatient):
    impatient.store.write(span_request(span(1, attributes={"text": "x" * 30 * MIB})))
    with connect(impatient) as connection:
        connection.sendall(f"GET /api/v1/traces/{hex_id(1)}/spans HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        ours = connection.getsockname()
        wait_until(lambda: all(each.raddr != ours for each in psutil.Process().net_connections("tcp")))
        assert len(everything_from(connection)) < 30 * MIB


def test_grpc_calls_that_never_send_are_cancelled(impatient):
    over = threading.Event()

    def nothing():
        over.wait()
        yield from ()

    with grpc_channel(impatient) as channel:
        calls = [channel.stream_unary(METHODS[TRACES]).future(nothing(), timeout=60) for _ in range(4)]
        try:
            assert {each.code() for each in calls} == {StatusCode.CANCELLED}
        finally:
            over.set()
    assert send(impatient, "grpc", span_request(span(2))).accepted_whole
