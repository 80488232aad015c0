import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import luhn

from spanreplay.redaction.detector import DETECTORS, KINDS, detect, possible_kinds
from spanreplay.redaction.rules import MaskRule
from spanreplay.redaction.stand_ins import stand_in
from spanreplay.redaction.texts import TextMasker
from tests.privacy import labelled

KEY = b"k" * 32
FOUND = [
    (text.replace("«", "").replace("»", ""), value)
    for kind, texts in labelled.TRUE.items()
    for text in texts
    if (value := text.partition("«")[2].partition("»")[0]) not in labelled.missed(kind)
]


def masked(text, key=KEY, **rule):
    return TextMasker(key, [MaskRule(name="test", **rule or {"detect": DETECTORS})]).mask(text, math.inf)


@pytest.mark.parametrize(
    ("kind", "found", "mistaken"),
    [("email", 10, 1), ("card", 12, 0), ("phone", 14, 2), ("iban", 7, 0), ("secret", 11, 2), ("name or address", 0, 0)],
)
def test_the_detectors_find_and_mistake_what_the_manual_says(kind, found, mistaken):
    assert len(labelled.TRUE[kind]) - len(labelled.missed(kind)) == found
    assert len(labelled.mistaken(kind)) == mistaken


@pytest.mark.parametrize(("text", "value"), FOUND, ids=range(len(FOUND)))
def test_a_value_has_one_stand_in_however_deeply_it_is_escaped(text, value):
    expected = masked(text)
    assert value not in expected
    assert masked(expected) == expected
    for depth in range(1, 5):
        text = json.dumps({"content": f"\n{text}"}, ensure_ascii=depth % 2).replace("/", "\\/")
        inner = masked(text)
        assert masked(inner) == inner
        for _ in range(depth):
            inner = json.loads(inner)["content"][1:]
        assert inner == expected


@pytest.mark.parametrize("rule", [{"detect": DETECTORS}, {"patterns": (r"(?s)content.{1,99}?role",)}])
def test_a_history_is_masked_alike_whole_and_message_by_message(rule):
    masker, known = TextMasker(KEY, [MaskRule(name="test", **rule)]), {}
    turns = [{"role": "user", "content": text} for text, _ in FOUND] + [{"password": "ends in, {"}, {"call_id": "1"}]
    for length in (2, len(turns)):
        for history in (json.dumps(turns[:length]), json.dumps(turns[:length], separators=(",", ":"))):
            assert masker.mask_repeated(history, math.inf, known) == masker.mask(history, math.inf) != history


def test_an_ascii_character_written_as_a_code_hides_nothing():
    assert possible_kinds(rb"dana\u0040acme.test", KINDS)
    assert json.loads(masked(r'"dana\u0040acme.test"')) == stand_in(KEY, "dana@acme.test")


def test_a_stand_in_keeps_its_kind_and_comes_from_a_reserved_range():
    card, number = masked("4111 1111 1111 1111"), json.loads(masked("[4111111111111111]"))[0]

    assert card.startswith("9000 ")
    assert luhn.is_valid(card.replace(" ", ""))
    assert number == int(card.replace(" ", "")) < 2**53
    assert masked("Dana@Acme.test") == masked("dana@acme.test") != masked("dan@acme.test")
    assert masked("dana@acme.test").endswith("@example.com")
    assert masked("+1 415 555 0132").startswith("+999")
    assert masked("NL91ABNA0417164300").startswith("ZZ")
    assert masked("dana@acme.test", key=b"another") != masked("dana@acme.test")


def test_a_value_has_the_same_stand_in_whichever_rule_finds_it():
    text = '{"user": "dana@acme.test"}'

    assert masked(text) == masked(text, attributes=("user",)) == masked(text, patterns=(r"\w+@[\w.]+",))


def test_ids_times_and_counts_are_left_alone():
    kept = {
        "calls": [{"type": "function", "id": "x1234567"}, {"id": "call_4111111111111111"}],
        "tool_call_id": "x1234567",
        "input_tokens": 1234567,
        "at": "2026-12-25T17:06:17.1234567",
    }

    result = json.loads(masked(json.dumps(kept | {"order": 1234567}), detect=DETECTORS, patterns=(r"\d{7}",)))

    assert result == kept | {"order": int(stand_in(KEY, "1234567"))}


WORDS = st.sampled_from(["Kim", "12", "3.5", "a b", '"', "\\", "\n", "null", ",", ":", "é", "dana@acme.test", "{"])
TEXTS = st.lists(WORDS, max_size=5).map(" ".join)
SCALARS = st.none() | st.booleans() | st.integers(-99, 99_999) | st.sampled_from([0.5, -12.25]) | TEXTS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)


@pytest.mark.parametrize("pattern", [r"\d\d", r"\w+ Kim", r'"\w+": "[^"]*"', r"ul", r"\d, \d", r"\S+", r".+", r"\d\."])
@given(value=VALUES)
def test_json_stays_valid_and_masking_twice_changes_nothing(pattern, value):
    once = masked(json.dumps([value]), detect=DETECTORS, patterns=(pattern,))

    json.loads(once)
    assert masked(once, detect=DETECTORS, patterns=(pattern,)) == once
    assert "acme" not in once


def test_the_hints_rule_out_nothing_that_a_pattern_finds():
    for text, _ in FOUND:
        assert {kind for kind, *_ in detect(text)} <= set(possible_kinds(text.encode(), KINDS)), text


def test_an_address_has_one_stand_in_however_its_accents_are_written():
    composed = "to zo\u00eb.k@m\u00fcller.test"

    assert masked("to zoe\u0308.k@mu\u0308ller.test") == masked(composed) != composed
