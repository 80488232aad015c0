"""What every store does, whether it is a SQLite file, a PostgreSQL database or a service elsewhere."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime
from typing import Literal, Self

from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.otlp import Trace


class StoreUnavailableError(SpanreplayError):
    """The store is busy, full, unreachable or broken. Nothing of the call was kept, and it can be tried again."""

    code = "unavailable"


class DamagedTraceError(SpanreplayError):
    """Part of one trace is missing or altered in the database. Other traces are not affected."""

    code = "damaged_trace"
    problem = ""  # what is wrong, without the id or advice


class UnknownTraceError(UsageError):
    """No trace has this id, or several begin with it."""

    code = "unknown_trace"


class Digest(Struct, frozen=True, kw_only=True):
    """What only a reader of the conventions can tell about a trace."""

    agent: str | None = None
    model: str | None = None
    failed: bool = False  # any step failed
    step_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # US dollars
    input_preview: str = ""
    output_preview: str = ""
    recorded: bool = False  # replayable on recorded responses
    live: bool = False  # replayable on a live model


class Digester(Struct, frozen=True):
    """Makes digests. A stored digest of another version is stale."""

    version: int
    digest: Callable[[Trace], Digest]


class TraceSummary(Struct, frozen=True, kw_only=True):
    trace_id: str
    service: str | None
    started_at: datetime
    duration_ns: int
    arrived_at: datetime  # when the store last received part of it
    span_count: int
    log_count: int
    stored_bytes: int
    parent_trace_id: str | None
    digest: Digest | None  # None while it is missing or stale, or when the trace cannot be read


class TraceFilter(Struct, frozen=True, kw_only=True):
    agent: str | None = None
    service: str | None = None
    status: Literal["ok", "error"] | None = None
    since: datetime | None = None
    search: str | None = None  # literal text in the agent's name, the input or the answer, in any case
    reruns: bool | None = None  # only reruns, or only originals
    before: tuple[datetime, str] | None = None  # `started_at` and `trace_id` of the previous page's last row
    limit: int = 20


class Pin(Struct, frozen=True, kw_only=True):
    """Keeps a trace, and the traces that it is a rerun of, from every sweep."""

    trace_id: str
    reason: str
    pinned_at: datetime
    until: datetime | None  # None until it is unpinned


class Written(Struct, frozen=True):
    trace_ids: tuple[str, ...]
    stored: int  # spans or log records
    duplicates: int


class Store(ABC):
    """Safe to share between threads. A fault of the database is always a `StoreUnavailableError`."""

    @property
    @abstractmethod
    def location(self) -> str:
        """Where it is, fit to print: never with a password."""

    @abstractmethod
    def write(self, request: ExportTraceServiceRequest | ExportLogsServiceRequest) -> Written:
        """Keep all of the request or none of it, and return only after the commit.

        What is already stored is skipped, so a request can be sent again. A span with invalid ids, or values nested
        too deeply to be read back, is a `UsageError`. Log records with no valid trace id are kept apart.
        """

    def require_writable(self) -> None:  # noqa: B027 - whoever can open a database may write to it
        """Raise now if `write` is not allowed, ahead of work whose result would then have nowhere to go."""

    @abstractmethod
    def resolve(self, reference: str) -> str:
        """The whole id for any unique prefix of one, in either case, or for a `traceparent`."""

    @abstractmethod
    def load(self, reference: str) -> Trace:
        """Every span and log record of the trace, exactly as sent, or else a `DamagedTraceError`."""

    @abstractmethod
    def summary(self, reference: str) -> TraceSummary: ...

    @abstractmethod
    def children(self, reference: str) -> list[str]:
        """The ids of the trace's stored reruns, oldest first."""

    @abstractmethod
    def find(self, wanted: TraceFilter, digester: Digester) -> list[TraceSummary]:
        """Traces that have spans, newest start first. Missing and stale digests are computed on the way."""

    @abstractmethod
    def pin(self, reference: str, reason: str = "", until: datetime | None = None) -> Pin:
        """A trace has one pin, so this replaces any earlier one. Once it returns, no sweep takes the trace."""

    @abstractmethod
    def unpin(self, reference: str) -> Pin | None:
        """Remove the trace's pin and return it, if it had one."""

    @abstractmethod
    def pin_of(self, reference: str) -> Pin | None:
        """None also when the pin has run out."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
