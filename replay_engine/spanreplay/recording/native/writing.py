"""A recording as a trace, which is how a rerun is written back."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b

import msgspec
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanreplay.messages.jsontext import dump_json
from spanreplay.otlp import Trace
from spanreplay.otlp.lineage import EXPERIMENT_KEY, LINK_KEY, RERUN_OF
from spanreplay.otlp.values import encodable, encode_attributes
from spanreplay.recording.native import attributes as keys
from spanreplay.recording.native.attributes import History
from spanreplay.recording.recording import Lineage, Recording
from spanreplay.recording.steps import AgentStep, ModelStep, Step

REQUEST_BYTES = 8 * 2**20


def new_trace_id() -> str:
    return secrets.token_hex(16)


def with_new_span_ids(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(replace(step, span_id=secrets.token_hex(8)) for step in steps)


def write_trace(recording: Recording) -> Trace:
    """The trace that reads back as this recording. Every step needs a span id of its own."""
    return Trace(recording.trace_id, _request(recording, _spans(recording)))


def write_requests(recording: Recording) -> Iterator[ExportTraceServiceRequest]:
    """Yield the same spans in one request, or in several if they are many megabytes. The first has the root."""
    spans: list[Span] = []
    size = 0
    for span in _spans(recording):
        if size > REQUEST_BYTES:
            yield _request(recording, spans)
            spans, size = [], 0
        spans.append(span)
        size += span.ByteSize()
    yield _request(recording, spans)


def _request(recording: Recording, spans: Iterable[Span]) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    if recording.service is not None:
        group.resource.attributes.extend(encode_attributes({"service.name": recording.service}))
    scoped = group.scope_spans.add()
    scoped.scope.name = keys.SCOPE
    scoped.spans.extend(spans)
    return request


def _spans(recording: Recording) -> Iterator[Span]:
    trace_id, beneath = bytes.fromhex(recording.trace_id), Counter(step.parent for step in recording.steps)
    root_id = b""
    if beneath[None] != 1:  # a trace has one root, so a handoff or a chain gets a span around its agents
        root = Span(trace_id=trace_id)
        _enclose(root, recording, beneath[None])
        _describe_run(root, recording)
        root_id = root.span_id
        yield root
    histories: defaultdict[int | None, History] = defaultdict(History)
    for step in recording.steps:
        parent_id = root_id if step.parent is None else bytes.fromhex(recording.steps[step.parent].span_id or "")
        span = Span(trace_id=trace_id, parent_span_id=parent_id)
        _describe(span, step, recording, beneath[step.index], histories[step.parent])
        if step.parent is None and not root_id:
            _describe_run(span, recording)
        yield span


def _describe_run(root: Span, recording: Recording) -> None:
    ids = {"gen_ai.conversation.id": recording.conversation_id, "user.id": recording.user_id}
    root.attributes.extend(encode_attributes({key: encodable(value) for key, value in ids.items() if value}))
    if recording.gaps:
        root.attributes.extend(encode_attributes({keys.GAPS_KEY: dump_json(msgspec.to_builtins(recording.gaps))}))
    if recording.retrievals:
        retrievals = dump_json(msgspec.to_builtins(recording.retrievals))
        root.attributes.extend(encode_attributes({keys.RETRIEVALS_KEY: retrievals}))
    if recording.lineage:
        _link(root, recording.lineage)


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
    root.span_id = blake2b(root.trace_id, digest_size=8).digest()  # the same if the recording is written again
    root.name, root.kind = "run", Span.SPAN_KIND_INTERNAL
    root.start_time_unix_nano = min((step.start_ns for step in recording.steps), default=0)
    root.end_time_unix_nano = max((step.end_ns for step in recording.steps), default=0)
    root.attributes.extend(encode_attributes({keys.FORMAT_KEY: keys.FORMAT, keys.CHILDREN_KEY: children}))


def _link(root: Span, lineage: Lineage) -> None:
    facts = msgspec.to_builtins(lineage)
    link = root.links.add(trace_id=bytes.fromhex(facts.pop("parent_trace_id")))
    link.span_id = bytes.fromhex(facts.pop("parent_span_id", "00" * 8))
    facts |= {name: dump_json(facts[name]) for name in keys.LINEAGE_JSON if name in facts}
    marks = {LINK_KEY: RERUN_OF}
    if experiment := facts.pop("experiment", None):
        marks[EXPERIMENT_KEY] = experiment
    marks |= {keys.LINEAGE_PREFIX + name: value for name, value in facts.items()}
    link.attributes.extend(encode_attributes(marks))
