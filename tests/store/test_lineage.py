import pytest

from spanreplay.store import StoreUnavailableError, tables
from tests.support.exports import hex_id, span, span_request
from tests.support.stores import listed, lock_held, rows


def test_reruns_are_children_oldest_first_whenever_they_arrive(any_store):
    any_store.write(span_request(span(2, start=9, rerun_of=1)))
    any_store.write(span_request(span(1), span(4, start=20, rerun_of=2)))
    any_store.write(span_request(span(3, 2, start=6)))
    for _ in range(2):
        any_store.write(span_request(span(3, 1, start=5, rerun_of=1)))

    assert any_store.children(hex_id(1)) == [hex_id(3), hex_id(2)]
    assert any_store.children(hex_id(2)) == [hex_id(4)]
    assert any_store.summary(hex_id(3)).parent_trace_id == hex_id(1)
    assert (listed(any_store, reruns=True), listed(any_store, reruns=False)) == ([4, 2, 3], [1])


def test_a_parent_that_never_came_has_an_edge_but_is_no_trace(any_store):
    any_store.write(span_request(span(2, rerun_of=1)))

    assert [row.trace_id.hex() for row in rows(any_store, tables.reruns)] == [hex_id(1)]
    assert [row.trace_id.hex() for row in rows(any_store, tables.traces)] == [hex_id(2)]


def test_only_the_first_marked_link_to_another_trace_is_lineage(any_store):
    unmarked = span(2)
    unmarked.links.add(trace_id=(1).to_bytes(16), span_id=(1).to_bytes(8))
    any_store.write(span_request(span(1), unmarked, span(3, rerun_of=3), span(4, 1, rerun_of=1)))
    any_store.write(span_request(span(4, 2, rerun_of=2)))

    assert [(row.trace_id.hex(), row.child_trace_id.hex()) for row in rows(any_store, tables.reruns)] == [
        (hex_id(1), hex_id(4))
    ]


def test_a_rerun_waits_for_whoever_holds_its_parent(any_store):
    any_store.write(span_request(span(1)))
    with lock_held(any_store, 1):
        any_store.database.lock_timeout = 0.05
        with pytest.raises(StoreUnavailableError, match="busy"):
            any_store.write(span_request(span(2, rerun_of=1)))

    assert any_store.write(span_request(span(2, rerun_of=1))).stored == 1
    assert any_store.children(hex_id(1)) == [hex_id(2)]
