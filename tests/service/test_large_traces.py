"""A long run repeats its conversation in every model call, and is held in memory as if it did not."""

import json
import pickle
import tracemalloc

import pytest

from benchmarks.long_runs import requests_of_run
from spanreplay.otlp import Trace, trace
from spanreplay.recording.read import read_trace
from spanreplay.store.sql import reader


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
