"""The exporters, and processors that hand them each span and log record as it ends."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from spanreplay.exporter.config import OtlpProtocol
from spanreplay.exporter.destination import destination_at
from spanreplay.exporter.encoding import SdkRecord, encode_logs, encode_spans
from spanreplay.exporter.limits import lift_for, warn_of_drops
from spanreplay.exporter.sdk_logs import (
    LogRecordExporter,
    LogRecordExportResult,
    ReadableLogRecord,
    ReadWriteLogRecord,
    SimpleLogRecordProcessor,
)
from spanreplay.otlp.signals import LOGS, TRACES, Batch, Signal

log = logging.getLogger("spanreplay.exporter")


class _Exporter:
    _signal: ClassVar[Signal]

    def __init__(
        self, store: str | Path | None = None, *, token: str | None = None, protocol: OtlpProtocol | None = None
    ) -> None:
        """`store` is the URL of a service, a file or a database URL.

        By default it is `SPANREPLAY_STORE`, or else `OTEL_EXPORTER_OTLP_ENDPOINT`, or else the user's own store.
        `token` and `protocol` are for a service, and take the place of their variables.
        """
        self._destination = destination_at(self._signal, store, token, protocol)

    @property
    def dropped(self) -> int:
        """How many records this process has lost for good, mostly for want of room."""
        return self._destination.losses.dropped

    @property
    def refused(self) -> int:
        """How many records the receiver or the store would not take."""
        return self._destination.losses.refused

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Whether everything exported since the last flush is stored, or acknowledged by the receiver."""
        return self._destination.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        self._destination.close(timeout_millis / 1000)

    def _export(self, encode: Callable[[Sequence[SdkRecord]], Batch], records: Sequence[SdkRecord]) -> bool:
        try:
            if any(map(_was_cut, records)) and self._destination.losses.is_news("limits"):
                warn_of_drops(self._signal.noun)
            return self._destination.send(encode(records))
        except Exception:  # tracing must not break what it traces
            self._destination.losses.count(dropped=len(records))
            if self._destination.losses.is_news("fault"):
                log.exception("A %s could not be exported.", self._signal.noun)
            return False


def _was_cut(record: object) -> bool:
    return any(getattr(record, count, 0) for count in ("dropped_attributes", "dropped_events", "dropped_links"))


class SpanreplaySpanExporter(_Exporter, SpanExporter):
    """Sends spans to a service through a spool on disk, or writes them into a store. Any span processor will do."""

    _signal = TRACES

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS if self._export(encode_spans, spans) else SpanExportResult.FAILURE


class SpanreplayLogExporter(_Exporter, LogRecordExporter):
    """Exports log records in the same way. Several instrumentations put a model call's messages in those."""

    _signal = LOGS

    def export(self, batch: Sequence[ReadableLogRecord]) -> LogRecordExportResult:
        return LogRecordExportResult.SUCCESS if self._export(encode_logs, batch) else LogRecordExportResult.FAILURE


class DirectSpanProcessor(SimpleSpanProcessor):
    """Exports each span as it ends, so a killed process loses no queue. Its flush covers log records too."""

    def __init__(self, exporter: SpanreplaySpanExporter, log_exporter: SpanreplayLogExporter) -> None:
        super().__init__(exporter)
        self._log_exporter = log_exporter
        self._limits_lifted = False
        self.is_shut_down = False

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not self._limits_lifted:
            self._limits_lifted = True
            lift_for(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        deadline = time.monotonic() + timeout_millis / 1000
        spans_kept = self.span_exporter.force_flush(timeout_millis)
        return self._log_exporter.force_flush(max(deadline - time.monotonic(), 0) * 1000) and spans_kept

    def shutdown(self) -> None:
        self.is_shut_down = True
        super().shutdown()
        self._log_exporter.shutdown()


class DirectLogProcessor(SimpleLogRecordProcessor):
    """Leaves out records from outside any trace, such as most of an application's own logging."""

    def __init__(self, exporter: SpanreplayLogExporter) -> None:
        super().__init__(exporter)
        self._flush = exporter.force_flush

    def on_emit(self, log_record: ReadWriteLogRecord) -> None:
        if log_record.log_record.trace_id:
            super().on_emit(log_record)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._flush(timeout_millis)
