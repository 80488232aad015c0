"""The values that the API and its client exchange, besides the store's own. Docstrings go into the OpenAPI document."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreplay.errors import UsageError
from spanreplay.otlp import wire
from spanreplay.otlp.signals import OtlpError
from spanreplay.otlp.trace import RequestType, Trace, TracePart
from spanreplay.store.columns import from_microseconds, to_microseconds
from spanreplay.store.interface import Pin, TraceStatus, TraceSummary, id_prefix

API = "/api/v1"
MAX_PAGE = 1000
TRACE_ID_HEADER = "Spanreplay-Trace-Id"

_ORDER: tuple[RequestType, ...] = (ExportTraceServiceRequest, ExportLogsServiceRequest)
_LONGEST_HEAD = 11  # a field's tag and length


class Problem(Struct, frozen=True):
    """Why a request failed. `error` is for programs, and `message` for people."""

    error: str
    message: str


class FilterQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    agent: Annotated[str | None, Meta(description="Any agent of the run.")] = None
    service: str | None = None
    status: Annotated[TraceStatus | None, Meta(description="An unfinished run and a loop are errors too.")] = None
    tool: Annotated[str | None, Meta(description="A tool that the run called.")] = None
    recorded_model: Annotated[str | None, Meta(description="A model that the run called.")] = None
    attribute: Annotated[tuple[str, ...], Meta(description="KEY=VALUE, of the resource or a root or agent span.")] = ()
    conversation: str | None = None
    user: str | None = None
    since: Annotated[str | None, Meta(description="A time, a date, or a period such as 2h.")] = None
    until: Annotated[str | None, Meta(description="Only runs that started before this. Written as `since` is.")] = None
    search: Annotated[str | None, Meta(description="Words that the run's texts must all have.")] = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 20


class ListQuery(FilterQuery, frozen=True, kw_only=True, forbid_unknown_fields=True):
    reruns: Annotated[bool | None, Meta(description="Only reruns, or only originals.")] = None
    in_conversation: Annotated[bool, Meta(description="Only runs that have a conversation id.")] = False
    experiment: Annotated[str | None, Meta(description="Only the reruns of this experiment.")] = None
    with_experiments: Annotated[bool, Meta(description="Also list the reruns that experiments made.")] = False
    passages: Annotated[bool, Meta(description="Give each match of `search` its passage.")] = True
    cursor: Annotated[str | None, Meta(description="The previous page's `next`.")] = None


class ConversationsQuery(FilterQuery, frozen=True, kw_only=True, forbid_unknown_fields=True):
    reruns: Annotated[bool, Meta(description="Replayed conversations, in place of real ones.")] = False


class ToolSettingKey(Struct, frozen=True, forbid_unknown_fields=True):
    pattern: str
    agent: str | None = None


class Page(Struct, frozen=True):
    """Traces, newest start first. `next` is the cursor of the following page, or null if this one is not full."""

    traces: list[TraceSummary]
    next: str | None


class SpansQuery(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal["json", "proto"] = "json"


class Links(Struct, frozen=True):
    """The trace that this one is a rerun of, which need not be stored, and its own reruns, oldest first."""

    trace_id: str
    parent_trace_id: str | None
    children: list[str]


class StandInRequest(Struct, frozen=True):
    text: str


class PinRequest(Struct, frozen=True):
    """A request to pin a trace. Without `until` the pin lasts until it is removed."""

    reason: str = ""
    until: Annotated[datetime, Meta(tz=True)] | None = None


class PinState(Struct, frozen=True):
    pin: Pin | None


def trace_path(reference: str) -> str:
    return f"/traces/{id_prefix(reference)}"


def write_cursor(started_at: datetime, trace_id: str) -> str:
    return f"{to_microseconds(started_at)}_{trace_id}"


def read_cursor(cursor: str) -> tuple[datetime, str]:
    if not (found := re.fullmatch(r"([0-9]{1,17})_(.*)", cursor)):
        raise UsageError(f"{cursor[:80]!r} is not a cursor. Give the `next` of the previous page.")
    return from_microseconds(int(found[1])), found[2]


def encode_trace(trace: Trace) -> list[bytes]:
    """Return a reply's body in pieces: a request of spans and one of log records, each after a four-byte length."""
    body: list[bytes] = []
    for kind in _ORDER:
        pieces = trace.serialized(kind)
        body += (sum(map(len, pieces)).to_bytes(4), *pieces)
    return body


def decode_trace(body: Iterable[bytes]) -> Iterator[TracePart]:
    """Read a reply one resource's records at a time. A request is only a sequence of those."""
    arriving, held = iter(body), bytearray()

    def hold(size: int) -> None:
        while len(held) < size:
            if (more := next(arriving, None)) is None:
                raise OtlpError("it is cut short")
            held.extend(more)

    def take(size: int) -> bytes:
        hold(size)
        taken = bytes(memoryview(held)[:size])
        del held[:size]
        return taken

    for kind in _ORDER:
        left = int.from_bytes(take(4))
        while left:
            hold(min(left, _LONGEST_HEAD))
            length, length_bytes = wire.read_varint(held[1:_LONGEST_HEAD])
            if (size := 1 + length_bytes + length) > left:
                raise OtlpError("it is damaged")
            yield kind, take(size)
            left -= size
