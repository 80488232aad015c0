"""`/metrics`, for Prometheus. It holds counts and times, and no name or content from any trace."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, product

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from spanreplay.catalog.digests import DIGESTER
from spanreplay.otlp.signals import SIGNALS
from spanreplay.receiver.intake import COMMIT_BOUNDS, Intake
from spanreplay.retention import Retention
from spanreplay.store import StoreUnavailableError
from spanreplay.store.sql.store import SqlStore

FRESH_SECONDS = 5.0  # anyone may ask, so the store is measured no more often than this
_STATUSES = (400, 401, 403, 408, 413, 415, 503)
_OUTCOMES = {
    "stored": ("accepted", "Spans or log records committed to the store."),
    "duplicate": ("duplicate", "Spans or log records acknowledged that were stored already."),
    "rejected": ("rejected", "Spans or log records left out of a request that was otherwise stored."),
}


class Metrics(Collector):
    def __init__(self, store: SqlStore, intake: Intake) -> None:
        self._store, self._intake = store, intake
        self._measuring = threading.Lock()
        self._measured: list[Metric] = []
        self._measured_at = -math.inf
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_ingest()
        with self._measuring:
            if time.monotonic() - self._measured_at >= FRESH_SECONDS:
                self._measured, self._measured_at = self._of_store(), time.monotonic()
        yield from self._measured

    def _of_ingest(self) -> Iterator[Metric]:
        counts, signals = self._intake.tally.counts, [signal.name for signal in SIGNALS]
        for outcome, (name, text) in _OUTCOMES.items():
            records = CounterMetricFamily(f"spanreplay_{name}_records", text, labels=["signal"])
            for signal in signals:
                records.add_metric([signal], counts.records[signal, outcome])
            yield records

        text = "Requests refused whole, on either port, by the HTTP status of the refusal."
        refusals = CounterMetricFamily("spanreplay_refused_requests", text, labels=["signal", "status"])
        for signal, status in product(signals, _STATUSES):  # zeros too, or an alert would miss the first refusal
            refusals.add_metric([signal, str(status)], counts.refusals[signal, status])
        yield refusals
        text = "Exports of metrics, which are acknowledged and not stored."
        yield CounterMetricFamily("spanreplay_discarded_metrics_requests", text, counts.metrics_requests)

        bounds = ["+Inf" if math.isinf(bound) else str(float(bound)) for bound in COMMIT_BOUNDS]
        buckets = list(zip(bounds, accumulate(counts.commits[bound] for bound in COMMIT_BOUNDS), strict=True))
        text = "Time to store a decoded request, with the wait for the lock."
        yield HistogramMetricFamily("spanreplay_commit_seconds", text, buckets, counts.commit_seconds)
        yield GaugeMetricFamily("spanreplay_in_flight_bytes", "Held for requests.", self._intake.bytes_in_flight)

    def _of_store(self) -> list[Metric]:
        gauges = {}
        with suppress(StoreUnavailableError):
            gauges["store_bytes"] = "The store's size on disk.", float(self._store.disk_bytes())
            backlog = self._store.backlog(DIGESTER)
            gauges["index_backlog_traces"] = "Traces that await indexing.", backlog.traces
            gauges["index_backlog_age_seconds"] = "How long the oldest of them has waited.", backlog.age_seconds
            for sweep in Retention(self._store, DIGESTER).history(1):
                gauges["last_sweep_timestamp_seconds"] = "When the last sweep began.", sweep.started_at.timestamp()
        gauges["store_up"] = "Whether the store answers.", float(bool(gauges))
        return [GaugeMetricFamily(f"spanreplay_{name}", text, value) for name, (text, value) in gauges.items()]
