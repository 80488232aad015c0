"""How much the receiver takes. docs/operation.md states each limit."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from spanreplay.otlp.signals import Batch
from spanreplay.store.sql.store import SqlStore
from spanreplay.store.sql.totals import totals

REQUEST_BYTES = 64 * 2**20


@dataclass(frozen=True, kw_only=True)
class Limits:
    request_bytes: int = REQUEST_BYTES  # after decompression
    trace_spans: int = 200_000  # and as many log records
    trace_bytes: int = 2**30  # of its spans as they were sent, and as much again of log records
    slow_seconds: float = 30  # for a client to send a request

    @property
    def bytes_in_flight(self) -> int:
        return max(self.request_bytes, REQUEST_BYTES)

    @property
    def request_records(self) -> int:
        return 100_000 * self.bytes_in_flight // REQUEST_BYTES

    @property
    def request_values(self) -> int:
        return 1_000_000 * self.bytes_in_flight // REQUEST_BYTES


def reject_overflow(store: SqlStore, batch: Batch, limits: Limits) -> None:
    """Leave out what a trace has no room for: a trace is read whole, so one without end could never be read."""
    signal = batch.signal
    lists = list(signal.record_lists(batch.request))
    sent = Counter(record.trace_id for records in lists for record in records)
    trace_ids = [trace_id for trace_id in sent if len(trace_id) == 16 and any(trace_id)]
    held = totals(store.database, signal, trace_ids)
    room, reasons = {}, {}
    for trace_id in trace_ids:
        count, size = held.get(trace_id, (0, 0))
        if size >= limits.trace_bytes:
            room[trace_id], reasons[trace_id] = 0, f"{limits.trace_bytes:,} bytes (--max-trace-size)"
        elif count + sent[trace_id] > limits.trace_spans:
            room[trace_id] = limits.trace_spans - count
            reasons[trace_id] = f"{limits.trace_spans:,} {signal.noun}s (--max-trace-spans)"
    for records in lists if room else ():
        surplus = []
        for index, record in enumerate(records):
            if (trace_id := record.trace_id) in room:
                room[trace_id] -= 1
                if room[trace_id] < 0:
                    surplus.append(index)
                    batch.reject(f"trace {trace_id.hex()} is at its limit of {reasons[trace_id]}")
        for index in reversed(surplus):
            del records[index]
