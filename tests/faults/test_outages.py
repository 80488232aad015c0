"""The database fails under a running service, or the service is not alone with it."""

import os
import sqlite3
from contextlib import ExitStack, closing, contextmanager

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from spanreplay.exporter import SpanreplaySpanExporter
from tests.faults.load import KEPT, RESOURCES, Load, audit
from tests.faults.receivers import assert_told_to_come_back, barrier_for, receiver_on
from tests.receiver.transports import http
from tests.support.service import serve


@contextmanager
def locked_by_another_program(location):
    if location.startswith("postgres"):
        import psycopg

        with psycopg.connect(location) as connection:
            connection.execute("LOCK spanreplay_traces IN EXCLUSIVE MODE")
            yield
    else:
        with closing(sqlite3.connect(location, timeout=60, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


def test_a_locked_database(store_location):
    with receiver_on(store_location) as receiver:
        receiver.start()
        with Load(receiver) as load:
            load.wait_for_progress()
            with locked_by_another_program(store_location):
                load.wait_for_failures()
                assert_told_to_come_back(receiver)
            load.wait_for_progress()
    audit(store_location, load.spans(KEPT))


def test_postgresql_restarted_under_load(postgres, postgres_location):
    with serve(postgres_location) as service, Load(service) as load:
        for mode in ("immediate", "fast"):
            load.wait_for_progress()
            postgres.stop(mode)
            load.wait_for_failures()
            assert_told_to_come_back(service)
            assert [http(service, "GET", path).code for path in ("/healthz", "/readyz")] == [200, 503]
            postgres.start()
        load.wait_for_progress()
        assert http(service, "GET", "/readyz").code == 200
        assert "Traceback" not in service.log
    audit(postgres_location, load.spans(KEPT))


def test_one_of_two_receivers_killed(store_location):
    with receiver_on(store_location) as doomed, receiver_on(store_location) as survivor:
        doomed.start("compaction")
        survivor.start("compaction")
        with Load(doomed, survivor) as load:
            load.wait_for_progress(10)
            doomed.kill()
            load.wait_for_progress(10)
    assert any(load.failures)
    audit(store_location, load.spans(KEPT))


def test_four_processes_migrating_at_once(empty_location):
    with ExitStack() as running:
        receivers, barrier = [running.enter_context(receiver_on(empty_location)) for _ in range(4)], barrier_for(4)
        for receiver in receivers:
            receiver.launch(barrier=barrier)
        with Load(*receivers) as load:
            for receiver in receivers:
                receiver.wait_until_ready()
            load.wait_for_progress()
    audit(empty_location, load.spans(KEPT))


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_our_exporter_keeps_every_span_through_kills_with_no_help(sqlite_location, protocol):
    spans, provider = [], TracerProvider(resource=RESOURCES[KEPT], shutdown_on_exit=False)

    def work():
        for _ in range(50):
            spans.append(provider.get_tracer("test").start_span("step", attributes={"content": os.urandom(300)}))
            spans[-1].end()

    with receiver_on(sqlite_location) as receiver:
        url = receiver.grpc_endpoint if protocol == "grpc" else receiver.http_endpoint
        exporter = SpanreplaySpanExporter(url, protocol=protocol)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        for milliseconds in (1, 15):
            work()
            receiver.start()
            exporter.force_flush(milliseconds)  # sets a request going, for the kill to fall into
            receiver.kill()
        work()
        receiver.start()
        assert exporter.force_flush(60_000)
        provider.shutdown()
    audit(sqlite_location, spans)


def test_the_audit_notices_a_lost_span_and_a_stray_one(sqlite_location):
    provider = TracerProvider(resource=RESOURCES[KEPT], shutdown_on_exit=False)
    spans = [provider.get_tracer("test").start_span("step", attributes={"content": b"x"}) for _ in range(3)]
    exporter = SpanreplaySpanExporter(sqlite_location)
    exporter.export(spans[:2])
    exporter.shutdown()
    audit(sqlite_location, spans[:2])
    for claimed in (spans, spans[:1]):
        with pytest.raises(AssertionError):
            audit(sqlite_location, claimed)
