"""Read a trace as a recording: run every dialect over each span, merge their observations, and assemble them."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from spanreplay.otlp.lineage import MASKED_KEY
from spanreplay.otlp.trace import LogRecord, Span, Trace
from spanreplay.recording.assembly import assemble
from spanreplay.recording.assembly.gap_kinds import unreadable_trace
from spanreplay.recording.dialects import DIALECTS, evaluations, unknown
from spanreplay.recording.identity import conversation_and_user, run_attributes
from spanreplay.recording.native import read_lineage, read_native
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import structures
from spanreplay.recording.parsing.attributes import SpanSource, text
from spanreplay.recording.parsing.cache import ParseCache
from spanreplay.recording.parsing.damage import drop_placeholders, length_limit, note_damage, note_silence
from spanreplay.recording.parsing.errors import note_error
from spanreplay.recording.parsing.moved_content import with_moved_content
from spanreplay.recording.recording import Recording
from spanreplay.recording.transitions import with_transitions

_log = logging.getLogger(__name__)
_RESPONSE_ID = "gen_ai.response.id"


def read_trace(trace: Trace) -> Recording:
    """Read a trace. This never raises: a failure is a gap, so that one odd trace cannot break a list or a sweep."""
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
    recording = assemble(trace.trace_id, _observe_spans(trace))
    by_id = {span.span_id: span for span in trace.spans}
    spans = (*(by_id[step.span_id] for step in recording.steps if step.span_id in by_id), *trace.spans)
    services = (span.resource.get("service.name") for span in spans)
    return replace(
        recording,
        service=next((service for service in services if isinstance(service, str)), None),
        steps=with_transitions(recording.steps),
        lineage=read_lineage(trace),
    )


def _observe_spans(trace: Trace) -> list[tuple[Span, Observation]]:
    """Return each span with what it and its log records say, in the order the spans started."""
    spans, logs = trace.spans, _logs_by_span(trace)
    if logs:
        spans = tuple(with_moved_content(span, logs.get(span.span_id, [])) for span in spans)
    if unsent := list(_spans_from_logs(spans, logs)):
        spans = tuple(sorted((*spans, *unsent), key=lambda span: span.start_ns))
    limit, cache = length_limit(spans), ParseCache()
    parents = {span.parent_id for span in spans}
    sources = (
        SpanSource(span, logs.get(span.span_id, ()), cache, is_leaf=span.span_id not in parents) for span in spans
    )
    return [(source.span, _observe(source, limit)) for source in sources]


def _logs_by_span(trace: Trace) -> dict[str | None, list[LogRecord]]:
    """Group log records by span, or by response id: one written as a stream ends may carry another span's id."""
    logs: defaultdict[str | None, list[LogRecord]] = defaultdict(list)
    spans = trace.spans if trace.logs else ()
    responses = {span.span_id: found for span in spans if (found := text(span.attributes, _RESPONSE_ID))}
    owners = {response: span_id for span_id, response in responses.items()}
    for record in trace.logs:
        response = text(record.attributes, _RESPONSE_ID) if record.span_id not in responses else None
        logs[owners.get(response or "", record.span_id)].append(record)
    return logs


def _spans_from_logs(spans: Sequence[Span], logs: dict[str | None, list[LogRecord]]) -> Iterator[Span]:
    """Yield a stand-in span for each model call whose log records arrived without their span."""
    arrived = {span.span_id for span in spans}
    for span_id, records in logs.items():
        names = {record.event_name for record in records} - {evaluations.EVENT}
        if span_id and span_id not in arrived and any(name.startswith("gen_ai.") for name in names):
            first, last = records[0], records[-1]
            yield Span(span_id=span_id, name="chat", start_ns=first.time_ns, end_ns=last.time_ns, scope=first.scope)


def _observe(source: SpanSource, limit: int | None) -> Observation:
    accounts = [account for dialect in DIALECTS if (account := dialect(source))]
    if len(accounts) > 1:
        accounts.sort(key=lambda account: account.kind == "other")
    for account in accounts:
        account.limit = limit
        note_damage(account, source.cache.checked_length(account.messages or ()))
    seen = accounts[0] if accounts else Observation()
    for account in accounts[1:]:
        seen.absorb(account)
    for fact, cause in (seen.previews or {}).items():
        setattr(seen, fact, None)
        seen.losses[fact] = cause
    if seen.kind is None:
        unknown.recognise(source, seen)
    note_error(source, seen)
    if seen.kind == "model":
        unknown.find_content(source, seen)
        _check_content(seen, source.cache)
        note_silence(seen, source.span)
        drop_placeholders(seen)
    return seen


def _check_content(seen: Observation, cache: ParseCache) -> None:
    """Parse what was packed as text, and keep one copy of each message."""
    known = cache.checked_length(seen.messages or ())
    if structures.unpack(seen, known):
        seen.unpacked = True
        known = cache.checked_length(seen.messages or ())
    if seen.messages:
        seen.messages = cache.shared(seen.messages, known)
        if "messages" not in seen.losses:
            cache.checked = seen.messages
