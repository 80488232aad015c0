from datetime import timedelta

import pytest
from sqlalchemy import delete, update

from spanreplay.store import DamagedTraceError, tables
from spanreplay.store.sql import compaction
from spanreplay.store.tables import chunks
from tests.support.exports import hex_id, log_record, log_request, span, span_request
from tests.support.stores import NOW, PLAIN, alter, compact_all, rows, run_python

PROMPT = " ".join(str(n * n) for n in range(200))


def trickle(store, trace, count):
    for number in range(1, count + 1):
        store.write(span_request(span(trace, number, attributes={"prompt": PROMPT})))


def assert_sizes_add_up(store):
    assert sum(row.stored_bytes for row in rows(store, tables.traces)) == sum(len(c.data) for c in rows(store, chunks))


def test_a_quiet_trace_shrinks_to_a_chunk_a_signal_and_reads_the_same(any_store):
    trickle(any_store, 1, 6)
    for body in "ab":
        any_store.write(log_request(log_record(1, body)))
    any_store.digest_quiet(PLAIN, quiet=NOW)
    trace, before = any_store.load(hex_id(1)), any_store.summary(hex_id(1))

    assert any_store.compact_quiet(quiet=timedelta(hours=1)) == 0
    assert [any_store.compact_quiet(quiet=NOW) for _ in range(2)] == [1, 0]

    after = any_store.summary(hex_id(1))
    assert [chunk.item_count for chunk in rows(any_store, chunks)] == [6, 2]
    assert any_store.load(hex_id(1)) == trace
    assert after.stored_bytes < before.stored_bytes / 3
    assert (after.arrived_at, after.digest) == (before.arrived_at, before.digest)
    assert_sizes_add_up(any_store)


def test_chunks_and_batches_stay_bounded(any_store, monkeypatch):
    trickle(any_store, 1, 9)
    trace, size = any_store.load(hex_id(1)), rows(any_store, chunks)[0].raw_bytes
    monkeypatch.setattr(compaction, "MAX_CHUNK_BYTES", 4 * size)
    monkeypatch.setattr(compaction, "MAX_BATCH_BYTES", size)

    any_store.compact_quiet(quiet=NOW)
    assert [chunk.item_count for chunk in rows(any_store, chunks)] == [4, 1, 1, 1, 1, 1]
    compact_all(any_store)
    assert [chunk.item_count for chunk in rows(any_store, chunks)] == [4, 4, 1]
    assert any_store.load(hex_id(1)) == trace
    assert_sizes_add_up(any_store)


@pytest.mark.parametrize("meanwhile", ["write", "compact", "delete"])
def test_what_happens_while_chunks_are_being_merged_is_respected(any_store, monkeypatch, meanwhile):
    trickle(any_store, 1, 3)
    writing = any_store.database.writing

    def interfere(*args):
        monkeypatch.setattr(any_store.database, "writing", writing)
        if meanwhile == "write":
            trickle(any_store, 1, 4)
        elif meanwhile == "compact":
            compact_all(any_store)
        else:
            for table in tables.PER_TRACE_TABLES:
                alter(any_store, delete(table))
        return writing(*args)

    monkeypatch.setattr(any_store.database, "writing", interfere)
    compact_all(any_store)

    expected = {"write": [4], "compact": [3], "delete": []}[meanwhile]
    assert [chunk.item_count for chunk in rows(any_store, chunks)] == expected
    assert_sizes_add_up(any_store)


@pytest.mark.subprocess
def test_a_process_killed_between_removing_old_chunks_and_adding_new_loses_nothing(any_store, store_location):
    trickle(any_store, 1, 3)
    trace = any_store.load(hex_id(1))
    program = """
import datetime, os, sys
from spanreplay.store import open_store
store = open_store(sys.argv[1])
store.database.insert = lambda *_: os.kill(os.getpid(), 9)
store.compact_quiet(quiet=datetime.timedelta(0))
"""

    assert run_python(program, store_location)[0] == -9
    assert any_store.load(hex_id(1)) == trace
    compact_all(any_store)
    assert len(rows(any_store, chunks)) == 1


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (update(chunks).values(data=b"junk"), "the chunk of its spans 2 to 2 fails its checksum"),
        (update(chunks).values(codec=9), "the chunk of its spans 2 to 2 has the unknown codec 9"),
        (delete(chunks), "its chunks hold 2 of its 3 spans"),
    ],
    ids=["altered", "codec", "missing"],
)
def test_damage_is_named_and_compaction_neither_hides_it_nor_stops_at_it(any_store, damage, named):
    trickle(any_store, 1, 3)
    trickle(any_store, 2, 3)
    alter(any_store, damage.where(chunks.c.trace_id == (1).to_bytes(16), chunks.c.first_item == 1))

    compact_all(any_store)

    with pytest.raises(DamagedTraceError, match=f"Trace {hex_id(1)} is damaged: {named}"):
        any_store.load(hex_id(1))
    assert len(any_store.load(hex_id(2)).spans) == rows(any_store, chunks)[-1].item_count == 3
