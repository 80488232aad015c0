"""Workers of a pool, which end without running exit handlers."""

import pytest

from spanreplay.store import open_store
from tests.exporter.agents import run_agent
from tests.receiver.samples import names

pytestmark = pytest.mark.subprocess

LOCKED_WORKER = """
    import multiprocessing, sqlite3
    from spanreplay.store.backends.database import Database
    Database.lock_timeout = 0.05

    def work(unlock_at):
        setup_tracing()
        tracer.start_span("first").end()
        lock = sqlite3.connect(os.environ["SPANREPLAY_STORE"], isolation_level=None)
        lock.execute("BEGIN IMMEDIATE")
        for number in range(20):
            if number == unlock_at:
                lock.rollback()
            tracer.start_span(str(number)).end()
        lock.rollback()

    with multiprocessing.get_context("fork").Pool(1) as pool:  # leaving the block kills the worker
        pool.map(work, [int(sys.argv[1])])
        if sys.argv[2] == "joined":
            pool.close()
            pool.join()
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
