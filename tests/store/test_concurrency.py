import gc
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanreplay.retention import Policy, Retention
from spanreplay.service import Service
from spanreplay.store import StoreUnavailableError, open_store, tables
from spanreplay.store.admin.verify import verify
from spanreplay.store.backends.postgres import MAX_TRACE_LOCKS
from tests.receiver.transports import PROTOBUF, post
from tests.support.exports import hex_id, span, span_request
from tests.support.stores import NOW, PLAIN, listed, lock_held, noise, retried, rows, run_python, start_python


def test_eight_clients_sending_one_new_trace_twice_store_each_span_once(any_store, store_location):
    requests = [span_request(span(1, number), span(1, number + 1)) for number in range(1, 25) for _ in range(2)]

    with open_store(store_location) as second, ThreadPoolExecutor(8) as clients:
        written = list(clients.map(retried, [any_store.write, second.write] * 24, requests))

    assert sum(each.stored for each in written) == any_store.summary(hex_id(1)).span_count == 25
    assert sorted(int(each.span_id, 16) for each in any_store.load(hex_id(1)).spans) == list(range(1, 26))


def test_traces_in_opposite_orders_never_deadlock_with_each_other_or_with_upkeep(any_store):
    any_store.write(span_request(span(1, 999), span(2, 999)))
    done = threading.Event()

    def send(client):
        order = [1, 2] if client % 2 else [2, 1]
        for number in range(client * 10 + 1, client * 10 + 11):
            crowd = range(100, 100 + MAX_TRACE_LOCKS) if number % 20 == 0 else ()
            retried(any_store.write, span_request(*(span(trace, number) for trace in [*order, *crowd])))

    def keep_up():
        while not done.is_set():
            retried(any_store.compact_quiet, quiet=NOW, limit=2)
            retried(any_store.digest_quiet, PLAIN, quiet=NOW, limit=2)
            spans = any_store.load(hex_id(1)).spans
            assert len(spans) == len({each.span_id for each in spans})

    with ThreadPoolExecutor(6) as pool:
        upkeep = [pool.submit(keep_up) for _ in range(2)]
        try:
            list(pool.map(send, range(4)))
        finally:
            done.set()
    for job in upkeep:
        job.result()

    assert [len(any_store.load(hex_id(trace)).spans) for trace in (1, 2, 100)] == [41, 41, 2]
    assert sum(row.span_count for row in rows(any_store, tables.traces)) == len(rows(any_store, tables.spans))


def test_traces_in_opposite_orders_are_all_stored_while_a_sweep_takes_their_neighbours(any_store, store_location):
    """Each request also adds to traces that the sweep wants, so both ask for the same locks."""
    done = threading.Event()

    def send(client):
        order = [1, 2] if client % 2 else [2, 1]
        for number in range(client * 10 + 1, client * 10 + 11):
            request = span_request(*(span(trace, number) for trace in order))
            brief = [span(10 + trace, number, rerun_of=trace) for trace in order]
            request.MergeFrom(span_request(*brief, span(100 + number), service="brief"))
            retried(any_store.write, request)

    def sweep():
        swept = 0
        while not done.is_set():
            swept += retried(retention.sweep).traces
        time.sleep(0.002)  # until the last to arrive has expired
        return swept + retention.sweep().traces

    with open_store(store_location) as other, ThreadPoolExecutor(5) as pool:
        retention = Retention(other, PLAIN)
        retention.set_policy(Policy(name="brief", service="brief", keep_seconds=0.001))
        sweeping = pool.submit(sweep)
        try:
            list(pool.map(send, range(4)))
        finally:
            done.set()
        assert sweeping.result() >= 42

    assert [
        (row.span_count, len(any_store.load(row.trace_id.hex()).spans)) for row in rows(any_store, tables.traces)
    ] == [(40, 40)] * 2
    assert (len(rows(any_store, tables.spans)), rows(any_store, tables.reruns)) == (80, [])
    assert verify(store_location).problems == []


def test_senders_who_keep_coming_at_a_held_lock_get_503_and_cost_no_memory(any_store):
    body = span_request(span(1, attributes={"blob": noise(0, 500_000)})).SerializeToString()
    any_store.database.lock_timeout = 0.01

    def send(_):
        return post(service, body, PROTOBUF).code

    with Service(any_store) as service, ThreadPoolExecutor(4) as clients:
        with lock_held(any_store, 1):
            send(0)
            tracemalloc.start()
            try:
                codes = set(clients.map(send, range(40)))
                gc.collect()
                kept, _ = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
        assert (codes, listed(any_store)) == ({503}, [])
        assert kept < 10 * len(body)
        assert send(0) == 200


def test_a_lock_held_elsewhere_turns_writers_away_with_nothing_kept(any_store, store_location):
    any_store.database.lock_timeout = 0.05
    with open_store(store_location) as other, lock_held(other, 1), ThreadPoolExecutor(4) as clients:
        attempts = [clients.submit(any_store.write, span_request(span(2, n), span(1, n))) for n in range(1, 9)]
        assert all("is busy" in str(attempt.exception()) for attempt in attempts)

    any_store.write(span_request(span(3)))
    assert listed(any_store) == [3]


def test_a_fault_late_in_a_write_keeps_nothing_and_fails_everyone_who_shared_it(any_store, monkeypatch):
    insert = any_store.database.insert

    def break_at_chunks(connection, table, *args):
        return insert(connection, table, *((args[0], "nonsense") if table is tables.chunks else args))

    any_store.database.lock_timeout = 60
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as clients:
        patch.setattr(any_store.database, "insert", break_at_chunks)
        with lock_held(any_store, 1):
            attempts = [clients.submit(any_store.write, span_request(span(1, n))) for n in range(1, 5)]
            time.sleep(0.1)  # so that they are likely to queue up; the outcome is the same if not
        assert all(isinstance(attempt.exception(), StoreUnavailableError) for attempt in attempts)

    assert any_store.write(span_request(*(span(1, n) for n in range(1, 5)))).stored == 4


@pytest.mark.subprocess
def test_a_writer_killed_at_any_moment_has_lost_nothing_it_acknowledged(store_location):
    program = """
import itertools, os, sys, threading
from spanreplay.retention import Policy, Retention
from spanreplay.service import Service
from spanreplay.store import open_store
from tests.support.exports import span, span_request
from tests.support.stores import retried
store, numbers = open_store(sys.argv[1]), itertools.count(1)
def send():
    for number in numbers:
        retried(store.write, span_request(span(1, number), span(2, number)))
        os.write(1, b"%d\\n" % number)
for _ in range(3):
    threading.Thread(target=send).start()
"""
    with start_python(program, store_location) as writer:
        lines = [writer.stdout.readline() for _ in range(30)]
        writer.kill()
        acknowledged = {int(line) for line in [*lines, *writer.stdout]}

    with open_store(store_location) as store, lock_held(store, 1, 2):
        one, two = ({int(each.span_id, 16) for each in store.load(hex_id(trace)).spans} for trace in (1, 2))
    assert acknowledged <= one == two


@pytest.mark.subprocess
def test_a_forked_child_writes_on_after_its_parent_has_closed_the_store(store_location):
    program = """
import os, sys
from spanreplay.retention import Policy, Retention
from spanreplay.service import Service
from spanreplay.store import open_store
from tests.support.exports import span, span_request
store = open_store(sys.argv[1])
store.write(span_request(span(1, 1)))
(child_wrote, tell_parent), (parent_closed, tell_child) = os.pipe(), os.pipe()
if os.fork() == 0:
    try:
        store.write(span_request(span(1, 2)))
    finally:
        os.write(tell_parent, b".")
    os.read(parent_closed, 1)
    store.write(span_request(span(1, 4)))
    os._exit(0)
os.read(child_wrote, 1)
try:
    store.write(span_request(span(1, 3)))
    store.close()
finally:
    os.write(tell_child, b".")
sys.exit(os.wait()[1])
"""

    assert run_python(program, store_location)[0] == 0
    with open_store(store_location) as store:
        assert len(store.load(hex_id(1)).spans) == 4


def test_an_error_in_a_transaction_rolls_it_back_and_frees_the_lock(any_store):
    def give_up():
        with any_store.database.writing([(1).to_bytes(16)]) as connection:
            any_store.database.insert(connection, tables.log_keys, [((1).to_bytes(16), b"key")])
            raise KeyError

    with pytest.raises(KeyError):
        give_up()

    assert rows(any_store, tables.log_keys) == []
    assert any_store.write(span_request(span(1))).stored == 1
