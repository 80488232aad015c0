"""One ingest run against any product, and spanreplay's size once it has come to rest."""

from __future__ import annotations

import time
from collections.abc import Iterable
from statistics import quantiles

from benchmarks.load import ExportBody, one_run
from benchmarks.sending import Sent, send
from benchmarks.servers import MeasuredServer, wait_for

Figures = dict[str, float]
SEARCHABLE, ACKNOWLEDGED = "searchable spans/s", "acknowledged spans/s"
FETCHES = 100
SETTLING_SECONDS = 18  # the service gives free space back at the next round of compaction


def p99_ms(sent: Sent) -> float:
    return quantiles(sent.waits, n=100, method="inclusive")[-1] * 1000


def fetch_ms(server: MeasuredServer, trace_ids: Iterable[bytes]) -> float:
    return server.median_get_ms([server.product.fetch_path(each.hex()) for each in sorted(trace_ids)[:FETCHES]])


def measure_ingest(server: MeasuredServer, protocol: str, batches: Iterable[ExportBody]) -> Figures:
    """Time from the first request until another connection can count every span, and until all are indexed too."""
    batches = list(batches)  # or making them would compete with the server
    before = _warm_up(server, protocol)
    cpu, start = server.cpu_seconds(), time.perf_counter()
    sent = send(server.target(protocol), batches)
    wait_for(lambda: server.stored_spans() - before >= sent.spans, every=0.25)
    stored_seconds = time.perf_counter() - start
    wait_for(server.is_indexed, every=0.1)
    indexed_seconds = time.perf_counter() - start
    own_cpu, others_cpu = (now - earlier for now, earlier in zip(server.cpu_seconds(), cpu, strict=True))
    if (stored := server.stored_spans() - before) != sent.spans:
        raise RuntimeError(f"{sent.spans} spans were acknowledged and {stored} stored")
    return {
        "spans": sent.spans,
        SEARCHABLE: sent.spans / indexed_seconds,
        ACKNOWLEDGED: sent.spans / stored_seconds,
        "server CPU µs/span": own_cpu / sent.spans * 1e6,
        "workers' CPU µs/span": others_cpu / sent.spans * 1e6,
        "p99 ack ms": p99_ms(sent),
        "refusals": sent.refusals,
        "fetch ms": fetch_ms(server, sent.trace_ids),
        "peak MB": server.peak_megabytes(),
        "ready s": server.seconds_to_ready,
        "bytes/span": server.disk_bytes() / sent.spans,
    }


def _warm_up(server: MeasuredServer, protocol: str) -> int:
    """Have one run stored and indexed, so that no product is timed while it loads code. Return the spans stored."""
    sent = send(server.target(protocol), [one_run()], senders=1)
    wait_for(lambda: server.stored_spans() >= sent.spans and server.is_indexed())
    return sent.spans


def measure_at_rest(server: MeasuredServer) -> Figures:
    """Wait from the end of ingest, so including the time for which a trace must be quiet before it is compacted."""
    fragmented = "SELECT count(*) FROM spanreplay_traces WHERE fragmented"
    seconds = wait_for(lambda: server.is_indexed() and not server.scalar(fragmented), every=0.5)
    sizes = [server.disk_bytes()]

    def settled() -> bool:
        sizes.append(server.disk_bytes())
        return len(set(sizes[-SETTLING_SECONDS:])) == 1 and len(sizes) >= SETTLING_SECONDS

    wait_for(settled, every=1)
    return {"compacted s": seconds, "bytes/span": sizes[-1] / server.stored_spans()}
