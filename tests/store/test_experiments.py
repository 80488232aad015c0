"""What a store keeps of experiments. These also run through a service."""

import pytest

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.store import experiments
from spanreplay.store.experiments import (
    ExperimentEntry,
    ExperimentStart,
    ExperimentUpdate,
    Spending,
    UnknownExperimentError,
)
from tests.support.exports import hex_id, span, span_request


def start(holder="one", **more):
    return ExperimentStart(**{"kind": "change", "definition": {"model": "b", "repeat": 1}, "holder": holder} | more)


def entry(trace, key="item", **more):
    return ExperimentEntry(trace_id=hex_id(trace), key=key, **more)


def test_entries_come_back_in_pages_and_replace_their_like(any_store, monkeypatch):
    monkeypatch.setattr(experiments, "ENTRIES_A_PAGE", 2)
    any_store.write(span_request(span(1), span(2), span(3)))
    kept = any_store.experiments
    kept.begin("move", start())
    kept.begin("größe.2", start())
    first = (entry(2), entry(1, "change/0"), entry(1), entry(99), entry(2, "change/0", facts={"old": True}))
    last = entry(2, "change/0", facts={"steps": [1, 2.5, None]}, quotes={"reason": "a\0é"})

    kept.save("move", ExperimentUpdate(holder="one", entries=first))
    kept.save("move", ExperimentUpdate(holder="one", entries=(last,)))

    assert list(kept.entries("move")) == [entry(1, "change/0"), entry(1), last, entry(2)]  # trace 99 is not stored
    assert list(kept.entries("größe.2")) == []
    assert [each.name for each in kept.find()] == ["größe.2", "move"]
    assert [[each.name for each in kept.find(hex_id(trace))] for trace in (1, 3)] == [["move"], []]


def test_whoever_takes_an_experiment_over_is_the_only_one_to_save(any_store):
    kept, spending = any_store.experiments, Spending(calls=3, spent=0.5)
    kept.begin("move", start())
    kept.begin("move", start("looking", dry_run=True))
    kept.save("move", ExperimentUpdate(holder="one", spending=spending, item_count=7, conclusion="differs"))

    taken = kept.begin("move", start("two"))

    assert (taken.spending, taken.item_count, taken.conclusion) == (spending, 7, None)
    with pytest.raises(SpanreplayError, match="another process has taken it over"):
        kept.save("move", ExperimentUpdate(holder="one", spending=Spending()))
    assert kept.get("move").spending == spending


def test_a_name_is_for_one_definition(any_store):
    kept = any_store.experiments
    kept.begin("move", start())
    kept.begin("other", start(dry_run=True))

    with pytest.raises(UsageError, match="differs in its model"):
        kept.begin("move", start(definition={"model": "c", "repeat": 1}))
    with pytest.raises(UsageError, match="is of another kind"):
        kept.begin("move", start(kind="blame", dry_run=True))
    with pytest.raises(UnknownExperimentError, match="Did you mean move"):
        kept.get("mvoe")
    for name in ("", "a/b", "..", "a\0", "x" * 65):
        with pytest.raises(UsageError, match="An experiment's name has"):
            kept.begin(name, start())
    assert [each.name for each in kept.find()] == ["move"]
