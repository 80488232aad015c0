import socket
import sys
import traceback

import pytest

from spanreplay.errors import UsageError
from spanreplay.store import StoreUnavailableError, open_store
from tests.support.databases import PASSWORD, run_sql
from tests.support.exports import hex_id, span, span_request
from tests.support.filled import fill
from tests.support.stores import compact_all, listed, lock_held


def test_a_store_outlives_a_crash_of_the_server(postgres, postgres_location):
    with open_store(postgres_location) as store:
        store.write(span_request(span(1)))
        postgres.stop()
        with pytest.raises(StoreUnavailableError, match="cannot be reached"):
            store.write(span_request(span(2)))
        with pytest.raises(StoreUnavailableError, match="cannot be reached"):
            store.load(hex_id(1))
        postgres.start()

        store.write(span_request(span(3)))
        assert listed(store) == [3, 1]


def test_a_connection_cut_during_a_write_is_a_fault_to_retry(postgres_location, monkeypatch):
    with open_store(postgres_location) as store:
        insert = store.database.insert

        def cut_first(connection, *args):
            backend = connection.connection.driver_connection.info.backend_pid
            run_sql(postgres_location, f"SELECT pg_terminate_backend({backend}, 30000)")
            return insert(connection, *args)

        with monkeypatch.context() as patch:
            patch.setattr(store.database, "insert", cut_first)
            with pytest.raises(StoreUnavailableError):
                store.write(span_request(span(1)))
        assert store.write(span_request(span(1))).stored == 1


def test_a_server_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StoreUnavailableError, match="timeout"):
        open_store(f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db")


def test_a_lock_on_one_trace_holds_up_no_other(postgres_location):
    with open_store(postgres_location) as store, lock_held(store, 1):
        assert store.write(span_request(span(2))).stored == 1


def test_commits_are_durable_whatever_the_default_and_no_state_stays_in_the_session(postgres_location):
    with open_store(f"{postgres_location}?options=-csynchronous_commit%3Doff") as store:
        for number in range(1, 12):
            store.write(span_request(span(1, number)))
        with store.database.writing([bytes(16)]) as connection:
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
            session = connection.connection.driver_connection

        for state in (
            "pg_prepared_statements",
            "pg_settings WHERE source = 'session' AND name <> 'transaction_isolation'",
            "pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        ):
            assert session.execute(f"SELECT * FROM {state}").fetchall() == []


def test_passwords_never_appear_in_output(postgres, postgres_location):
    server = postgres_location.partition("@")[2]
    for url in (f"postgres://tester:{PASSWORD}@{server}", f"postgresql+psycopg://tester@{server}?password={PASSWORD}"):
        with open_store(url) as store:
            assert server in store.location
            assert PASSWORD not in store.location

    for wrong in ("hunter2", "hunter2@hunter2", "hunter2/hunter2#:?hunter2", "hunter2%40"):
        with pytest.raises(StoreUnavailableError, match="password authentication failed") as raised:
            open_store(f"postgresql://tester:{wrong}@{server}")
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_database_that_is_missing_or_cannot_hold_all_text_is_named(postgres):
    with pytest.raises(StoreUnavailableError, match='database "absent" does not exist'):
        open_store(postgres.url("absent"))
    with postgres.database("ENCODING LATIN1 TEMPLATE template0") as url, pytest.raises(UsageError, match="LATIN1"):
        open_store(url)


def test_empty_settings_mean_the_defaults_at_every_start(postgres_location, monkeypatch):
    for name in ("PGOPTIONS", "PGPASSWORD", "PGAPPNAME"):
        monkeypatch.setenv(name, "")

    for number in (1, 2):
        with open_store(f"{postgres_location}?options=&sslmode=&connect_timeout=") as store:
            store.write(span_request(span(1, number)))
            assert store.summary(hex_id(1)).span_count == number


def test_stores_in_schemas_of_their_own_stay_apart(postgres_location):
    apart = f"{postgres_location}?options=-csearch_path%3Dapart"
    for url in (apart, apart.removesuffix("apart")):
        with pytest.raises(StoreUnavailableError, match="Create the schema that search_path names"):
            open_store(url)
    run_sql(postgres_location, "CREATE SCHEMA apart")

    try:
        for number, url in enumerate([postgres_location, apart] * 2, 1):
            with open_store(url) as store:
                store.write(span_request(span(number)))
                assert listed(store) == list(range(number, 0, -2))
    finally:
        run_sql(postgres_location, "DROP SCHEMA apart CASCADE")


def test_a_user_without_rights_is_told_which_and_needs_no_more(cli, postgres_location, tmp_path):
    run_sql(postgres_location, f"CREATE ROLE lesser LOGIN PASSWORD '{PASSWORD}'")
    run_sql(postgres_location, "GRANT USAGE ON SCHEMA public TO lesser")
    lesser = postgres_location.replace("tester", "lesser")
    try:
        assert "takes CREATE on the schema" in cli("db", "upgrade", "--store", lesser).err
        fill(postgres_location)
        run_sql(postgres_location, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO lesser")
        for command in (["list"], ["db", "stats"], ["db", "verify"], ["db", "backup", tmp_path / "backup.db"]):
            assert cli(*command, "--store", lesser).status == 0

        with open_store(lesser) as store:
            with pytest.raises(StoreUnavailableError, match="SELECT, INSERT, UPDATE and DELETE"):
                store.write(span_request(span(1, 9)))
            run_sql(postgres_location, "GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO lesser")
            assert store.write(span_request(span(1, 9))).stored == 1
            compact_all(store)
    finally:
        run_sql(postgres_location, "DROP OWNED BY lesser; DROP ROLE lesser")


def test_a_server_that_is_read_only_is_named(postgres_location):
    with pytest.raises(StoreUnavailableError, match="Name the primary server"):
        open_store(f"{postgres_location}?options=-cdefault_transaction_read_only%3Don")


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "spanreplay.store.backends.postgres", raising=False)

    with pytest.raises(UsageError, match="`postgres` extra"):
        open_store("postgresql://me@127.0.0.1/db")
