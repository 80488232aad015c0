"""The search index, beneath any reader of traces."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import event, update

from spanreplay.errors import UsageError
from spanreplay.retention import Retention
from spanreplay.store import open_store, tables, terms
from spanreplay.store.backends import postgres_search, sqlite_search
from spanreplay.store.interface import Digester, TraceFilter
from spanreplay.store.sql import listing
from tests.support.exports import EPOCH_NS, SECOND, hex_id, span, span_request
from tests.support.stores import SPELT_OUT, alter, describe, index_all, listed, lock_held

TEXTS = {
    1: '{"order": "ORD-77123", "status": "Delivered", "email": "ann@example.com"}',
    2: "ORD-1 has 77123 parts; snake_case and well-known",
    3: "Заказ ДОСТАВЛЕН. Η παραγγελία παραδόθηκε. Große Straße, cafe\u0301",
    4: "ご注文は東京都に配達されました。주문이 배송되었습니다 สินค้าถูกจัดส่งแล้ว",
    5: "आपका ऑर्डर पहुँच गया تم توصيل الطلب 🚚 ＡＢＣ１２３ " + "x" * 5000,
}
SEARCHES = {
    "delivered ord-77123": [1],
    "ORD-77123": [1],
    "77123": [2, 1],
    "ann@example.com": [1],
    "delivered nowhere": [],
    "deliv": [],
    "case snake known": [2],
    "доставлен заказ": [3],
    "ΠΑΡΑΓΓΕΛΊΑ": [3],
    "STRASSE café": [3],
    "東京": [4],
    "配達 注文": [4],
    "京": [4],
    "京配": [],
    "배송": [4],
    "จัดส่ง": [4],
    "ऑर्डर الطلب": [5],
    "🚚": [5],
    "abc123": [5],
    "x" * 1500: [5],
    '"delivered" OR NOT* (parts)': [],
    "' & ! :* \\": [],
}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(sqlite_search, "PART_SIZE", 8)
    monkeypatch.setattr(sqlite_search, "_MOST_REWRITTEN", 3)


def add(store, texts, **fields):
    store.write(span_request(*(span(n, start=n, attributes={"text": text} | fields) for n, text in texts.items())))


def test_all_words_are_found_in_any_order_case_and_script_before_indexing_and_after(any_store):
    add(any_store, TEXTS)
    with lock_held(any_store, *TEXTS), pytest.MonkeyPatch.context() as patch:
        patch.setattr(listing, "_SAVE_LOCK_TIMEOUT_SECONDS", 0)
        assert {search: listed(any_store, search=search) for search in SEARCHES} == SEARCHES
    assert index_all(any_store) == len(TEXTS)
    assert {search: listed(any_store, search=search) for search in SEARCHES} == SEARCHES
    with pytest.raises(UsageError, match="2,000 characters"):
        listed(any_store, search="word " * 1000)


def test_any_part_of_a_preview_is_still_found(any_store):
    preview = 'Refunded 100% of A-1042\'s "total" (€12.50) at C:\\tmp * Maße İzmir 東京\x1b'
    any_store.write(span_request(span(1, attributes={"output_preview": preview}), span(2, attributes={"agent": "q"})))
    index_all(any_store)
    parts = {preview[start : start + size] for start in range(0, len(preview), 2) for size in (1, 3, 7)}

    assert [part for part in parts if part.strip() and listed(any_store, search=part) != [1]] == []
    assert listed(any_store, search=preview) == [1]
    assert listed(any_store, search="funref") == listed(any_store, search="%%") == []


@given(st.text(), st.data())
def test_a_text_has_the_ngrams_of_each_of_its_parts_and_every_term_is_safe_to_quote(text, data):
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    held = terms.ngrams([text])

    for asked in terms.ngrams_within(text[start:end]):
        assert asked in held or (asked.endswith("*") and any(each.startswith(asked[:-1]) for each in held))
    assert not set("".join([*held, *terms.words(text)])) & set(" \0'\"\\*")


def test_pages_of_a_filter_miss_and_repeat_nothing_whatever_is_indexed(any_store, small_parts):
    chance = random.Random(1)
    numbers = chance.sample(range(1, 61), 60)
    for some in (numbers[:20], numbers[20:45]):
        add(any_store, {n: f"fizz{n % 3} buzz" for n in some})
        index_all(any_store)
    add(any_store, {n: f"fizz{n % 3} buzz" for n in numbers[45:]})
    any_store.write(span_request(span(30, 2, start=-5, attributes={"text": "fizz0 buzz"})))  # it moves to the end

    seen, before = [], None
    while page := any_store.find(TraceFilter(search="buzz fizz0", limit=3, before=before), SPELT_OUT):
        seen += [int(found.trace_id, 16) for found in page]
        before = page[-1].started_at, page[-1].trace_id

    assert seen == [*(n for n in range(60, 0, -3) if n != 30), 30]
    origin = datetime.fromtimestamp(EPOCH_NS // SECOND, UTC)
    counts = any_store.count_by_time(TraceFilter(search="fizz0"), SPELT_OUT, origin, timedelta(seconds=30))
    assert counts == {-1: 1, 0: 9, 1: 9, 2: 1}


def test_a_trace_that_a_worker_indexes_during_a_search_is_not_missed(any_store, monkeypatch):
    add(any_store, {1: "needle"})
    newest = any_store.database.search.newest

    def overtaken(*arguments):
        found = newest(*arguments)
        index_all(any_store)
        return found

    monkeypatch.setattr(any_store.database.search, "newest", overtaken)

    assert listed(any_store, search="needle") == [1]


def test_a_trace_that_killed_a_worker_is_not_read_by_a_search_which_says_so(any_store, caplog):
    add(any_store, {1: "needle", 2: "needle"})
    alter(
        any_store, update(tables.traces).where(tables.traces.c.trace_id == (2).to_bytes(16)).values(digest_version=-3)
    )

    assert (listed(any_store, search="needle"), listed(any_store)) == ([1], [2, 1])
    assert f"{hex_id(2)} is not indexed yet" in caplog.text


def test_a_trace_that_is_indexed_again_loses_its_old_words(any_store):
    add(any_store, {1: "before"})
    index_all(any_store)
    any_store.write(span_request(span(1, 2, start=-1, attributes={"text": "after"})))
    index_all(any_store)

    assert (listed(any_store, search="before"), listed(any_store, search="after")) == ([], [1])


def test_words_beyond_what_a_tsvector_holds_are_found(postgres_location):
    words = [f"w{n:030}" for n in range(2 * postgres_search.MAX_VECTOR_BYTES // 20)]
    with open_store(postgres_location) as store:
        add(store, {1: " ".join(words), **dict.fromkeys(range(2, 15), "other")})
        index_all(store)

        assert listed(store, search=" ".join(words[::1000]), limit=1) == [1]
        assert listed(store, search=f"{words[0]} other", limit=1) == []


def test_a_deleted_traces_words_leave_sqlites_files_and_the_others_stay_searchable(tmp_path, small_parts):
    chance, folder = random.Random(0), tmp_path / "store"
    word = {n: "".join(chance.choices("bcdfghjklmnpqrstvwxz", k=24)) for n in range(1, 31)}

    def on_disk():
        data = b"".join(path.read_bytes() for path in folder.iterdir())
        return {n for n, text in word.items() if text[6:].encode() in data}  # FTS5 leaves out a shared beginning

    with open_store(folder / "store.db") as store:
        for n, text in word.items():
            add(store, {n: f"{text} common " + "filler " * 50})
            index_all(store)
        again = Digester(2, describe)
        assert listed(store, again, search="common", limit=4) == [30, 29, 28, 27]  # which leaves dead documents
        assert on_disk() == set(word)
        retention, left = Retention(store, SPELT_OUT), set(word)
        while left:
            going = chance.sample(sorted(left), min(len(left), chance.choice((1, 7))))
            with pytest.MonkeyPatch.context() as patch:  # as if these were killed before they could purge
                patch.setattr(store.database.search, "purge", lambda: False)
                for n in going[1:]:
                    retention.delete(hex_id(n))
            retention.delete(hex_id(going[0]))
            left -= set(going)
            assert on_disk() == left
            assert set(listed(store, search="common", limit=99)) == left
            assert all(listed(store, search=word[n]) == [n] for n in left)
        add(store, {40: "common"})
        index_all(store)
        assert listed(store, search="common") == [40]


def test_two_purges_at_once_delete_a_document_only_once(sqlite_location, monkeypatch):
    with open_store(sqlite_location) as store, open_store(sqlite_location) as other:
        add(store, {1: "gone shared", 2: "kept shared"})
        index_all(store)
        with store.database.writing() as connection:
            store.database.search.remove(connection, [(1).to_bytes(16)])
        write = store.database.write_even_if_full
        monkeypatch.setattr(store.database, "write_even_if_full", lambda work: other.reclaim() or write(work))

        assert [store.database.search.purge() for _ in range(2)] == [True, False]

        assert listed(store, search="shared") == [2]


def test_a_copy_of_a_store_is_searchable(cli, store_location, tmp_path):
    with open_store(tmp_path / "source.db") as source:
        add(source, {1: "needle", 2: "hay"})
        index_all(source)
    cli("db", "backup", tmp_path / "backup.db", "--store", tmp_path / "source.db")
    cli("db", "restore", tmp_path / "source.db", "--store", store_location)

    for location in (tmp_path / "backup.db", store_location):
        with open_store(location) as copy:
            assert listed(copy, search="needle") == [1]


def test_no_filter_makes_sqlite_scan_a_table(sqlite_location):
    statements = []
    with open_store(sqlite_location) as store:
        add(store, {1: "one", 2: "two"})
        index_all(store)
        add(store, {3: "awaits indexing"})
        event.listen(
            store.database._readers, "checkout", lambda connection, *_: connection.set_trace_callback(statements.append)
        )
        for wanted in (
            {},
            {"search": "none"},
            {"service": "none", "reruns": True},
            {"user": "none", "status": "error"},
        ):
            with lock_held(store):
                listed(store, since=datetime(2000, 1, 1), **wanted)
        asked = {each for each in statements if each.startswith("SELECT") and "'main'." not in each}
        with store.database.reading() as connection:
            plans = [row[3] for each in asked for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {each}")]

    scans = {plan.split()[1] for plan in plans if plan.startswith("SCAN") and "VIRTUAL TABLE" not in plan}
    assert len(asked) > 8
    small = {"spanreplay_search_parts", "spanreplay_mask_rules", "spanreplay_mask_keys"}
    assert {name for name in scans if name.startswith("spanreplay")} == small
