"""Whatever the receiver lets in, the readers give a run with named gaps."""

import json
import logging
import os
from functools import cache

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanreplay.catalog.digests import index_entry
from spanreplay.otlp import Trace
from spanreplay.otlp.values import encode_value
from spanreplay.recording.read import read_trace
from spanreplay.recording.report import recording_json
from tests.support.corpus import EVERY_RUN, corpus_trace

ROUNDS = int(os.environ.get("SPANREPLAY_TEST_FUZZ_ROUNDS", 100))
RUNS = [name for name in EVERY_RUN if name.endswith("/refund")]

words = st.text(max_size=8) | st.sampled_from(["role", "content", "type", "text", "name", "tool", "assistant", "{"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=4,
)
original = cache(corpus_trace)


def altered(document, random, value):
    """The document with one part, at any depth, replaced."""
    if not (isinstance(document, dict | list) and document) or random.random() < 0.15:
        return value
    key = random.choice(list(document) if isinstance(document, dict) else range(len(document)))
    document[key] = altered(document[key], random, value)
    return document


def damage(trace, random, value):
    spans = [span for group in trace.span_data.resource_spans for each in group.scope_spans for span in each.spans]
    logs = [log for group in trace.log_data.resource_logs for each in group.scope_logs for log in each.log_records]
    if random.random() < 0.15:  # loops among the parents, and time that runs backwards
        span, other = random.choices(spans, k=2)
        span.parent_span_id, span.start_time_unix_nano = other.span_id, other.end_time_unix_nano
        return
    holders = [*spans, *logs, *(event for span in spans for event in span.events)]
    target = random.choice([*(pair.value for each in holders for pair in each.attributes), *(log.body for log in logs)])
    if target.string_value.startswith(("{", "[")):
        try:
            value = json.dumps(altered(json.loads(target.string_value), random, value))
        except ValueError:
            value = target.string_value[: random.randrange(len(target.string_value))]
    target.CopyFrom(encode_value(value))


@settings(max_examples=ROUNDS, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(RUNS), st.randoms(use_true_random=True), st.lists(values, min_size=3, max_size=8))
def test_any_value_in_any_attribute_is_read_or_named_as_a_gap(caplog, name, random, replacements):
    trace = Trace(original(name).trace_id)
    trace.span_data.CopyFrom(original(name).span_data)
    trace.log_data.CopyFrom(original(name).log_data)
    for value in replacements * 3:
        damage(trace, random, value)

    caplog.clear()
    with caplog.at_level(logging.DEBUG, "spanreplay.recording"):
        recording = read_trace(trace)
    assert not [record for record in caplog.records if record.exc_info], caplog.text  # no reader gave up
    assert index_entry(trace).digest.step_count == len(recording.steps)
    assert len(json.loads(json.dumps(recording_json(recording), allow_nan=False))["steps"]) == len(recording.steps)
