"""A filled store of each schema revision, as that revision wrote it, must open whole for ever."""

import gzip
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import Table, event, update

from spanreplay import migrations
from spanreplay.migrations import REVISIONS
from spanreplay.store import open_store, tables
from spanreplay.store.backends import citus
from spanreplay.store.location import database_at
from spanreplay.store.sql.batch import take_apart
from spanreplay.store.sql.writer import Writer
from tests.support.corpus import corpus_trace
from tests.support.databases import CITUS_URL
from tests.support.exports import hex_id, span, span_request
from tests.support.filled import ORIGINAL, PINNED, as_copied, assert_traces_are_as_sent, contents, schema_of
from tests.support.stores import assert_schema_is_as_defined


def thawed(revision, path):
    frozen = Path(__file__).with_name("frozen") / f"{revision}.db.gz"
    assert frozen.exists(), "freeze a store of the new revision with `python -m tests.store.frozen`"
    path.write_bytes(gzip.decompress(frozen.read_bytes()))
    return str(path)


@pytest.fixture(params=["sqlite", "postgres", *(["citus"] if CITUS_URL else [])])
def store_at(request, tmp_path):
    """Gives the location of the frozen store on each database. A server gets that revision's tables and its rows."""

    def make(revision):
        file = thawed(revision, tmp_path / "frozen.db")
        if request.param == "sqlite":
            return file
        location = request.getfixturevalue("coordinator_location" if request.param == "citus" else "postgres_location")
        schema = schema_of(file)
        with closing(database_at(location)) as database:
            with database.migrating() as connection:
                migrations.upgrade(connection, revision)
                for name, rows in contents(file, schema).items():
                    database.insert(connection, schema.tables[name], rows)
            if request.param == "citus":
                with database.migrating() as connection:
                    citus.shard_tables(connection, 4, schema)
        return location

    return make


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_frozen_store_opens_with_the_schema_of_a_new_one_and_all_its_rows(cli, store_at, revision):
    location = store_at(revision)
    schema = schema_of(location)
    before = contents(location, schema)

    done = cli("db", "upgrade", "--store", location, "--json").json

    assert (done["previous_revision"], done["revision"]) == (revision, REVISIONS[-1])
    assert contents(location, schema) == before
    assert_schema_is_as_defined(location)
    assert cli("db", "verify", "--store", location).status == 0
    with open_store(location) as store:
        assert_traces_are_as_sent(store)
        if tables.pins.name in schema.tables:
            assert store.pin_of(hex_id(PINNED)).reason == "charged twice"
        assert store.write(span_request(span(ORIGINAL, 2), span(ORIGINAL, 3))).stored == 1
        with store.database.reading() as connection:
            if citus.shard_count(connection):
                assert citus.shard_tables(connection, 4) == []


def test_a_store_of_the_release_is_searchable_after_its_upgrade(cli, store_at):
    location = store_at("0003")
    with closing(database_at(location)) as database:  # a run as the release stored and digested it
        Writer(database).write(take_apart(corpus_trace("pydantic-ai/refund").span_data))
        with database.writing() as connection:
            connection.execute(update(tables.traces).values(digest_version=4001))

    [found] = cli("list", "--store", location, "--search", "delivered A-1042", "--tool", "lookup_order", "--json").json

    assert found["trace_id"] == corpus_trace("pydantic-ai/refund").trace_id


def test_an_upgrade_that_is_interrupted_leaves_the_old_store_whole(cli, store_at):
    location = store_at(REVISIONS[0])
    schema = schema_of(location)
    before = contents(location, schema)

    def interrupt(table, *_, **__):
        if table.name == tables.tokens.name:
            raise KeyboardInterrupt

    event.listen(Table, "after_create", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            open_store(location)
    finally:
        event.remove(Table, "after_create", interrupt)

    assert schema_of(location).tables.keys() == schema.tables.keys()
    assert f"from schema {REVISIONS[0]} to {REVISIONS[-1]}" in cli("db", "upgrade", "--store", location).out
    assert contents(location, schema) == before


def test_a_backup_before_an_upgrade_changes_nothing_and_can_be_checked_and_restored(cli, store_at, tmp_path):
    location, backup, restored = store_at(REVISIONS[0]), tmp_path / "backup.db", tmp_path / "restored.db"
    schema = schema_of(location)

    assert cli("db", "backup", backup, "--store", location, "--json").json["revision"] == REVISIONS[0]
    as_made = backup.read_bytes()
    assert cli("db", "verify", "--store", backup).status == 0
    assert cli("db", "restore", backup, "--store", restored).status == 0

    assert backup.read_bytes() == as_made
    assert schema_of(location).tables.keys() == schema.tables.keys()
    assert contents(restored, schema) == as_copied(location, schema)
    assert_schema_is_as_defined(restored)
