"""Content that an instrumentation recorded as Python prints it."""

from dataclasses import dataclass
from enum import Enum

import pytest

from spanreplay.guard.literals import repr_as_json
from tests.support.foreign import Spans, flattened, gaps


class Role(Enum):
    USER = "user"


def test_an_object_is_read_as_its_fields():
    @dataclass
    class Turn:
        role: Role
        parts: list
        function: object

    Turn.__qualname__ = "Turn"
    parts = ['it\'s <b>"bold"</b>\n\\', {"total": -1.5, "paid": True}, None]
    assert repr_as_json(repr(Turn(Role.USER, parts, lambda: 0))) == {"role": "user", "parts": parts, "function": None}


@pytest.mark.parametrize(
    "text",
    ["Turn(text='cut sho", "Turn(text=...)", "open('notes.txt')", "1 + 1", "b'x'", "[" * 5000, "\0", "\\'" * 50_000],
    ids=range(8),
)
def test_anything_else_is_not_read(text):
    assert repr_as_json(text) is None


def test_a_result_that_is_in_no_readable_form_is_a_gap_and_not_an_empty_result():
    spans, question = Spans(), {"role": "user", "content": "Weather?"}
    call = {"tool_call": {"function": {"name": "weather", "arguments": "{}"}}}
    for given, reply in (
        ([question], {"role": "assistant", "tool_calls": [call]}),
        ([question, {"role": "assistant"}, {"role": "tool"}], {"role": "assistant", "content": "Mild."}),
    ):
        messages = {"input_messages": [{"message": turn} for turn in given], "output_messages": [{"message": reply}]}
        spans.add("generate", {"openinference.span.kind": "LLM"} | flattened("llm", messages))
    assert gaps(spans.read())["tool_result"] == "all"
