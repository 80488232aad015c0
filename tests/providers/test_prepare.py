import itertools

import pytest
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import (
    Media,
    Message,
    Opaque,
    OutputFormat,
    Parameters,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from spanreplay.messages.shapes import SHAPES
from spanreplay.providers import choose_provider
from tests.support.sdk_types import request_faults
from tests.support.wire_samples import REQUESTS, SCHEMA, SIGNATURE, corpus_exchanges

TARGETS = {
    "openai_chat": ("openai-chat", "gpt-4o"),
    "openai_responses": ("openai-responses", "gpt-5.5"),
    "anthropic_messages": ("anthropic", "claude-sonnet-4-6"),
    "gemini": ("gemini", "gemini-3-pro"),
    "bedrock_converse": ("bedrock", "us.anthropic.claude-sonnet-4-5-v1:0"),
}
CHAT, RESPONSES, MESSAGES, GEMINI, BEDROCK = TARGETS
ASK = Message.user("hi")
every_api = pytest.mark.parametrize("api", TARGETS)


def prepare(api, request, *, recorded=None, deterministic=False):
    name, model = TARGETS[api]
    provider = choose_provider(
        provider=None,
        api=recorded or api,
        host=None,
        model=None,
        asked_provider=name,
        base_url="http://127.0.0.1:9",
        api_key="k",
    )
    return provider.prepare(replace(request, model=request.model or model), deterministic=deterministic)


def conversation(*messages, **more):
    return Request(messages=(ASK, *messages), parameters=Parameters(max_tokens=9), **more)


def calling(*ids):
    return Message.assistant("", *(ToolCall("find", "{}", call_id) for call_id in ids))


def result(call_id, content="ok"):
    return Message.tool(ToolResult(content, call_id))


def ids(request):
    calls = [call.id for message in request.messages for call in message.tool_calls]
    return calls, [answer.call_id for message in request.messages for answer in message.tool_results]


def test_what_the_corpus_sent_is_left_as_it_is():
    for name, api, entry in corpus_exchanges():
        request = SHAPES[api].read_request(entry["request"])
        assert prepare(api, request) == (request, ()), name


@every_api
def test_a_full_request_is_left_as_it_is_for_its_own_api(api):
    request = replace(SHAPES[api].read_request(REQUESTS[api]), model=TARGETS[api][1])
    assert prepare(api, request) == (request, ())


@pytest.mark.parametrize(("recorded", "api"), list(itertools.permutations(TARGETS, 2)))
def test_any_request_can_move_to_any_api(recorded, api):
    request = replace(SHAPES[recorded].read_request(REQUESTS[recorded]), model=None)
    prepared, notes = prepare(api, request, recorded=recorded, deterministic=True)
    body = SHAPES[api].write_request(prepared)
    assert request_faults(api, body) == []
    assert prepare(api, prepared, recorded=recorded)[0] == prepared
    sent = SHAPES[api].read_request(body)
    assert sent.parameters == prepared.parameters  # the writer drops nothing that was not reported
    assert [type(p) for m in sent.messages for p in m.parts] == [type(p) for m in prepared.messages for p in m.parts]
    assert (sent.system, sent.tools[0].parameters) == ("Be brief.", SCHEMA)
    assert not any(isinstance(part, Reasoning | Opaque) for message in sent.messages for part in message.parts)
    assert not any(tool.hosted for tool in sent.tools)
    assert SIGNATURE not in str(body)
    last = request.tools[-1]
    assert any(last.name in note for note in notes) or (api == RESPONSES and sent.tools[-1] == last)
    calls, results = ids(sent)
    assert sorted(map(str, calls)) == sorted(map(str, results))


@pytest.mark.parametrize(
    ("api", "model", "settings", "temperature", "seed"),
    [
        (CHAT, "gpt-4o-mini-2024-07-18", {}, 0, 42),
        (CHAT, "llama3:8b", {}, 0, 42),
        (CHAT, "o3-mini", {}, None, 42),
        (CHAT, "openai/gpt-5-mini", {}, None, 42),
        (CHAT, "gpt-5-2025-08-07", {}, None, 42),
        (CHAT, "gpt-5-chat-latest", {}, 0, 42),
        (CHAT, "gpt-5.2-chat-latest", {}, None, 42),
        (RESPONSES, "gpt-5.1-codex", {}, None, None),
        (RESPONSES, "gpt-5.2-pro", {}, None, None),
        (RESPONSES, "gpt-5.4", {}, 0, None),
        (RESPONSES, "gpt-5.4", {"reasoning_effort": "low"}, None, None),
        (RESPONSES, "gpt-5.5", {}, None, None),
        (RESPONSES, "gpt-5.6", {"reasoning_effort": "none"}, 0, None),
        (MESSAGES, "claude-haiku-4-5", {}, 0, None),
        (MESSAGES, "claude-haiku-4-5", {"thinking_budget": 1024}, None, None),
        (MESSAGES, "claude-haiku-4-5", {"thinking_budget": 0}, 0, None),
        (MESSAGES, "claude-opus-4-7", {}, None, None),
        (MESSAGES, "claude-fable-5", {}, None, None),
        (BEDROCK, "eu.anthropic.claude-opus-4-8-v1:0", {}, None, None),
        (GEMINI, "gemini-2.5-flash", {}, 0, 42),
    ],
)
def test_deterministic_settings_are_sent_where_taken_and_reported_where_not(api, model, settings, temperature, seed):
    request = Request(model=model, messages=(ASK,), parameters=Parameters(temperature=0.7, max_tokens=2000, **settings))
    prepared, notes = prepare(api, request, deterministic=True)
    assert (prepared.parameters.temperature, prepared.parameters.seed) == (temperature, seed)
    left_out = {name for name, value in (("temperature", temperature), ("seed", seed)) if value is None}
    assert {note.partition(" was left out: ")[0] for note in notes} == left_out


def test_older_claude_gets_no_top_p_beside_temperature_zero():
    request = Request(messages=(ASK,), parameters=Parameters(top_p=0.9, max_tokens=9))
    assert prepare(MESSAGES, request, deterministic=True)[0].parameters == Parameters(temperature=0, max_tokens=9)


@pytest.mark.parametrize(("budget", "cap"), [(None, 4096), (8000, 12096)])
def test_anthropic_gets_the_cap_that_it_requires(budget, cap):
    prepared, notes = prepare(MESSAGES, Request(messages=(ASK,), parameters=Parameters(thinking_budget=budget)))
    assert (prepared.parameters.max_tokens, notes) == (
        cap,
        (f"max_tokens was set to {cap}: Anthropic Messages requires it.",),
    )


def test_thinking_whose_signature_the_trace_lost_is_left_out_with_its_budget():
    reply = Message("assistant", (Reasoning("hm"), ToolCall("find", "{}", "c")))
    request = Request(messages=(ASK, reply, result("c")), parameters=Parameters(max_tokens=2000, thinking_budget=1024))
    prepared, notes = prepare(MESSAGES, request)
    assert (prepared.messages[1], prepared.parameters.thinking_budget, len(notes)) == (calling("c"), None, 2)


def test_after_a_move_the_new_models_own_reasoning_is_kept():
    theirs, ours = Reasoning("old", "gemini's"), Reasoning("new", "claude's", api=MESSAGES)
    request = conversation(Message("assistant", (theirs, Text("a"))), ASK, Message("assistant", (ours, Text("b"))), ASK)
    prepared, _ = prepare(MESSAGES, request, recorded=GEMINI)
    assert (prepared.messages[1].parts, prepared.messages[3].parts) == ((Text("a"),), (ours, Text("b")))


def test_gemini_3_gets_a_stand_in_signature_on_the_first_call_of_each_step_of_this_turn():
    request = conversation(calling("a"), result("a"), ASK, calling("b", "c"), result("b"), result("c"))

    def signatures(model):
        prepared, _ = prepare(GEMINI, replace(request, model=model), recorded=CHAT)
        return [call.signature for message in prepared.messages for call in message.tool_calls]

    assert signatures("gemini-3-pro") == [None, "skip_thought_signature_validator", None]
    assert signatures("gemini-2.5-pro") == [None, None, None]


@pytest.mark.parametrize(
    ("api", "call_id"), [(MESSAGES, "functions.find:0"), (CHAT, "x" * 41), (RESPONSES, None), (BEDROCK, "a b")]
)
def test_an_id_that_the_target_refuses_is_replaced_on_both_sides(api, call_id):
    request = conversation(calling(call_id), result(call_id), tools=(ToolDefinition("find", strict=False),))
    prepared, (note,) = prepare(api, request)
    calls, results = ids(prepared)
    assert calls == results != [call_id]
    assert "Call ids" in note
    assert (
        ids(prepare(api, replace(request, messages=(*request.messages, calling("d"), result("d"))))[0])[0][0]
        == calls[0]
    )


def test_an_id_used_in_every_step_is_made_unique_only_where_that_is_required():
    request = conversation(calling("call_0"), result("call_0"), calling("call_0"), result("call_0"))
    calls, results = ids(prepare(MESSAGES, request, recorded=CHAT)[0])
    assert (calls, len(set(calls))) == (results, 2)
    assert prepare(CHAT, request)[1] == ()


@every_api
def test_a_call_without_its_result_is_refused_by_name(api):
    with pytest.raises(UsageError, match=r"call 'find' \(id 'b'\) has no result"):
        prepare(api, conversation(calling("a", "b"), result("a")))


@pytest.mark.parametrize("stray", ["b", "a"])
def test_a_result_without_its_call_is_refused_by_name(stray):
    with pytest.raises(UsageError, match=rf"result \(id '{stray}'\) answers no tool call"):
        prepare(CHAT, conversation(calling("a"), result("a"), result(stray)))


def test_a_result_without_an_id_is_paired_only_when_one_call_fits():
    prepared, _ = prepare(CHAT, conversation(calling("a", "b"), result("b"), result(None)))
    assert ids(prepared) == (["a", "b"], ["b", "a"])
    assert ids(prepare(CHAT, conversation(calling("a", "b"), result(None), result("a")))[0])[1] == ["b", "a"]
    with pytest.raises(UsageError, match="has no call id and fits 2 calls"):
        prepare(CHAT, conversation(calling("a", "b"), result(None), result(None)))


def test_results_are_moved_up_to_their_calls():
    prepared, (note,) = prepare(MESSAGES, conversation(calling("a"), Message.user("hurry"), result("a")))
    assert prepared.messages[1:] == (calling("a"), result("a"), Message.user("hurry"))
    assert "moved up" in note


def test_a_tool_choice_must_fit_the_tools():
    prepared, notes = prepare(CHAT, Request(parameters=Parameters(tool_choice="auto", parallel_tool_calls=True)))
    assert (prepared.parameters, len(notes)) == (Parameters(), 2)
    with pytest.raises(UsageError, match="tool_choice names 'gone'"):
        prepare(CHAT, Request(tools=(ToolDefinition("find"),), parameters=Parameters(tool_choice="gone")))


def test_what_an_api_cannot_carry_is_reported():
    heard = Message("user", (Text("listen"), Media("audio", "audio/wav", "AA=="), Media("image", file_id="file-1")))
    prepared, notes = prepare(MESSAGES, conversation(heard, output_format=OutputFormat()), recorded=CHAT)
    assert (prepared.messages[1], prepared.output_format) == (Message.user("listen"), None)
    assert [note.partition(" was left out")[0] for note in notes] == [
        "An attachment (audio)",
        "An attachment (image)",
        "The demand for JSON",
    ]


def test_a_providers_prefix_is_not_part_of_the_model():
    assert prepare(CHAT, Request(model="ollama:llama3:8b"))[0].model == "llama3:8b"
    assert prepare(CHAT, Request(model="ft:gpt-4o:acme::1"))[0].model == "ft:gpt-4o:acme::1"
