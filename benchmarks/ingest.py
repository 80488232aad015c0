"""One ingest run against any product, and spanreplay's catching up afterwards."""

from __future__ import annotations

import time
from collections.abc import Iterable
from statistics import quantiles

from benchmarks.load import ExportBody
from benchmarks.sending import Sent, send
from benchmarks.servers import MeasuredServer, wait_for

Figures = dict[str, float]
FETCHES = 100
SETTLING_SECONDS = 18  # the service gives free space back at the next round of compaction


def p99_ms(sent: Sent) -> float:
    return quantiles(sent.waits, n=100, method="inclusive")[-1] * 1000


def fetch_ms(server: MeasuredServer, trace_ids: Iterable[bytes]) -> float:
    return server.median_get_ms([server.product.fetch_path(each.hex()) for each in sorted(trace_ids)[:FETCHES]])


def measure_ingest(server: MeasuredServer, protocol: str, batches: Iterable[ExportBody]) -> Figures:
    """The clock runs from the first request until another connection can count every span."""
    batches = list(batches)  # or making them would compete with the server
    cpu, start = server.cpu_seconds(), time.perf_counter()
    sent = send(server.target(protocol), batches)
    wait_for(lambda: server.stored_spans() >= sent.spans, every=0.25)
    seconds, cpu = time.perf_counter() - start, server.cpu_seconds() - cpu
    if (stored := server.stored_spans()) != sent.spans:
        raise RuntimeError(f"{sent.spans} spans were acknowledged and {stored} stored")
    return {
        "spans": sent.spans,
        "spans/s": sent.spans / seconds,
        "CPU µs/span": cpu / sent.spans * 1e6,
        "p99 ack ms": p99_ms(sent),
        "refusals": sent.refusals,
        "fetch ms": fetch_ms(server, sent.trace_ids),
        "peak MB": server.peak_megabytes(),
        "ready s": server.seconds_to_ready,
        "bytes/span": server.disk_bytes() / sent.spans,
    }


def measure_catching_up(server: MeasuredServer, spans: int) -> Figures:
    """From the end of ingest, so including the time for which a trace must be quiet."""
    start = time.perf_counter()
    due = {"digested s": "digest_version < 0", "compacted s": "fragmented"}
    figures: Figures = {}

    def caught_up() -> bool:
        for name, condition in due.items():
            if name not in figures and not server.scalar(f"SELECT count(*) FROM spanreplay_traces WHERE {condition}"):
                figures[name] = time.perf_counter() - start
        return len(figures) == len(due)

    wait_for(caught_up, every=0.5)
    sizes = [server.disk_bytes()]

    def settled() -> bool:
        sizes.append(server.disk_bytes())
        return len(set(sizes[-SETTLING_SECONDS:])) == 1 and len(sizes) >= SETTLING_SECONDS

    wait_for(settled, every=1)
    return figures | {"bytes/span": sizes[-1] / spans, "peak MB": server.peak_megabytes()}
