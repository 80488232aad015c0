"""Measure spanreplay, and with --peers MLflow and Arize Phoenix in the same run. Linux only."""

from __future__ import annotations

import argparse
import platform
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import peers, replays
from benchmarks.blame import measure_blame
from benchmarks.experiments import measure_experiment
from benchmarks.finding import measure_finding
from benchmarks.growth import measure_growth, measure_sweep
from benchmarks.ingest import ACKNOWLEDGED, SEARCHABLE, Figures, measure_at_rest, measure_ingest
from benchmarks.large import measure_large_trace
from benchmarks.load import BULK, LIVE, Load
from benchmarks.sending import send
from benchmarks.servers import MeasuredServer, running, spanreplay
from benchmarks.workload import SHAPES
from spanreplay.redaction.detector import DETECTORS
from tests.support.databases import PostgresServer, postgres_binaries, run_sql

Cases = Iterator[tuple[str, Figures]]

DATABASES = ("sqlite", "postgres")
PROTOCOLS = ("grpc", "http")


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
def fresh_store(database: str) -> Iterator[tuple[Path, str]]:
    """Yield a scratch folder and an empty store's location."""
    with (
        TemporaryDirectory() as scratch,
        nullcontext(f"{scratch}/store.db") if database == "sqlite" else _postgres() as location,
    ):
        yield Path(scratch), location


@contextmanager
def fresh_service(database: str, *flags: str) -> Iterator[MeasuredServer]:
    with fresh_store(database) as (folder, location), running(spanreplay(location, *flags), folder) as server:
        yield server


def ingest(database: str, options: argparse.Namespace) -> Cases:
    flags = ("--index-workers", str(options.index_workers)) if options.index_workers else ()
    for shape, batch_size, protocol in product(options.shapes, options.batches, options.protocols):
        batches = Load(shape, batch_size).spans(options.spans // (1 if batch_size == BULK else 2))
        with fresh_service(database, *flags) as server:
            figures = measure_ingest(server, protocol, batches)
        del figures["bytes/span"]  # which means little before compaction
        if theirs := options.mlflow.get(f"{shape} {batch_size}"):
            figures["searchable × MLflow"] = figures[SEARCHABLE] / theirs[SEARCHABLE]
            figures["acknowledged × MLflow"] = figures[ACKNOWLEDGED] / theirs[ACKNOWLEDGED]
        yield f"{shape} {batch_size} {protocol}", figures


def masking(database: str, options: argparse.Namespace) -> Cases:
    """Bulk ingest with every detector on, as a share of the same load's rate with none."""
    for case, personal in (("nothing to mask", False), ("values in every run", True)):
        batches = list(Load(personal=personal).spans(options.spans))
        with fresh_service(database) as server:
            plain = measure_ingest(server, "grpc", batches)
        with fresh_service(database) as server:
            server.command("mask", "set", "all", "--detect", ",".join(DETECTORS))
            masked = measure_ingest(server, "grpc", batches)
            if personal != server.command("show", min(batches[0].trace_ids).hex())["masked"]:
                raise RuntimeError(f"with {case}, a run was {'not ' if personal else ''}masked")
        figures = {name: masked[name] for name in (SEARCHABLE, ACKNOWLEDGED, "server CPU µs/span")}
        yield case, figures | {f"{name} × unmasked": value / plain[name] for name, value in figures.items()}


def disk(database: str, options: argparse.Namespace) -> Cases:
    for batch_size in options.batches:
        with fresh_service(database) as server:
            spans = send(server.target("grpc"), Load("genai", batch_size).spans(options.spans)).spans
            yield f"genai {batch_size}", {"spans": spans} | measure_at_rest(server)


def finding(database: str, options: argparse.Namespace) -> Cases:
    with fresh_service(database) as server:
        yield from measure_finding(server, options.traces)


def large(database: str, options: argparse.Namespace) -> Cases:
    with fresh_store(database) as (folder, location):
        yield from measure_large_trace(folder, location, options.turns).items()


def growth(database: str, options: argparse.Namespace) -> Cases:
    with fresh_service(database) as small, fresh_service(database) as grown:
        yield from measure_growth(small, grown, options.grow_to).items()


def sweep(database: str, options: argparse.Namespace) -> Cases:
    with fresh_service(database) as server:
        yield "genai", measure_sweep(server, options.sweep)


ON_EACH_DATABASE = {part.__name__: part for part in (ingest, masking, disk, finding, large, growth, sweep)}
PARTS = (*ON_EACH_DATABASE, "replay", "experiment", "blame")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--batches", nargs="+", type=int, choices=(BULK, LIVE), default=(BULK, LIVE), help="spans")
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--index-workers", type=int, help="for ingest; by default as many as serve chooses")
    parser.add_argument("--traces", nargs="+", type=int, default=(10_000, 100_000), help="the sizes to search at")
    parser.add_argument("--turns", type=int, default=300, help="of the large trace")
    parser.add_argument("--spans", type=int, default=50_000, help="in a bulk run; a live-sized one has half as many")
    parser.add_argument("--grow-to", type=int, default=1_000_000, help="spans")
    parser.add_argument("--sweep", type=int, default=20_000, help="traces")
    parser.add_argument("--items", type=int, default=1000, help="of the experiment")
    parser.add_argument("--seeds", type=int, default=100, help="how many runs to blame")
    parser.add_argument("--first-seed", type=int, default=0, help="of those runs")
    parser.add_argument("--peers", nargs="*", choices=list(peers.CASES), help="by default both")
    parser.add_argument("--peer-environments", type=Path, default=Path(".venv/peers"))
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    memory = psutil.virtual_memory().total / 2**30
    print(f"{psutil.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, load {psutil.getloadavg()[0]:.1f}")
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}", flush=True)
    theirs = {}
    for name in [] if options.peers is None else options.peers or peers.CASES:
        theirs[name] = peers.measure_peer(name, options.peer_environments, options.shapes)
        for case, figures in theirs[name].items():
            report(f"{name} {case} http", figures)
    options.mlflow = theirs.get("mlflow", {})
    for (name, part), database in product(ON_EACH_DATABASE.items(), options.databases):
        for case, figures in part(database, options) if name in options.parts else ():
            report(f"{database} {name}, {case}", figures)
    if "replay" in options.parts:
        with TemporaryDirectory() as scratch:
            report("replay", replays.measure_replays(Path(scratch)))
    if "experiment" in options.parts:
        with TemporaryDirectory() as scratch:
            report("experiment", measure_experiment(Path(scratch), options.items))
    if "blame" in options.parts:
        with TemporaryDirectory() as scratch:
            for case, figures in measure_blame(
                Path(scratch), range(options.first_seed, options.first_seed + options.seeds)
            ):
                report(f"blame, {case}", figures)


main()
