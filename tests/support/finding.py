"""Runs to look for."""

from msgspec.structs import replace

from spanreplay.recording.native import with_new_span_ids, write_trace
from tests.support.exports import hex_id
from tests.support.recordings import START_NS

MINUTE_NS = 60 * 10**9


def add_run(store, number, recording, *, minute=None, service="shop", conversation=None, user=None, resource=None):
    """Store a recording as the trace with this number. It starts that many minutes in, or at `minute`."""
    shift = (number if minute is None else minute) * MINUTE_NS + START_NS - recording.steps[0].start_ns
    steps = [replace(step, start_ns=step.start_ns + shift, end_ns=step.end_ns + shift) for step in recording.steps]
    recording = replace(recording, trace_id=hex_id(number), steps=with_new_span_ids(steps), service=service)
    request = write_trace(recording).span_data
    for key, value in ({"session.id": conversation, "user.id": user} | (resource or {})).items():
        if value is not None:
            field = {str: "string_value", int: "int_value", bool: "bool_value"}[type(value)]
            request.resource_spans[0].resource.attributes.add(key=key, value={field: value})
    store.write(request)
    return request


def numbers(traces):
    return [int(trace if isinstance(trace, str) else trace.trace_id, 16) for trace in traces]
