"""An export request, taken apart by trace and made ready to store before any lock is taken."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

from google.protobuf.message import DecodeError, EncodeError
from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ResourceLogs, ScopeLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from spanreplay.errors import UsageError
from spanreplay.otlp.lineage import rerun_parent
from spanreplay.store.columns import as_bigint, as_label
from spanreplay.store.sql.chunks import Chunk, ChunkSignal

_MINUTE_NS = 60 * 10**9

# The tags of the repeated fields that nest an item in a request. They are the same for both signals.
_RESOURCE_GROUP, _SCOPE_GROUP, _ITEM = b"\x0a", b"\x12", b"\x12"


class Envelope(Struct, frozen=True, eq=False):
    """A resource group or a scope group, serialized without its contents. Equal ones stay apart, as they were sent."""

    head: bytes


class Item(Struct, frozen=True):
    """A span or a log record."""

    key: bytes  # tells it from the others of its trace
    row: tuple[object, ...]  # for the table of spans or of log keys
    record: Span | LogRecord  # in the request, since a serialized copy of each would double its memory
    resource: Envelope
    scope: Envelope
    service: str | None
    start_ns: int = 0
    end_ns: int = 0
    rerun_of: bytes | None = None


class TraceItems(NamedTuple):
    """What a request holds of one trace."""

    items: Sequence[Item]
    chunk: Chunk


class WriteBatch(Struct, frozen=True):
    signal: ChunkSignal
    parts: dict[bytes, TraceItems]
    untraced: set[bytes]  # the ids among `parts` that were made up
    sent: int  # items in the request, repeats included

    @property
    def locks(self) -> set[bytes]:
        parents = {item.rerun_of for part in self.parts.values() for item in part.items if item.rerun_of}
        return self.parts.keys() | parents

    def split(self, max_locks: int) -> Iterator[Self]:
        """Divide the traces among batches that each need at most that many locks. `sent` stays the whole request's."""
        if len(self.parts) == 1 or len(self.locks) <= max_locks:
            yield self
            return
        parts = list(self.parts.items())
        for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :]):
            yield from replace(self, parts=dict(half)).split(max_locks)


def take_apart(request: ExportTraceServiceRequest | ExportLogsServiceRequest) -> WriteBatch:
    untraced: set[bytes] = set()
    if isinstance(request, ExportTraceServiceRequest):
        signal, items = ChunkSignal.SPANS, _spans(request)
    else:
        signal, items = ChunkSignal.LOGS, _log_records(request, untraced)
    by_trace: dict[bytes, dict[bytes, Item]] = {}
    sent = 0
    try:
        for trace_id, item in items:
            by_trace.setdefault(trace_id, {}).setdefault(item.key, item)
            sent += 1
        parts = {trace_id: make_part(trace_id, signal, list(found.values())) for trace_id, found in by_trace.items()}
    except (DecodeError, EncodeError):
        raise UsageError("A value is nested too deeply to be read back. Flatten it, or send it as JSON text.") from None
    return WriteBatch(signal, parts, untraced, sent)


def make_part(trace_id: bytes, signal: ChunkSignal, items: Sequence[Item]) -> TraceItems:
    # Framing the serialized items by hand saves copying each into a new message.
    pieces = []
    for resource, of_resource in groupby(items, attrgetter("resource")):
        group = [resource.head]
        for scope, of_scope in groupby(of_resource, attrgetter("scope")):
            scoped = [scope.head]
            for item in of_scope:
                scoped += _field(_ITEM, [item.record.SerializeToString()])
            group += _field(_SCOPE_GROUP, scoped)
        pieces += _field(_RESOURCE_GROUP, group)
    raw = b"".join(pieces)
    # Protobuf writes deeper values than it reads, and one of those would make its whole trace unreadable.
    (ExportTraceServiceRequest if signal is ChunkSignal.SPANS else ExportLogsServiceRequest).FromString(raw)
    return TraceItems(items, Chunk.pack(trace_id, signal, len(items), raw))


def _field(tag: bytes, pieces: list[bytes]) -> list[bytes]:
    head, size = bytearray(tag), sum(map(len, pieces))
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return [bytes(head), *pieces]


def _resource(group: ResourceSpans | ResourceLogs) -> tuple[Envelope, str | None]:
    empty = type(group)(resource=group.resource if group.HasField("resource") else None, schema_url=group.schema_url)
    service = next((pair.value.string_value for pair in group.resource.attributes if pair.key == "service.name"), "")
    return Envelope(empty.SerializeToString()), as_label(service) or None


def _scope(scoped: ScopeSpans | ScopeLogs) -> Envelope:
    empty = type(scoped)(scope=scoped.scope if scoped.HasField("scope") else None, schema_url=scoped.schema_url)
    return Envelope(empty.SerializeToString())


def _is_id(raw: bytes, size: int) -> bool:
    return len(raw) == size and any(raw)


def _spans(request: ExportTraceServiceRequest) -> Iterator[tuple[bytes, Item]]:
    for group in request.resource_spans:
        resource, service = _resource(group)
        for scoped in group.scope_spans:
            scope = _scope(scoped)
            for span in scoped.spans:
                yield _span(span, resource, scope, service)


def _span(span: Span, resource: Envelope, scope: Envelope, service: str | None) -> tuple[bytes, Item]:
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
    if not (_is_id(trace_id, 16) and _is_id(span_id, 8)):
        raise UsageError(f"Span {span.name[:80]!r} needs a trace id of 16 bytes and a span id of 8, neither all zero.")
    start, end, status = as_bigint(span.start_time_unix_nano), as_bigint(span.end_time_unix_nano), span.status.code
    row = (
        trace_id,
        span_id,
        parent_id if _is_id(parent_id, 8) else None,
        as_label(span.name),
        kind_of(span),
        start,
        end,
        status if 0 <= status <= 2 else 0,
    )
    return trace_id, Item(span_id, row, span, resource, scope, service, start, end, rerun_parent(span))


def _log_records(request: ExportLogsServiceRequest, untraced: set[bytes]) -> Iterator[tuple[bytes, Item]]:
    seen: Counter[bytes] = Counter()
    for group in request.resource_logs:
        resource, service = _resource(group)
        for scoped in group.scope_logs:
            scope = _scope(scoped)
            origin = _hash(resource.head) + _hash(scope.head)
            for record in scoped.log_records:
                content = _hash(origin + record.SerializeToString())
                # Equal records in one request are separate events. Counting them gives each the same key when resent.
                seen[content] += 1
                key = _hash(content + seen[content].to_bytes(8))
                trace_id = record.trace_id
                if not _is_id(trace_id, 16):
                    trace_id = _holder_id(record, origin, content)
                    untraced.add(trace_id)
                yield trace_id, Item(key, (trace_id, key), record, resource, scope, service)


def _holder_id(record: LogRecord, origin: bytes, content: bytes) -> bytes:
    """Make up an id for a log record with no trace, which it shares with its sender's others of that minute.

    A resent record lands in the same place however it is batched, and each holder goes quiet and ages like a trace.
    """
    time_ns = record.observed_time_unix_nano or record.time_unix_nano
    return _hash(origin + (time_ns // _MINUTE_NS).to_bytes(8)) if time_ns else content


def _hash(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def _kinds(*, agent: str = "", llm: str = "", tool: str = "") -> dict[str, str]:
    named = {"agent": agent, "llm": llm, "tool": tool}
    return {value.lower(): kind for kind, values in named.items() for value in values.split()}


# Keys whose value states the kind. A value that is not listed states that it is none of the three.
_STATED = {
    "gen_ai.operation.name": _kinds(
        agent="invoke_agent", llm="chat generate_content text_completion", tool="execute_tool"
    ),
    "openinference.span.kind": _kinds(agent="AGENT", llm="LLM", tool="TOOL"),
    "traceloop.span.kind": _kinds(agent="agent", tool="tool"),
    "llm.request.type": _kinds(llm="chat completion"),
    "ai.operationId": _kinds(
        agent="ai.generateText ai.streamText ai.generateObject ai.streamObject",
        llm="ai.generateText.doGenerate ai.streamText.doStream ai.generateObject.doGenerate ai.streamObject.doStream",
        tool="ai.toolCall",
    ),
    "langfuse.observation.type": _kinds(agent="agent", llm="generation", tool="tool"),
    "mlflow.spanType": _kinds(agent="AGENT", llm="CHAT_MODEL LLM", tool="TOOL"),
}

# Keys that suggest a kind where none is stated, strongest first: model and tool spans often name their agent too.
_SUGGESTED = {
    "gen_ai.tool.name": "tool",
    "tool.name": "tool",
    "gcp.vertex.agent.tool_call_args": "tool",
    "agent.input": "agent",
    "gen_ai.request.model": "llm",
    "llm.model_name": "llm",
    "gcp.vertex.agent.llm_request": "llm",
    "gen_ai.agent.name": "agent",
    "agent.name": "agent",
}


def kind_of(span: Span) -> str:
    """Classify a span by its attributes, for people who query with SQL. A replay reads the content instead."""
    stated_other = False
    hints = []
    for pair in span.attributes:
        key = pair.key
        if key in _STATED:
            if kind := _STATED[key].get(pair.value.string_value.strip('"').lower()):  # MLflow's values are JSON
                return kind
            stated_other = True
        elif key in _SUGGESTED:
            hints.append(key)
    if stated_other or not hints:
        return "other"
    return next(kind for key, kind in _SUGGESTED.items() if key in hints)
