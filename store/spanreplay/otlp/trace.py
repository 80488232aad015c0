"""One trace: its OTLP exactly as sent, and a plain view of its spans and log records for readers."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from spanreplay.otlp.sharing import TextPool
from spanreplay.otlp.values import Attributes, Value, decode_attributes, decode_value

RequestType: TypeAlias = type[ExportTraceServiceRequest] | type[ExportLogsServiceRequest]
TracePart: TypeAlias = tuple[RequestType, bytes]  # a serialized request

LARGE_TRACE_BYTES = 16 * 2**20  # as sent
_ERROR = trace_pb2.Status.STATUS_CODE_ERROR


class Event(Struct, frozen=True):
    name: str
    time_ns: int
    attributes: Attributes


class Link(Struct, frozen=True):
    trace_id: str
    span_id: str
    attributes: Attributes


class Span(Struct, frozen=True, kw_only=True):
    """A span, with ids in lower-case hex. A root has no `parent_id`; any other parent may never have arrived."""

    span_id: str
    parent_id: str | None = None
    name: str
    start_ns: int = 0
    end_ns: int = 0
    attributes: Attributes = {}
    events: tuple[Event, ...] = ()
    links: tuple[Link, ...] = ()
    failed: bool = False
    status_message: str = ""
    resource: Attributes = {}
    scope: str = ""
    scope_version: str = ""
    dropped_attributes: int = 0
    dropped_events: int = 0


class LogRecord(Struct, frozen=True, kw_only=True):
    span_id: str | None = None
    event_name: str = ""
    time_ns: int = 0
    body: Value = None
    attributes: Attributes = {}
    scope: str = ""
    dropped_attributes: int = 0


@dataclass(frozen=True)
class Trace:
    trace_id: str
    span_data: ExportTraceServiceRequest = field(default_factory=ExportTraceServiceRequest)
    log_data: ExportLogsServiceRequest = field(default_factory=ExportLogsServiceRequest)

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """The spans, in the order they started."""
        return _by_start(_spans_in(self.span_data))

    @cached_property
    def logs(self) -> tuple[LogRecord, ...]:
        """The log records, in the order of their times, and of arrival where those are equal."""
        return _by_time(_records_in(self.log_data))

    def serialized(self, kind: RequestType) -> list[bytes]:
        """Return `span_data` or `log_data` as pieces of protobuf, without a large trace being whole in memory."""
        return [(self.span_data if kind is ExportTraceServiceRequest else self.log_data).SerializeToString()]


class _LargeTrace(Trace):
    """A trace that holds repeated text once, and builds its export requests only if they are asked for."""

    def __init__(self, trace_id: str, parts: Iterable[TracePart]) -> None:
        pool = TextPool()
        spans: list[Span] = []
        records: list[LogRecord] = []
        self._pieces: defaultdict[RequestType, list[bytes]] = defaultdict(list)
        for kind, data in parts:
            self._pieces[kind] += pool.split(data)
            request = kind.FromString(data)
            if isinstance(request, ExportTraceServiceRequest):
                spans += (_shared_span(span, pool) for span in _spans_in(request))
            else:
                records += (_shared_record(record, pool) for record in _records_in(request))
            del request, data  # or they would be held while the next part is read
        vars(self).update(trace_id=trace_id, spans=_by_start(spans), logs=_by_time(records))

    @cached_property
    def span_data(self) -> ExportTraceServiceRequest:
        return ExportTraceServiceRequest.FromString(b"".join(self.serialized(ExportTraceServiceRequest)))

    @cached_property
    def log_data(self) -> ExportLogsServiceRequest:
        return ExportLogsServiceRequest.FromString(b"".join(self.serialized(ExportLogsServiceRequest)))

    def serialized(self, kind: RequestType) -> list[bytes]:
        return list(self._pieces[kind])


def trace_from_parts(trace_id: str, parts: Iterable[TracePart]) -> Trace:
    """Make a trace of serialized export requests, read one at a time. Raises protobuf's `DecodeError`."""
    remaining, read, size = iter(parts), deque[TracePart](), 0
    for part in remaining:
        read.append(part)
        size += len(part[1])
        del part
        if size > LARGE_TRACE_BYTES:
            return _LargeTrace(trace_id, chain((read.popleft() for _ in range(len(read))), remaining))
    trace = Trace(trace_id)
    for kind, data in read:
        (trace.span_data if kind is ExportTraceServiceRequest else trace.log_data).MergeFromString(data)
    return trace


def _spans_in(request: ExportTraceServiceRequest) -> Iterator[Span]:
    for group in request.resource_spans:
        resource = decode_attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            scope = scoped.scope
            for span in scoped.spans:
                yield _span(span, scope, resource)


def _records_in(request: ExportLogsServiceRequest) -> Iterator[LogRecord]:
    for group in request.resource_logs:
        for scoped in group.scope_logs:
            yield from (_log_record(record, scoped.scope.name) for record in scoped.log_records)


def _by_start(spans: Iterable[Span]) -> tuple[Span, ...]:
    return tuple(sorted(spans, key=lambda span: span.start_ns))


def _by_time(records: Iterable[LogRecord]) -> tuple[LogRecord, ...]:
    return tuple(sorted(records, key=lambda record: record.time_ns))


def _shared_span(span: Span, pool: TextPool) -> Span:
    events = tuple(replace(event, attributes=pool.attributes(event.attributes)) for event in span.events)
    return replace(span, attributes=pool.attributes(span.attributes), events=events)


def _shared_record(record: LogRecord, pool: TextPool) -> LogRecord:
    return replace(record, attributes=pool.attributes(record.attributes), body=pool.value(record.body))


def _optional_id(raw: bytes) -> str | None:
    return raw.hex() if any(raw) else None


def _event(event: trace_pb2.Span.Event) -> Event:
    return Event(event.name, event.time_unix_nano, decode_attributes(event.attributes))


def _link(link: trace_pb2.Span.Link) -> Link:
    return Link(link.trace_id.hex(), link.span_id.hex(), decode_attributes(link.attributes))


def _span(span: trace_pb2.Span, scope: InstrumentationScope, resource: Attributes) -> Span:
    events, links, status = span.events, span.links, span.status  # protobuf makes a new object for each look
    return Span(
        span_id=span.span_id.hex(),
        parent_id=_optional_id(span.parent_span_id),
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        attributes=decode_attributes(span.attributes),
        events=tuple(map(_event, events)) if events else (),
        links=tuple(map(_link, links)) if links else (),
        failed=status.code == _ERROR,
        status_message=status.message,
        resource=resource,
        scope=scope.name,
        scope_version=scope.version,
        dropped_attributes=span.dropped_attributes_count,
        dropped_events=span.dropped_events_count,
    )


def _log_record(record: logs_pb2.LogRecord, scope: str) -> LogRecord:
    attributes = decode_attributes(record.attributes)
    return LogRecord(
        span_id=_optional_id(record.span_id),
        event_name=record.event_name or str(attributes.get("event.name") or ""),
        time_ns=record.time_unix_nano or record.observed_time_unix_nano,
        body=decode_value(record.body),
        attributes=attributes,
        scope=scope,
        dropped_attributes=record.dropped_attributes_count,
    )
