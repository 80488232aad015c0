"""Measure spanreplay, and with --peers MLflow and Arize Phoenix in the same run. Linux only."""

from __future__ import annotations

import argparse
import platform
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import growth, peers, replays
from benchmarks.ingest import Figures, measure_catching_up, measure_ingest
from benchmarks.load import BULK, LIVE, Load
from benchmarks.servers import MeasuredServer, running, spanreplay
from benchmarks.workload import SHAPES
from tests.support.databases import PostgresServer, postgres_binaries, run_sql

PARTS = ("ingest", "disk", "growth", "sweep", "replay")
DATABASES = ("sqlite", "postgres")


def report(case: str, figures: Figures) -> None:
    spelled = (f"{name} {value:,.0f}" if value >= 100 else f"{name} {value:.3g}" for name, value in figures.items())
    print(f"{case}: {'; '.join(spelled)}", flush=True)


@contextmanager
def _postgres() -> Iterator[str]:
    """A server with PostgreSQL's own defaults for durability and memory."""
    if not (binaries := postgres_binaries()):
        raise SystemExit("PostgreSQL's server is not installed. Install it, or pass --databases sqlite.")
    server = PostgresServer(binaries, settings=())
    try:
        if run_sql(server.url(), "SHOW fsync") != [("on",)]:
            raise RuntimeError("commits would not be durable")
        yield server.url()
    finally:
        server.stop()
        shutil.rmtree(server.folder)


@contextmanager
def fresh_service(database: str) -> Iterator[MeasuredServer]:
    with TemporaryDirectory() as scratch:
        if database == "sqlite":
            with running(spanreplay(f"{scratch}/store.db"), Path(scratch)) as server:
                yield server
        else:
            with _postgres() as url, running(spanreplay(url), Path(scratch)) as server:
                yield server


def ingest(options: argparse.Namespace, mlflow: dict[str, Figures]) -> None:
    cases = product(options.databases, options.shapes, (BULK, LIVE), ("grpc", "http"))
    for database, shape, batch_size, protocol in cases:
        batches = Load(shape, batch_size).spans(options.spans // (1 if batch_size == BULK else 2))
        with fresh_service(database) as server:
            figures = measure_ingest(server, protocol, batches)
        del figures["bytes/span"]  # which means little before compaction
        if theirs := mlflow.get(f"{shape} {batch_size}"):
            figures["× MLflow"] = figures["spans/s"] / theirs["spans/s"]
        report(f"{database} {shape} {batch_size} {protocol}", figures)


def disk(options: argparse.Namespace) -> None:
    for database, batch_size in product(options.databases, (BULK, LIVE)):
        with fresh_service(database) as server:
            spans = measure_ingest(server, "grpc", Load("genai", batch_size).spans(options.spans))["spans"]
            report(
                f"{database} genai {batch_size}, at rest", {"spans": spans} | measure_catching_up(server, int(spans))
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--spans", type=int, default=50_000, help="in a bulk run; a live-sized one has half as many")
    parser.add_argument("--grow-to", type=int, default=1_000_000, help="spans")
    parser.add_argument("--peers", nargs="*", choices=list(peers.CASES), help="by default both")
    parser.add_argument("--peer-environments", type=Path, default=Path(".venv/peers"))
    options = parser.parse_args()

    memory = psutil.virtual_memory().total / 2**30
    print(f"{psutil.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, load {psutil.getloadavg()[0]:.1f}")
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}", flush=True)
    theirs = {}
    for name in [] if options.peers is None else options.peers or peers.CASES:
        theirs[name] = peers.measure_peer(name, options.peer_environments)
        for case, figures in theirs[name].items():
            report(f"{name} {case} http", figures)
    if "ingest" in options.parts:
        ingest(options, theirs.get("mlflow", {}))
    if "disk" in options.parts:
        disk(options)
    for database in options.databases if "growth" in options.parts else ():
        with fresh_service(database) as small, fresh_service(database) as large:
            for case, figures in growth.measure_growth(small, large, options.grow_to).items():
                report(f"{database} growth, {case}", figures)
    for database in options.databases if "sweep" in options.parts else ():
        with fresh_service(database) as server:
            report(f"{database} sweep", growth.measure_sweep(server))
    if "replay" in options.parts:
        with TemporaryDirectory() as scratch:
            report("replay", replays.measure_replays(Path(scratch)))


main()
