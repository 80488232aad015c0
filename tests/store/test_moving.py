"""`db restore`: from a backup, and from one database to another."""

from pathlib import Path

import pytest

from spanreplay.store import open_store
from spanreplay.store.admin import backup as copying
from spanreplay.store.admin import ranges as walking
from spanreplay.store.tokens import hash_of
from tests.support.exports import hex_id, span, span_request
from tests.support.filled import ORIGINAL, PINNED, RERUN, SPANS, as_copied, assert_traces_are_as_sent, contents, fill


@pytest.fixture
def laptop(tmp_path):
    return str(tmp_path / "laptop.db")


def test_a_move_keeps_pins_policies_tokens_lineage_and_ages(cli, laptop, store_location, monkeypatch):
    secret = fill(laptop)
    as_made = Path(laptop).read_bytes()
    monkeypatch.setattr(walking, "TRACES_PER_RANGE", 2)
    monkeypatch.setattr(copying, "ROWS_PER_BATCH", 2)

    done = cli("db", "restore", laptop, "--store", store_location)

    assert (done.status, done.out.startswith("Copied 5 traces with 6 spans to ")) == (0, True)
    assert Path(laptop).read_bytes() == as_made
    assert contents(store_location) == as_copied(laptop)
    assert cli("db", "verify").status == 0
    for question in (["list"], *(["explain", hex_id(trace)] for trace in (ORIGINAL, RERUN, PINNED))):
        here, there = (cli("retention", *question, "--json", "--store", each) for each in (laptop, store_location))
        assert there.json == here.json
        assert here.json
    with open_store(store_location) as store:
        assert_traces_are_as_sent(store)
        assert store.pin_of(hex_id(PINNED)).reason == "charged twice"
        assert store.tokens_by_hash()[hash_of(secret)].scopes == ("ingest",)
        assert store.write(SPANS[ORIGINAL][0]).stored == 0


def test_a_store_can_move_back_to_a_file(cli, postgres_location, laptop):
    fill(postgres_location)

    assert cli("db", "restore", postgres_location, "--store", laptop).status == 0
    assert contents(laptop) == as_copied(postgres_location)


def test_a_store_that_holds_anything_is_not_restored_into(cli, laptop, any_store, store_location):
    fill(laptop)
    any_store.write(span_request(span(77)))
    before = contents(store_location)

    done = cli("db", "restore", laptop)

    assert (done.status, "is not empty" in done.err) == (2, True)
    assert contents(store_location) == before


def test_an_interrupted_move_leaves_nothing_and_can_be_repeated(laptop, store_location, monkeypatch):
    fill(laptop)
    monkeypatch.setattr(walking, "TRACES_PER_RANGE", 2)

    def interrupt(done, total):
        if done >= 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copying.restore(laptop, store_location, progress=interrupt)
    assert contents(store_location) == {}

    copying.restore(laptop, store_location)
    assert contents(store_location) == as_copied(laptop)


def test_a_source_that_is_no_store_is_named_and_no_target_is_made(cli, tmp_path, laptop, sqlite_location):
    fill(laptop)
    (export := tmp_path / "traces.json").write_text('{"resourceSpans": []}')
    (empty := tmp_path / "empty.db").touch()

    for source, cause in {
        tmp_path / "absent.db": "no store at",
        export: "is not a SQLite database",
        empty: "holds no spanreplay store",
        " ": "Name the backup",
    }.items():
        done = cli("db", "restore", source)
        assert (done.status in (2, 4), cause in done.err) == (True, True), done.err
    assert not Path(sqlite_location).exists()
    assert "is the store itself" in cli("db", "restore", laptop, "--store", laptop).err
