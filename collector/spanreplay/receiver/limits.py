"""The receiver's limits on requests and traces. docs/operation.md states each limit."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from spanreplay.otlp.signals import Batch
from spanreplay.store.sql.store import SqlStore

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
    """Reject the records that would take a trace over its limits, beyond which it could not be read."""
    room = _room_in_full_traces(store, batch, limits)
    if not room:
        return
    is_new = iter(store.which_are_new(batch.request))  # what is sent again takes no room
    for records in batch.signal.record_lists(batch.request):
        surplus = []
        for index, record in enumerate(records):
            if next(is_new) and record.trace_id in room:
                left, limit = room[record.trace_id]
                room[record.trace_id] = left - 1, limit
                if left <= 0:
                    surplus.append(index)
                    batch.reject(f"trace {record.trace_id.hex()} is at its limit of {limit}")
        for index in reversed(surplus):
            del records[index]


def _room_in_full_traces(store: SqlStore, batch: Batch, limits: Limits) -> dict[bytes, tuple[int, str]]:
    """For each trace that the batch might overfill: how many more records it takes, and the limit in words."""
    signal = batch.signal
    sent = Counter(record.trace_id for records in signal.record_lists(batch.request) for record in records)
    trace_ids = [trace_id for trace_id in sent if len(trace_id) == 16 and any(trace_id)]
    held = store.totals(signal, trace_ids)
    room = {}
    for trace_id in trace_ids:
        count, size = held.get(trace_id, (0, 0))
        if size >= limits.trace_bytes:
            room[trace_id] = 0, f"{limits.trace_bytes:,} bytes (--max-trace-size)"
        elif count + sent[trace_id] > limits.trace_spans:
            room[trace_id] = limits.trace_spans - count, f"{limits.trace_spans:,} {signal.noun}s (--max-trace-spans)"
    return room
