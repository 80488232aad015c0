"""One fact in many spellings: each is read rightly or named by a gap, and never misread in silence."""

import json

import pytest

from spanreplay.messages import Parameters, Usage
from spanreplay.messages.shapes import SHAPES
from tests.support.foreign import Spans, asks, call, flattened, gaps, result, says, tool_steps, user

ASK, ARGUMENTS, FIND = user("Is the atlas in?"), {"title": "atlas"}, call("find", "call_1", title="atlas")
FOUND = result("shelf 12", "call_1")
CHAT = [{"role": "user", "content": "Is the atlas in?"}]
ANSWER = {"role": "assistant", "content": "Yes."}


def two_calls(reply, history, *, returned="shelf 12", tools=("find",), tokens=150):
    spans = Spans()
    agent = spans.agent("desk")
    spans.chat([ASK], reply, agent, tools=tools)
    if returned:
        spans.tool("find", ARGUMENTS, returned, agent)
    spans.chat(history, says("Yes."), agent, tools=tools, tokens=tokens)
    return spans.read()


def one_call(**extra):
    spans = Spans()
    spans.chat([ASK], says("Yes."), extra={f"gen_ai.{key}": value for key, value in extra.items()})
    return spans.read()


def tool_facts(recording):
    request = recording.model_steps[-1].request
    sent = [
        (m.role, [json.loads(c.arguments) for c in m.tool_calls], [r.content for r in m.tool_results])
        for m in request.messages
    ]
    return [(json.loads(step.arguments), step.result) for step in tool_steps(recording)], sent


WHOLE = tool_facts(two_calls(asks(FIND), [ASK, asks(FIND), FOUND]))


@pytest.mark.parametrize(
    "part",
    [
        {"type": "function_call", "call_id": "call_1", "name": "find", "arguments": json.dumps(ARGUMENTS)},
        {"type": "tool_call", "id": "call_1", "name": "find", "input": ARGUMENTS},
        {"type": "tool_call", "id": "call_1", "function": {"name": "find", "arguments": ARGUMENTS}},
        {"type": "tool-call", "toolCallId": "call_1", "toolName": "find", "args": ARGUMENTS},
        {"type": "tool_call", "id": "call_1", "name": "find"},  # the tool's span has the arguments
    ],
)
def test_a_call_in_another_spelling(part):
    assert tool_facts(two_calls(asks(part), [ASK, asks(part), FOUND])) == WHOLE


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "content": "shelf 12"}]},
        {"role": "tool", "parts": [{"type": "tool_result", "tool_use_id": "call_1", "content": "shelf 12"}]},
        user(json.dumps({"type": "function_call_output", "call_id": "call_1", "output": "shelf 12"})),
        result("content='shelf 12' name='find' tool_call_id='call_1'", "call_1"),
    ],
)
def test_a_result_in_another_spelling(turn):
    assert tool_facts(two_calls(asks(FIND), [ASK, asks(FIND), turn], returned=None)) == WHOLE


def test_turns_from_after_the_answer_are_left_out():
    assert tool_facts(two_calls(asks(FIND), [ASK, asks(FIND), FOUND, says("Yes."), user("Thanks.")])) == WHOLE


def test_calls_that_share_one_growing_list_each_get_their_own_part():
    spans, turns = Spans(), [ASK, says("Yes."), user("Where?"), says("Shelf 12."), user("Thanks.")]
    spans.chat(turns, turns[1])
    spans.chat(turns, turns[3])
    assert [len(step.request.messages) for step in spans.read().model_steps] == [1, 3]


@pytest.mark.parametrize("options", [{"tokens": 100}, {"tools": ()}])
def test_a_reply_whose_calls_became_prose_is_refused(options):
    assert gaps(two_calls(says("Tool call: find(atlas)"), [ASK], **options))["response"] == "all"


def test_a_finish_reason_shows_that_calls_are_missing():
    assert gaps(one_call(**{"response.finish_reasons": ["tool_calls"]})) == {"response": "all"}


@pytest.mark.parametrize(("tokens", "named"), [(100, {}), (150, {"input_messages": "live"})])
def test_the_same_request_with_more_tokens_was_not_recorded_whole(tokens, named):
    assert gaps(two_calls(says("No."), [ASK], returned=None, tokens=tokens)) == named


@pytest.mark.parametrize("history", [[ASK, FOUND, asks(FIND)], [FOUND, asks(FIND), ASK], [user("shelf 12")]])
def test_a_request_that_cannot_have_been_sent_blocks_live_modes(history):
    assert gaps(two_calls(asks(FIND), history))["input_messages"] == "live"


@pytest.mark.parametrize(("tokens", "is_lost"), [(60, False), (150, True)])
def test_a_much_shorter_history_was_trimmed_only_if_its_tokens_fell(tokens, is_lost):
    spans = Spans()
    agent = spans.agent("desk")
    spans.chat([user("An old question. " * 50), says("An old answer."), ASK], asks(FIND), agent)
    spans.chat([ASK, asks(FIND), FOUND], says("Yes."), agent, tokens=tokens)
    assert ("input_messages" in gaps(spans.read())) == is_lost


def test_an_empty_result_that_no_span_confirms_is_named():
    recording = two_calls(asks(FIND), [ASK, asks(FIND), result("", "call_1")], returned=None)
    assert gaps(recording) == {"tool_result_as_seen": "nothing"}


@pytest.mark.parametrize(
    ("said", "returned", "output", "named"),
    [
        ("Yes, on", "Yes, on shelf 12.", "Yes, on shelf 12.", True),
        ("Yes.", "Yes. Sent by Acme.", "Yes.", True),
        ("on shelf 12.", "It is on shelf 12.", "It is on shelf 12.", True),
        ("Yes.", "Acme says: Yes.", "Yes.", True),
        ("Yes.", "I may not say.", "Yes.", True),
        ("Yes, on shelf 12.", "Yes, on...", "Yes, on shelf 12.", True),
        ("Yes.", '{"answer": "Yes."}', "Yes.", False),
        ("x = 6 * 7\nfinal_answer(x)", "42", "42", False),
    ],
)
def test_the_last_reply_is_held_against_the_agents_output(said, returned, output, named):
    spans = Spans()
    spans.chat([ASK], says(said), spans.agent("desk", extra={"gen_ai.output.messages": json.dumps([says(returned)])}))
    assert (spans.read().output, "sources_differ" in gaps(spans.read())) == (output, named)


@pytest.mark.parametrize(("operation", "others", "calls"), [("llm_step", 1, 2), ("turn", 0, 1), ("turn", 1, 1)])
def test_a_span_named_like_a_step_is_a_call_unless_it_repeats_one(operation, others, calls):
    spans = Spans()
    for _ in range(others):
        spans.chat([ASK], says("Yes."))
    spans.chat([ASK], says("Yes."), extra={"gen_ai.operation.name": operation, "gen_ai.usage.output_tokens": 2})
    assert len(spans.read().model_steps) == calls


@pytest.mark.parametrize(("tokens", "named"), [(2, {}), (70, {"token_totals": "nothing"})])
def test_a_span_with_tokens_of_its_own_is_named(tokens, named):
    spans = Spans()
    spans.chat([ASK], says("Yes."), extra={"gen_ai.usage.output_tokens": 2})
    spans.add("summarise", {"input_tokens": 100, "output_tokens": tokens})
    assert gaps(spans.read()) == named


def test_placeholders_are_not_sent():
    written = {"max_tokens": 2**31 - 1, "temperature": -999, "stop_sequences": "None", "reasoning_effort": "null"}
    recording = one_call(**flattened("request", written | {"model": "unknown"}), system_instructions="None")
    request = recording.model_steps[0].request
    assert (request.parameters, request.system, request.model) == (Parameters(), None, "gpt-4o-2024-08-06")


@pytest.mark.parametrize(
    "counts",
    [
        {"input": 9000, "output": 40, "input_cached_tokens": 8900, "output_reasoning_tokens": 60},
        {"input": 100, "output": 100, "cached_tokens": 8900, "output_reasoning_tokens": 60},
        {"input": 8000, "output": 100, "input_audio_tokens": 1000},
        {"promptTokens": 9000, "completionTokens": 100},
    ],
)
def test_langfuses_counts_agree_with_their_total(counts):
    spans, details = Spans(), json.dumps(counts | {"total": 9100})
    spans.add("gen", flattened("langfuse.observation", {"type": "generation", "usage_details": details}))
    assert (spans.read().usage.input_tokens, spans.read().usage.output_tokens) == (9000, 100)


@pytest.mark.parametrize(
    ("given", "in_response", "counted", "named"),
    [(100, None, 9000, False), (9000, 9000, 9000, False), (9000, 17900, 17900, False), (9000, None, 17900, True)],
)
def test_langfuses_cached_tokens_without_a_total(given, in_response, counted, named):
    response = {"choices": [{"message": {"role": "assistant", "content": "Yes. " * 80}}]}
    response["usage"] = in_response and {"prompt_tokens": in_response, "completion_tokens": 100}
    details = {"input": given, "output": 100, "input_cached_tokens": 8900}
    fields = {"type": "generation", "output": json.dumps(response), "usage_details": json.dumps(details)}
    spans = Spans()
    spans.add("gen", flattened("langfuse.observation", fields))
    assert (spans.read().usage.input_tokens, "token_totals" in gaps(spans.read())) == (counted, named)


@pytest.mark.parametrize("unknown", [float("nan"), "NaN", "null", -1])
@pytest.mark.parametrize("side", ["input_tokens", "output_tokens"])
def test_a_count_that_is_no_number_is_unknown_unless_the_total_gives_it(side, unknown):
    counts = {"input_tokens": 90, "output_tokens": 2, side: unknown}
    assert one_call(**flattened("usage", counts)).model_steps[0].response.usage is None
    assert one_call(**flattened("usage", counts | {"total_tokens": 92})).usage == Usage(90, 2)
    for api in ("openai_responses", "anthropic_messages"):
        assert SHAPES[api].read_usage(counts) is SHAPES[api].read_usage(counts | {side: None}) is None


@pytest.mark.parametrize("listed", ['["Yes."]', '[{"text": "Yes."}]'])
@pytest.mark.parametrize(
    ("system", "returned", "unpacked", "named"),
    [
        ("Be brief.", "Yes.", True, {"parsed_from_text"}),
        ("Be brief.", None, False, {"response_in_list"}),
        ("Be brief.", "{listed}", False, set()),
        ("Answer in JSON.", "Yes.", False, set()),
    ],
)
def test_a_reply_comes_out_of_a_list_only_on_evidence(listed, system, returned, unpacked, named):
    spans = Spans()
    output = returned and {"gen_ai.output.messages": json.dumps([says(returned.format(listed=listed))])}
    spans.chat([ASK], says(listed), spans.agent("desk", extra=output), system=system)
    assert (spans.read().output, set(gaps(spans.read()))) == ("Yes." if unpacked else listed, named)


def test_a_listed_reply_is_shown_up_by_the_next_request_or_by_listed_prompts():
    spans = Spans()
    spans.chat([ASK], says('["Which one?"]'))
    spans.chat([ASK, says("Which one?"), user("The red one.")], says("Yes."))
    assert spans.read().model_steps[0].response.message.text == "Which one?"

    spans = Spans()
    spans.chat(None, None, extra={"gen_ai.prompt": '["Be brief.", "Is it in?"]', "gen_ai.completion": '["Yes."]'})
    assert spans.read().output == "Yes."


def test_the_total_shows_what_the_standard_counts_leave_out():
    counts = {"input_tokens": 8950, "cache_read_input_tokens": 50, "output_tokens": 4, "reasoning_tokens": 96}
    usage = one_call(**flattened("usage", counts | {"total_tokens": 9100})).usage
    assert (usage.input_tokens, usage.output_tokens) == (9000, 100)


OPENINFERENCE = {"openinference.span.kind": "LLM", "llm.prompts": '["Is the atlas in?"]'}
LANGSMITH = {"langsmith.span.kind": "llm", "gen_ai.prompt": {"messages": CHAT}}


@pytest.mark.parametrize(
    "attributes",
    [
        OPENINFERENCE | {"output.value": {"text": "Yes.", "additional_kwargs": {}}},
        OPENINFERENCE | {"output.value": {"generations": [[{"text": "Yes."}]]}},
        OPENINFERENCE | {"output.value": {"object": "text_completion", "choices": [{"text": "Yes."}]}},
        OPENINFERENCE | {"output.value": {"response": "Yes.", "done": True}},
        OPENINFERENCE | {"output.value": "assistant: Yes."},
        OPENINFERENCE | flattened("llm.output_messages", [ANSWER]),
        LANGSMITH | {"gen_ai.completion": {"output": ["assistant", "Yes."]}},
        LANGSMITH | {"gen_ai.completion": {"messages": [ANSWER]}},
        {"acme.input_json": CHAT, "acme.output_json": [{"message": ANSWER}], "acme.metadata": {"model": "gpt-4o"}},
        {"acme:input": {"messages": CHAT}, "acme:output": {"message": ANSWER, "usage": {"outputTokens": 2}}},
        {"gen_ai.request.model": "gpt-4o", "gen_ai.request.messages": CHAT, "gen_ai.response.text": ["Yes."]},
    ],
    ids=range(11),
)
def test_an_exchange_in_another_envelope(attributes):
    spans = Spans()
    spans.add("ask", {key: value if isinstance(value, str) else json.dumps(value) for key, value in attributes.items()})
    assert (spans.read().input, spans.read().output) == ("Is the atlas in?", "Yes.")


def test_a_replys_calls_under_a_key_of_their_own():
    spans, listed = Spans(), json.dumps([{"name": "find", "arguments": ARGUMENTS}])
    spans.chat([ASK], None, extra={"gen_ai.response.tool_calls": listed})
    assert [step.name for step in tool_steps(spans.read())] == ["find"]
