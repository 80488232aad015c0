"""The jobs that keep the index current: watching worker processes, and warning when they fall behind."""

from __future__ import annotations

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from spanreplay.errors import UsageError
from spanreplay.service.scheduler import PeriodicJob
from spanreplay.store.interface import Digester
from spanreplay.store.sql.backlog import Backlog
from spanreplay.store.sql.store import SqlStore
from spanreplay.text.counting import counted

log = logging.getLogger("spanreplay.service")

WORKER_COMMAND = (sys.executable, "-P", "-m", "spanreplay.catalog.worker")
BEHIND_SECONDS = 90  # well past the time for which a running trace is left alone
_MOST_BY_DEFAULT = 4
_MOST_BY_DEFAULT_ON_SQLITE = 2  # since they take turns with the receiver at its one lock
_RETRY_SECONDS = 10  # after a worker failed by itself, which it would do again at once
_TRACES_A_STEP = 50


def digester() -> Digester:
    from spanreplay.catalog.digests import DIGESTER  # the readers need not delay the start

    return DIGESTER


def in_this_process(store: SqlStore) -> list[PeriodicJob]:
    """Index between requests, for a service inside someone's own program."""
    return [PeriodicJob("indexing", 5, lambda: store.digest_quiet(digester(), limit=_TRACES_A_STEP))]


def in_workers(store: SqlStore, location: str | None, count: int | None) -> list[PeriodicJob]:
    """Index in processes that open the store at `location`. By default their number suits the database."""
    if not store.has_claims:
        if count not in (None, 1):
            raise UsageError("On Windows a SQLite store takes one index worker. Leave out --index-workers.")
        count = 1
    count = count or min(os.cpu_count() or 1, _MOST_BY_DEFAULT_ON_SQLITE if store.has_one_writer else _MOST_BY_DEFAULT)
    workers = [IndexWorker(store, location, number) for number in range(1, count + 1)]
    return [PeriodicJob("indexing", 0.5, worker.run, worker.stop) for worker in workers]


class IndexWorker:
    """Starts a worker process when there is work for it, and again whenever it has died. Workers count from 1."""

    def __init__(self, store: SqlStore, location: str | None, number: int) -> None:
        self._store, self._location, self._number = store, location, number
        self._stopping = threading.Event()
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self) -> int:
        """Run one process until it ends, passing on what it logs."""
        if not self._is_needed():
            return 0
        with self._starting:
            if self._stopping.is_set():
                return 0
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = self._process = subprocess.Popen(WORKER_COMMAND, **pipes)  # type: ignore[call-overload]
        log.debug("started an index worker", extra={"process_id": process.pid})
        with suppress(BrokenPipeError), process:
            process.stdin.write(json.dumps([self._location, self._number]).encode() + b"\n")
            process.stdin.flush()
            for line in process.stdout:
                _pass_on(line)
        self._report(process.wait())
        return 0

    def stop(self) -> None:
        with self._starting:
            self._stopping.set()
            if self._process:
                self._process.kill()  # its work is in transactions, so nothing is left half done

    def _is_needed(self) -> bool:
        """Whether to start.

        The first worker starts before a trace is due, so that it has loaded the readers by then.
        """
        if self._number == 1:
            return self._store.backlog(digester()).traces > 0
        return self._store.has_work_for(self._number, digester())

    def _report(self, status: int) -> None:
        # A service manager may stop all of the service's processes at once.
        if self._stopping.is_set() or status in (0, -signal.SIGTERM, -signal.SIGINT):
            return
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        log.warning("an index worker %s, and will be started again", how)
        if status > 0:
            self._stopping.wait(_RETRY_SECONDS)


def _pass_on(line: bytes) -> None:
    try:
        level, message = json.loads(line)
        log.log(level, "%s", message)
    except (ValueError, TypeError):  # a traceback, which may quote a trace
        log.debug("index worker: %s", line.decode(errors="replace"))


def backlog_watch(store: SqlStore) -> PeriodicJob:
    """Warn while the backlog is old and not shrinking, and say when it has cleared."""
    previous, behind = Backlog(0, 0), False

    def check() -> int:
        nonlocal previous, behind
        backlog = store.backlog(digester())
        if backlog.age_seconds < BEHIND_SECONDS:
            if behind:
                log.info("indexing has caught up")
            behind = False
        elif 0 < previous.traces <= backlog.traces:
            behind = True
            log.warning(
                "indexing is falling behind: %s waiting, the oldest for %d s. Searches and sweeps slow down meanwhile. "
                "Send less, or give it more cores and --index-workers",
                counted(backlog.traces, "trace"),
                backlog.age_seconds,
            )
        previous = backlog
        return 0

    return PeriodicJob("backlog", 30, check)
