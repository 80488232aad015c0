"""The service in a process that is quick to start again, and can be killed at a chosen statement of its upkeep."""

import multiprocessing
import os
import re
import signal
import threading
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import Engine, event

from spanreplay.catalog.digests import DIGESTER
from spanreplay.retention import Retention
from spanreplay.service import Network, Service
from spanreplay.service.scheduler import PeriodicJob
from spanreplay.store.backends.postgres import PostgresDatabase
from spanreplay.store.backends.sqlite import SqliteDatabase
from tests.exporter.agents import reserved_port
from tests.receiver.samples import span, spans_request
from tests.receiver.transports import PROTOBUF, post
from tests.support.service import wait_until

_DELETES_CONTENT = re.compile(r"DELETE FROM spanreplay_(chunks|spans)\b")

# Each life is forked from a process that has done the imports and nothing else.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["pytest", "psycopg", "opentelemetry.sdk.trace", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"]
    + [f"spanreplay.{name}" for name in ("service", "retention", "catalog.digests")]
)


class Receiver:
    """Keeps its ports from one life to the next."""

    def __init__(self, location, grpc_port, http_port):
        self._location, self._network = location, Network(grpc_port=grpc_port, http_port=http_port)
        self.grpc_endpoint, self.http_endpoint = (f"http://127.0.0.1:{port}" for port in (grpc_port, http_port))
        self._process = None

    def launch(self, upkeep="", die_after=None, barrier=None):
        """`upkeep` is done without rest. `die_after` counts its statements from the first that deletes content."""
        self._ready, ready = _processes.Pipe(duplex=False)
        arguments = (self._location, self._network, upkeep, die_after, barrier, ready)
        self._process = _processes.Process(target=_live, args=arguments, daemon=True)
        self._process.start()
        ready.close()

    def wait_until_ready(self):
        assert self._ready.poll(120)
        assert self._ready.recv() == "ready"

    def start(self, upkeep=""):
        self.launch(upkeep)
        self.wait_until_ready()

    def kill(self):
        self._process.kill()
        self.wait_for_death()

    def wait_for_death(self):
        wait_until(lambda: self._process.exitcode is not None)
        assert self._process.exitcode == -signal.SIGKILL

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()


@contextmanager
def receiver_on(location):
    with reserved_port() as grpc_port, reserved_port() as http_port:
        receiver = Receiver(location, grpc_port, http_port)
        try:
            yield receiver
        finally:
            receiver.close()


def barrier_for(count):
    return _processes.Barrier(count)


def assert_told_to_come_back(service):
    reply = post(service, spans_request(span(1)).SerializeToString(), PROTOBUF)
    assert (reply.code, reply.headers["retry-after"]) == (503, "2")


def _live(location, network, upkeep, die_after, barrier, ready):
    if die_after is not None:
        _die_after(die_after)
    if barrier:
        barrier.wait(120)
    with Service(
        location, network, jobs=lambda store: [PeriodicJob(upkeep, 0.05, _STEPS[upkeep](store))] if upkeep else []
    ):
        ready.send("ready")
        multiprocessing.parent_process().join()


def _compaction(store):
    def step():
        if store.compact_quiet(quiet=timedelta(0)):
            store.reclaim()
        return 0

    return step


def _sweep(store):
    return lambda: Retention(store, DIGESTER).sweep(scheduled=True).traces


_STEPS = {"compaction": _compaction, "sweep": _sweep}


def _die_after(count):
    seen = []

    def watch(statement):
        if threading.current_thread().name.startswith("spanreplay-job") and (seen or _DELETES_CONTENT.match(statement)):
            seen.append(statement)
            if len(seen) > count:
                os.kill(os.getpid(), signal.SIGKILL)

    def watched(execute):
        def run(database, connection, statement, values):
            rows = execute(database, connection, statement, values)
            watch(statement)
            return rows

        return run

    event.listen(Engine, "after_cursor_execute", lambda _connection, _cursor, statement, *_: watch(statement))
    for kind in (SqliteDatabase, PostgresDatabase):  # bulk statements go straight to the driver
        kind._execute = watched(kind._execute)
