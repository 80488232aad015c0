import pytest
from msgspec.structs import replace

from spanreplay.messages import (
    Media,
    Message,
    OutputFormat,
    Parameters,
    Reasoning,
    Request,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from spanreplay.messages.matching import request_difference


def asking(*, ids="ab", first='{"n": 1, "on": true}', results=("one", '{"x": [2]}'), order=(0, 1), thought=()):
    calls = (ToolCall("f", first, ids[0]), ToolCall("g", "{}", ids[1]))
    answers = (Message.tool(ToolResult(results[place], ids[place])) for place in order)
    messages = (Message.user("Go."), Message("assistant", (*thought, *calls)), *answers)
    return Request(model="m", system="Be kind.", messages=messages, tools=(ToolDefinition("f"), ToolDefinition("g")))


RECORDED = asking()


def with_schema(schema):
    return replace(RECORDED, tools=(ToolDefinition("f", parameters=schema), RECORDED.tools[1]))


@pytest.mark.parametrize(
    "request_",
    [
        asking(ids="xy"),
        asking(order=(1, 0)),
        asking(first='{"on":true,"n":1.0}', results=("one", '{"x":[2]}')),
        asking(thought=(Reasoning("Hm."),)),
        replace(RECORDED, tools=RECORDED.tools[::-1]),
        with_schema({"type": "object", "properties": {}}),
    ],
)
def test_what_does_not_count(request_):
    assert request_difference(RECORDED, request_) is None


@pytest.mark.parametrize(
    ("request_", "field", "fact"),
    [
        (replace(RECORDED, model="n"), "model", "model"),
        (replace(RECORDED, system=None), "system prompt", "system"),
        (asking(first='{"n": 1, "on": 1}'), "messages[1].arguments of f", "messages"),
        (asking(results=('{"x": [2]}', "one")), "messages[2].result", "messages"),
        (asking(order=(0,)), "number of messages", "messages"),
        (
            replace(RECORDED, messages=(Message("user", (*Message.user("Go.").parts, Media("image", uri="u"))),)),
            "messages[0].media",
            "messages",
        ),
        (replace(RECORDED, tools=RECORDED.tools[:1]), "tools", "tools"),
        (replace(RECORDED, tools=(ToolDefinition("f", "New."), RECORDED.tools[1])), "description of f", "tools"),
        (with_schema({"type": "object", "properties": {"n": {}}}), "parameters of f", "tools"),
        (replace(RECORDED, output_format=OutputFormat()), "output schema", "output_format"),
        (replace(RECORDED, parameters=Parameters(seed=0)), "seed", "parameters"),
    ],
)
def test_the_field_that_differs_is_named_unless_its_fact_is_skipped(request_, field, fact):
    assert request_difference(RECORDED, request_).field == field
    assert request_difference(RECORDED, request_, skip=[fact]) is None


def test_a_long_text_is_shown_around_its_difference():
    one, other = (replace(RECORDED, system="a" * 5000 + word + "z" * 5000) for word in ("yes", "no"))
    shown = str(request_difference(one, other))
    assert ("ayesz" in shown, "anoz" in shown, len(shown) < 400) == (True, True, True)
