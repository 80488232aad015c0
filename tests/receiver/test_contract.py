"""What every transport promises, on every database."""

import math
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo

from spanreplay.otlp.signals import LOGS
from spanreplay.otlp.values import encode_attributes
from spanreplay.service import Service
from spanreplay.store import UnknownTraceError, open_store
from tests.receiver.samples import (
    START,
    TRACE,
    json_request,
    json_span,
    log_record,
    logs_request,
    names,
    span,
    spans_request,
)
from tests.receiver.transports import TRANSPORTS, http, post, send

TRACE_OF = {transport: f"{number:02x}" * 16 for number, transport in enumerate(TRANSPORTS, 1)}


@pytest.fixture
def service(store_location):
    with Service(store_location) as running:
        yield running


def test_a_span_comes_back_as_it_was_sent(service):
    pairs = {"nul": "a\0b", "nan": math.nan, "bytes": b"\xff", "low": -(2**63), "map": {"list": [None, 1, "é"]}}
    for transport, trace in TRACE_OF.items():
        sent = spans_request(
            span(1, trace, pairs, name="a\0b", parent_span_id=b"neverwas", flags=256, dropped_attributes_count=9),
            span(2, trace, start_time_unix_nano=2**64 - 1, end_time_unix_nano=0, dropped_events_count=1),
            span(3, trace, links=[{"trace_id": b"short"}], events=[{"name": "e"}], dropped_links_count=2),
        )
        assert send(service, transport, sent).accepted_whole
        assert service.store.load(trace).span_data.SerializeToString() == sent.SerializeToString()


def test_log_records_join_their_trace_and_need_no_id(service):
    older = log_record("hi", time_unix_nano=0, observed_time_unix_nano=START)
    older.attributes.extend(encode_attributes({"event.name": "gen_ai.choice"}))
    for transport, trace in TRACE_OF.items():
        older.trace_id = bytes.fromhex(trace)
        untraced = [log_record(transport, ""), log_record(transport, "00" * 16), log_record(transport, "abcd")]
        newer = log_record("bye", trace, event_name="chat", time_unix_nano=START + 1)
        assert send(service, transport, logs_request(newer, *untraced, older)).accepted_whole
        stored = [(each.event_name, each.time_ns, each.body) for each in service.store.load(trace).logs]
        assert stored == [("gen_ai.choice", START, "hi"), ("chat", START + 1, "bye")]
    assert service.intake.tally.counts.records["logs", "stored"] == 15


def test_what_is_sent_again_is_stored_once(service):
    for transport in TRANSPORTS:
        assert send(service, transport, spans_request(span(1), span(2))).accepted_whole
        assert send(service, transport, logs_request(log_record("a"), log_record("b"))).accepted_whole
    trace = service.store.load(TRACE)
    assert (len(trace.spans), len(trace.logs)) == (2, 2)
    assert (
        service.intake.tally.counts.records["traces", "stored"],
        service.intake.tally.counts.records["traces", "duplicate"],
    ) == (2, 4)


def test_bad_spans_are_rejected_counted_and_logged_and_their_neighbours_kept(service, caplog):
    for transport, trace in TRACE_OF.items():
        bad = [span(2, "00" * 16), span(3, "abcd"), span(0, trace), span(4, trace, parent_span_id=b"abc")]
        reply = send(
            service, transport, spans_request(span(1, trace), *bad, span(5, trace, span_id=b""), span(6, trace))
        )
        assert reply.response.partial_success.rejected_spans == 5
        assert '"span 3": its trace id has 2 bytes, not 16' in reply.response.partial_success.error_message
        assert names(service.store, trace) == ["span 1", "span 6"]
    assert service.intake.tally.counts.records["traces", "rejected"] == 15
    assert caplog.text.count("rejected 5 spans") == 3


def test_in_json_a_lone_surrogate_or_an_unreadable_id_costs_no_other_span(service, cli):
    warned = post(service, json_request(json_span(1, name="\ud83e"), json_span(2))).response.partial_success
    assert (warned.rejected_spans, "not valid Unicode" in warned.error_message) == (0, True)
    partly = post(service, json_request(json_span(3, spanId="zz"), json_span(4))).response.partial_success
    assert partly.rejected_spans == 1
    assert names(service.store) == ["\\ud83e", "span 2", "span 4"]
    assert "\\\\ud83e" in cli("export", TRACE).out

    records = [{"traceId": TRACE, "timeUnixNano": "soon"}, {"traceId": TRACE}]
    reply = post(service, {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}, signal=LOGS)
    assert (reply.response.partial_success.rejected_log_records, len(service.store.load(TRACE).logs)) == (1, 1)


def test_a_held_lock_is_a_retryable_refusal_and_the_retry_is_stored(service, store_location):
    request = spans_request(span(1))
    service.store.database.lock_timeout = 0.05
    with open_store(store_location) as other, other.database.writing([bytes.fromhex(TRACE)]):
        by_grpc, *by_http = (send(service, transport, request) for transport in TRANSPORTS)
    assert by_grpc.code == grpc.StatusCode.UNAVAILABLE
    assert RetryInfo.FromString(by_grpc.headers["google.rpc.retryinfo-bin"]).retry_delay.seconds == 2
    assert [(reply.code, reply.headers["retry-after"]) for reply in by_http] == [(503, "2")] * 2
    for reply in (by_grpc, *by_http):
        assert "busy" in reply.status.message
        assert reply.status.details[0].Is(RetryInfo.DESCRIPTOR)
    with pytest.raises(UnknownTraceError):
        service.store.load(TRACE)
    assert send(service, "grpc", request).accepted_whole
    assert names(service.store) == ["span 1"]


def test_clients_that_race_on_new_traces_are_all_acknowledged(service):
    traces = list(TRACE_OF.values())

    def client(number):
        ordered = traces if number % 2 else traces[::-1]
        request = spans_request(*(span(part, trace) for trace in ordered for part in (100, number)))
        return [send(service, TRANSPORTS[(number + attempt) % 3], request).accepted_whole for attempt in range(2)]

    service.store.database.lock_timeout = 60
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(client, range(1, 9))) == [[True, True]] * 8
    assert [(len(names(service.store, t)), service.store.summary(t).span_count) for t in traces] == [(9, 9)] * 3


def test_a_database_that_is_down_is_a_503_until_it_is_back(postgres, postgres_location):
    request = spans_request(span(1))
    with Service(postgres_location) as service:
        postgres.stop()
        assert [send(service, transport, request).code for transport in TRANSPORTS] == [
            grpc.StatusCode.UNAVAILABLE,
            503,
            503,
        ]
        assert [http(service, "GET", path).code for path in ("/healthz", "/readyz")] == [200, 503]
        postgres.start()
        assert send(service, "protobuf", request).accepted_whole
        assert http(service, "GET", "/readyz").code == 200
