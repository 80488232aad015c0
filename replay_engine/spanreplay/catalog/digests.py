"""What the store's index is told about a trace: the digest, the texts to search, and what filters can ask for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import to_builtins

from spanreplay.catalog.calls import indexed_calls, offered_tools
from spanreplay.catalog.texts import texts_of
from spanreplay.messages.jsontext import JsonObject, as_text
from spanreplay.otlp import Trace
from spanreplay.otlp.lineage import BORROWED_KEY
from spanreplay.recording import AgentStep, Recording
from spanreplay.recording.read import READER_VERSION, read_trace
from spanreplay.recording.report import milliseconds, recording_cost
from spanreplay.store.columns import MAX_LABEL
from spanreplay.store.interface import Digest, Digester, Failure, IndexEntry, Passage, RunEnding, TraceSummary
from spanreplay.store.tools import IndexedCall

DIGEST_VERSION = 4  # raise it whenever `index_entry` would answer differently, or the store would make other terms
PREVIEW_LENGTH = 1000
NAME_LENGTH = 200
ERROR_LENGTH = 300
LOOP_REPEATS = 3  # of one call, in a run with no answer

_NO_ANSWER = "the run ended with no answer"
_LOOPED = "the run repeated the same call and gave no answer"


def index_entry(trace: Trace) -> IndexEntry:
    recording = read_trace(trace)
    calls = indexed_calls(recording)
    ending: RunEnding = "finished" if _is_lone_call(trace, recording) else _ending(recording, calls)
    failure = _failure(recording, ending, calls) if recording.steps else _failed_span(trace)
    models = list(dict.fromkeys(_models(recording)))
    usage, has_model_calls = recording.usage, bool(recording.model_steps)
    agents = dict.fromkeys(step.name[:NAME_LENGTH] for step in recording.steps if isinstance(step, AgentStep))
    digest = Digest(
        agent=recording.agents[0].name[:NAME_LENGTH] if recording.agents else None,
        agent_guessed=not recording.agent_known,
        agents=tuple(agents),
        model=models[0] if models else None,
        failed=failure is not None,
        ending=ending,
        failure=failure,
        conversation_id=recording.conversation_id,
        user_id=recording.user_id,
        experiment=recording.lineage.experiment if recording.lineage else None,
        step_count=len(recording.steps),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost=recording_cost(recording) if recording.steps else None,
        input_preview=_preview(recording.input),
        output_preview=_preview(recording.output),
        recorded=has_model_calls and not recording.blocking_gaps("recorded"),
        live=has_model_calls and not recording.blocking_gaps("live"),
    )
    texts = list(texts_of(recording))
    if failure and failure.kind == "span":
        texts.append(Passage(failure.error, "error", name=failure.name))
    attributes = [(key, text) for key, value in recording.attributes if len(text := as_text(value)) <= MAX_LABEL]
    lenders = (step.borrowed_from for step in recording.steps if step.kind == "tool")
    attributes += [(BORROWED_KEY, trace_id) for trace_id in lenders if trace_id]
    return IndexEntry(digest, texts, models, attributes, calls, offered_tools(recording, trace))


DIGESTER = Digester(version=READER_VERSION * 1000 + DIGEST_VERSION, digest=index_entry)


def _preview(text: str | None, length: int = PREVIEW_LENGTH) -> str:
    return " ".join((text or "").lstrip()[: 4 * length].split())[:length]


def _models(recording: Recording) -> Iterator[str]:
    for call in recording.model_steps:
        for name in (call.request.model, call.response and call.response.model):
            if name:
                yield name[:NAME_LENGTH]


def _is_lone_call(trace: Trace, recording: Recording) -> bool:
    """Where only the model's client is traced, each call is a whole trace, and asking for a tool is no failure."""
    roots = {span.span_id for span in trace.spans if span.parent_id is None}
    calls = recording.model_steps
    return len(calls) == 1 and calls[0].span_id in roots


def _ending(recording: Recording, calls: Sequence[IndexedCall]) -> RunEnding:
    outcome = recording.outcome
    if outcome == "paused":
        return "paused"
    unanswered = outcome in ("failed", "unfinished") and recording.output is None
    if unanswered and calls and Counter(call.key for call in calls)[calls[-1].key] >= LOOP_REPEATS:
        return "loop"
    # An agent's span with no model calls beneath it says only that those are not traced.
    if outcome == "unfinished" and (recording.model_steps or not recording.agent_known):
        return "unfinished"
    return "finished"


def _failure(recording: Recording, ending: RunEnding, calls: Sequence[IndexedCall]) -> Failure | None:
    """A loop explains most, then what the run ended in, and then the first step that failed on the way."""
    if ending == "loop":
        return Failure(kind="loop", name=calls[-1].tool, error=_LOOPED, step=calls[-1].step)
    failed = [step for step in recording.steps if step.error is not None]
    last = recording.steps[-1]
    if recording.outcome in ("failed", "unfinished") and last.error is not None:
        cause = last
    elif recording.outcome == "failed" and recording.agents and recording.agents[-1].error is not None:
        cause = recording.agents[-1]
    elif failed:
        cause = next((step for step in failed if not isinstance(step, AgentStep)), failed[0])
    elif recording.span_error is not None:
        name = recording.agents[-1].name if recording.agents else ""
        return Failure(kind="span", name=name, error=_preview(recording.span_error, ERROR_LENGTH))
    elif ending == "unfinished":
        return Failure(kind="unfinished", name=recording.agents[-1].name, error=_NO_ANSWER, step=last.index)
    else:
        return None
    return Failure(kind=cause.kind, name=cause.name, error=_preview(cause.error, ERROR_LENGTH), step=cause.index)


def _failed_span(trace: Trace) -> Failure | None:
    """With no steps to go by, the spans say whether something failed. The one that ended first is the cause."""
    span = min((span for span in trace.spans if span.failed), key=lambda span: span.end_ns, default=None)
    if span is None:
        return None
    return Failure(kind="span", name=span.name, error=_preview(span.status_message, ERROR_LENGTH))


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
    """A row of `spanreplay list --json`."""
    if (digest := summary.digest) is None:
        return stored_json(summary)
    return stored_json(summary) | {
        "agent": digest.agent,
        "agents": list(digest.agents),
        "model": digest.model,
        "status": "error" if digest.failed else "ok",
        "outcome": digest.outcome,
        "conversation_id": digest.conversation_id,
        "user_id": digest.user_id,
        "step_count": digest.step_count,
        "usage": {"input_tokens": digest.input_tokens, "output_tokens": digest.output_tokens},
        "cost": digest.cost,
        "input_preview": digest.input_preview,
        "output_preview": digest.output_preview,
        "recorded": digest.recorded,
        "live": digest.live,
        "passage": to_builtins(summary.passage),
    }
