"""The parser of Python reprs that the guard, the readers and the engine share."""

import pytest

from spanreplay.guard.literals import parse, repr_as_json


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{'a': (1, -2.5), 7: None}", {"a": [1, -2.5], "7": None}),
        ("Message(role=<Role.USER: 'user'>, meta=Meta())", {"role": "user", "meta": {}}),
        ("[<Level.HIGH: 3>, <Kind.NOTE: 'two words'>]", [3, "two words"]),
        ("{'text': '<b>: it\\'s</b>'}", {"text": "<b>: it's</b>"}),
        ("id=7 note='a b=c'", {"id": 7, "note": "a b=c"}),
        ("[datetime.date(2026, 3, 1), Decimal('2.50'), {2, 1}, set()]", ["2026-03-01", "2.50", [1, 2], []]),
    ],
)
def test_a_repr_as_json(text, value):
    assert repr_as_json(text) == value


@pytest.mark.parametrize("text", ["Hello there", "[1, ...]", "f(1)", "{'cut': 'sho", "[" * 5000, 7])
def test_anything_else_is_no_value(text):
    assert repr_as_json(text, otherwise="no value") == "no value"


def test_an_object_is_skipped_in_a_trace_but_never_served_as_none():
    text = "{'client': <httpx.Client object at 0x7f>, 'n': 1}"
    assert repr_as_json(text) == {"client": None, "n": 1}
    assert parse(text, "no value") == "no value"
