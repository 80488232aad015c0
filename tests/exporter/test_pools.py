"""Workers of a pool, which end without running exit handlers."""

import pytest

from spanreplay.store import open_store
from tests.exporter.agents import run_agent
from tests.receiver.samples import names

pytestmark = pytest.mark.subprocess

LOCKED_WORKER = """
    import multiprocessing, signal, sqlite3
    from spanreplay.store.backends.database import Database
    Database.lock_timeout = 0.05

    def work(unlock_at, killed):
        setup_tracing()
        tracer.start_span("first").end()
        lock = sqlite3.connect(os.environ["SPANREPLAY_STORE"], isolation_level=None)
        lock.execute("BEGIN IMMEDIATE")
        for number in range(20):
            if number == unlock_at:
                lock.rollback()
            tracer.start_span(str(number)).end()
        lock.rollback()
        if killed:  # not by Pool.terminate, which first asks the worker to stop, and is sometimes obeyed in time
            signal.raise_signal(signal.SIGTERM)

    unlock_at, killed = int(sys.argv[1]), sys.argv[2] == "killed"
    worker = multiprocessing.get_context("fork").Process(target=work, args=(unlock_at, killed))
    worker.start()
    worker.join()
    assert worker.exitcode == (-signal.SIGTERM if killed else 0)
"""


def stored():
    with open_store() as store:
        return len(names(store))


@pytest.mark.parametrize(("unlock_at", "ending"), [("1", "killed"), ("99", "joined")])
def test_a_worker_that_met_a_locked_store_loses_nothing(unlock_at, ending):
    assert run_agent(LOCKED_WORKER, unlock_at, ending).stderr.count("is busy") == 1
    assert stored() == 21


def test_what_a_worker_could_not_store_before_it_was_killed_waits_for_the_next_run(spool):
    run_agent(LOCKED_WORKER, "99", "killed")
    assert stored() == 1
    assert run_agent("setup_tracing()").stderr == ""
    assert (stored(), list(spool.iterdir())) == (21, [])


def test_workers_with_no_spool_to_write_deliver_while_the_service_is_up(receiver, spool):
    spool.write_text("a file where the folder should be")
    receiver.start()
    run_agent(
        """
        import multiprocessing
        setup_tracing(sys.argv[1])

        def work(number):
            tracer.start_span(str(number)).end()

        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(work, range(30))
        """,
        receiver.url(),
    )
    assert len(names(receiver.store)) == 30
