from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from spanreplay import migrations
from spanreplay.errors import SpanreplayError
from spanreplay.migrations import REVISIONS, VERSION_TABLE
from spanreplay.store import open_store, tables
from spanreplay.store.backends import citus
from tests.support.exports import hex_id, span, span_request
from tests.support.stores import assert_schema_is_as_defined, connected, run_python


def test_the_list_of_revisions_is_that_of_the_files():
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))

    assert tuple(script.revision for script in scripts.walk_revisions())[::-1] == REVISIONS


def test_migrations_build_exactly_the_defined_tables(empty_location):
    open_store(empty_location).close()

    assert_schema_is_as_defined(empty_location)


def test_upgrade_says_what_it_did(cli, empty_location):
    made, again = (cli("db", "upgrade", "--store", empty_location) for _ in range(2))

    assert (made.status, made.out.startswith("Created the store")) == (0, True)
    assert (again.status, again.out.endswith(f"is up to date, at schema {REVISIONS[-1]}.\n")) == (0, True)


def test_every_key_of_a_sharded_table_begins_with_the_trace_id():
    assert set(citus.per_trace_tables()) == set(tables.PER_TRACE_TABLES)
    assert not any(index.unique for table in tables.PER_TRACE_TABLES for index in table.indexes)


def test_another_applications_tables_and_versions_are_left_alone(empty_location):
    with connected(empty_location) as connection:
        for table in ("alembic_version", "traces", "spans"):
            connection.exec_driver_sql(f"CREATE TABLE {table} (version_num text)")
            connection.exec_driver_sql(f"INSERT INTO {table} VALUES ('theirs')")

    for _ in range(2):
        with open_store(empty_location) as store:
            store.write(span_request(span(1)))

    with connected(empty_location) as connection:
        for table in ("alembic_version", "traces", "spans"):
            assert connection.exec_driver_sql(f"SELECT * FROM {table}").all() == [("theirs",)]


def test_a_newer_schema_is_refused_untouched(cli, empty_location, tmp_path):
    with connected(empty_location) as connection:
        connection.exec_driver_sql(f"CREATE TABLE {VERSION_TABLE} (version_num text)")
        connection.exec_driver_sql(f"INSERT INTO {VERSION_TABLE} VALUES ('9999')")

    with pytest.raises(SpanreplayError, match=r"schema '9999', from a newer spanreplay.*Upgrade spanreplay"):
        open_store(empty_location)
    for command in (["upgrade"], ["stats"], ["verify"], ["backup", tmp_path / "backup.db"]):
        done = cli("db", *command, "--store", empty_location)
        assert (done.status, "from a newer spanreplay" in done.err) == (4, True)

    with connected(empty_location) as connection:
        assert inspect(connection).get_table_names() == [VERSION_TABLE]
        assert connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").all() == [("9999",)]


@pytest.mark.subprocess
def test_four_processes_can_open_a_new_store_at_once(empty_location):
    program = """
import multiprocessing, sys, alembic.command, spanreplay.store.backends.postgres, spanreplay.store.sql.store
from tests.support.exports import span, span_request
from tests.support.stores import retried
forking = multiprocessing.get_context("fork")
together = forking.Barrier(4)
def start(number):
    together.wait()
    retried(spanreplay.store.open_store(sys.argv[1]).write, span_request(span(1, number)))
processes = [forking.Process(target=start, args=[number]) for number in range(1, 5)]
[each.start() for each in processes]
print(*(each.join() or each.exitcode for each in processes))
"""

    assert run_python(program, empty_location) == (0, "0 0 0 0\n")
    with open_store(empty_location) as store:
        assert len(store.load(hex_id(1)).spans) == 4


@pytest.mark.subprocess
def test_a_migration_killed_half_way_is_done_again(empty_location):
    program = """
import os, sys, sqlalchemy
from spanreplay.store import open_store
@sqlalchemy.event.listens_for(sqlalchemy.Table, "after_create")
def die(table, *args, **options):
    if table.name == "spanreplay_chunks":
        os.kill(os.getpid(), 9)
open_store(sys.argv[1])
"""

    assert run_python(program, empty_location)[0] == -9
    with open_store(empty_location) as store:
        assert store.write(span_request(span(1))).stored == 1


@pytest.mark.subprocess
def test_libraries_are_loaded_only_when_needed(sqlite_location):
    open_store(sqlite_location).close()
    program = """
import sys, spanreplay.store
heavy = {"sqlalchemy", "alembic", "psycopg", "grpc"}
print(*heavy & set(sys.modules))
spanreplay.store.open_store(sys.argv[1])
print(*heavy & set(sys.modules))
"""

    assert run_python(program, sqlite_location) == (0, "\nsqlalchemy\n")
