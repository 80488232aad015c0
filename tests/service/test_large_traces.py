"""A long run repeats its conversation in every model call, and is held in memory as if it did not."""

import json
import pickle
import tracemalloc

import pytest

from benchmarks.long_runs import requests_of_run
from spanreplay.otlp import Trace, trace
from spanreplay.receiver.files.binary import length_prefixed
from spanreplay.recording.native import writing
from spanreplay.recording.read import read_trace
from spanreplay.replay import Replay
from spanreplay.service import Service
from spanreplay.service.api import routes
from spanreplay.store import open_store
from spanreplay.store.sql import reader
from tests.receiver.transports import http
from tests.support.exports import log_record, log_request


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(trace, "LARGE_TRACE_BYTES", 2**18)
    monkeypatch.setattr(reader, "_BYTES_AT_ONCE", 2**16)


def stored_run(store, turns):
    for request in requests_of_run(turns, result_bytes=20_000, request_bytes=2**17):
        [trace_id] = store.write(request).trace_ids
    return trace_id


def test_a_large_trace_reads_exactly_as_a_small_one(any_store, request):
    trace_id = stored_run(any_store, 8)
    small = any_store.load(trace_id)
    request.getfixturevalue("small_is_large")
    large = any_store.load(trace_id)

    assert (type(small) is Trace, type(large) is Trace) == (True, False)
    assert (large.spans, large.span_data, large.log_data) == (small.spans, small.span_data, small.log_data)
    assert read_trace(large) == read_trace(small)
    ours, plain = large.spans[-1].attributes, small.spans[-1].attributes
    assert type(ours) is not dict
    for seen in (dict(ours), {**ours}, ours | {}, {} | ours, ours.copy(), pickle.loads(pickle.dumps(ours))):
        assert (type(seen), seen) == (dict, plain)
    assert (json.dumps(ours), list(ours.values())) == (json.dumps(plain), list(plain.values()))


def test_a_large_trace_is_streamed_from_a_service(sqlite_location, small_is_large, monkeypatch):
    monkeypatch.setattr(routes, "LARGE_TRACE_BYTES", 2**18)
    with Service(sqlite_location, jobs=lambda _: ()) as service, open_store(service.http_endpoint) as remote:
        trace_id = stored_run(service.store, 8)
        service.store.write(log_request(log_record(int(trace_id, 16), "said")))
        own, fetched = service.store.load(trace_id), remote.load(trace_id)
        plain = http(service, "GET", f"/api/v1/traces/{trace_id}/spans?format=proto").body

    assert type(fetched) is not Trace
    assert (fetched.spans, fetched.logs, fetched.span_data) == (own.spans, own.logs, own.span_data)
    assert plain == b"".join(length_prefixed(data.SerializeToString()) for data in (own.span_data, own.log_data))


def test_a_large_rerun_is_written_in_several_requests(sqlite_location, small_is_large, monkeypatch):
    monkeypatch.setattr(writing, "REQUEST_BYTES", 2**17)
    with open_store(sqlite_location) as store:
        trace_id, write, sizes = stored_run(store, 8), store.write, []
        monkeypatch.setattr(store, "write", lambda request: sizes.append(request.ByteSize()) or write(request))
        result = Replay.load(trace_id, store).rerun()
        [rerun] = store.children(trace_id)
        stored = read_trace(store.load(rerun))

    assert (result.verdict, len(stored.steps), stored.blocking_gaps("recorded")) == ("identical", 16, ())
    assert max(sizes) < sum(sizes) / 2


def test_reading_takes_memory_for_the_distinct_text_alone(any_store, small_is_large):
    trace_id = stored_run(any_store, 60)  # 37 MB as sent
    tracemalloc.start()
    try:
        recording = read_trace(any_store.load(trace_id))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (len(recording.model_steps), recording.blocking_gaps("recorded")) == (60, ())
    assert peak < 22e6
