"""Whatever a reader is given, it raises `ShapeError` or gives a well-typed value that every writer takes."""

import copy
import random

import msgspec
import pytest

from spanreplay.messages import Message, OutputFormat, Parameters, Request, Response, ToolDefinition, Usage
from spanreplay.messages.shapes import SHAPES, ShapeError, detect, genai
from spanreplay.messages.shapes.streams import stream_of
from tests.support.wire_samples import REQUESTS

ODD = [None, True, 0, -1, 1.5, float("nan"), 10**400, "", "x", "[", "\ud83e", b"\xff", [], [[]], [None], {}, {"a": {}}]
FRAGMENT_READERS = {
    detect.read_messages: tuple[Message, ...],
    detect.read_reply: Message,
    detect.read_tools: tuple[ToolDefinition, ...],
    detect.read_parameters: Parameters,
    detect.read_output_format: OutputFormat | None,
    detect.read_usage: Usage | None,
    detect.api_of: str | None,
    genai.read_messages: tuple[Message, ...],
    genai.read_system: str | None,
}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(body, chance):
    body = copy.deepcopy(body)
    spots = list(places(body))
    for holder, key in chance.sample(spots, 2):
        other, other_key = chance.choice(spots)
        holder[key] = copy.deepcopy(chance.choice(ODD) if chance.random() < 0.7 else other[other_key])
    return body


def attempt(read, kind, value):
    try:
        result = read(value)
    except ShapeError:
        return None
    msgspec.convert(msgspec.to_builtins(result, builtin_types=(bytes,)), kind)
    return result


@pytest.mark.parametrize("api", SHAPES)
def test_damaged_bodies(api):
    chance, shape = random.Random(api), SHAPES[api]
    whole = shape.read_request(REQUESTS[api])
    reply = shape.write_response(Response(message=whole.messages[1], usage=Usage(1, 2)))
    traced = {"messages": genai.write_messages(whole.messages), "tools": genai.write_tools(whole.tools)}
    outcomes = set()
    for _ in range(150):
        asked, answered = damaged(REQUESTS[api], chance), damaged(reply, chance)
        for reader in (shape, detect):
            request = attempt(reader.read_request, Request, asked)
            response = attempt(reader.read_response, Response, answered)
            outcomes |= {type(request), type(response)}
            assert request is None or shape.write_request(request)
            assert response is None or shape.write_response(response)
            if response:
                assert list(stream_of(api, shape.write_response(response), {}))
        for body in (asked, answered, damaged(traced, chance)):
            holder, key = chance.choice(list(places(body)))
            for fragment in (holder[key], chance.choice(list(body.values()))):
                for read, kind in FRAGMENT_READERS.items():
                    attempt(read, kind, fragment)
    assert outcomes == {Request, Response, type(None)}


def test_arguments_nested_without_end():
    arguments = {}
    for _ in range(100_000):
        arguments = {"a": arguments}
    with pytest.raises(ShapeError, match="cannot be written as JSON"):
        detect.read_reply([{"type": "tool_use", "name": "f", "input": arguments}])
