import pytest
from msgspec.structs import replace

from spanreplay.messages import Media, Message, Opaque, Parameters, Reasoning, Response, Text, ToolCall, Usage
from spanreplay.messages.shapes import SHAPES, ShapeError
from tests.support.sdk_types import request_faults, response_faults
from tests.support.wire_samples import PNG, REQUESTS, SCHEMA, corpus_exchanges

REPLY = Response(
    message=Message.assistant("Zürich ✓", ToolCall("find", '{"a":1}', "c1"), ToolCall("now", "{}", "c2")),
    model="m-2026",
    id="r1",
    finish_reason="tool_call",
    usage=Usage(input_tokens=100, output_tokens=30, cache_read_tokens=60),
)
every_api = pytest.mark.parametrize("api", SHAPES)


@every_api
def test_a_request_is_written_back_as_it_came(api):
    assert request_faults(api, REQUESTS[api]) == []
    assert SHAPES[api].write_request(SHAPES[api].read_request(REQUESTS[api])) == REQUESTS[api]


@every_api
def test_the_sdk_check_fails_on_an_unknown_key_at_any_depth(api):
    body = REQUESTS[api]
    key = next(key for key in ("messages", "input", "contents") if key in body)
    assert request_faults(api, body | {"novel": 1})
    assert request_faults(api, body | {key: [body[key][0] | {"novel": 1}]})


@every_api
def test_every_shape_reads_to_the_normal_form(api):
    request = SHAPES[api].read_request(REQUESTS[api])
    assert (request.system, request.messages[0].role, request.messages[0].text) == ("Be brief.", "user", "Where is it?")
    image = request.messages[0].parts[1]
    assert replace(image, detail=None) == Media("image", "image/png", PNG)
    assert (request.tools[0].name, request.tools[0].parameters) == ("find", SCHEMA)
    assert request.tools[-1].hosted or (api, request.tools[-1].kind) == ("openai_chat", "custom")
    results = [message for message in request.messages if message.tool_results]
    assert {(message.role, len(message.parts)) for message in results} == {("tool", 1)}


def plain(value):
    """A body without what the model never sees: nulls, streaming, and the wrapping of a Responses item."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    unseen = {"stream", "stream_options", "include"}
    if value.get("type") == "function_call":
        unseen |= {"id", "status"}
    if value.get("type") == "message":
        return {"role": value["role"], "content": "".join(part["text"] for part in value["content"])}
    return {key: plain(item) for key, item in value.items() if item is not None and key not in unseen}


def test_the_corpus_makes_the_round_trip():
    exchanges = corpus_exchanges()
    assert len(exchanges) > 250
    for name, api, entry in exchanges:
        shape = SHAPES[api]
        request = shape.read_request(entry["request"])
        written = shape.write_request(request)
        assert shape.read_request(written) == request, name
        assert plain(written) == plain(entry["request"]), name
        assert request_faults(api, written) == [], name
        if entry["status"] == 200:
            response = shape.read_response(entry["response"])
            assert shape.read_response(shape.write_response(response)) == response, name


@every_api
@pytest.mark.parametrize("reason", ["tool_call", "length", "content_filter"])
def test_a_response_makes_the_round_trip(api, reason):
    response = replace(REPLY, finish_reason=reason)
    body = SHAPES[api].write_response(response)
    assert response_faults(api, body) == []
    unnamed = {"model": None, "id": None} if api == "bedrock_converse" else {}
    assert SHAPES[api].read_response(body) == replace(response, **unnamed)


@every_api
def test_a_bare_reply_is_written_as_a_whole_response(api):
    body = SHAPES[api].write_response(
        Response(message=Message.assistant("", ToolCall("now", "{}")), finish_reason="stop")
    )
    assert response_faults(api, body) == []
    read = SHAPES[api].read_response(body)
    assert read.finish_reason == "tool_call"
    assert read.message.tool_calls[0].id or api == "gemini"


@pytest.mark.parametrize(
    ("api", "usage", "wanted"),
    [
        (
            "anthropic_messages",
            {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25, "output_tokens": 9},
            Usage(100, 9, 70, 25),
        ),
        ("bedrock_converse", {"inputTokens": 5, "cacheReadInputTokens": 95, "outputTokens": 9}, Usage(100, 9, 95)),
        (
            "gemini",
            {"promptTokenCount": 100, "candidatesTokenCount": 9, "thoughtsTokenCount": 4},
            Usage(100, 13, 0, 0, 4),
        ),
    ],
)
def test_usage_includes_cached_and_reasoning_tokens(api, usage, wanted):
    assert SHAPES[api].read_usage(usage) == wanted


def test_a_responses_reply_is_one_message():
    request = SHAPES["openai_responses"].read_request(REQUESTS["openai_responses"])
    assert [message.role for message in request.messages] == ["user", "assistant", "user", "assistant", "tool"]
    assert [type(part) for part in request.messages[1].parts] == [Reasoning, Text, Opaque, Text]


def test_leading_system_messages_become_one_prompt():
    messages = [
        {"role": "system", "content": "a"},
        {"role": "system", "content": "b"},
        {"role": "user", "content": "c"},
    ]
    request = SHAPES["openai_chat"].read_request({"messages": messages})
    assert (request.system, request.messages) == ("a\n\nb", (Message.user("c"),))


def test_what_compatible_servers_add_to_a_reply_goes_back():
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    message = {
        "role": "assistant",
        "content": [{"type": "novel", "x": 1}],
        "reasoning_content": "hm",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}],
        "tool_calls": [call | {"extra_content": {"google": {"thought_signature": "s"}}}],
    }
    chat = SHAPES["openai_chat"]
    assert chat.write_request(chat.read_request({"messages": [message]})) == {"messages": [message]}


def test_a_refusal_is_read_as_one():
    body = {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}
    response = SHAPES["openai_chat"].read_response(body)
    assert (response.message.text, response.finish_reason) == ("No.", "refusal")


def test_a_prompt_that_gemini_blocked_is_an_empty_filtered_reply():
    response = SHAPES["gemini"].read_response({"promptFeedback": {"blockReason": "SAFETY"}})
    assert (response.message, response.finish_reason) == (Message("assistant"), "content_filter")


def test_unknown_settings_are_not_passed_on():
    body = {"messages": [], "base_url": "http://elsewhere.invalid", "n": 50, "temperature": "NOT_GIVEN", "seed": "7"}
    request = SHAPES["openai_chat"].read_request(body)
    assert request.parameters == Parameters(seed=7)
    assert SHAPES["openai_chat"].write_request(request) == {"messages": [], "seed": 7}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([], "a request should be an object"),
        ({}, "messages should be a list, but is missing"),
        ({"messages": [{"content": "42"}]}, "role should be text"),
        ({"messages": [{"role": "robot"}]}, "unknown role 'robot'"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": 3}}]}]}, "name should be text"),
    ],
)
def test_a_malformed_request_says_what_is_wrong(body, words):
    with pytest.raises(ShapeError, match=words):
        SHAPES["openai_chat"].read_request(body)
