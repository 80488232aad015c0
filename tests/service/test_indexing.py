"""The index's backlog, and the worker processes that clear it."""

import logging
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from threading import Barrier

import psutil
import pytest

from spanreplay.catalog.digests import DIGESTER
from spanreplay.service import Service, indexing, metrics
from spanreplay.service.scheduler import running
from spanreplay.store import open_store
from spanreplay.store.backends.database import StoreFullError
from spanreplay.store.interface import Digester
from spanreplay.store.sql import backlog, digests
from tests.service.test_operation import scrape
from tests.support.exports import hex_id, span, span_request
from tests.support.retention import Archive
from tests.support.service import serve, wait_until
from tests.support.stores import NOW, PLAIN

DIES_ON_TRACE_2 = """
import os, signal
from spanreplay.catalog import worker
from spanreplay.store.interface import Digester

real = worker.DIGESTER

def digest(trace):
    if int(trace.trace_id, 16) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return real.digest(trace)

worker.DIGESTER = Digester(real.version, digest)
worker.main()
"""
SOON_UNNEEDED = """
from spanreplay.catalog import worker

worker._UNNEEDED_SECONDS = 0.01
worker._BATCH_TRACES = 1000  # so that it leaves nothing for the first worker
worker.main()
"""


class Killed(BaseException):
    pass


def indexed(store, *traces):
    return [trace for trace in traces if store.summary(hex_id(trace)).digest]


def test_a_run_that_has_ended_is_indexed_sooner_than_one_that_may_go_on(any_store):
    any_store.write(span_request(span(1), span(2, 2, parent=1)))
    Archive(any_store).set_age(1, 1, 2)

    assert any_store.digest_quiet(PLAIN, quiet=timedelta(days=2)) == 1
    assert indexed(any_store, 1, 2) == [1]
    waiting = any_store.backlog(PLAIN)
    assert (waiting.traces, round(waiting.age_seconds / 3600)) == (1, 24)


def test_only_the_trace_that_ends_its_reader_is_given_up_on(any_store, caplog):
    def digest(trace):
        if trace.trace_id == hex_id(2):
            raise Killed
        return PLAIN.digest(trace)

    any_store.write(span_request(span(1), span(2), span(3)))
    deaths = 0
    while any_store.backlog(PLAIN).traces:
        try:
            any_store.digest_quiet(Digester(PLAIN.version, digest), quiet=NOW)
        except Killed:
            deaths += 1
            assert indexed(any_store, 2) == []

    assert (deaths, indexed(any_store, 1, 2, 3)) == (backlog.MAX_ATTEMPTS, [1, 3])
    assert f"Trace {hex_id(2)} is not indexed" in caplog.text
    any_store.write(span_request(span(2, 2)))
    assert (any_store.digest_quiet(PLAIN, quiet=NOW), indexed(any_store, 2)) == (1, [2])


def test_a_full_store_is_not_held_against_a_trace(any_store, monkeypatch):
    def full(*_, **__):
        raise StoreFullError("full")

    any_store.write(span_request(span(1)))
    with monkeypatch.context() as patch:
        patch.setattr(digests, "save", full)
        for _ in range(backlog.MAX_ATTEMPTS + 1):
            with pytest.raises(StoreFullError):
                any_store.digest_quiet(PLAIN, quiet=NOW)

    assert (any_store.digest_quiet(PLAIN, quiet=NOW), indexed(any_store, 1)) == (1, [1])


def test_workers_on_postgres_read_different_traces_at_once(postgres_location):
    together, read = Barrier(2), []

    def digest(trace):
        together.wait(60)
        read.append(int(trace.trace_id, 16))
        return PLAIN.digest(trace)

    with open_store(postgres_location) as store, ThreadPoolExecutor(2) as pool:
        store.write(span_request(*map(span, range(1, 7))))
        first = pool.submit(store.digest_quiet, Digester(1, digest), quiet=NOW, limit=3)
        wait_until(lambda: together.n_waiting)
        second = pool.submit(store.digest_quiet, Digester(1, digest), quiet=NOW, limit=3)
        assert (first.result(), second.result(), sorted(read)) == (3, 3, [1, 2, 3, 4, 5, 6])


@pytest.mark.subprocess
def test_a_worker_that_a_trace_kills_is_started_again_and_skips_it(sqlite_location, monkeypatch, caplog):
    monkeypatch.setattr(indexing, "WORKER_COMMAND", (sys.executable, "-c", DIES_ON_TRACE_2))
    with open_store(sqlite_location) as store:
        store.write(span_request(span(1), span(2), span(3)))
        with running(indexing.in_workers(store, sqlite_location, None)):
            wait_until(lambda: not store.backlog(DIGESTER).traces and "is not indexed" in caplog.text)
        assert indexed(store, 1, 2, 3) == [1, 3]
    assert caplog.text.count("an index worker was killed by signal 9") == backlog.MAX_ATTEMPTS


@pytest.mark.subprocess
def test_serve_indexes_in_a_worker_that_dies_with_it(store_location):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    with open_store(store_location) as store, serve(store_location) as served:
        store.write(span_request(span(1)))
        wait_until(lambda: indexed(store, 1))
        [worker] = psutil.Process(served.process.pid).children()
        assert store_location not in " ".join(worker.cmdline())
        assert served.kill() == -signal.SIGKILL
        wait_until(lambda: has_ended(worker))


@pytest.mark.subprocess
def test_a_worker_leaves_alone_what_another_process_has_claimed_and_ends_when_it_is_not_needed(
    store_location, monkeypatch, caplog
):
    monkeypatch.setattr(indexing, "WORKER_COMMAND", (sys.executable, "-c", SOON_UNNEEDED))
    with open_store(store_location) as store:
        second = indexing.IndexWorker(store, store_location, 2)
        store.write(span_request(*map(span, range(1, digests.MAX_BATCH + 1))))
        Archive(store).set_age(1, *range(1, digests.MAX_BATCH + 1))
        second.run()
        assert store.backlog(DIGESTER).traces == digests.MAX_BATCH

        Archive(store).add(1000, age=1)
        with store.database.claiming([(1).to_bytes(16)], 1):
            second.run()
        assert (indexed(store, 1, 2, 1000), store.backlog(DIGESTER).traces, caplog.text) == ([2, 1000], 1, "")


def test_a_backlog_shows_in_the_metrics_and_is_warned_of_while_it_grows(any_store, monkeypatch, caplog):
    monkeypatch.setattr(metrics, "FRESH_SECONDS", 0)
    caplog.set_level(logging.INFO, "spanreplay.service")
    archive, watch = Archive(any_store), indexing.backlog_watch(any_store)
    with Service(any_store, jobs=lambda _: ()) as service:
        archive.add(1, 2, age=1)
        watch.step()
        assert caplog.text == ""
        archive.add(3)
        watch.step()
        assert "indexing is falling behind: 3 traces waiting, the oldest for 864" in caplog.text
        figures = scrape(service)
        assert (figures["index_backlog_traces",], round(figures["index_backlog_age_seconds",] / 3600)) == (3, 24)

        any_store.digest_quiet(DIGESTER, quiet=NOW)
        watch.step()
        assert "indexing has caught up" in caplog.text
        figures = scrape(service)
        assert (figures["index_backlog_traces",], figures["index_backlog_age_seconds",]) == (0, 0)


def test_a_write_of_many_traces_does_not_wait_for_others_on_postgres(postgres_location):
    with open_store(postgres_location) as store, store.database.writing([(1).to_bytes(16)]):
        assert store.write(span_request(*map(span, range(2, 602)), span(2))).stored == 600
