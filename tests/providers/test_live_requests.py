"""Live replays of traces that the official SDKs wrote, against a stand-in with the real services' refusals."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from spanreplay.errors import NotReplayableError, UsageError
from spanreplay.messages import (
    Media,
    Message,
    Opaque,
    Parameters,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from spanreplay.messages.shapes import SHAPES
from spanreplay.providers import ProviderError, choose_provider
from spanreplay.recording.read import read_trace
from tests.providers import sdk_runs
from tests.providers.sdk_runs import ASK, ORDER, REPLIES, SCHEMA, sdk_replay, sdk_trace
from tests.support.stand_in import Answer
from tests.support.strict_provider import chat_reply, claude_reply, converse_reply, responses_reply

BLOCKED = ("responses_conversation", "responses_stored_prompt", "gemini_cached", "bedrock_openllmetry")
NOT_SENT = "These recorded settings were not sent: {}."


def rerun_unchanged(strict, run):
    strict.answers = list(REPLIES[run])
    return sdk_replay(run).rerun(mode="live")


def send(api, request, *, recorded=None, **options):
    """Return the notes on a request that the stand-in took."""
    provider = choose_provider(
        provider=None, api=recorded or api, host=None, model=None, asked_provider=PROVIDERS[api], **options
    )
    prepared, notes = provider.prepare(request)
    return (*notes, *asyncio.run(provider.complete(prepared)).notes)


PROVIDERS = {
    "openai_chat": "openai-chat",
    "openai_responses": "openai-responses",
    "anthropic_messages": "anthropic",
    "bedrock_converse": "bedrock",
}


def resend(api, body, model=None):
    return send(api, replace(SHAPES[api].read_request(body), model=model or body["model"]))


def blocks(body, kind):
    listed = (message["content"] for message in body["messages"] if isinstance(message["content"], list))
    return [block for content in listed for block in content if block.get("type") == kind]


def with_attributes(run, change):
    """The recording of a run whose model spans' text attributes were changed, as a dict, in place."""
    trace = sdk_trace(run)
    for span in (span for resource in trace.span_data.resource_spans for s in resource.scope_spans for span in s.spans):
        texts = {pair.key: pair.value.string_value for pair in span.attributes if pair.value.string_value}
        if texts:
            change(texts)
            del span.attributes[:]
            for key, value in texts.items():
                span.attributes.add(key=key).value.string_value = value
    return read_trace(type(trace)(trace.trace_id, trace.span_data))


@pytest.mark.parametrize("run", [run for run in REPLIES if run not in BLOCKED])
def test_an_unchanged_live_replay_is_taken_and_identical(strict, run):
    assert sdk_replay(run).rerun().verdict == "identical"
    assert (rerun_unchanged(strict, run).verdict, strict.refusals) == ("identical", [])
    assert len(strict.seen) == len(REPLIES[run])


@pytest.mark.parametrize(
    "change",
    [
        lambda fork: fork.modify_prompt("No refunds."),
        lambda fork: fork.without_tools("refund"),
        lambda fork: fork,  # a control
    ],
)
def test_a_fork_goes_on_without_thinking_that_is_bound_to_the_recorded_conversation(strict, change):
    strict.answers = [claude_reply(("t9", "lookup", ORDER), thinks=True), claude_reply("No.")]
    result = change(sdk_replay("claude_thinking").fork_at(3)).rerun(on_miss="error")
    assert (result.output, strict.refusals) == ("No.", [])
    assert [len(blocks(body, "thinking")) for body in strict.bodies] == [0, 1]  # the rerun's own goes back
    assert any("Recorded thinking was left out" in notice for notice in result.notices)


def test_thinking_that_is_refused_all_the_same_is_left_out(strict):
    strict.answers = [claude_reply("Fine.")]
    thought = Message("assistant", (Reasoning("Hm.", "stale", api="anthropic_messages"), Text("Hello.")))
    request = Request(model="claude-opus-5-5", messages=(Message.user("Hi."), thought, Message.user("And?")))
    assert "Earlier reasoning was left out: claude-opus-5-5 refused it." in send("anthropic_messages", request)
    assert len(strict.refusals) == 1


def test_a_replay_on_responses_is_never_stored_and_carries_its_reasoning(strict):
    rerun_unchanged(strict, "responses_coding")
    assert {(body["store"], *body["include"]) for body in strict.bodies} == {(False, "reasoning.encrypted_content")}
    assert strict.bodies[1]["input"][1] == sdk_runs.REASONING


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-5.6-sol"])
def test_nor_is_one_whose_original_was_stored(strict, model):
    strict.answers = [responses_reply("Hi.")]
    kept = [{"type": "reasoning", "id": "rs_1", "summary": []}, responses_reply("Hello.")["output"][0]]
    notes = resend("openai_responses", {"model": model, "input": [ASK, *kept, ASK], "store": True})
    assert (strict.bodies[0]["store"], strict.refusals) == (False, [])
    assert [note.partition(":")[0] for note in notes] == ["Earlier reasoning was left out", "store was set to false"]


def test_chat_completions_are_not_stored_either(strict):
    assert NOT_SENT.format("store") in rerun_unchanged(strict, "chat_custom").notices
    assert "store" not in strict.bodies[0]


@pytest.mark.parametrize(
    ("run", "setting"),
    [
        ("responses_conversation", "conversation"),
        ("responses_stored_prompt", "prompt"),
        ("gemini_cached", "cachedContent"),
    ],
)
def test_input_that_the_provider_holds_is_a_gap_that_blocks_live_modes(strict, run, setting):
    assert sdk_replay(run).rerun().verdict == "identical"
    with pytest.raises(NotReplayableError, match=f"`{setting}`"):
        sdk_replay(run).rerun(mode="live")
    assert strict.seen == []


def compacted(shape, **payload):
    summary = Message("assistant", (Opaque(shape, {"type": "compaction", **payload}),))
    return Request(model="claude-opus-4-8", messages=(Message.user("Long ago."), summary, Message.user("Go on.")))


def test_a_compaction_summary_is_sent(strict):
    strict.answers = [claude_reply("Fine.")]
    send("anthropic_messages", compacted("genai", content="A-1 was late."))
    assert [message["content"] for message in strict.bodies[0]["messages"]] == ["A-1 was late.", "Go on."]


def test_a_compaction_without_its_summary_is_not_passed_over(strict):
    with pytest.raises(UsageError, match="compacted"):
        send("anthropic_messages", compacted("openai_responses", encrypted_content="x"), recorded="openai_responses")

    def compact(texts):
        messages = json.loads(texts["gen_ai.input.messages"])
        texts["gen_ai.input.messages"] = json.dumps(
            [{"role": "assistant", "parts": [{"type": "compaction"}]}, *messages]
        )

    gaps = with_attributes("bedrock_openllmetry", compact).gaps
    assert [gap.blocks for gap in gaps if "compacted" in gap.message] == ["live"]


def test_settings_that_shape_the_reply_are_sent_and_the_others_are_named(strict):
    claude = rerun_unchanged(strict, "claude_thinking")
    body = strict.bodies[-1]
    assert (body["inference_geo"], body["thinking"]) == ("us", {"type": "adaptive", "display": "summarized"})
    assert body["tools"][0]["input_examples"] == [ORDER]
    assert NOT_SENT.format("metadata") in claude.notices
    assert "ann@example.com" not in repr((strict.bodies, claude.recording))

    assert NOT_SENT.format("user") in rerun_unchanged(strict, "responses_coding").notices
    assert (strict.bodies[-1]["truncation"], strict.bodies[-1]["reasoning"]) == (
        "auto",
        {"effort": "high", "mode": "pro"},
    )

    rerun_unchanged(strict, "claude_coding")
    assert strict.bodies[-1]["thinking"] == {"type": "between_tools"}

    rerun_unchanged(strict, "gemini_safety")
    assert strict.bodies[-1]["safetySettings"] == sdk_runs.SAFETY


def test_settings_of_another_api_are_named_after_a_move(strict):
    strict.answers = [chat_reply("No.")]
    result = sdk_replay("claude_thinking").fork().modify_config(model="gpt-4o").rerun()
    assert strict.refusals == []
    assert NOT_SENT.format("the cache marks, inference_geo, metadata, thinking.display") in result.notices
    assert any(notice.startswith("input_examples was left out") for notice in result.notices)


@pytest.mark.parametrize("searchable", [True, False])
def test_a_deferred_tool_stays_deferred_only_beside_a_tool_search(strict, searchable):
    strict.answers = [claude_reply("Fine.")]
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    tools = [{"name": "lookup", "input_schema": SCHEMA, "defer_loading": True}, *([search] if searchable else [])]
    notes = resend(
        "anthropic_messages", {"model": "claude-opus-4-8", "max_tokens": 9, "messages": [ASK], "tools": tools}
    )
    assert ("defer_loading" in strict.bodies[0]["tools"][0], len(notes)) == (searchable, 0 if searchable else 1)


def test_cache_marks_are_sent_where_they_were(strict):
    rerun_unchanged(strict, "claude_thinking")
    for body in strict.bodies:
        assert body["system"] == [
            {"type": "text", "text": sdk_runs.PROMPT, "cache_control": sdk_runs.CACHED},
            {"type": "text", "text": "It is Friday."},
        ]
        assert [tool.get("cache_control") for tool in body["tools"]] == [None, sdk_runs.CACHED]


def test_a_mark_on_the_last_block_moves_on_and_any_other_stays():
    def marked(text):
        return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}

    shape = SHAPES["anthropic_messages"]
    body = {"messages": [{"role": "user", "content": [marked("The manual."), marked("Why?")]}]}
    request = shape.read_request(body)
    assert shape.write_request(request) == body
    longer = replace(request, messages=(*request.messages, Message.assistant("So."), Message.user("And?")))
    assert [message["content"] for message in shape.write_request(longer)["messages"]] == [
        [marked("The manual."), {"type": "text", "text": "Why?"}],
        "So.",
        [marked("And?")],
    ]


def test_converse_gets_its_guardrail_and_cache_points(strict):
    strict.answers = [converse_reply({"text": "Hi."})]
    point = {"cachePoint": {"type": "default"}}
    body = {
        "system": [{"text": "Be brief."}, point],
        "messages": [{"role": "user", "content": [{"text": "Hi."}, point]}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": SCHEMA}}}, point]},
        "guardrailConfig": sdk_runs.GUARDRAIL,
    }
    assert resend("bedrock_converse", body, sdk_runs.BEDROCK_MODEL) == ()
    assert strict.bodies == [body]


@pytest.mark.parametrize(
    ("run", "asked"), [("chat_gateway_alias", "support-model"), ("chat_custom", "gpt-4o-2024-08-06")]
)
def test_only_a_revision_of_the_model_asked_for_is_pinned(strict, run, asked):
    rerun_unchanged(strict, run)
    assert strict.bodies[0]["model"] == asked


def test_a_bedrock_id_that_lost_its_prefix_is_a_gap_that_the_whole_id_closes(strict):
    replay = sdk_replay("bedrock_openllmetry")
    with pytest.raises(NotReplayableError, match="--model"):
        replay.rerun(mode="live")
    strict.answers = list(REPLIES["bedrock_openllmetry"])
    assert replay.fork().modify_config(model=sdk_runs.BEDROCK_MODEL).rerun().verdict == "identical"
    assert strict.bodies[0]["system"][-1] == {"cachePoint": {"type": "default"}}  # its cached tokens showed the mark


def test_so_is_one_that_lost_only_its_region():
    recording = with_attributes(
        "bedrock_openllmetry", lambda texts: texts.update({"gen_ai.request.model": "anthropic.claude-opus-4-8"})
    )
    assert [gap.code for gap in recording.blocking_gaps("live")] == ["request_model"]


def test_a_coding_agents_tools_are_offered_and_answered_from_the_recording(strict):
    rerun_unchanged(strict, "claude_coding")
    assert strict.bodies[-1]["tools"] == sdk_runs.CLAUDE_CODING_TOOLS

    result = rerun_unchanged(strict, "responses_coding")
    assert strict.bodies[-1]["tools"] == sdk_runs.CODING_TOOLS
    assert strict.bodies[-1]["input"][-4:] == sdk_runs.CODING_RESULTS
    calls = [(step.name, step.source) for step in result.steps if step.kind == "tool"]
    assert calls == [(name, "recorded") for name in ("shell", "apply_patch", "sql", "find")]


def test_a_stub_answers_a_built_in_tool_in_its_own_form(strict):
    strict.answers = [responses_reply("Empty.")]
    sdk_replay("responses_coding").fork_at(2).with_tool_stub("shell", "nothing here").rerun()
    assert (strict.bodies[0]["input"][-4]["output"][0]["stdout"], strict.refusals) == ("nothing here", [])


def test_a_computer_call_and_its_screenshot_go_back_as_they_came(strict):
    strict.answers = [responses_reply("Seen.")]
    call = {"type": "computer_call", "id": "cu_1", "call_id": "c1", "status": "completed", "pending_safety_checks": []}
    shot = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AA=="}
    items = [
        ASK,
        call | {"action": {"type": "screenshot"}},
        {"type": "computer_call_output", "call_id": "c1", "output": shot},
    ]
    assert resend("openai_responses", {"model": "gpt-5.6-sol", "input": items, "tools": [{"type": "computer"}]}) == ()
    assert strict.bodies[0]["input"] == items


@pytest.mark.parametrize(
    ("api", "tool", "hosted"),
    [
        ("openai_responses", {"type": "shell", "environment": {"type": "container_auto"}}, True),
        ("openai_responses", {"type": "shell", "environment": {"type": "local"}}, False),
        ("openai_responses", {"type": "tool_search"}, True),
        ("openai_responses", {"type": "tool_search", "execution": "client"}, False),
        ("openai_responses", {"type": "a_tool_of_next_year"}, True),
        ("anthropic_messages", {"type": "code_execution_20260521", "name": "code_execution"}, True),
        ("anthropic_messages", {"type": "computer_toolset_20260801"}, False),
        ("gemini", {"computerUse": {"environment": "ENVIRONMENT_BROWSER"}}, False),
        ("gemini", {"googleSearch": {}}, True),
    ],
)
def test_a_tool_is_hosted_only_if_the_provider_runs_it(api, tool, hosted):
    (definition,) = SHAPES[api].read_tool(tool)
    assert (definition.hosted is not None) == hosted
    assert SHAPES[api].write_request(Request(tools=(definition,)))["tools"] == [tool]


def test_a_hosted_tool_that_is_marked_as_local_is_not_sent(strict):
    strict.answers = [responses_reply("Hi.")]
    tool = ToolDefinition("search", extras={"type": "web_search"})
    (note,) = send("openai_responses", Request(model="gpt-4o", messages=(Message.user("Hi."),), tools=(tool,)))
    assert ("tools" in strict.bodies[0], note.startswith("The tool search was left out")) == (False, True)


@pytest.mark.parametrize(
    ("run", "model", "thinking", "choice"),
    [
        ("claude_forced", "claude-opus-5-5", None, "auto"),
        ("claude_forced", "claude-sonnet-5-5", "between_tools", "auto"),
        ("claude_coding", "claude-opus-4-8", "disabled", None),
        ("claude_thinking", "claude-haiku-4-5", None, None),
    ],
)
def test_a_request_is_adapted_to_another_claude_and_that_is_reported(strict, run, model, thinking, choice):
    strict.answers = [claude_reply("Fine.")]
    result = sdk_replay(run).fork().modify_config(model=model).rerun()
    (body,) = strict.bodies
    assert (result.output, body.get("thinking", {}).get("type"), body.get("tool_choice", {}).get("type")) == (
        "Fine.",
        thinking,
        choice,
    )
    assert any("hinking" in notice and model in notice for notice in result.notices)
    assert any(notice.startswith("tool_choice was set to auto") for notice in result.notices) == bool(choice)


def test_a_thinking_budget_becomes_adaptive_thinking(strict):
    strict.answers = [claude_reply("Fine.")]
    body = {"max_tokens": 4000, "messages": [ASK], "thinking": {"type": "enabled", "budget_tokens": 2000}}
    (note,) = resend("anthropic_messages", body, "claude-opus-5-5")
    assert (strict.bodies[0]["thinking"], "takes no budget" in note) == ({"type": "adaptive"}, True)


def test_converse_takes_a_fork_whose_only_tool_was_dropped(strict):
    strict.answers = [converse_reply({"text": "Shipped."})]
    result = sdk_replay("bedrock").fork_at(3).without_tools("lookup").rerun()
    assert (result.output, strict.refusals) == ("Shipped.", [])
    assert "lookup" not in json.dumps(strict.bodies[0]["toolConfig"])


def test_converse_takes_documents_of_any_name(strict):
    strict.answers = [converse_reply({"text": "Read."})]
    files = [
        Media("document", "application/pdf", "AA==", filename=name) for name in ("q3_report.pdf", "q3 report.pdf", None)
    ]
    notes = send("bedrock_converse", Request(model=sdk_runs.BEDROCK_MODEL, messages=(Message("user", tuple(files)),)))
    names = [block["document"]["name"] for block in strict.bodies[0]["messages"][0]["content"]]
    assert (names, len(notes)) == (["q3 report pdf", "q3 report pdf (2)", "document"], 2)


def test_a_flattened_document_is_kept():
    def flatten(texts):
        del texts["input.value"]
        part = "llm.input_messages.0.message.contents.0.message_content"
        texts[f"{part}.type"] = "document"
        texts[f"{part}.document.document.url"] = "data:application/pdf;base64,AA=="
        texts[f"{part}.document.document.name"] = "a.pdf"

    message = with_attributes("chat_gateway_alias", flatten).model_steps[0].request.messages[0]
    assert Media("document", "application/pdf", "AA==", filename="a.pdf") in message.parts


def test_flattened_reasoning_without_the_next_items_id_is_a_gap_and_is_not_sent(strict):
    def flatten(texts):
        del texts["input.value"], texts["output.value"]

    recording = with_attributes("responses_coding", flatten)
    assert "reasoning_signature" in [gap.code for gap in recording.gaps]
    strict.answers = [responses_reply("Done.")]
    reply = Message("assistant", (Reasoning(encrypted="gAAA", id="rs_1"), Text("Hello.")))
    request = Request(model="gpt-5.6-sol", messages=(Message.user("Hi."), reply))
    assert "the item that followed it" in send("openai_responses", request)[0]


def test_call_ids_that_start_again_in_every_reply_are_made_distinct_for_responses(strict):
    strict.answers = [responses_reply("Done.")]
    turns = [
        message
        for result in ("shelf 12", "on loan")
        for message in (Message.assistant("", ToolCall("find", "{}", "c0")), Message.tool(ToolResult(result, "c0")))
    ]
    send("openai_responses", Request(model="llama3", messages=(Message.user("Hi."), *turns)), recorded="openai_chat")
    calls, results = strict.bodies[0]["input"][1::2], strict.bodies[0]["input"][2::2]
    assert [call["call_id"] for call in calls] == [result["call_id"] for result in results]
    assert [result["output"] for result in results] == ["shelf 12", "on loan"]


LONG = Request(model="claude-opus-5-5", messages=(Message.user("Hi."),), parameters=Parameters(max_tokens=64_000))


def test_a_reply_that_may_take_long_is_streamed(strict):
    strict.answers = [claude_reply("Zürich\u2028✓", ("t1", "lookup", ORDER), thinks=True, cache_read_input_tokens=7)]
    provider = choose_provider(provider="anthropic", api=None, host=None, model=None)
    streamed = asyncio.run(provider.complete(LONG)).response
    whole = asyncio.run(provider.complete(replace(LONG, parameters=Parameters(max_tokens=9)))).response
    assert [body.get("stream") for body in strict.bodies] == [True, None]
    assert streamed == whole


@pytest.mark.parametrize(
    ("ending", "headers", "words"),
    [
        (b"", {}, "without a finish reason"),
        (b"", {"Content-Length": "9999"}, "gave no answer"),
        (b'data: {"type": "error", "error": {"message": "Overloaded"}}\n\n', {}, "Overloaded"),
    ],
)
def test_a_stream_that_breaks_off_fails_and_is_not_paid_for_again(server, ending, headers, words):
    begun = b'data: {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "I"}}\n\n'
    server.answers = [Answer(200, begun + ending, {"content-type": "text/event-stream", **headers})]
    with pytest.raises(ProviderError, match=words) as raised:
        send("anthropic_messages", LONG, base_url=server.url)
    assert (len(server.seen), len(raised.value.lost_attempts)) == (1, 1)


@pytest.mark.parametrize(
    ("run", "warns"), [("claude_thinking", False), ("responses_coding", False), ("claude_forced", True)]
)
def test_a_model_without_dated_names_brings_no_warning(run, warns):
    assert ("response_model" in [gap.code for gap in read_trace(sdk_trace(run)).gaps]) == warns
