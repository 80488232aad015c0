"""Runs to look for."""

from msgspec.structs import replace

from spanreplay.otlp.values import encode_attributes
from spanreplay.recording.native import with_new_span_ids, write_trace
from tests.support.exports import hex_id
from tests.support.recordings import START_NS

MINUTE_NS = 60 * 10**9


def add_run(
    store, number, recording, *, minute=None, service="shop", conversation=None, user=None, resource=None, link=None
):
    """Store a recording as the trace with this number. It starts that many minutes in, or at `minute`."""
    shift = (number if minute is None else minute) * MINUTE_NS + START_NS - recording.steps[0].start_ns
    steps = [replace(step, start_ns=step.start_ns + shift, end_ns=step.end_ns + shift) for step in recording.steps]
    recording = replace(recording, trace_id=hex_id(number), steps=with_new_span_ids(steps), service=service)
    request = write_trace(recording).span_data
    named = {key: value for key, value in {"session.id": conversation, "user.id": user}.items() if value}
    request.resource_spans[0].resource.attributes.extend(encode_attributes(named | (resource or {})))
    for each in (each for span in request.resource_spans[0].scope_spans[0].spans for each in span.links):
        each.attributes.extend(encode_attributes(link or {}))
    store.write(request)


def numbers(traces):
    return [int(trace if isinstance(trace, str) else trace.trace_id, 16) for trace in traces]
