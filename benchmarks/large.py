"""The memory that one very long run takes to index, show and replay."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.ingest import Figures
from benchmarks.long_runs import requests_of_run
from benchmarks.servers import SPANREPLAY, running, spanreplay, wait_for
from spanreplay.store import open_store

RESULT_BYTES = 20_000
# A child's peak starts at its parent's size, so the command is started from a small process.
_PEAK_OF_COMMAND = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL).returncode
assert status == int(sys.argv[1]), f"the command exited with {status}"
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""


def measure_large_trace(folder: Path, location: str, turns: int) -> dict[str, Figures]:
    sent = 0
    with open_store(location) as store:
        for request in requests_of_run(turns, result_bytes=RESULT_BYTES, request_bytes=8 * 2**20):
            [trace_id] = store.write(request).trace_ids
            sent += request.ByteSize()
    figures = {"trace": {"turns": turns, "MB as sent": sent / 1e6}}

    with running(spanreplay(location), folder) as server:
        wait_for(server.is_indexed, every=0.5)
        if not server.scalar("SELECT count(*) FROM spanreplay_digests"):
            raise RuntimeError("the trace was skipped")
        figures["indexing"] = {"peak MB": server.peak_megabytes()}
    with running(spanreplay(location), folder) as server:
        seconds = server.median_get_ms([f"/runs/{trace_id}"]) / 1000
        server.median_get_ms([f"/runs/{trace_id}/steps/{2 * turns - 1}", f"/runs/{trace_id}/spans"])
        figures["console"] = {"peak MB": server.peak_megabytes(), "s": seconds}
    for command in ("show", "replay"):
        figures[command] = measure_command(SPANREPLAY, command, trace_id, "--store", location)
    return figures


def measure_command(*command: str, status: int = 0) -> Figures:
    start = time.perf_counter()
    kibibytes, cpu = subprocess.check_output([sys.executable, "-c", _PEAK_OF_COMMAND, str(status), *command]).split()
    return {"peak MB": int(kibibytes) * 1024 / 1e6, "s": time.perf_counter() - start, "CPU s": float(cpu)}
