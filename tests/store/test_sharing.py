"""Several `serve` processes on one database, directly and behind PgBouncer in transaction mode."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from spanreplay.store import StoreUnavailableError, open_store, tables
from tests.receiver.transports import TRANSPORTS, send
from tests.support.databases import CITUS_URL, run_sql
from tests.support.exports import hex_id, span, span_request
from tests.support.filled import as_copied, contents, fill
from tests.support.service import serve, wait_until
from tests.support.stores import listed, lock_held, rows


def deliver(service, door, request):
    """As an OTLP client does: again after a retryable refusal, and after no other."""
    while not (reply := send(service, door, request)).accepted_whole:
        assert "busy" in reply.status.message, reply


@pytest.mark.parametrize("way", ["postgres", "pooled", *(["citus"] if CITUS_URL else [])])
def test_services_start_together_share_traces_and_sweeps_and_outlive_each_other(cli, request, way):
    location = request.getfixturevalue(f"{way}_location")

    def client(number):
        traces = [1, 2] if number % 2 else [2, 1]
        kept = span_request(*(span(trace, part) for trace in traces for part in (100, number)))
        for turn, service in enumerate(services):
            deliver(service, TRANSPORTS[(number + turn) % 3], kept)
            deliver(service, "protobuf", span_request(span(1000 + 10 * turn + number), service="brief"))

    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        starting = [pool.submit(stack.enter_context, serve(location, "--sweep-every", "200ms")) for _ in range(2)]
        services = [each.result() for each in starting]
        store = stack.enter_context(open_store(location))
        assert cli("retention", "set", "brief", "--keep", "1ms", "--service", "brief", "--store", location).status == 0
        list(pool.map(client, range(1, 9)))
        wait_until(lambda: len(rows(store, tables.traces)) == 2)

        assert services[0].kill() == -signal.SIGKILL
        deliver(services[1], "grpc", span_request(span(1, 9), span(2, 9)))
        deliver(services[1], "grpc", span_request(span(2000), service="brief"))
        wait_until(lambda: len(rows(store, tables.traces)) == 2)

        assert services[1].stop() == 0
        assert [len(store.load(hex_id(trace)).spans) for trace in (1, 2)] == [10, 10]
        assert "Traceback" not in services[0].log + services[1].log
    assert cli("db", "verify", "--store", location).status == 0


def test_behind_a_pooler_a_lock_holds_for_its_transaction_and_nothing_stays_in_a_session(pooled_location):
    with open_store(pooled_location) as store, open_store(pooled_location) as other:
        store.database.lock_timeout = 0.05
        with lock_held(other, 1):
            assert store.write(span_request(span(2))).stored == 1
            with pytest.raises(StoreUnavailableError, match="is busy"):
                store.write(span_request(span(1)))
        store.database.lock_timeout = 60
        for number in range(1, 13):  # a driver left to itself prepares a statement after five uses
            store.write(span_request(span(1, number)))
        assert listed(store) == [2, 1]

    left = (
        "SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements), current_setting('lock_timeout'), "
        "(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"
    )
    sessions = {run_sql(pooled_location, left)[0] for _ in range(6)}
    assert len(sessions) > 1
    assert {session[1:] for session in sessions} == {(0, "0", 0)}


def test_a_store_is_moved_backed_up_and_checked_through_a_pooler(cli, pooled_location, sqlite_location, tmp_path):
    fill(sqlite_location)

    for command in (["restore", sqlite_location], ["backup", tmp_path / "backup.db"], ["verify"], ["stats"]):
        assert cli("db", *command, "--store", pooled_location).status == 0
    assert contents(tmp_path / "backup.db") == as_copied(sqlite_location)
