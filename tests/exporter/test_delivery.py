"""The SDK's spans, through the spool, to a real service."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from spanreplay.exporter import remote
from spanreplay.service import Limits
from tests.exporter.agents import IN_TRACE, answer_of, ended
from tests.receiver.samples import TRACE, names
from tests.support.service import certificate, new_token, wait_until
from tests.support.stores import PLAIN, listed

SUCCESS = SpanExportResult.SUCCESS


@pytest.mark.parametrize(
    ("protocol", "compression"),
    [
        ("http/protobuf", "none"),
        ("http/protobuf", "deflate"),
        ("http/json", "gzip"),
        ("grpc", "gzip"),
        ("grpc", "deflate"),
    ],
)
def test_a_span_arrives_as_the_stock_encoder_writes_it(receiver, exporter_to, monkeypatch, protocol, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    receiver.start()
    span = ended("run", attributes={"bytes": b"\xff", "map": {"list": [1, "é", None]}, "nul": "a\0b"})
    exporter = exporter_to(receiver.url(protocol), protocol=protocol)
    assert exporter.export([span]) == SUCCESS
    assert exporter.force_flush()
    assert receiver.store.load(TRACE).span_data == encode_spans([span])


def test_values_that_the_stock_encoder_loses_arrive(receiver, exporter_to, protocol):
    receiver.start()
    exporter = exporter_to(receiver.url(protocol), protocol=protocol)
    deep = "bottom"
    for _ in range(60):
        deep = {"in": deep}
    exporter.export([ended("cut \ud83e", attributes={"text": "\ud83e", "huge": 2**70, "deep": deep}), ended("good")])
    assert exporter.force_flush()
    attributes = receiver.store.load(TRACE).spans[0].attributes
    assert (attributes["text"], attributes["huge"]) == ("\\ud83e", str(2**70))
    assert "bottom" in str(attributes["deep"])
    assert names(receiver.store) == ["cut \\ud83e", "good"]


def test_spans_outlive_an_outage_and_flush_tells_the_truth(receiver, exporter_to, protocol, spool, caplog):
    exporter = exporter_to(receiver.url(protocol), protocol=protocol)
    for round_ in ("never up", "gone again"):
        assert exporter.export([ended(round_)]) == SUCCESS
        assert not exporter.force_flush(100)
        wait_until(lambda: "Cannot send to" in caplog.text)
        receiver.start()
        assert exporter.force_flush()
        receiver.stop()
    exporter.shutdown()
    assert names(receiver.store) == ["gone again", "never up"]
    assert caplog.text.count("Cannot send to") == 1
    assert not list(spool.iterdir())


def test_it_never_gives_up_and_needs_no_flush(receiver, exporter_to, monkeypatch):
    """The pauses are those of an hour's outage, and are counted rather than waited."""
    pauses, pause_after = [], remote.pause_after
    monkeypatch.setattr(
        remote, "pause_after", lambda failures: pauses.append(pause_after(failures)) or (sum(pauses) > 3600) / 20
    )
    exporter_to(receiver.url()).export([ended("patient")])
    wait_until(lambda: sum(pauses) > 3600)
    receiver.start()
    wait_until(lambda: listed(receiver.store, PLAIN))
    assert names(receiver.store) == ["patient"]
    assert pauses[0] <= 0.5
    assert 15 <= pauses[-1] <= 30


def test_threads_and_a_batching_processor_lose_nothing(receiver, exporter_to):
    receiver.start()
    exporter, provider = exporter_to(receiver.url()), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=16))

    def work(number):
        provider.get_tracer("test").start_span(f"batched {number}", IN_TRACE).end()
        assert exporter.export([ended(f"direct {number}")]) == SUCCESS
        assert number % 50 or exporter.force_flush()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(300)))
    provider.shutdown()
    assert names(receiver.store) == sorted(f"{way} {n}" for way in ("batched", "direct") for n in range(300))


def test_a_batch_over_the_limit_is_split_and_a_span_over_it_is_set_aside(
    receiver, exporter_to, protocol, spool, cli, caplog
):
    receiver.start(Limits(request_bytes=50_000))
    exporter = exporter_to(receiver.url(protocol), protocol=protocol)
    sizes = {f"fits {n}": 20_000 for n in range(8)} | {"giant": 60_000} | {"last": 1}
    exporter.export([ended(name, attributes={"text": "x" * size}) for name, size in sizes.items()])
    assert [exporter.force_flush(), exporter.force_flush()] == [False, True]
    assert names(receiver.store) == sorted(sizes.keys() - {"giant"})
    assert (exporter.refused, exporter.dropped) == (1, 0)

    [refused] = spool.glob("*/refused")
    assert f"spanreplay import {refused}" in caplog.text
    assert cli("import", refused, "--json").json["spans"] == 1
    assert names(receiver.store) == sorted(sizes)


def test_a_span_of_five_megabytes_arrives(receiver, exporter_to, protocol):
    receiver.start()
    exporter, blob = exporter_to(receiver.url(protocol), protocol=protocol), random.Random(0).randbytes(5_000_000)
    exporter.export([ended("embedding", attributes={"vectors": blob}), ended("small")])
    assert exporter.force_flush()
    assert [span.attributes.get("vectors") for span in receiver.store.load(TRACE).spans] == [blob, None]


def test_a_partial_success_is_owned_up_to_and_not_sent_again(receiver, exporter_to, protocol, spool, caplog):
    receiver.start()
    exporter, bad = exporter_to(receiver.url(protocol), protocol=protocol), ended("bad")
    bad._context = type(bad.context)(int(TRACE, 16), 0, False)
    exporter.export([bad, ended("good")])
    assert [exporter.force_flush(), exporter.force_flush()] == [False, True]
    assert (names(receiver.store), exporter.refused) == (["good"], 1)
    assert "its span id is all zeros" in caplog.text
    assert [file.parent.name for file in spool.rglob("*.zst")] == ["refused"]


def test_spans_wait_for_a_good_token(receiver, exporter_to, protocol, monkeypatch, caplog, spool):
    reader, good = new_token(receiver.store, "read"), new_token(receiver.store, "ingest")
    receiver.start()
    for token in ("mistyped-token", reader):
        caplog.clear()
        exporter = exporter_to(receiver.url(protocol), protocol=protocol, token=token)
        exporter.export([ended(token[:3])])
        wait_until(lambda: "Check SPANREPLAY_TOKEN" in caplog.text)
        exporter.shutdown()
        assert token not in caplog.text
        assert not exporter.force_flush()
    monkeypatch.setenv("SPANREPLAY_TOKEN", f"{good}\n")
    assert exporter_to(receiver.url(protocol), protocol=protocol).force_flush()
    assert names(receiver.store) == ["mis", "srt"]


def test_the_agent_s_debug_log_gets_no_headers(receiver, exporter_to, protocol, caplog):
    token = new_token(receiver.store, "ingest")
    receiver.start()
    with caplog.at_level("DEBUG"):
        exporter = exporter_to(receiver.url(protocol), protocol=protocol, token=token)
        exporter.export([ended("a")])
        assert exporter.force_flush()
    assert token not in caplog.text
    assert not [record for record in caplog.records if record.name.startswith("hpack")]


@pytest.mark.subprocess
def test_tls_is_checked(receiver, exporter_to, protocol, monkeypatch, tmp_path, caplog):
    cert, key = certificate(tmp_path)
    receiver.start(tls_cert=cert, tls_key=key)
    monkeypatch.setenv("SPANREPLAY_CA_FILE", str(certificate(tmp_path, "other")[0]))
    doubting = exporter_to(receiver.url(protocol, "https"), protocol=protocol)
    doubting.export([ended("secret")])
    wait_until(lambda: "Check SPANREPLAY_CA_FILE" in caplog.text)
    doubting.shutdown()
    assert listed(receiver.store, PLAIN) == []
    (as_windows_saves_it := tmp_path / "ca.pem").write_text(cert.read_text(), "utf-16", newline="\r\n")
    monkeypatch.setenv("SPANREPLAY_CA_FILE", str(as_windows_saves_it))
    assert exporter_to(receiver.url(protocol, "https"), protocol=protocol).force_flush()
    assert names(receiver.store) == ["secret"]


@pytest.mark.subprocess
def test_plain_text_to_a_port_with_tls_is_named(receiver, protocol, tmp_path):
    cert, key = certificate(tmp_path)
    receiver.start(tls_cert=cert, tls_key=key)
    assert "TLS needs https://" in answer_of(receiver.url(protocol), protocol).reason


@pytest.mark.parametrize(
    ("scheme", "port_of", "spoken", "advice"),
    [
        ("http", "grpc", "http/protobuf", "gRPC is usually on port 4317"),
        ("http", "http/protobuf", "grpc", "gRPC is usually on port 4317"),
        ("https", "http/protobuf", "http/protobuf", "does not speak TLS"),
        ("https", "grpc", "grpc", "does not speak TLS"),
    ],
)
def test_a_wrong_port_or_scheme_is_named_and_loses_nothing(
    receiver, exporter_to, caplog, scheme, port_of, spoken, advice
):
    receiver.start()
    exporter = exporter_to(receiver.url(port_of, scheme), protocol=spoken)
    exporter.export([ended("astray")])
    wait_until(lambda: "Cannot send to" in caplog.text)
    assert advice in caplog.text
    assert (exporter.force_flush(0), exporter.refused, exporter.dropped) == (False, 0, 0)
