import sqlite3
import stat
from pathlib import Path

import pytest

from spanreplay.errors import UsageError
from spanreplay.store import open_store
from spanreplay.store.admin import ranges as walking
from spanreplay.store.admin.backup import back_up
from spanreplay.store.admin.verify import verify
from tests.support.exports import hex_id, span, span_request
from tests.support.filled import ORIGINAL, PINNED, as_copied, assert_traces_are_as_sent, contents, fill
from tests.support.stores import compact_all, noise


@pytest.fixture
def backup(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups" / "monday é.db"


def test_a_backup_is_one_private_file_that_opens_as_the_store(cli, store_location, backup):
    fill(store_location)

    done = cli("db", "backup", backup, "--json")

    assert (done.status, done.json["traces"], done.json["spans"]) == (0, 5, 6)
    assert done.json["rows"] == {name: len(rows) for name, rows in contents(store_location).items()}
    assert cli("db", "verify", "--store", backup).status == 0
    assert contents(backup) == as_copied(store_location)
    assert [(path, stat.S_IMODE(path.stat().st_mode)) for path in backup.parent.iterdir()] == [(backup, 0o600)]
    with open_store(backup) as store:
        assert_traces_are_as_sent(store)


def test_a_backup_is_of_one_moment_while_writers_carry_on(any_store, store_location, backup, monkeypatch):
    fill(store_location)
    before = as_copied(store_location)
    monkeypatch.setattr(walking, "TRACES_PER_RANGE", 2)
    steps = []

    def change_everything(done, total):
        steps.append(done)
        number = 100 + len(steps)
        grown = (span(trace, number) for trace in range(1, 20))
        any_store.write(span_request(*grown, span(number, rerun_of=PINNED)))
        any_store.pin(hex_id(ORIGINAL), f"at step {number}")
        compact_all(any_store)

    back_up(store_location, str(backup), progress=change_everything)

    assert steps == [0, 2, 4, 5, 5]
    assert contents(backup) == before
    assert len(any_store.load(hex_id(PINNED)).spans) == 6
    assert verify(store_location).ok


def test_an_earlier_backup_is_replaced_only_when_told_and_only_by_a_whole_one(cli, sqlite_location, backup):
    fill(sqlite_location)
    backup.write_text("last week")

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    refused = cli("db", "backup", backup)
    assert (refused.status, "--force" in refused.err) == (2, True)
    with pytest.raises(KeyboardInterrupt):
        back_up(sqlite_location, str(backup), overwrite=True, progress=interrupt)
    assert [path.read_text() for path in backup.parent.iterdir()] == ["last week"]

    assert cli("db", "backup", backup, "--force").out == f"Copied 5 traces with 6 spans to {backup}.\n"
    assert contents(backup) == as_copied(sqlite_location)


def test_a_file_that_appears_during_the_backup_is_spared(sqlite_location, backup):
    fill(sqlite_location)

    with pytest.raises(UsageError, match="exists"):
        back_up(sqlite_location, str(backup), progress=lambda *_: backup.write_text("theirs"))
    assert [path.read_text() for path in backup.parent.iterdir()] == ["theirs"]


def test_a_backup_that_runs_out_of_disk_names_its_file_and_leaves_nothing(cli, sqlite_location, backup, monkeypatch):
    with open_store(sqlite_location) as store:
        store.write(span_request(span(1, attributes={"blob": noise(0, 500_000)})))
    connect = sqlite3.connect

    def on_a_small_disk(path, **options):
        connection = connect(path, **options)
        if ".partial" in str(path):
            connection.execute("PRAGMA max_page_count = 60")
        return connection

    monkeypatch.setattr(sqlite3, "connect", on_a_small_disk)
    done = cli("db", "backup", backup)

    assert (done.status, f"{backup} is full" in done.err) == (4, True)
    assert list(backup.parent.iterdir()) == []


def test_a_place_that_cannot_take_a_backup_is_named(cli, sqlite_location, backup):
    fill(sqlite_location)
    before = contents(sqlite_location)
    (link := backup.with_name("link.db")).symlink_to(sqlite_location)
    (in_use := backup.with_name("live.db-wal")).touch()

    for destination, cause in {
        sqlite_location: "belongs to the store itself",
        f"{sqlite_location}-wal": "belongs to the store itself",
        link: "belongs to the store itself",
        backup.with_name("live.db"): "is or was in use",
        backup.parent: "must be a file",
        backup.parent / "absent" / "backup.db": "cannot be written",
        "postgresql://me:hunter2@127.0.0.1/db": "db restore",
        "-": "give its path",
    }.items():
        done = cli("db", "backup", "--force", "--", destination)
        assert (done.status, cause in done.err, "hunter2" in done.err) == (2, True, False), done.err
    assert contents(sqlite_location) == before
    assert sorted(backup.parent.iterdir()) == [link, in_use]


def test_a_mistyped_store_is_neither_made_nor_passed_as_sound(cli, empty_location, backup):
    for command in (["backup", backup], ["verify"]):
        done = cli("db", *command, "--store", empty_location)
        assert (done.status, "no store at" in done.err or "holds no spanreplay store" in done.err) == (2, True)
    assert not Path(empty_location).exists()
    assert not backup.exists()
