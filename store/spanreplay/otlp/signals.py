"""`Signal`, which holds the names that differ between the requests for spans and for log records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from spanreplay.text.counting import counted

OtlpRequest: TypeAlias = ExportTraceServiceRequest | ExportLogsServiceRequest
OtlpResponse: TypeAlias = ExportTraceServiceResponse | ExportLogsServiceResponse

MAX_DEPTH = 100  # protobuf parses no deeper message, so a deeper one could be stored but never read
TOO_DEEP = "a value is nested too deeply (the limit is about 30 maps); send it as JSON text"
NOT_UNICODE = "text that is not valid Unicode was kept as backslash escapes"
STRING_INDEX = "*_strindex fields belong to profiles and were ignored"
_REASONS_KEPT = 5


class OtlpError(ValueError):
    """The data is not OTLP. The text says what is wrong with it."""


@dataclass(frozen=True)
class Signal:
    name: str
    noun: str
    request: type[OtlpRequest]
    response: type[OtlpResponse]
    groups: str
    scopes: str
    records: str

    def record_lists(self, request: OtlpRequest) -> Iterator[Any]:
        """The repeated fields that hold the request's spans or log records, one for each scope."""
        for group in getattr(request, self.groups):
            for scope in getattr(group, self.scopes):
                yield getattr(scope, self.records)

    def count(self, request: OtlpRequest) -> int:
        return sum(map(len, self.record_lists(request)))


TRACES = Signal(
    "traces", "span", ExportTraceServiceRequest, ExportTraceServiceResponse, "resource_spans", "scope_spans", "spans"
)
LOGS = Signal(
    "logs",
    "log record",
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
    "resource_logs",
    "scope_logs",
    "log_records",
)
SIGNALS = (TRACES, LOGS)


@dataclass
class Batch:
    """A decoded request, and what had to be left out of it or mended on the way."""

    signal: Signal
    request: OtlpRequest
    rejected: int = 0
    reasons: list[str] = field(default_factory=list)  # of the first few rejections
    warnings: list[str] = field(default_factory=list)

    def reject(self, reason: str) -> None:
        self.rejected += 1
        if len(self.reasons) < _REASONS_KEPT and reason not in self.reasons:
            self.reasons.append(reason)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    @property
    def rejection(self) -> str:
        """One sentence on what was rejected; empty if nothing was."""
        if not self.rejected:
            return ""
        more = "; ..." if self.rejected > len(self.reasons) == _REASONS_KEPT else ""
        return f"rejected {counted(self.rejected, self.signal.noun)}: {'; '.join(self.reasons)}{more}"
