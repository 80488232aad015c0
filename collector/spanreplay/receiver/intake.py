"""What gRPC and HTTP share: the limits, the reply, and the count and log of each request's outcome."""

from __future__ import annotations

import logging
import re
import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TypeAlias

from spanreplay.errors import SpanreplayError
from spanreplay.otlp.signals import TRACES, Batch, OtlpError, OtlpResponse, Signal
from spanreplay.otlp.value_limits import TooManyValuesError
from spanreplay.receiver.ingest import ingest
from spanreplay.receiver.limits import Limits, reject_overflow
from spanreplay.receiver.statuses import (
    OverloadedError,
    Refusal,
    TooLargeError,
    otlp_refusal_for,
    refusal_for,
    shortened,
)
from spanreplay.store.interface import Store, Written
from spanreplay.store.sql.store import SqlStore

Decoder: TypeAlias = Callable[[Signal, bytes, int], Batch]

WORKING_BYTES = 6 * 2**20
WORKING_BYTES_WITH_ONE_WRITER = 2**20  # more requests would only wait for its lock, in their decoded form
TURN_SECONDS = 3.0  # with the store's own wait, still inside a sender's ten seconds
# Where a reply quotes the request: text in quotation marks, or a long number that is not a trace's id.
_QUOTED = re.compile(r"""(?<!\w)(["'])(?:(?!\1)[^\\]|\\.)*\1?|(?<!trace )\b\d[\d.]{4,}""")

log = logging.getLogger("spanreplay.receiver")

COMMIT_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, float("inf"))  # seconds


@dataclass
class IngestCounts:
    records: Counter[tuple[str, str]] = field(default_factory=Counter)  # by signal: stored, duplicate or rejected
    refusals: Counter[tuple[str, int]] = field(default_factory=Counter)  # by signal and HTTP status
    commits: Counter[float] = field(default_factory=Counter)  # by the least bound that each stayed within
    commit_seconds: float = 0
    metrics_requests: int = 0  # accepted and discarded


class IngestTally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = IngestCounts()

    @property
    def counts(self) -> IngestCounts:
        with self._lock:
            return deepcopy(self._counts)

    def committed(self, batch: Batch, written: Written, seconds: float) -> None:
        with self._lock:
            counts, name = self._counts, batch.signal.name
            counts.records[name, "stored"] += written.stored
            counts.records[name, "duplicate"] += written.duplicates
            counts.records[name, "rejected"] += batch.rejected
            counts.commits[COMMIT_BOUNDS[bisect_left(COMMIT_BOUNDS, seconds)]] += 1
            counts.commit_seconds += seconds

    def discarded_metrics(self) -> None:
        with self._lock:
            self._counts.metrics_requests += 1

    def refused(self, signal: Signal, status: int) -> None:
        with self._lock:
            self._counts.refusals[signal.name, status] += 1


def require_in_time(arrived_at: float) -> None:
    """Refuse a request that has queued too long without reading it, so that a queue empties quickly."""
    if time.monotonic() - arrived_at > TURN_SECONDS:
        raise OverloadedError


def _for_the_log(message: str) -> str:
    return message if log.isEnabledFor(logging.DEBUG) else _QUOTED.sub("[...]", message)


class Intake:
    def __init__(self, store: SqlStore, limits: Limits) -> None:
        self.limits = limits
        self.tally = IngestTally()
        self._store = store
        self._lock = threading.Condition()
        self._working = 0
        self._room = limits.bytes_in_flight

    @property
    def bytes_in_flight(self) -> int:
        return self.limits.bytes_in_flight - self._room

    def require_size(self, size: int) -> None:
        if size > (limit := self.limits.request_bytes):
            raise TooLargeError(f"the request is larger than {limit:,} bytes, counted after decompression")

    @contextmanager
    def room(self) -> Iterator[Callable[[int], None]]:
        """Reserve memory for one request. Call the yielded function with its size whenever that grows.

        All requests share the room, so a slow store turns senders away instead of piling their batches up.
        """
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            self.require_size(size)
            with self._lock:
                more = max(size - held, 0)
                if more > self._room:
                    raise OverloadedError
                self._room -= more
                held += more

        try:
            yield hold
        finally:
            with self._lock:
                self._room += held

    def accept(self, signal: Signal, body: bytes, decode: Decoder) -> OtlpResponse:
        """Store the valid records, and report the others in OTLP's `partial_success`."""
        with self._turn(len(body)):
            batch = self._decoded(signal, body, decode)
            self._ingest(batch)
        response = signal.response()
        if message := shortened("; ".join(filter(None, [batch.rejection, *batch.warnings]))):
            log.warning("%s: %s", signal.name, _for_the_log(message))  # most senders never read the reply
            response.partial_success.error_message = message
            count_field = "rejected_spans" if signal is TRACES else "rejected_log_records"
            setattr(response.partial_success, count_field, batch.rejected)
        return response

    def accept_whole(self, signal: Signal, body: bytes, decode: Decoder) -> Written:
        """Store the whole request or nothing, as `Store.write` does."""
        with self._turn(len(body)):
            return self._ingest(self._decoded(signal, body, decode), whole=True)

    def refuse(self, signal: Signal, error: Exception, *, as_otlp: bool = False) -> Refusal:
        refusal = otlp_refusal_for(error) if as_otlp else refusal_for(error)
        self.tally.refused(signal, refusal.http)
        unexpected = None if isinstance(error, SpanreplayError | OtlpError) else error
        cause = _for_the_log(refusal.message) if refusal.http == 400 else refusal.message
        log.warning("%s: refused a request (%d): %s", signal.name, refusal.http, cause, exc_info=unexpected)
        if not unexpected:
            # Its frames hold the request, in a cycle that would last until the next full garbage collection.
            error.__traceback__ = error.__context__ = None
        return refusal

    def _decoded(self, signal: Signal, body: bytes, decode: Decoder) -> Batch:
        try:
            batch = decode(signal, body, self.limits.request_values)
        except TooManyValuesError as error:
            raise TooLargeError(str(error)) from None
        if signal.count(batch.request) > self.limits.request_records:
            raise TooLargeError(f"the request holds more than {self.limits.request_records:,} {signal.noun}s")
        return batch

    def _ingest(self, batch: Batch, *, whole: bool = False) -> Written:
        started_at = time.perf_counter()
        written = ingest(self._store, batch, self._reject_overflow, whole=whole)
        self.tally.committed(batch, written, time.perf_counter() - started_at)
        return written

    def _reject_overflow(self, _: Store, batch: Batch) -> None:
        reject_overflow(self._store, batch, self.limits)

    @contextmanager
    def _turn(self, size: int) -> Iterator[None]:
        """Limit the bytes being decoded at once, since a request takes several times its size meanwhile."""
        most = WORKING_BYTES_WITH_ONE_WRITER if self._store.has_one_writer else WORKING_BYTES
        with self._lock:
            if not self._lock.wait_for(lambda: self._working < most, TURN_SECONDS):
                raise OverloadedError
            self._working += size
        try:
            yield
        finally:
            with self._lock:
                self._working -= size
                self._lock.notify_all()
