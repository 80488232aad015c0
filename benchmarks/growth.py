"""What a store that has grown, or is being swept, still does."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from statistics import median

from benchmarks.ingest import ACKNOWLEDGED, SEARCHABLE, Figures, fetch_ms, measure_at_rest, p99_ms
from benchmarks.load import LIVE, Load
from benchmarks.sending import send
from benchmarks.servers import MeasuredServer, wait_for

TURNS = 7
_STORE_IN_TURNS = 60  # the large store holds what so many turns send


def measure_growth(small: MeasuredServer, large: MeasuredServer, spans: int) -> dict[str, Figures]:
    """Two stores are filled and then take turns, so that a machine whose speed drifts treats them alike."""
    load, servers = Load(), {"small store": (small, spans // 10), "large store": (large, spans)}
    turn_spans = spans // _STORE_IN_TURNS
    for server, _ in servers.values():
        server.suspend()
    for server, size in servers.values():
        with server.resumed():
            send(server.target("grpc"), load.spans(size - TURNS * turn_spans // 2))  # so it has its size halfway
            wait_for(server.is_indexed, every=0.5)
    turns = [{name: _turn(server, load, turn_spans) for name, (server, _) in servers.items()} for _ in range(TURNS)]
    return {name: {key: median(turn[name][key] for turn in turns) for key in turns[0][name]} for name in servers}


def _turn(server: MeasuredServer, load: Load, spans: int) -> Figures:
    with server.resumed():
        start = time.perf_counter()
        sent = send(server.target("grpc"), load.spans(spans))
        stored_seconds = time.perf_counter() - start
        wait_for(server.is_indexed, every=0.1)
        return {
            SEARCHABLE: sent.spans / (time.perf_counter() - start),
            ACKNOWLEDGED: sent.spans / stored_seconds,
            "stored spans": server.stored_spans(),
            "fetch ms": fetch_ms(server, sent.trace_ids),
            "list ms": server.median_get_ms(["/api/v1/traces?limit=20"] * 50),
            "peak MB": server.peak_megabytes(),
        }


def measure_sweep(server: MeasuredServer, traces: int) -> Figures:
    """`retention apply`, timed as a command, on traces that have all expired, while one sender keeps exporting."""
    load, live = Load(), Load(batch_size=LIVE)
    send(server.target("grpc"), load.rounds(max(1, traces // Load.TRACES_A_ROUND)))
    measure_at_rest(server)
    server.command("retention", "set", "everything", "--keep", "30s")
    with ThreadPoolExecutor(1) as pool:
        sweeping = True
        sending = pool.submit(send, server.target("grpc"), takewhile(lambda _: sweeping, live.rounds(1000)), 1)
        start = time.perf_counter()
        try:
            swept = server.command("retention", "apply")["traces"]
        finally:
            seconds, sweeping = time.perf_counter() - start, False
    meanwhile = sending.result()
    if server.stored_spans() != meanwhile.spans:
        raise RuntimeError("the sweep did not delete exactly the old traces")
    return {
        "traces": swept,
        "traces/s": swept / seconds,
        "ingest spans/s": meanwhile.spans / seconds,
        "p99 ack ms": p99_ms(meanwhile),
    }
