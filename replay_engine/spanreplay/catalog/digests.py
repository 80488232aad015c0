"""The few facts about a run that lists and retention keep beside its trace."""

from __future__ import annotations

from spanreplay.messages.jsontext import JsonObject
from spanreplay.otlp import Trace
from spanreplay.recording import Recording
from spanreplay.recording.read import READER_VERSION, read_trace
from spanreplay.recording.report import milliseconds, recording_cost
from spanreplay.store.interface import Digest, Digester, TraceSummary

DIGEST_VERSION = 1  # raise it whenever `digest_of` would answer differently
PREVIEW_LENGTH = 1000  # searches look no further than this
NAME_LENGTH = 200


def _preview(text: str | None) -> str:
    return " ".join((text or "").lstrip()[: 4 * PREVIEW_LENGTH].split())[:PREVIEW_LENGTH]


def digest_of(recording: Recording) -> Digest:
    calls, usage = recording.model_steps, recording.usage
    model = next(filter(None, (call.request.model or (call.response and call.response.model) for call in calls)), None)
    return Digest(
        agent=recording.agents[0].name[:NAME_LENGTH] if recording.agents else None,
        model=model[:NAME_LENGTH] if model else None,
        failed=any(step.error is not None for step in recording.steps),
        step_count=len(recording.steps),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost=recording_cost(recording),
        input_preview=_preview(recording.input),
        output_preview=_preview(recording.output),
        recorded=bool(calls) and not recording.blocking_gaps("recorded"),
        live=bool(calls) and not recording.blocking_gaps("live"),
    )


def _digest(trace: Trace) -> Digest:
    recording = read_trace(trace)
    # With no steps to go by, the spans say whether something failed.
    return digest_of(recording) if recording.steps else Digest(failed=any(span.failed for span in trace.spans))


DIGESTER = Digester(version=READER_VERSION * 1000 + DIGEST_VERSION, digest=_digest)


def stored_json(summary: TraceSummary) -> JsonObject:
    """What the store knows of a trace without reading it."""
    return {
        "trace_id": summary.trace_id,
        "parent_trace_id": summary.parent_trace_id,
        "service": summary.service,
        "started_at": summary.started_at.isoformat(),
        "arrived_at": summary.arrived_at.isoformat(),
        "duration_ms": milliseconds(summary.duration_ns),
        "span_count": summary.span_count,
        "log_count": summary.log_count,
        "stored_bytes": summary.stored_bytes,
    }


def summary_json(summary: TraceSummary) -> JsonObject:
    if (digest := summary.digest) is None:
        return stored_json(summary)
    return stored_json(summary) | {
        "agent": digest.agent,
        "model": digest.model,
        "status": "error" if digest.failed else "ok",
        "step_count": digest.step_count,
        "usage": {"input_tokens": digest.input_tokens, "output_tokens": digest.output_tokens},
        "cost": digest.cost,
        "input_preview": digest.input_preview,
        "output_preview": digest.output_preview,
        "recorded": digest.recorded,
        "live": digest.live,
    }
