"""Reading a trace as a recording."""

from __future__ import annotations

import logging

from spanreplay.otlp import Trace
from spanreplay.recording.assembly import assemble
from spanreplay.recording.assembly.gap_kinds import unreadable_trace
from spanreplay.recording.native import read_lineage, read_native
from spanreplay.recording.observing import observe
from spanreplay.recording.recording import Recording
from spanreplay.recording.transitions import with_transitions

READER_VERSION = 4  # raise it whenever some trace would be read differently, so that stored digests are rebuilt

_log = logging.getLogger(__name__)


def read_trace(trace: Trace) -> Recording:
    """Never raises: whatever cannot be read is a gap, so that one odd trace cannot take a list or a sweep down."""
    try:
        return read_native(trace) or _assembled(trace)
    except Exception as error:
        _log.debug("Trace %s could not be read", trace.trace_id, exc_info=True)
        return Recording(trace_id=trace.trace_id, gaps=(unreadable_trace(error),))


def _assembled(trace: Trace) -> Recording:
    steps, gaps = assemble(observe(trace))
    by_id = {span.span_id: span for span in trace.spans}
    spans = (*(by_id[step.span_id] for step in steps if step.span_id in by_id), *trace.spans)
    services = (span.resource.get("service.name") for span in spans)
    return Recording(
        trace_id=trace.trace_id,
        service=next((service for service in services if isinstance(service, str)), None),
        steps=with_transitions(steps),
        gaps=gaps,
        lineage=read_lineage(trace),
    )
