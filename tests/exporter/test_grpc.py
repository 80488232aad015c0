"""Our gRPC client, against grpcio's server."""

import random
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from socketserver import StreamRequestHandler, ThreadingTCPServer

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from spanreplay.exporter.config import endpoint_at
from spanreplay.exporter.transport import transport_to
from spanreplay.exporter.transport.answers import Accepted, Refused, Retryable
from spanreplay.exporter.transport.http2 import Http2Connection
from spanreplay.otlp.signals import TRACES
from tests.exporter.agents import answer_of, ended, reserved_port
from tests.support.service import certificate

DELAY = RetryInfo(retry_delay={"seconds": 7})
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED


@contextmanager
def grpc_server(export, port=0, credentials=None, **options):
    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    handler = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
    with ThreadPoolExecutor(1) as workers:
        server, address = grpc.server(workers, [handler], **options), f"127.0.0.1:{port}"
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        server.start()
        try:
            yield f"{'https' if credentials else 'http'}://127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


def connected_to(url):
    return closing(transport_to(endpoint_at(TRACES, url, None, "grpc")))


def accepting(request, context):
    return b""


def in_details(info):
    status = Status(code=EXHAUSTED.value[0])
    status.details.add().Pack(info)
    return status.SerializeToString()


@pytest.mark.parametrize(
    ("code", "trailers", "answer"),
    [
        (EXHAUSTED, {"grpc-status-details-bin": in_details(DELAY)}, Retryable("RESOURCE_EXHAUSTED: né 1%.", 7)),
        (
            EXHAUSTED,
            {"google.rpc.retryinfo-bin": DELAY.SerializeToString()},
            Retryable("RESOURCE_EXHAUSTED: né 1%.", 7),
        ),
        (EXHAUSTED, {}, Refused("RESOURCE_EXHAUSTED: né 1%.")),
        (grpc.StatusCode.INVALID_ARGUMENT, {}, Refused("INVALID_ARGUMENT: né 1%.")),
        (grpc.StatusCode.CANCELLED, {"google.rpc.retryinfo-bin": b"\xff"}, Retryable("CANCELLED: né 1%.")),
        (grpc.StatusCode.INTERNAL, {}, Retryable("INTERNAL: né 1%.")),
    ],
)
def test_overload_is_told_from_a_request_at_fault(code, trailers, answer):
    def export(_, context):
        context.set_trailing_metadata(tuple(trailers.items()))
        context.abort(code, "né 1%")

    with grpc_server(export) as url:
        assert answer_of(url, "grpc") == answer


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_requests_of_any_size_share_a_connection_and_replies_are_read(monkeypatch, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip" if compression else "none")
    seen, peers = [], set()
    reply = TRACES.response(partial_success={"rejected_spans": 2, "error_message": "no" * 100_000})

    def export(request, context):
        seen.append(request)
        peers.add(context.peer())
        return reply.SerializeToString()

    requests = [random.Random(0).randbytes(size) for size in (0, 16_379, 65_530, 65_531, 3_000_000, 1)]
    with grpc_server(export, compression=compression) as url, connected_to(url) as transport:
        assert {transport.send(request) for request in requests} == {Accepted(2, "no" * 250)}
        assert "larger than max" in transport.send(bytes(5_000_000)).reason
        assert (seen == requests, len(peers)) == (True, 1)
        assert isinstance(transport.send(b""), Accepted)


def test_a_reply_that_is_not_otlp_is_no_acknowledgement():
    with grpc_server(lambda *_: b"\xff\xff") as url:
        assert "not in OTLP" in answer_of(url, "grpc").reason


def test_a_connection_that_was_closed_while_idle_is_no_fault():
    with reserved_port() as port, connected_to(f"http://127.0.0.1:{port}") as transport:
        for _ in range(2):
            with grpc_server(accepting, port):
                assert transport.send(b"") == Accepted()


@pytest.mark.subprocess
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_an_idle_exporter_does_not_hold_up_a_receiver_that_stops(exporter_to, monkeypatch, tmp_path, secure):
    """A server that stops waits until its clients have answered a ping."""
    cert, key = certificate(tmp_path)
    monkeypatch.setenv("SPANREPLAY_CA_FILE", str(cert))
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())]) if secure else None
    close, closed = Http2Connection.close, threading.Event()
    monkeypatch.setattr(Http2Connection, "close", lambda connection: (close(connection), closed.set()))
    with grpc_server(accepting, credentials=credentials) as url:
        exporter = exporter_to(url, protocol="grpc")
        exporter.export([ended("a")])
        assert exporter.force_flush()
        assert not closed.is_set()
    assert closed.wait(60)


def test_a_request_that_the_receiver_finishes_as_it_retires_the_connection_is_sent_once():
    """Proxies and load balancers retire connections after a time or a number of requests."""
    seen = []

    def export(request, context):
        seen.append(request)
        time.sleep(0.3)
        return b""

    with grpc_server(export, options=[("grpc.max_connection_age_ms", 100)]) as url, connected_to(url) as transport:
        assert [transport.send(request) for request in (b"a", b"b")] == [Accepted()] * 2
    assert seen == [b"a", b"b"]


def test_a_receiver_that_hangs_times_out(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
    released = threading.Event()
    with grpc_server(lambda *_: released.wait(60) and b"") as url:
        answer = answer_of(url, "grpc")
        released.set()
    assert answer == Retryable("timed out.")


@pytest.mark.subprocess
def test_a_client_certificate_is_sent(monkeypatch, tmp_path):
    (cert, key), (client_cert, client_key) = certificate(tmp_path), certificate(tmp_path, "client")
    mutual = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())], client_cert.read_bytes(), True)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(cert))
    with grpc_server(accepting, credentials=mutual) as url:
        assert isinstance(answer_of(url, "grpc"), Retryable)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(client_cert))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", str(client_key))
        assert answer_of(url, "grpc") == Accepted()


def test_a_proxy_is_used_beyond_loopback(monkeypatch):
    """The proxy takes every tunnel to the test's own server, and the name is never looked up."""
    asked = []

    class Tunnel(StreamRequestHandler):
        def handle(self):
            asked.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as onward:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {onward: self.connection, self.connection: onward}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(2**16):
                    other[source].sendall(data)

    with grpc_server(accepting) as url, ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        assert [answer_of(each, "grpc") for each in (url, "http://receiver.invalid:4317")] == [Accepted()] * 2
    [request] = asked
    assert request.startswith("CONNECT receiver.invalid:4317 ")
    assert "Proxy-Authorization: Basic bWU6cEBzcw==" in request
