"""Counts of the receiver's requests and records, by outcome."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from spanreplay.otlp.signals import Batch, Signal
from spanreplay.store.interface import Written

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
