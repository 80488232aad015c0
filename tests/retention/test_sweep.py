import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import pytest
from sqlalchemy import func, select, update

from spanreplay.retention import SweepRunningError, facts, history, removal
from spanreplay.store import UnknownTraceError, tables
from spanreplay.store.interface import Digester, IndexEntry
from spanreplay.store.tools import IndexedCall
from tests.support.exports import hex_id, log_record, log_request, span, span_request
from tests.support.filled import add_experiment
from tests.support.stores import SPELT_OUT, alter, describe, listed, retried, rows, run_python


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(removal, "BATCH_BYTES", 3000)
    monkeypatch.setattr(facts, "PAGE", 7)


def span_rows(store):
    with store.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(tables.spans))


@contextmanager
def paused_sweep(retention):
    """A sweep that has deleted its first batch and stands still. Yields its future."""
    paused, resume = threading.Event(), threading.Event()

    def pause(progress):
        if progress.deleted:
            paused.set()
            assert resume.wait(60)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(retention.sweep, pause)
        try:
            assert paused.wait(60)
            yield future
        finally:
            resume.set()


@pytest.mark.parametrize("batch_bytes", [removal.BATCH_BYTES, 1000])
@pytest.mark.parametrize("deleted_by_hand", [False, True])
def test_no_row_is_left_of_any_kind(archive, monkeypatch, batch_bytes, deleted_by_hand):
    monkeypatch.setattr(removal, "BATCH_BYTES", batch_bytes)
    store = archive.store
    archive.add(1, size=5000)
    archive.add(2, rerun_of=1)
    archive.add(3, rerun_of=99)  # whose original never came
    store.write(log_request(*(log_record(1, n) for n in range(30)), log_record(4, "no span"), log_record(0, "no id")))
    call = IndexedCall(step=1, agent="clerk", tool="refund", key=1, result_key=2, failed=False)
    listed(store, Digester(SPELT_OUT.version, lambda trace: IndexEntry(describe(trace).digest, calls=[call])))
    add_experiment(store, 1)
    archive.pin(1, days=1)
    alter(store, update(tables.pins).values(until_us=1))
    assert archive.filled_tables == {table.name for table in tables.PER_TRACE_TABLES}

    archive.set_age(2, *archive.stored)
    archive.policy(keep="1d")
    by_hand = archive.retention.delete(hex_id(1), cascade=True).traces if deleted_by_hand else 0
    assert by_hand + archive.sweep().traces == 5
    assert archive.filled_tables == set()


def test_pages_miss_no_trace_though_many_arrived_at_once(archive, small_batches):
    archive.add(*range(1, 31))
    alter(archive.store, update(tables.traces).values(arrived_ns=1))
    archive.policy(keep="1d")

    assert archive.sweep().traces == 30


def test_a_huge_trace_goes_out_of_sight_at_once_and_in_pieces_between_writes(archive):
    store, counts = archive.store, []
    for first in range(1, 50_001, 10_000):
        store.write(span_request(*(span(1, number) for number in range(first, first + 10_000))))
    archive.set_age(2, 1)
    archive.policy(keep="1d")

    def ingest(progress):
        if progress.deleted:
            with pytest.raises(UnknownTraceError):
                store.load(hex_id(1))
            counts.append(span_rows(store) - len(counts))
            store.write(span_request(span(2, len(counts))))

    tracemalloc.start()
    try:
        assert archive.retention.sweep(ingest).spans == 50_000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000  # less than the spans' ids alone would take
    assert (counts[0], counts[-1]) == (50_000, 0)
    assert max(before - after for before, after in pairwise(counts)) < 25_000
    assert len(store.load(hex_id(2)).spans) == len(counts)


def test_a_trace_that_returns_while_it_is_being_deleted_holds_only_what_is_new(archive, small_batches):
    store, sent = archive.store, []
    store.write(span_request(*(span(1, number, name="old") for number in range(1, 100))))
    archive.set_age(2, 1)
    archive.policy(keep="1d")

    def send_again(progress):
        if progress.deleted and not sent:
            sent.append(store.write(span_request(span(1, 99, name="new"))))

    archive.retention.sweep(send_again)
    assert [each.name for each in store.load(hex_id(1)).spans] == ["new"]
    assert (span_rows(store), rows(store, tables.tombstones)) == (1, [])


def test_sweeping_beside_writers_and_pins_loses_nothing(archive, small_batches):
    archive.add(*range(1, 61), age=2)
    archive.policy(keep="1d")

    def pin(trace):
        try:
            return {int(retried(archive.store.pin, hex_id(trace)).trace_id, 16)}
        except UnknownTraceError:
            return set()

    def write(order):
        for number in range(1, 11):
            retried(archive.store.write, span_request(*(span(trace, number + 10 * order[0]) for trace in order)))

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(archive.retention.sweep), pool.submit(write, (101, 102)), pool.submit(write, (102, 101))]
        pinned = set().union(*map(pin, range(60, 0, -2)))
    assert jobs[0].result().traces == 60 - len(pinned)
    assert [job.result() for job in jobs[1:]] == [None, None]
    assert (archive.stored, span_rows(archive.store)) == (pinned | {101, 102}, len(pinned) + 40)


def test_one_sweeps_at_a_time_and_another_can_wait(archive, small_batches):
    retention, waited = archive.retention, threading.Event()
    archive.add(*range(1, 11), age=2)
    archive.policy(keep="1d")

    with ThreadPoolExecutor(1) as pool, paused_sweep(retention) as first:
        with pytest.raises(SweepRunningError, match=r"Process \d+ on .* is sweeping"):
            retention.sweep()
        assert [sweep.state for sweep in retention.history()] == ["running"]
        second = pool.submit(retention.sweep, lambda _: waited.set(), wait=True)
        assert waited.wait(60)
    assert (first.result().traces, second.result().traces) == (10, 0)
    assert retention.history() == [second.result(), first.result()]


def test_a_frozen_sweeper_is_replaced_and_then_deletes_nothing(archive, small_batches):
    archive.add(*range(1, 11), age=2)
    archive.policy(keep="1d")

    with paused_sweep(archive.retention) as frozen:
        alter(archive.store, update(tables.leases).values(expires_us=1))
        left = len(archive.stored)
        assert archive.retention.sweep().traces == left
    with pytest.raises(SweepRunningError, match="taken over"):
        frozen.result()


KILLED = """
import os, signal, sys
from spanreplay.retention import removal
from spanreplay.store import open_store
from spanreplay.store.sql import tombstones
from tests.support.retention import Archive

def die_inside_a_transaction(*arguments, delete_piece=tombstones.delete_piece):
    delete_piece(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

removal.BATCH_BYTES, tombstones.delete_piece = 3000, die_inside_a_transaction
Archive(open_store(sys.argv[1])).retention.sweep()
"""


@pytest.mark.subprocess
def test_a_killed_sweep_leaves_whole_traces_and_the_next_finishes_at_once(archive, store_location):
    archive.add(1, 2, 3, age=4)
    archive.add(4, 5, age=3, size=9000)
    archive.policy(keep="1d")

    assert run_python(KILLED, store_location)[0] == -signal.SIGKILL
    [killed] = archive.retention.history()
    assert (killed.state, killed.traces, archive.stored) == ("interrupted", 4, {5})
    assert len(archive.store.load(hex_id(5)).spans) == 2
    assert archive.sweep().traces == 1
    assert archive.filled_tables == set()


def test_history_is_bounded_and_idle_scheduled_sweeps_do_not_fill_it(archive, monkeypatch):
    monkeypatch.setattr(history, "KEPT", 3)
    retention = archive.retention
    archive.policy(keep="1d")
    archive.add(1, age=2)

    busy, _, idle = (retention.sweep(scheduled=True) for _ in range(3))
    assert retention.history() == [idle, busy]
    asked = [retention.sweep(), retention.sweep()]
    assert retention.history() == [*reversed(asked), idle]
    assert len(rows(archive.store, tables.sweeps)) == 3
