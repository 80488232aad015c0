"""Recorded replays: in process, as a command, as a suite, and as runs grow longer."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.ingest import Figures
from benchmarks.long_runs import request_of, spans_of_run
from benchmarks.servers import SPANREPLAY
from spanreplay.replay import Replay
from spanreplay.store import Store, open_store

CASES = 1000
_TOOLS = """
from spanreplay.guard import replayable

@replayable(replay_class="read_only")
def read_page(page: int) -> str:
    return f"Page {page}. " + "The quick brown fox jumps over the lazy dog. " * 6
"""


def _run_of(turns: int) -> ExportTraceServiceRequest:
    def result(page: int) -> str:
        return f"Page {page}. " + "The quick brown fox jumps over the lazy dog. " * 6

    return request_of(list(spans_of_run(turns, result)))


def _median_seconds(work: Callable[[], object], times: int) -> float:
    """After one run that is not counted."""
    seconds = []
    for _ in range(times + 1):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return median(seconds[1:])


def _replaying(store: Store, request: ExportTraceServiceRequest) -> Callable[[], None]:
    (trace_id,) = store.write(request).trace_ids

    def replay() -> None:
        result = Replay.load(trace_id, store).rerun()
        if (result.verdict, result.stored) != ("identical", True):
            raise RuntimeError(f"the replay was {result.verdict}")

    return replay


def measure_replays(folder: Path) -> Figures:
    location, tools, suite = folder / "store.db", folder / "tools.py", folder / "cases"
    tools.write_text(_TOOLS)

    def command(*arguments: str | Path) -> Callable[[], object]:
        return lambda: subprocess.run([SPANREPLAY, *arguments], check=True, stdout=subprocess.DEVNULL)

    with open_store(location) as store:
        figures = {"10 steps, in process, ms": _median_seconds(_replaying(store, _run_of(5)), 100) * 1000}
        for turns in (40, 400):
            run = _run_of(turns)
            seconds = _median_seconds(_replaying(store, run), 5)
            figures[f"{turns} turns, ms a MB of trace"] = seconds * 1000 / (run.ByteSize() / 1e6)
        ids = [store.write(_run_of(5)).trace_ids[0] for _ in range(CASES)]
    command("suite", "add", suite, *ids, "--store", location)()
    return figures | {
        "10 steps, as a command, s": _median_seconds(command("replay", ids[0], "--store", location), 11),
        f"{CASES} cases, s": _median_seconds(command("suite", "run", suite, "--tools", tools, "--live-tools"), 1),
        "--help, s": _median_seconds(command("--help"), 11),
    }
