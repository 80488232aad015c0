"""Reading a trace as a recording."""

from __future__ import annotations

import logging

from msgspec.structs import replace

from spanreplay.otlp import Trace
from spanreplay.otlp.lineage import MASKED_KEY
from spanreplay.recording.assembly import assemble
from spanreplay.recording.assembly.gap_kinds import unreadable_trace
from spanreplay.recording.identity import conversation_and_user, run_attributes
from spanreplay.recording.native import read_lineage, read_native
from spanreplay.recording.observing import observe
from spanreplay.recording.recording import Recording
from spanreplay.recording.transitions import with_transitions

READER_VERSION = 6  # raise it whenever some trace would be read differently, so that stored digests are rebuilt

_log = logging.getLogger(__name__)


def read_trace(trace: Trace) -> Recording:
    """Never raises: whatever cannot be read is a gap, so that one odd trace cannot take a list or a sweep down."""
    try:
        recording = _native(trace) or _assembled(trace)
        conversation_id, user_id = conversation_and_user(trace.spans)
        return replace(recording, conversation_id=conversation_id, user_id=user_id, masked=_is_masked(trace))
    except Exception as error:
        _log.debug("Trace %s could not be read", trace.trace_id, exc_info=True)
        return Recording(trace_id=trace.trace_id, gaps=(unreadable_trace(error),))


def _is_masked(trace: Trace) -> bool:
    in_spans = any(MASKED_KEY in span.attributes or MASKED_KEY in span.resource for span in trace.spans)
    return in_spans or any(MASKED_KEY in record.attributes for record in trace.logs)


def _native(trace: Trace) -> Recording | None:
    if (recording := read_native(trace)) is None:
        return None
    agents = {step.span_id for step in recording.steps if step.kind == "agent"}
    roots = [span for span in trace.spans if span.parent_id is None]
    outer = [*roots, *(span for span in trace.spans if span.span_id in agents)]
    # The application's own root span may lie around the agent's.
    failed = (span.status_message or "failed" for span in roots if span.failed and span.span_id not in agents)
    span_error = next(failed, None) if recording.error is None else None
    # What spanreplay wrote only restates the recording, so the attributes are those that the application added.
    pairs = run_attributes(outer, trace.spans)
    added = tuple(pair for pair in pairs if not pair[0].startswith(("gen_ai.", "error.type")))
    only_its_own = all(key in ("service.name", "user.id") for key, _ in added)
    return replace(recording, attributes=() if only_its_own else added, span_error=span_error)


def _assembled(trace: Trace) -> Recording:
    recording = assemble(trace.trace_id, observe(trace))
    by_id = {span.span_id: span for span in trace.spans}
    spans = (*(by_id[step.span_id] for step in recording.steps if step.span_id in by_id), *trace.spans)
    services = (span.resource.get("service.name") for span in spans)
    return replace(
        recording,
        service=next((service for service in services if isinstance(service, str)), None),
        steps=with_transitions(recording.steps),
        lineage=read_lineage(trace),
    )
