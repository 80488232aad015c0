import os
import sqlite3
import stat
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from sqlalchemy import delete

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.store import StoreUnavailableError, open_store, tables
from tests.support.exports import hex_id, span, span_request
from tests.support.stores import alter, compact_all, listed, noise, rows


def pragma(store, text):
    with store.database.writing() as connection:
        return connection.exec_driver_sql(f"PRAGMA {text}").scalar()


@contextmanager
def unprivileged():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_every_way_to_name_a_file_opens_that_file(tmp_path, monkeypatch):
    path = tmp_path / "new folder" / "a?b#c%20é.db"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SPANREPLAY_STORE", str(path))
    relative = path.relative_to(tmp_path)

    for location in (path, str(relative), f"~/{relative}", f"sqlite:///{path}", f"sqlite:///{relative}", None, ""):
        with open_store(location) as store:
            assert store.location == str(path)
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]


def test_an_empty_setting_means_the_users_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPANREPLAY_STORE", "")
    monkeypatch.setenv("HOME", str(tmp_path))

    with open_store() as store:
        assert Path(store.location).relative_to(tmp_path).parts[-2:] == ("spanreplay", "traces.db")


@pytest.mark.parametrize(
    "location",
    [
        "sqlite://",
        ":memory:",
        "a\0b",
        "mysql://me:hunter2@127.0.0.1/db",
        "postgresql:/me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
        "postgresql://me:hunter2@127.0.0.1:port/db",
    ],
)
def test_what_names_no_store_is_refused_without_echoing_a_password(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(UsageError) as raised:
        open_store(location)
    assert "hunter2" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_files_are_private_and_commits_durable(tmp_path):
    with open_store(tmp_path / "new" / "store.db") as store:
        store.write(span_request(span(1)))

        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
        assert modes == {"new": 0o700, "store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}
        assert [pragma(store, name) for name in ("journal_mode", "synchronous")] == ["wal", 2]


def test_a_folder_or_another_kind_of_file_is_refused_and_left_as_it_is(tmp_path):
    export = tmp_path / "traces.json"
    export.write_text('{"resourceSpans": []}')

    with pytest.raises(UsageError, match="must be a file"):
        open_store(tmp_path)
    with pytest.raises(SpanreplayError, match="is not a SQLite database"):
        open_store(export)
    with pytest.raises(StoreUnavailableError, match="cannot be created: Not a directory"):
        open_store(export / "store.db")
    assert export.read_text() == '{"resourceSpans": []}'
    assert list(tmp_path.iterdir()) == [export]


def test_a_file_from_a_newer_version_keeps_every_byte(tmp_path):
    path = tmp_path / "newer.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE spanreplay_version AS SELECT '9999' AS version_num")
    before = path.read_bytes()

    with pytest.raises(SpanreplayError, match="newer spanreplay"):
        open_store(path)
    assert path.read_bytes() == before


def test_a_place_without_permission_is_named():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        open_store(folder / "old.db").close()
        (folder / "old.db").chmod(0o444)
        folder.chmod(0o555)
        with unprivileged():
            with pytest.raises(StoreUnavailableError, match="cannot be created: Permission denied"):
                open_store(folder / "new.db")
            with pytest.raises(StoreUnavailableError, match="permission to write to the file and to its folder"):
                open_store(folder / "old.db")


def test_a_store_whose_file_was_removed_acknowledges_nothing(sqlite_location):
    with open_store(sqlite_location) as store:
        Path(sqlite_location).unlink()

        with pytest.raises(StoreUnavailableError, match="removed or replaced"):
            store.write(span_request(span(1)))


def test_a_full_store_refuses_writes_serves_reads_and_recovers(sqlite_location):
    large = span_request(span(2, attributes={"blob": noise(0, 200_000)}))
    with open_store(sqlite_location) as store:
        store.write(span_request(span(1)))
        pragma(store, "max_page_count = 1")  # raised to the present size

        with pytest.raises(StoreUnavailableError, match="is full"):
            store.write(large)
        assert listed(store) == [1]
        pragma(store, "max_page_count = 100000")
        assert store.write(large).stored == 1


def test_deleted_content_leaves_the_files_and_its_space_comes_back(tmp_path):
    def on_disk():  # by another descriptor, which is safe while nothing else has the store open
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    with open_store(tmp_path / "store.db") as store:
        store.write(span_request(span(1, attributes={"kept": noise(0, 500)})))
        store.reclaim()
        at_first = len(on_disk())
        for number in range(1, 13):
            sizes = {"small": 300, "large": 1_000_000 if number > 2 else 0}
            store.write(span_request(span(2, number, attributes={k: noise(number, n) for k, n in sizes.items()})))
        pieces = [chunk.data[100:132] for chunk in rows(store, tables.chunks)[1:]]
        assert all(piece in on_disk() for piece in pieces[:2])
        compact_all(store)

        for table in tables.PER_TRACE_TABLES:
            alter(store, delete(table).where(table.c.trace_id == (2).to_bytes(16)))
        store.database.reclaim()

        assert len(on_disk()) < at_first + 50_000  # of 10 MB; the log's index stays one block larger
        assert not any(piece in on_disk() for piece in pieces)
        assert store.load(hex_id(1)).spans[0].attributes == {"kept": noise(0, 500)}
