"""A server under measurement: its process, and what its database holds."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import sqlalchemy

from benchmarks.sending import Target, connect
from tests.support.databases import free_port

SPANREPLAY = str(Path(sys.executable).with_name("spanreplay"))


@dataclass(frozen=True)
class Product:
    """How to start a product, and to ask it things."""

    command: Sequence[str]
    http_port: int
    database: str  # a SQLite file or a PostgreSQL URL
    ready_path: str
    count_query: str
    fetch_path: Callable[[str], str]
    grpc_port: int | None = None
    unindexed_query: str | None = None  # None where a span can be searched once it is stored
    environment: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)


def spanreplay(store: str, *options: str) -> Product:
    http_port, grpc_port = free_port(), free_port()
    ports = ("--http-port", str(http_port), "--grpc-port", str(grpc_port))
    return Product(
        command=(SPANREPLAY, "serve", "--store", store, *ports, *options),
        http_port=http_port,
        grpc_port=grpc_port,
        database=store,
        ready_path="/readyz",
        count_query="SELECT count(*) FROM spanreplay_spans",
        unindexed_query="SELECT count(*) FROM spanreplay_traces WHERE digest_version <= 0",
        fetch_path=lambda trace_id: f"/api/v1/traces/{trace_id}/spans",
    )


def wait_for(condition: Callable[[], bool], *, every: float = 0.05, most: float = 1800) -> float:
    """The seconds until the condition holds."""
    start = time.perf_counter()
    while not condition():
        if time.perf_counter() - start > most:
            raise TimeoutError(f"still waiting after {most} s")
        time.sleep(every)
    return time.perf_counter() - start


class MeasuredServer:
    def __init__(self, product: Product, process: subprocess.Popen[bytes], log: Path) -> None:
        self.product, self._process, self._log = product, process, log
        self._endpoint = f"http://127.0.0.1:{product.http_port}"
        self._on_postgres = product.database.startswith("postgresql:")
        url = product.database.replace(":", "+psycopg:", 1) if self._on_postgres else f"sqlite:///{product.database}"
        self._engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        self.seconds_to_ready = wait_for(self._is_ready, every=0.01, most=180)

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"{self.product.command[0]} stopped:\n{self._log.read_text()[-3000:]}")
        with suppress(OSError), closing(connect(self._endpoint)) as connection:
            connection.request("GET", self.product.ready_path)
            return connection.getresponse().status == 200
        return False

    def target(self, protocol: str) -> Target:
        endpoint = f"http://127.0.0.1:{self.product.grpc_port}" if protocol == "grpc" else self._endpoint
        return Target(protocol, endpoint, self.product.headers)

    def scalar(self, query: str) -> int:
        with self._engine.connect() as connection:
            return int(connection.exec_driver_sql(query).scalar() or 0)

    def stored_spans(self) -> int:
        """As a separate connection sees them, and so committed."""
        return self.scalar(self.product.count_query)

    def is_indexed(self) -> bool:
        return self.product.unindexed_query is None or not self.scalar(self.product.unindexed_query)

    def disk_bytes(self) -> int:
        """On SQLite the file and its WAL; on PostgreSQL the tables with their indexes."""
        if self._on_postgres:
            return self.scalar("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
        files = (Path(self.product.database + ending) for ending in ("", "-wal"))
        return sum(file.stat().st_size for file in files if file.exists())

    def get(self, paths: Sequence[str]) -> Iterator[tuple[bytes, float]]:
        """Yield each reply's body, and the milliseconds that it took."""
        with closing(connect(self._endpoint)) as connection:
            for path in paths:
                start = time.perf_counter()
                connection.request("GET", path, headers=dict(self.product.headers))
                reply = connection.getresponse()
                body = reply.read()
                if reply.status != 200:
                    raise RuntimeError(f"GET {path} answered {reply.status}: {body[:300]!r}")
                yield body, (time.perf_counter() - start) * 1000

    def median_get_ms(self, paths: Sequence[str]) -> float:
        replies = list(self.get(paths))
        if empty := next((body for body, _ in replies if len(body) < 500), None):
            raise RuntimeError(f"a reply holds no trace: {empty!r}")
        return median(milliseconds for _, milliseconds in replies)

    def suspend(self) -> None:
        os.killpg(self._process.pid, signal.SIGSTOP)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        os.killpg(self._process.pid, signal.SIGCONT)
        try:
            yield
        finally:
            self.suspend()

    def _family(self) -> list[psutil.Process]:
        leader = psutil.Process(self._process.pid)
        return [leader, *leader.children(recursive=True)]

    def cpu_seconds(self) -> tuple[float, float]:
        """The time of the server's first process, and of those that it started."""
        leader, *others = (process.cpu_times() for process in self._family())
        return sum(leader[:2]), sum(leader[2:4]) + sum(sum(times[:4]) for times in others)

    def command(self, *arguments: str) -> Any:
        """Run a command of spanreplay on this server's store, and return its JSON."""
        words = (SPANREPLAY, *arguments, "--store", self.product.database, "--json")
        return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)

    def peak_megabytes(self) -> float:
        """The sum of each process's highest resident size, as Linux keeps it."""
        lines = (line for each in self._family() for line in Path(f"/proc/{each.pid}/status").read_text().splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6


@contextmanager
def running(product: Product, folder: Path) -> Iterator[MeasuredServer]:
    log = folder / "server.log"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SPANREPLAY_", "OTEL_"))}
    with log.open("wb") as output:
        process = subprocess.Popen(
            product.command,
            cwd=folder,
            env=environment | dict(product.environment),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield MeasuredServer(product, process, log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
