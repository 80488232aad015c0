"""A recording as a trace, which is how a rerun is written back."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanreplay.messages.jsontext import dump_json
from spanreplay.otlp import Trace
from spanreplay.otlp.lineage import LINK_KEY, RERUN_OF
from spanreplay.otlp.values import encodable, encode_attributes
from spanreplay.recording.native import attributes as keys
from spanreplay.recording.native.histories import History
from spanreplay.recording.recording import Lineage, Recording
from spanreplay.recording.steps import AgentStep, ModelStep, Step


def new_trace_id() -> str:
    return secrets.token_hex(16)


def with_new_span_ids(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(replace(step, span_id=secrets.token_hex(8)) for step in steps)


def write_trace(recording: Recording) -> Trace:
    """The trace that reads back as this recording. Every step needs a span id of its own."""
    trace = Trace(recording.trace_id)
    group = trace.span_data.resource_spans.add()
    if recording.service is not None:
        group.resource.attributes.extend(encode_attributes({"service.name": recording.service}))
    scoped = group.scope_spans.add()
    scoped.scope.name = keys.SCOPE
    beneath = Counter(step.parent for step in recording.steps)
    spans = [scoped.spans.add() for _ in recording.steps]
    # A trace has one root, so a handoff or a chain gets a span around its agents.
    root = spans[0] if beneath[None] == 1 else scoped.spans.add()
    if beneath[None] != 1:
        _enclose(root, recording, beneath[None])
    histories: defaultdict[int | None, History] = defaultdict(History)
    for span, step in zip(spans, recording.steps, strict=True):
        _describe(span, step, recording, beneath[step.index], histories[step.parent])
        if span is not root:
            span.parent_span_id = (root if step.parent is None else spans[step.parent]).span_id
    for span in scoped.spans:
        span.trace_id = bytes.fromhex(recording.trace_id)
    if recording.gaps:
        root.attributes.extend(encode_attributes({keys.GAPS_KEY: dump_json(msgspec.to_builtins(recording.gaps))}))
    if recording.retrievals:
        retrievals = dump_json(msgspec.to_builtins(recording.retrievals))
        root.attributes.extend(encode_attributes({keys.RETRIEVALS_KEY: retrievals}))
    if recording.lineage:
        _link(root, recording.lineage)
    return trace


def _describe(span: Span, step: Step, recording: Recording, children: int, history: History) -> None:
    span.span_id, span.name = bytes.fromhex(step.span_id or ""), keys.span_name(step)
    span.kind = Span.SPAN_KIND_CLIENT if isinstance(step, ModelStep) else Span.SPAN_KIND_INTERNAL
    span.start_time_unix_nano, span.end_time_unix_nano = step.start_ns, step.end_ns
    attributes = keys.span_attributes(step, history) | {keys.POSITION_KEY: step.index, keys.CHILDREN_KEY: children}
    if isinstance(step, AgentStep) and step.handoff_from is not None:
        attributes[keys.HANDOFF_KEY] = recording.steps[step.handoff_from].span_id or ""
    span.attributes.extend(encode_attributes(attributes))
    if step.error is not None:
        span.status.code, span.status.message = Status.STATUS_CODE_ERROR, encodable(step.error)


def _enclose(root: Span, recording: Recording, children: int) -> None:
    root.span_id, root.name, root.kind = secrets.token_bytes(8), "run", Span.SPAN_KIND_INTERNAL
    root.start_time_unix_nano = min((step.start_ns for step in recording.steps), default=0)
    root.end_time_unix_nano = max((step.end_ns for step in recording.steps), default=0)
    root.attributes.extend(encode_attributes({keys.FORMAT_KEY: keys.FORMAT, keys.CHILDREN_KEY: children}))


def _link(root: Span, lineage: Lineage) -> None:
    facts = msgspec.to_builtins(lineage)
    link = root.links.add(trace_id=bytes.fromhex(facts.pop("parent_trace_id")))
    link.span_id = bytes.fromhex(facts.pop("parent_span_id", "00" * 8))
    facts |= {name: dump_json(facts[name]) for name in keys.LINEAGE_JSON if name in facts}
    marks = {LINK_KEY: RERUN_OF} | {keys.LINEAGE_PREFIX + name: value for name, value in facts.items()}
    link.attributes.extend(encode_attributes(marks))
