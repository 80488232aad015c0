"""The disk comes back, SQLite's files keep nothing of what was deleted, and a full disk is no dead end."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
from grpc import StatusCode

from spanreplay.retention import sweeping
from spanreplay.service import Service
from spanreplay.store import open_store, tables
from spanreplay.store.backends.sqlite import SqliteDatabase
from tests.receiver.transports import PROTOBUF, call, post
from tests.support.databases import run_sql
from tests.support.exports import hex_id, span, span_request
from tests.support.retention import Archive
from tests.support.stores import ROOT, alter, listed, noise, rows

MB = 10**6


def files(archive):
    return list(Path(archive.store.location).parent.iterdir())


def on_disk(archive):
    database = archive.store.database
    if isinstance(database, SqliteDatabase):
        return sum(path.stat().st_size for path in files(archive))
    with database.reading() as connection:
        return database.disk_bytes(connection)


def autovacuum(location):
    """What PostgreSQL does by itself within a minute or so."""
    if location.startswith("postgres"):
        run_sql(location, f"VACUUM {', '.join(table.name for table in tables.PER_TRACE_TABLES)}")


def test_the_disk_comes_back_and_repeated_cycles_level_off(archive, store_location):
    archive.policy(keep="1d")
    empty, full, swept = on_disk(archive), [], []
    for cycle in range(3):
        archive.add(*range(100 * cycle + 1, 100 * cycle + 101), age=2, size=100_000)
        full.append(on_disk(archive) - empty)
        archive.retention.sweep()
        autovacuum(store_location)
        swept.append(on_disk(archive) - empty)

    assert 10 * MB < min(full) <= max(full) < 1.2 * full[0]
    assert max(swept) < MB
    assert swept[2] <= swept[1] + 0.1 * MB


def test_a_size_limit_does_not_count_free_pages_and_deletes_no_more_for_them(archive, store_location):
    empty = on_disk(archive)
    for first, last in ((1, 5), (6, 50)):
        archive.add(*range(first, last + 1), size=100_000)
    for table in tables.PER_TRACE_TABLES:
        alter(archive.store, table.delete().where(table.c.trace_id > (5).to_bytes(16)))
    archive.policy(max_size="1MB")
    assert on_disk(archive) - empty > 5 * MB

    assert archive.sweep().traces == 0
    autovacuum(store_location)
    assert on_disk(archive) - empty < 2 * MB  # each shard keeps a few pages of its own


def test_a_long_sweep_gives_pages_back_as_it_goes(in_a_file, monkeypatch):
    monkeypatch.setattr(sweeping, "SHRINK_EVERY_BYTES", 3 * MB)
    in_a_file.add(*range(1, 121), age=2, size=100_000)
    in_a_file.policy(keep="1d")
    free = []

    def measure(_):
        with in_a_file.store.database.reading() as connection:
            query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            free.append(connection.exec_driver_sql(query).scalar())

    assert in_a_file.retention.sweep(measure).bytes > 12 * MB
    assert 3 * MB < max(free) < 6 * MB


def test_nothing_of_a_deleted_trace_is_left_in_any_file(in_a_file):
    store, chance = in_a_file.store, random.Random(0)
    traces = [chance.getrandbits(128) for _ in range(1200)]
    for first in range(0, len(traces), 40):
        spans = (
            span(trace, number, name=f"secret-{trace}", attributes={"agent": f"agent-{trace}"})
            for trace in traces[first : first + 40]
            for number in range(1, chance.randint(2, 9))
        )
        store.write(span_request(*spans))
    listed(store, limit=len(traces))
    content = {int.from_bytes(chunk.trace_id): chunk.data[-24:] for chunk in rows(store, tables.chunks)}
    in_a_file.set_age(2, *traces[::2])
    in_a_file.policy(keep="1d")

    in_a_file.retention.sweep()
    in_a_file.retention.delete(hex_id(traces[1]))
    everything = b"".join(path.read_bytes() for path in files(in_a_file))
    assert {trace for trace in traces if str(trace).encode() in everything} == set(traces[3::2])
    kept = {content[trace] for trace in traces[3::2]}
    assert not [trace for trace in traces if content[trace] not in kept and content[trace] in everything]


def test_a_reader_that_keeps_the_log_from_being_emptied_is_warned_of(in_a_file):
    database = in_a_file.store.database
    database.lock_timeout = 0.05
    in_a_file.add(1, age=2)
    in_a_file.policy(keep="1d")

    with database.snapshot() as connection:
        connection.execute(tables.traces.select()).all()
        [warning] = in_a_file.retention.sweep().warnings
    assert "still hold what was deleted" in warning
    assert in_a_file.retention.sweep().warnings == ()


NO_MORE_PAGES = {
    "sqlite": "PRAGMA max_page_count = 1",  # raised to the present size
    # PostgreSQL has no quota, so a trigger gives the error of a table that cannot grow.
    "postgresql": """
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF (SELECT count(*) FROM spanreplay_chunks) >= 200 THEN RAISE disk_full; END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER full_up BEFORE INSERT ON spanreplay_chunks EXECUTE FUNCTION refuse();
        CREATE TRIGGER full_up BEFORE INSERT ON spanreplay_digests EXECUTE FUNCTION refuse()
    """,
}


def test_at_the_page_limit_senders_get_503_until_a_sweep_has_made_room(empty_location):
    body = span_request(span(999, attributes={"blob": noise(0, 50_000)})).SerializeToString()
    with open_store(empty_location) as store, Service(store, jobs=lambda _: []) as service:
        archive = Archive(store)
        archive.add(*range(1, 201), age=2, size=2000)
        with store.database.writing() as connection:
            connection.exec_driver_sql(NO_MORE_PAGES[connection.dialect.name]).close()
        assert (post(service, body, PROTOBUF).code, call(service, body).code) == (503, StatusCode.UNAVAILABLE)

        archive.pin(7)
        archive.policy(keep="1d", status="ok")  # needs digests, for which there is no room
        archive.sweep()
        assert post(service, body, PROTOBUF).accepted_whole
        assert archive.stored == {7, 999}


ON_A_FULL_DISK = """
import itertools, shutil, sys
from contextlib import suppress
from pathlib import Path
from spanreplay.store import StoreUnavailableError, open_store
from tests.support.retention import Archive

disk, sizes = Path(sys.argv[1]), [(50, 3000), (1, 1_000_000)]

def take_the_rest():
    with suppress(OSError), (disk / "other").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert shutil.disk_usage(disk).free == 0

with open_store(disk / "store.db") as store, suppress(StoreUnavailableError):
    for first, (count, size) in zip(itertools.count(1, 100), itertools.cycle(sizes)):
        Archive(store).add(*range(first, first + count), size=size)
take_the_rest()
with open_store(disk / "store.db") as store:
    archive = Archive(store)
    take_the_rest()
    archive.pin(1)
    archive.policy(keep="1ms", status="ok")
    take_the_rest()
    assert len(archive.stored) > 1
    archive.retention.sweep()
    assert archive.stored == {1}
    assert (disk / "store.db").stat().st_size < 200_000
    archive.add(2, size=500_000)
"""


@pytest.mark.subprocess
def test_on_a_disk_with_no_byte_free_a_sweep_works_and_ingest_resumes(tmp_path):
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=12m none "$0" && exec "$@"', tmp_path]
    try:
        subprocess.run([*on_small_disk, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system lets no test mount a small file system of its own")

    program = [sys.executable, "-c", ON_A_FULL_DISK, tmp_path]
    done = subprocess.run([*on_small_disk, *program], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
