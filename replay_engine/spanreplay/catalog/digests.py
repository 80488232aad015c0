"""Reading a trace for the store's index: its digest, its texts to search, and a key for each tool call."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import takewhile

from msgspec import to_builtins

from spanreplay.messages import Message
from spanreplay.messages.jsontext import Json, JsonObject, as_text, canonical_json, parse_or_text
from spanreplay.otlp import Trace
from spanreplay.otlp.lineage import BORROWED_KEY
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.recording import READER_VERSION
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

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrtbf"/\\]')
_MOST_NESTING = 3  # of JSON inside a string of JSON

_HINT_KEYS = ("readOnlyHint", "read_only_hint")
_MOST_SPANS_WITH_HINTS = 50  # tools are listed as a run begins
_DEEPEST = 12


def index_entry(trace: Trace) -> IndexEntry:
    from spanreplay.recording.read import read_trace  # a service that has workers needs only the digester's version

    recording = read_trace(trace)
    calls = indexed_calls(recording)
    ending: RunEnding = "finished" if _is_lone_call(trace, recording) else _ending(recording)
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
    """Whether the trace is one model call, as when only the client is traced. Asking for a tool is then no failure."""
    roots = {span.span_id for span in trace.spans if span.parent_id is None}
    calls = recording.model_steps
    return len(calls) == 1 and calls[0].span_id in roots


def is_loop(recording: Recording) -> bool:
    """Whether the run has no answer, and made its last tool call several times."""
    if recording.outcome not in ("failed", "unfinished") or recording.output is not None:
        return False
    keys = [call_key(step.name, step.arguments) for step in recording.steps if isinstance(step, ToolStep)]
    return bool(keys) and keys.count(keys[-1]) >= LOOP_REPEATS


def _ending(recording: Recording) -> RunEnding:
    outcome = recording.outcome
    if outcome == "paused":
        return "paused"
    if is_loop(recording):
        return "loop"
    # An agent's span with no model calls beneath it says only that those are not traced.
    if outcome == "unfinished" and (recording.model_steps or not recording.agent_known):
        return "unfinished"
    return "finished"


def _failure(recording: Recording, ending: RunEnding, calls: Sequence[IndexedCall]) -> Failure | None:
    """Choose the main cause: a loop, else the error that ended the run, else the first failed step."""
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
    """Find the cause in a trace with no steps: the failed span that ended first."""
    span = min((span for span in trace.spans if span.failed), key=lambda span: span.end_ns, default=None)
    if span is None:
        return None
    return Failure(kind="span", name=span.name, error=_preview(span.status_message, ERROR_LENGTH))


def stored_json(summary: TraceSummary) -> JsonObject:
    """Describe a trace by what the store knows without reading it."""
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


def texts_of(recording: Recording) -> Iterator[Passage]:
    """Yield the texts to search, each once however many requests repeat it.

    Prompts, tool definitions and earlier turns are left out: every run has them, or another run has.
    """
    seen: set[str] = set()
    for step in recording.steps:
        for where, text in _texts(step):
            if text and text not in seen:
                seen.add(text)
                yield Passage(_unescaped(text), where, step.index, step.name)
    for where, text in (("user", recording.user_id), ("conversation", recording.conversation_id)):
        if text:
            yield Passage(text, where)
    if recording.span_error:
        yield Passage(recording.span_error, "error")


def _texts(step: Step) -> Iterator[tuple[str, str | None]]:
    yield "error", step.error
    if isinstance(step, AgentStep):
        yield "input", step.input
        yield from _given(list(takewhile(lambda message: message.role != "assistant", reversed(step.messages))))
        yield "reply", step.output
    elif isinstance(step, ModelStep):
        for edit in step.transition.edits if step.transition else ():
            yield from _given(edit.inserted)
        if step.response:
            yield "reply", step.response.message.text
    elif isinstance(step, ToolStep):
        yield "arguments", step.arguments
        yield "result", step.result
        yield "result", step.raw_result
    else:
        yield "error", step.reason


def _given(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    for message in messages:
        if message.role == "user":
            yield "input", message.text
        for result in message.tool_results:
            yield "result", result.content


def _unescaped(text: str) -> str:
    """Undo JSON's escapes, which hide a character such as 東 and glue an n to the word after a line break."""
    if "\\" in text and text.lstrip()[0] in '{["':
        for _ in range(_MOST_NESTING):
            nested = '\\"' in text
            text = _ESCAPES.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
            if not nested:
                break
    return text


def call_key(name: str, arguments: str) -> int:
    """Hash a call's name and arguments, however their JSON is spaced or ordered."""
    try:
        spelt = canonical_json(parse_or_text(arguments.strip() or "{}"))
    except RecursionError:
        spelt = arguments
    return _hash(f"{name}\0{spelt}")


def indexed_calls(recording: Recording) -> list[IndexedCall]:
    return [
        IndexedCall(
            step=step.index,
            agent=recording.agent_of(step).name,
            tool=step.name,
            key=call_key(step.name, step.arguments),
            result_key=None if step.result is None else _hash(step.result),
            failed=step.error is not None,
        )
        for step in recording.steps
        if isinstance(step, ToolStep)
    ]


def offered_tools(recording: Recording, trace: Trace) -> dict[str, bool | None]:
    """Map each offered tool to MCP's read-only hint. No convention has a place for it, so any attribute may."""
    agents = (step for step in recording.steps if isinstance(step, AgentStep))
    names = [tool.name for agent in agents for tool in agent.blueprint.tools]
    if not names:
        return {}
    texts = {
        value
        for span in trace.spans[:_MOST_SPANS_WITH_HINTS]
        for value in span.attributes.values()
        if isinstance(value, str) and len(value) > len(_HINT_KEYS[0]) and _mentions_hint(value)
    }
    hints = {name: hint for text in texts for name, hint in _hints(parse_or_text(text), None, _DEEPEST) if name}
    return {name: hints.get(name) for name in names}


def _mentions_hint(text: str) -> bool:
    return _HINT_KEYS[0] in text or _HINT_KEYS[1] in text


def _hints(value: Json, name: str | None, depth: int) -> Iterator[tuple[str | None, bool]]:
    """Each hint, with the name of the nearest object around it that has one."""
    if depth and isinstance(value, list):
        for item in value:
            yield from _hints(item, name, depth - 1)
    elif depth and isinstance(value, dict):
        name = own if isinstance(own := value.get("name"), str) else name
        for key, item in value.items():
            if key in _HINT_KEYS and isinstance(item, bool):
                yield name, item
            yield from _hints(item, name, depth - 1)


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)
