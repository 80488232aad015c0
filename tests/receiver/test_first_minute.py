"""What stock exporters and Collectors do unasked: the other protocol, metrics and zstd."""

import re
import socket
import struct
from pathlib import Path

import grpc
import pytest
import yaml
import zstandard
from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter as GrpcMetricExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter as HttpMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult

from spanreplay.exporter.transport.http2 import Http2Connection
from spanreplay.otlp.signals import TRACES
from spanreplay.service import Service
from tests.receiver.samples import span, spans_request
from tests.receiver.transports import METHODS, PROTOBUF, http, post
from tests.support.service import wait_until

ROOT = Path(__file__).parents[2]
BODY = spans_request(span(1)).SerializeToString()


@pytest.fixture
def service(tmp_path):
    with Service(tmp_path / "store.db") as running:
        yield running


def port_of(endpoint):
    return int(endpoint.rpartition(":")[2])


def test_the_readme_names_the_protocol_of_the_port_that_it_names():
    """`opentelemetry-instrument` speaks gRPC unless it is told otherwise."""
    [line] = [line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "OTLP_ENDPOINT=" in line]
    variables = dict(re.findall(r"OTEL_EXPORTER_OTLP_(\w+)=(\S+)", line))
    assert (variables.get("PROTOCOL", "grpc"), port_of(variables["ENDPOINT"])) == ("http/protobuf", 4318)


def test_grpc_at_the_http_port_is_told_the_fix_and_may_retry(service, caplog):
    with grpc.insecure_channel(service.http_endpoint.removeprefix("http://")) as channel:
        failures = [channel.unary_unary(METHODS[TRACES]).future(BODY * n, timeout=60) for n in (1, 5000)]
        assert [each.code() for each in failures] == [grpc.StatusCode.UNAVAILABLE] * 2
    fix = f"Send to port {port_of(service.grpc_endpoint)}, or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
    assert all(fix in each.details() for each in failures)
    assert (caplog.text.count(fix), "Invalid HTTP request" in caplog.text) == (1, False)


def test_http_at_the_grpc_port_is_told_the_fix_and_may_retry(service, caplog):
    fix = f"Send to port {port_of(service.http_endpoint)}, or set OTEL_EXPORTER_OTLP_PROTOCOL=grpc"
    service.http_endpoint = service.grpc_endpoint
    replies = [http(service, "POST", "/v1/traces", BODY * n, {"Content-Type": PROTOBUF}) for n in (1, 50_000)]
    assert [(reply.code, fix in reply.body.decode()) for reply in replies] == [(503, True)] * 2
    assert caplog.text.count(fix) == 1


def test_metrics_are_accepted_discarded_and_counted(service, caplog):
    meters = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False)
    meters.get_meter("test").create_counter("tokens").add(3)
    data = reader.get_metrics_data()
    for exporter in (
        GrpcMetricExporter(service.grpc_endpoint),
        HttpMetricExporter(f"{service.http_endpoint}/v1/metrics"),
    ):
        assert exporter.export(data) == MetricExportResult.SUCCESS
        exporter.shutdown()
    assert post(service, {"resourceMetrics": []}, path="/v1/metrics").body == b"{}"
    assert b"spanreplay_discarded_metrics_requests_total 3.0" in http(service, "GET", "/metrics").body
    assert (service.intake.tally.counts.records, caplog.text) == ({}, "")


def test_metrics_need_a_token_where_spans_do(service, cli):
    assert cli("token", "create", "agents", "--scope", "ingest", "--store", service.store.location).status == 0
    service.access.reload()
    assert post(service, b"", PROTOBUF, path="/v1/metrics").code == 401


def test_zstd_over_grpc_is_named_in_the_log(service, caplog):
    """grpcio can neither send it nor let it through, so this is the call as a Collector makes it."""
    message = zstandard.compress(BODY)
    headers = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": METHODS[TRACES]}
    headers |= {"te": "trailers", "content-type": "application/grpc", "grpc-encoding": "zstd"}
    with socket.create_connection(("127.0.0.1", port_of(service.grpc_endpoint))) as connected:
        reply = Http2Connection(connected).exchange(headers, struct.pack(">?I", True, len(message)) + message, 60)
    assert reply.fields["grpc-status"] != "0"
    wait_until(lambda: "zstd, which only the HTTP port takes" in caplog.text)


def test_the_collector_copies_no_service_until_some_are_named():
    config = yaml.safe_load(
        (ROOT / "deploy/otel-collector.yaml").read_text("utf-8").replace("${env:AGENT_SERVICES}", "")
    )
    dropping = config["processors"]["filter/agents"]
    for [condition] in (dropping["trace_conditions"], dropping["log_conditions"]):
        assert '"" == ""' in condition.split(" or ")


def test_sqlite_syncs_through_the_disk_s_cache(service):
    with service.store.database.writing() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
