"""`kill -9` under load. SPANREPLAY_TEST_KILLS is how many in all, and SPANREPLAY_TEST_SEED picks their moments."""

import os
import random
import time

import pytest

from spanreplay.catalog.digests import DIGESTER
from spanreplay.retention import Policy, Retention
from spanreplay.store import open_store
from tests.faults.load import EXPIRING, KEPT, Load, audit, partly_deleted, stored_facts
from tests.faults.receivers import receiver_on

KILLS = int(os.environ.get("SPANREPLAY_TEST_KILLS") or 12)
SEED = os.environ.get("SPANREPLAY_TEST_SEED") or "0"
ROUNDS = -(-KILLS // 6)  # for each of three tests on two databases

pytestmark = pytest.mark.timeout(300 + 30 * ROUNDS)


def statement_counts():
    """The first kill leaves a transaction half done. The others fall within it, at its commit or after."""
    return [0, *random.Random(SEED).choices(range(1, 12), k=ROUNDS - 1)]


def test_killed_under_load(store_location):
    chance = random.Random(SEED)
    with receiver_on(store_location) as receiver:
        receiver.start()
        with Load(receiver, seed=SEED) as load:
            for _ in range(ROUNDS):
                load.wait_for_progress()
                time.sleep(chance.uniform(0, 0.1))
                receiver.kill()
                load.wait_for_failures()
                receiver.start()
            load.wait_for_progress()
    audit(store_location, load.spans(KEPT))


def test_killed_during_compaction(store_location):
    with receiver_on(store_location) as receiver, Load(receiver, seed=SEED) as load:
        for count in statement_counts():
            receiver.launch("compaction", die_after=count)
            receiver.wait_for_death()
        receiver.start("compaction")
        load.wait_for_progress(10)
    audit(store_location, load.spans(KEPT))


def test_killed_during_a_sweep(store_location):
    with open_store(store_location) as store:
        retention = Retention(store, DIGESTER)
        retention.set_policy(Policy(name="brief", keep_seconds=0.001, service=EXPIRING))
        with receiver_on(store_location) as receiver, Load(receiver, seed=SEED, services=(KEPT, EXPIRING)) as load:
            for count in statement_counts():
                receiver.launch("sweep", die_after=count)
                receiver.wait_for_death()
                assert not partly_deleted(store_location, load.spans(EXPIRING))
            assert "interrupted" in {sweep.state for sweep in retention.history(10**6)}
            receiver.start()
            load.wait_for_progress()
        assert stored_facts(store_location, EXPIRING)
        assert retention.sweep().state == "finished"
    assert not stored_facts(store_location, EXPIRING)
    audit(store_location, load.spans(KEPT))
