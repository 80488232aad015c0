import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpanExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from spanreplay.errors import SpanreplayError
from spanreplay.service import Network, Service, scheduler
from spanreplay.service.jobs import maintenance
from spanreplay.service.scheduler import PeriodicJob, running
from spanreplay.store import open_store
from spanreplay.store.sql.store import SqlStore
from tests.receiver.samples import names, span, spans_in, spans_request
from tests.receiver.transports import PROTOBUF, http, send
from tests.support.corpus import corpus_trace
from tests.support.service import serve, wait_until


def port_of(endpoint):
    return int(endpoint.rpartition(":")[2])


def refuses(endpoint):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port_of(endpoint))) != 0


@pytest.mark.subprocess
def test_a_kill_directly_behind_the_acknowledgement_loses_nothing(store_location):
    tracer = TracerProvider().get_tracer("test")
    with tracer.start_as_current_span("root") as root:
        spans = [tracer.start_span(f"step {number}") for number in range(200)]
    for each in spans:
        each.end()
    with serve(store_location) as served, ThreadPoolExecutor(2) as pool:
        by_grpc = GrpcSpanExporter(served.grpc_endpoint, timeout=60)
        by_http = HttpSpanExporter(f"{served.http_endpoint}/v1/traces", timeout=60)
        sent = [pool.submit(by_grpc.export, spans[:100]), pool.submit(by_http.export, spans[100:])]
        results = [each.result() for each in sent]
        assert served.kill() == -signal.SIGKILL
    by_grpc.shutdown()
    by_http.shutdown()
    assert results == [SpanExportResult.SUCCESS] * 2
    with open_store(store_location) as store:
        assert len(store.load(f"{root.get_span_context().trace_id:032x}").spans) == 200


@pytest.mark.subprocess
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_request_in_progress_finish(tmp_path, number):
    body = spans_request(span(1), span(0, name="\x1b[2J\nforged")).SerializeToString()
    with (
        serve(tmp_path / "store.db", "--log-level", "debug") as served,
        closing(HTTPConnection("127.0.0.1", port_of(served.http_endpoint), timeout=60)) as connection,
    ):
        assert served.store == str(tmp_path / "store.db")
        connection.request("POST", "/v1/traces", body[:10], {"Content-Type": PROTOBUF, "Content-Length": len(body)})
        assert [http(served, "GET", path).code for path in ("/healthz", "/readyz")] == [200, 200]
        served.process.send_signal(number)
        wait_until(lambda: refuses(served.http_endpoint) and refuses(served.grpc_endpoint))
        connection.send(body[10:])
        assert connection.getresponse().status == 200
        assert served.process.wait(60) == 0
        assert 'rejected 1 span: "\\u001b[2J\\nforged"' in served.log
        assert "Traceback" not in served.log
    with open_store(tmp_path / "store.db") as store:
        assert names(store) == ["span 1"]


def test_leaving_the_block_lets_a_grpc_call_finish_and_frees_the_ports(tmp_path, monkeypatch):
    arrived = threading.Event()
    with open_store(tmp_path / "store.db") as store, ThreadPoolExecutor(1) as pool:
        write = store.write

        def write_during_the_drain(request):
            arrived.set()
            wait_until(lambda: refuses(service.grpc_endpoint))
            return write(request)

        monkeypatch.setattr(store, "write", write_during_the_drain)
        with Service(store) as service:
            reply = pool.submit(send, service, "grpc", spans_request(span(1)))
            assert arrived.wait(60)
        assert reply.result().accepted_whole
        assert names(store) == ["span 1"]
        ports = {"grpc_port": port_of(service.grpc_endpoint), "http_port": port_of(service.http_endpoint)}
        with Service(store, Network(**ports)) as again:
            assert again.grpc_endpoint == service.grpc_endpoint


@pytest.mark.parametrize("door", ["grpc", "http"])
def test_a_port_in_use_is_a_clear_error(cli, door):
    with Service() as first:
        port = port_of(getattr(first, f"{door}_endpoint"))
        outcome = cli("serve", "--grpc-port", 0, "--http-port", 0, f"--{door}-port", port)
    assert (outcome.status, outcome.out) == (4, "")
    assert f"port {port} on 127.0.0.1 is in use" in outcome.err
    assert f"--{door}-port" in outcome.err


@pytest.mark.parametrize(("option", "value"), [("--max-request-size", "huge"), ("--max-request-size", "4GB")])
def test_a_bad_option_is_a_wrong_call(cli, option, value):
    outcome = cli("serve", "--grpc-port", 0, "--http-port", 0, option, value)
    assert (outcome.status, option in outcome.err, value in outcome.err) == (2, True, True)


def test_jobs_take_turns_and_outlive_a_failure(caplog):
    steps = []

    def flaky():
        steps.append("flaky")
        if steps.count("flaky") == 1:
            raise SpanreplayError("the store is busy")
        return 0

    def endless():
        steps.append("endless")
        return 1

    with running([PeriodicJob("endless", 0.01, endless), PeriodicJob("flaky", 0.01, flaky)]):
        wait_until(lambda: steps.count("flaky") >= 3)
    assert "endless" in steps
    assert "flaky failed, and will be tried again: the store is busy" in caplog.text


@pytest.mark.parametrize(("others", "work", "rest"), [(0.1, 1, 0), (0.25, 1, 10), (0.25, 0, 15)])
def test_a_job_with_more_to_do_rests_only_while_the_service_is_busy(monkeypatch, others, work, rest):
    readings = {"monotonic": [0, 0.3], "thread_time": [0, 0.1], "process_time": [0, 0.1 + others]}
    monkeypatch.setattr(
        scheduler, "time", SimpleNamespace(**{name: iter(each).__next__ for name, each in readings.items()})
    )
    assert scheduler.rest_after_step(PeriodicJob("work", 15, lambda: work)) == pytest.approx(rest)


def test_upkeep_digests_and_compacts_quiet_traces(tmp_path, monkeypatch):
    for method in (SqlStore.digest_quiet, SqlStore.compact_quiet):
        monkeypatch.setitem(method.__kwdefaults__, "quiet", timedelta(0))
    trace = corpus_trace("pydantic-ai/refund")
    with open_store(tmp_path / "store.db") as store:
        for each in spans_in(trace.span_data):
            store.write(spans_request(each))
        before = store.summary(trace.trace_id)
        for job in maintenance(store)[:2]:
            assert [job.step(), job.step()] == [1, 0]
        after = store.summary(trace.trace_id)
        assert (tmp_path / "store.db-wal").stat().st_size == 0
    assert (before.digest, after.digest.recorded) == (None, True)
    assert after.stored_bytes < before.stored_bytes
