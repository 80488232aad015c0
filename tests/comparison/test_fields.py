import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanreplay.errors import UsageError
from spanreplay.messages import ToolCall
from spanreplay.messages.jsontext import same_text
from spanreplay.replay.comparison import Ignore, compare, json_changes, nearest
from spanreplay.replay.comparison.sequences import word_diff
from tests.support.recordings import asks, call, run, says


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ({"id": 1, "amount": 129.5}, {"amount": 64.75, "id": 1}, ["amount 129.5 → 64.75"]),
        ({"a": {"b": [{"c": 1}]}}, {"a": {"b": [{"c": 2}]}}, ["a.b[0].c 1 → 2"]),
        ({"a": None}, {"b": "x"}, ["a null → (absent)", 'b (absent) → "x"']),
        ([1, 2, 3], [0, 1, 2, 3], ["[0] (absent) → 0"]),
        ({"a.b": 1}, {"a.b": True}, ['["a.b"] 1 → true']),
    ],
)
def test_changes_are_named_by_path(left, right, expected):
    assert list(map(str, json_changes(json.dumps(left), json.dumps(right)))) == expected


def test_text_changes_as_a_whole():
    assert list(map(str, json_changes("pending", "done"))) == ['"pending" → "done"']


@pytest.mark.parametrize(
    ("pattern", "same"),
    [
        ("at", True),
        ("items", True),
        ("items.meta.at", True),
        ("items[1].meta.at", True),
        ("$.items[*].*.at", True),
        ("items.1", True),
        ("lookup:at", True),
        ("lookup:items.meta", True),
        ("lookup:*", True),
        ("items[0].meta.at", False),
        ("meta.at", False),
        ("$.at", False),
        ("refund:at", False),
        ("a", False),
    ],
)
def test_patterns(pattern, same):
    left, right = (json.dumps({"items": [{"id": 1}, {"meta": {"at": at}}]}) for at in (1, 2))
    assert Ignore([pattern]).same("lookup", left, right) is same


def test_keys_may_hold_dots_and_colons_or_be_absent():
    assert Ignore(["http.date", "dc:date"]).same(None, '{"x": {"http.date": 1, "dc:date": 1}}', '{"x": {}}')


def test_only_a_named_tools_plain_text_can_be_ignored():
    ignore = Ignore(["now:*", "time"])
    assert ignore.same("now", "10:00", "10:01")
    assert not ignore.same("other", "10:00", "10:01")
    assert not ignore.same(None, "10:00", "10:01")


@pytest.mark.parametrize("pattern", ["", "*", "*.*", "a..b", "tool:", ":key"])
def test_refused_patterns(pattern):
    with pytest.raises(UsageError, match="gnor"):
        Ignore([pattern])


def test_ignore_covers_arguments_results_and_answers_and_nothing_else():
    def stamped(at, amount=1):
        return run(asks(call("pay", at=at, amount=amount, result={"at": at})), says({"at": at}))

    assert compare(stamped(1), stamped(2)).verdict == "diverged"
    assert compare(stamped(1), stamped(2), ignore=["at"]).verdict == "identical"
    assert compare(stamped(1), stamped(2), ignore=["pay:at"]).verdict == "answer_changed"
    (change,) = compare(stamped(1), stamped(2, amount=5), ignore="at").calls
    assert list(map(str, change.fields)) == ["amount 1 → 5"]


def test_the_nearest_call_is_of_the_same_tool_with_the_fewest_changes():
    recorded = [ToolCall("g", '{"a": 1, "b": 2}'), ToolCall("f", '{"a": 0, "b": 0}'), ToolCall("f", '{"a": 1, "b": 0}')]
    found, changes = nearest(ToolCall("f", '{"a": 1, "b": 2}'), recorded)
    assert (found, list(map(str, changes))) == (recorded[2], ["b 0 → 2"])
    assert nearest(ToolCall("h", "{}"), recorded) is None


VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.0, "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@given(VALUES, VALUES)
def test_there_are_changes_exactly_when_the_json_differs(left, right):
    texts = json.dumps([left]), json.dumps([right], indent=1)
    assert Ignore().same(None, *texts) == same_text(*texts) == (not json_changes(*texts))


def sides(diff):
    return tuple("".join(words.text for words in diff if words.change != other) for other in ("added", "removed"))


def test_a_word_diff_keeps_numbers_and_phrases_whole():
    assert word_diff("I sent 129.50 by bank card.", "I sent 64.75 by paper cheque.") == (
        ("same", "I sent "),
        ("removed", "129.50"),
        ("added", "64.75"),
        ("same", " by "),
        ("removed", "bank card"),
        ("added", "paper cheque"),
        ("same", "."),
    )
    assert word_diff("東京は晴れ", "東京は雨")[0] == ("same", "東京は")


@given(st.text("ab .\n東", max_size=20), st.text("ab .\n東", max_size=20))
def test_a_word_diff_holds_both_texts(before, after):
    assert sides(word_diff(before, after)) == (before, after)


def test_long_texts_are_diffed_in_parts():
    words = [f"w{number}" for number in random.Random(1).choices(range(500), k=20_000)]
    before, after = " ".join(["old", *words]), " ".join(["new", *words[:9000], *words[9001:]])
    diff = word_diff(before, after)
    assert sides(diff) == (before, after)
    assert sum(len(words.text) for words in diff if words.change != "same") < 100
