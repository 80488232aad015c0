"""Run every dialect over each span, and merge their accounts into one observation a span."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from spanreplay.otlp.trace import LogRecord, Span, Trace
from spanreplay.recording.dialects import DIALECTS, unknown
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.attributes import ParseCache, SpanSource, text
from spanreplay.recording.parsing.damage import length_limit, note_damage, note_silence

_RESPONSE_ID = "gen_ai.response.id"


def observe(trace: Trace) -> list[tuple[Span, Observation]]:
    """What each span says, together with its log records, in the order the spans started."""
    spans, logs = trace.spans, _logs_by_span(trace)
    if unsent := list(_spans_from_logs(spans, logs)):
        spans = tuple(sorted((*spans, *unsent), key=lambda span: span.start_ns))
    limit, cache = length_limit(spans), ParseCache()
    return [(span, _observe(SpanSource(span, logs.get(span.span_id, ()), cache), limit)) for span in spans]


def _logs_by_span(trace: Trace) -> dict[str | None, list[LogRecord]]:
    """A record written when a stream ends may carry the id of whichever span is current, so its response says more."""
    logs: defaultdict[str | None, list[LogRecord]] = defaultdict(list)
    spans = trace.spans if trace.logs else ()
    responses = {span.span_id: found for span in spans if (found := text(span.attributes, _RESPONSE_ID))}
    owners = {response: span_id for span_id, response in responses.items()}
    for record in trace.logs:
        response = text(record.attributes, _RESPONSE_ID) if record.span_id not in responses else None
        logs[owners.get(response or "", record.span_id)].append(record)
    return logs


def _spans_from_logs(spans: Sequence[Span], logs: dict[str | None, list[LogRecord]]) -> Iterator[Span]:
    """Log records can tell of a model call whose span never came."""
    arrived = {span.span_id for span in spans}
    for span_id, records in logs.items():
        if span_id and span_id not in arrived and any(record.event_name.startswith("gen_ai.") for record in records):
            first, last = records[0], records[-1]
            yield Span(span_id=span_id, name="chat", start_ns=first.time_ns, end_ns=last.time_ns, scope=first.scope)


def _observe(source: SpanSource, limit: int | None) -> Observation:
    accounts = [account for dialect in DIALECTS if (account := dialect(source))]
    accounts.sort(key=lambda account: account.kind == "other")
    for account in accounts:
        account.limit = limit
        note_damage(account)
    seen = accounts[0] if accounts else Observation()
    for account in accounts[1:]:
        seen.absorb(account)
    for fact, cause in (seen.previews or {}).items():
        setattr(seen, fact, None)
        seen.losses[fact] = cause
    if seen.kind is None:
        unknown.recognise(source, seen)
    _note_error(source, seen)
    if seen.kind == "model":
        note_silence(seen, source.span)
    return seen


def _note_error(source: SpanSource, seen: Observation) -> None:
    span = source.span
    raised = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    error_type = text(span.attributes, "error.type")
    came_to_nothing = seen.kind in ("model", "tool") and not (seen.reply and seen.reply.parts) and seen.result is None
    if span.failed or error_type or (raised and came_to_nothing):
        seen.error_type = (text(raised, "exception.type") or error_type or "").rpartition(".")[2] or None
        told = (text(raised, "exception.message") or "", span.status_message)
        message, status = (words.partition("Traceback (most recent call last)")[0].strip() for words in told)
        seen.error = seen.error or message or status or seen.error_type or "failed"
