import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import delete, insert, text, update

from spanreplay.store import DamagedTraceError, open_store, tables
from spanreplay.store.admin import ranges as walking
from spanreplay.store.admin import verify as verifying
from spanreplay.store.sql.chunks import Chunk, ChunkSignal
from tests.support.exports import hex_id, span, span_request
from tests.support.filled import GRANDCHILD, ORIGINAL, ORPHAN, PINNED, RERUN, contents, fill
from tests.support.stores import alter, compact_all, noise, rows


def of(table, trace):
    return table.c.trace_id == trace.to_bytes(16)


def found(location):
    return {
        (each.kind, each.trace_id and int(each.trace_id, 16), each.message)
        for each in verifying.verify(location).problems
    }


def test_a_damaged_chunk_is_named_and_the_advice_mends_it(cli, any_store, store_location, tmp_path, monkeypatch):
    fill(store_location)
    monkeypatch.chdir(tmp_path)
    cli("db", "backup", "BACKUP")
    whole = any_store.load(hex_id(ORIGINAL))
    chunk = rows(any_store, tables.chunks)[1]
    second = of(tables.chunks, ORIGINAL) & (tables.chunks.c.first_item == 1)
    alter(any_store, update(tables.chunks).where(second).values(data=chunk.data[:-1] + bytes([chunk.data[-1] ^ 1])))
    before = contents(store_location)

    done = cli("db", "verify")

    assert done.status == 1
    assert done.out.startswith(f"Trace {hex_id(ORIGINAL)}: the chunk of its spans 2 to 2 fails its checksum.\n")
    assert done.out.endswith(": 1 problem.\n")
    assert contents(store_location) == before
    with pytest.raises(DamagedTraceError):
        any_store.load(hex_id(ORIGINAL))
    assert [len(any_store.load(hex_id(other)).spans) for other in (RERUN, PINNED)] == [1, 1]

    for advised in re.findall(r"`spanreplay (.*?)`", done.out):
        assert cli(*advised.split()).status == 0, advised
    assert cli("db", "verify").status == 0
    assert any_store.load(hex_id(ORIGINAL)) == whole
    assert any_store.children(hex_id(ORIGINAL)) == [hex_id(RERUN)]


def test_each_way_for_content_to_be_lost_is_found(any_store, store_location):
    any_store.write(span_request(*(span(trace) for trace in range(1, 7))))
    chunks = tables.chunks

    def replace(trace, raw):
        values = Chunk.pack(trace.to_bytes(16), ChunkSignal.SPANS, 1, raw)._asdict()
        del values["trace_id"]
        alter(any_store, update(chunks).where(of(chunks, trace)).values(values))

    alter(any_store, delete(chunks).where(of(chunks, 1)))
    alter(any_store, update(chunks).where(of(chunks, 2)).values(codec=9))
    replace(3, b"\xff\xff")
    replace(4, span_request(span(4, 1), span(4, 2)).SerializeToString())
    another = rows(any_store, chunks)[-1]
    alter(any_store, update(chunks).where(of(chunks, 5)).values(data=another.data, checksum=another.checksum))

    assert found(store_location) == {
        ("content", 1, "its chunks hold 0 of its 1 spans"),
        ("content", 2, "the chunk of its spans 1 to 1 has the unknown codec 9"),
        ("content", 3, "the chunk of its spans 1 to 1 is not OTLP"),
        ("content", 4, "the chunk of its spans 1 to 1 holds 2"),
        ("content", 5, "the chunk of its spans 1 to 1 fails its checksum"),
    }


def test_rows_that_disagree_with_the_content_are_found(any_store, store_location, monkeypatch):
    fill(store_location)
    monkeypatch.setattr(walking, "TRACES_PER_RANGE", 2)
    size = any_store.summary(hex_id(PINNED)).stored_bytes
    for damage in (
        delete(tables.log_keys).where(of(tables.log_keys, ORIGINAL)),
        delete(tables.reruns).where(of(tables.reruns, ORIGINAL)),
        update(tables.spans).where(of(tables.spans, GRANDCHILD)).values(name="other"),
        update(tables.digests).where(of(tables.digests, ORPHAN)).values(previews=b"?"),
        update(tables.traces).where(of(tables.traces, PINNED)).values(stored_bytes=1, parent_trace_id=bytes(16)),
    ):
        alter(any_store, damage)

    unlisted = f"it is a rerun of {hex_id(ORIGINAL)}, which does not list it, so a sweep could take that one"
    assert found(store_location) == {
        ("rows", ORIGINAL, "spanreplay_log_keys has 0 rows for its 2 log records"),
        ("rows", RERUN, unlisted),
        ("rows", GRANDCHILD, "spanreplay_spans disagrees with its content about span 0000000000000001"),
        ("rows", ORPHAN, "its digest cannot be read, so no filter finds it"),
        ("rows", PINNED, f"it is counted as 1 bytes, and its chunks take {size}"),
        ("rows", PINNED, "its parent is not the one that its spans link to"),
    }


def test_rows_of_no_trace_are_found_and_the_advice_removes_them(any_store, store_location):
    fill(store_location)
    for trace in (GRANDCHILD, PINNED):
        alter(any_store, delete(tables.traces).where(of(tables.traces, trace)))

    problems = verifying.verify(store_location).problems

    assert {(each.kind, int(each.trace_id, 16)) for each in problems} == {
        ("stray", trace) for trace in (RERUN, GRANDCHILD, PINNED)
    }
    for problem in problems:
        alter(any_store, text(problem.fix.split("`")[1]))
    assert found(store_location) == set()


def test_a_store_in_use_and_a_deletion_in_progress_are_sound(any_store, store_location, monkeypatch):
    fill(store_location)
    any_store.write(span_request(span(50)))
    alter(any_store, delete(tables.traces).where(of(tables.traces, 50)))
    alter(any_store, insert(tables.tombstones).values(deleted_id=(50).to_bytes(16)))
    numbers, rows_of = iter(range(100, 1000)), walking.rows_of

    def after_a_write(*args):
        any_store.write(span_request(span(ORIGINAL, number := next(numbers)), span(number, rerun_of=PINNED)))
        compact_all(any_store)
        return rows_of(*args)

    monkeypatch.setattr("spanreplay.store.admin.verify.rows_of", after_a_write)

    assert found(store_location) == set()
    assert next(numbers) > 103


def test_a_broken_page_of_the_file_is_traced_to_the_traces_on_it(cli, sqlite_location):
    with open_store(sqlite_location) as store:
        store.write(span_request(*(span(trace, attributes={"blob": noise(trace, 3000)}) for trace in range(1, 10))))
        piece = rows(store, tables.chunks)[4].data[1000:1032]
    with closing(sqlite3.connect(sqlite_location)) as connection:
        [(page_size,)] = connection.execute("PRAGMA page_size")
    content = bytearray(Path(sqlite_location).read_bytes())
    page = content.index(piece) // page_size * page_size
    content[page : page + page_size] = bytes(page_size)
    Path(sqlite_location).write_bytes(content)

    done = cli("db", "verify", "--json")

    assert (done.status, done.json["ok"], done.json["traces"]) == (1, False, 9)
    assert {(each["kind"], each["trace_id"]) for each in done.json["problems"]} == {
        ("database", None),
        ("content", hex_id(5)),
    }


def test_a_value_whose_type_was_altered_in_the_file_is_blamed_on_its_trace(sqlite_location):
    with open_store(sqlite_location) as store:
        store.write(span_request(*(span(trace) for trace in range(1, 6))))
        alter(store, update(tables.spans).where(of(tables.spans, 1)).values(span_id=text("7")))
        alter(store, update(tables.spans).where(of(tables.spans, 3)).values(name=text("CAST(x'ff' AS text)")))
        alter(store, update(tables.traces).where(of(tables.traces, 4)).values(stored_bytes=text("x'00'")))

    assert found(sqlite_location) == {
        ("content", 1, "its rows cannot be read: spanreplay_spans holds a value of the wrong type"),
        ("content", 3, "its rows cannot be read: a column holds text that is not UTF-8"),
        ("content", 4, "its rows cannot be read: spanreplay_traces holds a value of the wrong type"),
    }


def test_a_file_too_damaged_to_open_fails_with_its_cause(cli, sqlite_location):
    fill(sqlite_location)
    whole = Path(sqlite_location).read_bytes()

    for damaged in (whole[: len(whole) // 2], whole.replace(b"spanreplay_pins", b"spanre\xf0lay_pins", 1)):
        Path(sqlite_location).write_bytes(damaged)
        done = cli("db", "verify")
        assert (done.status, "is damaged" in done.err) == (4, True)


def test_the_report_stays_short_and_counts_every_problem(cli, sqlite_location, monkeypatch):
    with open_store(sqlite_location) as store:
        store.write(span_request(*(span(trace) for trace in range(1, 41))))
        alter(store, delete(tables.chunks))
    monkeypatch.setattr(verifying, "MOST_PROBLEMS", 30)

    assert cli("db", "verify").out.endswith(": 40 problems. These are the first 20; --json lists more.\n")
    assert len(cli("db", "verify", "--json").json["problems"]) == 30
