from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from spanreplay.errors import UsageError
from spanreplay.store import Digest, tables
from spanreplay.store.interface import Digester, IndexEntry, TraceFilter
from tests.support.exports import EPOCH_NS, SECOND, hex_id, log_record, log_request, span, span_request
from tests.support.stores import NOW, SPELT_OUT, alter, describe, listed, lock_held


def watched(version=1):
    seen = []
    return Digester(version, lambda trace: seen.append(int(trace.trace_id, 16)) or describe(trace)), seen


def test_filters_give_the_same_traces_on_new_digests_and_on_stored_ones(any_store):
    any_store.write(span_request(span(1, start=1, attributes={"agent": "Support", "input_preview": "Große STRASSE"})))
    any_store.write(span_request(span(2, start=2, attributes={"agent": "billing", "failed": True}), service="bank"))
    any_store.write(span_request(span(3, start=3, attributes={"agent": "billing", "output_preview": "100% a\0b"})))
    cases = [
        ({}, [3, 2, 1]),
        ({"limit": 0}, []),
        ({"limit": 10**30}, [3, 2, 1]),
        ({"agent": "billing"}, [3, 2]),
        ({"agent": "billing", "status": "ok"}, [3]),
        ({"agent": "\ud83e\0"}, []),
        ({"status": "error", "limit": 1}, [2]),
        ({"service": "shop"}, [3, 1]),
        ({"since": datetime.fromtimestamp(EPOCH_NS // SECOND + 2, UTC)}, [3, 2]),
        ({"since": datetime.fromtimestamp(EPOCH_NS // SECOND + 3)}, [3]),
        ({"search": "GROSSE straße", "limit": 1}, [1]),
        ({"search": "support"}, [1]),
        ({"search": "%"}, [3]),
        ({"search": "_"}, []),
        ({"search": "A\0"}, [3]),
    ]
    for version, (wanted, expected) in enumerate(cases, 1):
        digester = Digester(version, describe)
        assert listed(any_store, digester, **wanted) == expected, wanted
        assert listed(any_store, digester, **wanted) == expected, wanted


def test_pages_miss_and_repeat_nothing_when_traces_start_within_a_microsecond(any_store):
    spans = [span(trace, start=trace // 10) for trace in range(1, 26)]
    for offset, each in enumerate(reversed(spans)):
        each.start_time_unix_nano += offset
    any_store.write(span_request(*spans))

    seen, before = [], None
    while page := any_store.find(TraceFilter(limit=4, before=before), SPELT_OUT):
        seen += [int(found.trace_id, 16) for found in page]
        before = page[-1].started_at, page[-1].trace_id
    assert seen == list(range(25, 0, -1))
    with pytest.raises(UsageError, match="whole trace id"):
        listed(any_store, before=(datetime.now(UTC), "zz"))


def test_a_list_digests_only_what_it_passes_and_only_once(any_store):
    any_store.write(span_request(*(span(n, start=n, attributes={"failed": n == 20}) for n in range(1, 251))))
    digester, seen = watched()

    assert listed(any_store, digester, limit=2) == seen == [250, 249]
    for _ in range(2):
        assert listed(any_store, digester, status="error", limit=1) == [20]
        assert seen == list(range(250, 19, -1))


def test_a_digest_goes_stale_with_new_content_or_another_digester(any_store):
    any_store.write(span_request(span(1)))
    digester, seen = watched()
    assert any_store.summary(hex_id(1)).digest is None

    for steps, request in (
        (1, span_request(span(1))),
        (2, span_request(span(1, 2))),
        (3, log_request(log_record(1, ""))),
    ):
        any_store.write(request)
        assert any_store.summary(hex_id(1)).digest is None
        assert any_store.find(TraceFilter(), digester)[0].digest == Digest(step_count=steps)
        any_store.write(request)
        assert any_store.summary(hex_id(1)).digest == Digest(step_count=steps)
    assert len(seen) == 3
    for version in (3, 2):
        digester, seen = watched(version)
        assert [any_store.digest_quiet(digester, quiet=NOW) for _ in range(2)] == [1, 0]


def test_a_digest_overtaken_by_a_span_is_not_kept(any_store):
    any_store.write(span_request(span(1)))

    def overtaken(trace):
        any_store.write(span_request(span(1, 2)))
        return describe(trace)

    any_store.digest_quiet(Digester(1, overtaken), quiet=NOW)

    assert any_store.summary(hex_id(1)).digest is None
    assert any_store.find(TraceFilter(), SPELT_OUT)[0].digest.step_count == 2


def test_the_background_job_takes_quiet_traces_a_batch_at_a_time(any_store):
    any_store.write(span_request(*(span(trace) for trace in range(1, 6))))

    assert any_store.digest_quiet(SPELT_OUT, quiet=timedelta(hours=1)) == 0
    assert [any_store.digest_quiet(SPELT_OUT, quiet=NOW, limit=2) for _ in range(4)] == [2, 2, 1, 0]
    assert all(any_store.summary(hex_id(trace)).digest for trace in range(1, 6))


def test_an_unreadable_trace_is_listed_without_a_digest_and_not_tried_for_ever(any_store, caplog):
    any_store.write(span_request(span(1), span(2, attributes={"secret": 1}), span(3)))
    alter(any_store, update(tables.chunks).where(tables.chunks.c.trace_id == (3).to_bytes(16)).values(data=b"junk"))

    assert [found.digest for found in any_store.find(TraceFilter(), SPELT_OUT)] == [None, None, Digest(step_count=1)]
    assert listed(any_store, status="ok") == [1]
    assert any_store.digest_quiet(SPELT_OUT, quiet=NOW) == 0
    assert f"{hex_id(2)} could not be summarised" in caplog.text
    assert f"{hex_id(3)} is damaged" in caplog.text
    assert "secret" not in caplog.text


def test_any_digest_can_be_stored(any_store):
    any_store.write(span_request(span(1)))
    odd = Digest(agent="a\0", model="\ud83e", input_tokens=2**70, cost=float("nan"), input_preview="\0\ud83e")

    [found] = any_store.find(TraceFilter(agent="a\0"), Digester(1, lambda _: IndexEntry(odd)))

    assert found == any_store.summary(hex_id(1))
    assert found.digest == Digest(agent="a\ufffd", model="\\ud83e", input_tokens=2**63 - 1, input_preview="\0\\ud83e")


def test_reading_and_listing_work_while_a_writer_holds_the_lock(any_store):
    any_store.write(span_request(span(1, attributes={"agent": "a"})))

    with lock_held(any_store, 1):
        assert listed(any_store, agent="a") == [1]
        assert len(any_store.load(hex_id(1)).spans) == any_store.summary(hex_id(1)).span_count == 1
