"""What the audit repairs, what it names, and what it leaves alone, in whichever convention."""

import json

import pytest

from tests.support.foreign import Spans, asks, call, flattened, gaps, outline, result, says, tool_steps, user

ASK, FIND = user("Is the atlas in?"), call("find", "call_1", title="atlas")
TURN = [ASK, asks(FIND), result("shelf 12", "call_1")]
ONE_TOOL_RUN = [("agent", None), ("llm", 0), ("tool", 0), ("llm", 0)]
OPENAI_CALL = {"id": "call_1", "type": "function", "function": {"name": "find", "arguments": '{"title": "atlas"}'}}


def run(first=None, second=None, *, tool=None, agent=None):
    """A run of two model calls and a tool. The arguments replace what its spans would hold."""
    spans = Spans()
    root = spans.agent("desk", extra=agent)
    usual = {"parent": root, "tools": ["find"], "extra": {"gen_ai.request.temperature": 0.5}}
    spans.chat(**usual | {"messages": [ASK], "reply": asks(FIND)} | (first or {}))
    spans.tool(
        **{"name": "find", "arguments": {"title": "atlas"}, "returned": "shelf 12", "parent": root} | (tool or {})
    )
    spans.chat(**usual | {"messages": TURN, "reply": says("On shelf 12."), "tokens": 150} | (second or {}))
    return spans.read()


def requests(recording):
    return [(s.request.system, s.request.tools, s.request.parameters, said(s)) for s in recording.model_steps]


def said(step):
    return [(m.role, m.text, len(m.tool_calls), [r.content for r in m.tool_results]) for m in step.request.messages]


def test_a_whole_run_has_no_gap():
    assert (outline(run()), run().gaps) == (ONE_TOOL_RUN, ())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"system": None}, None),
        (None, {"system": None}),
        ({"tools": ()}, None),
        (None, {"tools": ()}),
        (None, {"extra": None}),
        ({"messages": [{"role": "user", "parts": []}]}, None),
        (None, {"messages": [{"role": "user", "parts": []}, *TURN[1:]]}),
        (None, {"messages": [ASK, asks(FIND | {"arguments": ""}), TURN[2]]}),
        (None, {"messages": [ASK]}),
        (None, {"messages": TURN[:2]}),
        ({"messages": [*TURN, says("On shelf 12.")]}, {"messages": [*TURN, says("On shelf 12.")]}),
    ],
    ids=range(11),
)
def test_a_request_is_repaired_from_its_neighbours_and_says_so(first, second):
    recording = run(first, second)
    assert (outline(recording), requests(recording)) == (ONE_TOOL_RUN, requests(run()))
    assert gaps(recording)["request_recovered"] == "nothing"
    assert recording.blocking_gaps("live") == ()


def test_tools_that_were_taken_away_to_force_an_answer_stay_away():
    recording = run(second={"tools": (), "tokens": 60})
    assert (recording.model_steps[1].request.tools, recording.gaps) == ((), ())


@pytest.mark.parametrize("messages", [[ASK, user("")], [ASK, says("")]])
def test_an_empty_turn_that_nothing_can_fill_blocks_live_modes(messages):
    spans = Spans()
    spans.chat(messages, says("Yes."))
    assert gaps(spans.read()) == {"input_messages": "live"}


def test_a_new_prompt_without_the_results_blocks_live_modes():
    assert gaps(run(second={"messages": [user("Go on.")]}))["input_messages"] == "live"
    assert "input_messages" not in gaps(run(second={"messages": [user("Observation: shelf 12")]}))


def test_a_hole_in_a_numbered_list_blocks_live_modes():
    turns = [{"message": {"role": role, "content": "Hi"}} for role in ("user", "assistant", "user")]
    attributes = flattened("llm.input_messages", turns) | flattened("llm.output_messages", turns[1:2])
    spans = Spans()
    spans.add("chat", {key: value for key, value in attributes.items() if "input_messages.1." not in key})
    assert gaps(spans.read())["input_messages"] == "live"


@pytest.mark.parametrize("shown", ["", "shelf..."])
def test_a_result_that_the_request_holds_only_in_part_comes_from_the_tool_span(shown):
    recording = run(second={"messages": [*TURN[:2], result(shown, "call_1")]})
    assert (requests(recording), tool_steps(recording)[0].result) == (requests(run()), "shelf 12")
    assert gaps(recording) == {"sources_differ": "nothing"}


def test_an_abridged_answer_comes_from_the_agents_output():
    recording = run(
        second={"reply": says("On sh...")}, agent={"gen_ai.output.messages": json.dumps([says("On shelf 12.")])}
    )
    assert (recording.output, gaps(recording)) == ("On shelf 12.", {"sources_differ": "nothing"})


def test_of_two_nested_spans_the_fuller_is_believed():
    spans = Spans()
    outer = spans.chat(TURN, says("Again.", FIND | {"id": "call_2"}), tools=["find"])
    spans.chat([ASK], says("Again."), outer, tools=["find"])
    (step,) = spans.read().model_steps
    assert (len(step.request.messages), len(step.response.message.tool_calls)) == (3, 1)
    assert "sources_differ" in gaps(spans.read())


@pytest.mark.parametrize(
    "written",
    [
        json.dumps([OPENAI_CALL]),
        json.dumps({"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]}),
        json.dumps([{"type": "tool_use", "id": "call_1", "name": "find", "input": {"title": "atlas"}}]),
        """ResponseFunctionToolCall(arguments='{"title":"atlas"}', call_id='call_1', name='find')""",
        "[ToolUseBlock(id='call_1', input={'title': 'atlas'}, name='find', type='tool_use')]",
        f"ChatCompletionMessage(content=None, role='assistant', tool_calls=[{OPENAI_CALL}])",
        "content='' additional_kwargs={} tool_calls=[{'name': 'find', 'args': {'title': 'atlas'}, 'id': 'call_1'}]",
        "FunctionCall(\n  args={'title': 'atlas'},\n  name='find'\n)",
        """arguments='{"title":"atlas"}' call_id='call_1' name='find' type='function_call'""",
        json.dumps({"tool_calls": [OPENAI_CALL]}),
        json.dumps(json.dumps([OPENAI_CALL])),
        json.dumps({"choices": [{"message": {"role": "assistant", "tool_calls": [OPENAI_CALL]}}]}),
    ],
    ids=range(12),
)
def test_a_reply_that_was_recorded_as_text_is_parsed(written):
    recording = run({"reply": says(written)})
    assert (outline(recording), requests(recording)) == (ONE_TOOL_RUN, requests(run()))
    assert gaps(recording) == {"parsed_from_text": "nothing"}


@pytest.mark.parametrize(
    "written",
    [
        *("LlmResponse(blob=Raw(1))", "<sdk.Stream object at 0x7f00>", "[object Object]", "TextBlock(text='On sh"),
        *("<generator object run at 0x7f00>", 'AiMessage { text = "Yes." }', "com.acme.Reply@1b2c3d"),
        *("{ role: 'assistant', content: 'Yes.' }", 'data: {"choices": []}\n\ndata: [DONE]'),
    ],
)
def test_a_printed_object_that_cannot_be_parsed_is_refused(written):
    recording = run(second={"reply": says(written)})
    assert (recording.output, gaps(recording)["response"]) == (None, "all")
    assert "cannot read" in recording.gaps[0].message


@pytest.mark.parametrize(
    "answer",
    [
        *("Point(x=1, y=2)", '{"name": "find", "arguments": {}}', '{"type": "text", "text": "Hi"}', "user: root"),
        *('{"choices": ["a", "b"]}', "x=1 y=2", "<b>Yes</b>", "Message(text=1) is how you would write it.", '"Yes"'),
    ],
)
def test_an_answer_that_only_looks_like_a_structure_stays_text(answer):
    spans = Spans()
    spans.chat([user("User: hi\nAssistant: hello")], says(answer))
    recording = spans.read()
    assert (recording.input, recording.output) == ("User: hi\nAssistant: hello", answer)


@pytest.mark.parametrize(
    "prompt",
    [
        "system: Be brief.\nuser: Is the atlas in?",
        "System: Be brief.\nHuman: Is the atlas in?",
        "system: Be brief. user: Is the atlas in?",
        "[system] Be brief.\r\n[user] Is the atlas in?",
        "### System:\nBe brief.\n\n### User:\nIs the atlas in?\n\n### Assistant:\n",
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nIs the atlas in?<|im_end|>\n<|im_start|>assistant",
        str([("system", "Be brief."), ("human", "Is the atlas in?")]),
        str([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is the atlas in?"}]),
    ],
)
def test_a_conversation_that_was_recorded_as_one_text_is_parsed(prompt):
    spans = Spans()
    events = [("gen_ai.content.prompt", {"gen_ai.prompt": prompt})]
    spans.chat(None, says("Yes."), events=events, extra={"gen_ai.request.max_tokens": -1})
    request = spans.read().model_steps[0].request
    assert (request.system, spans.read().input, request.parameters.max_tokens) == (
        "Be brief.",
        "Is the atlas in?",
        None,
    )


@pytest.mark.parametrize("envelope", ["input", "arguments", "tool_input"])
def test_tool_spans_find_their_own_calls_whatever_wraps_their_names_and_arguments(envelope):
    spans, titles = Spans(), ("atlas", "novel")
    spans.chat([ASK], asks(*(call("find_book", title=title) for title in titles)))
    for title in reversed(titles):
        spans.tool("Tool: FindBook", {envelope: json.dumps({"title": title}), "run": 7}, f"has {title}")
    assert [step.result for step in tool_steps(spans.read())] == ["has atlas", "has novel"]


@pytest.mark.parametrize(
    ("operation", "calls"), [("llm_call", 1), ("generate", 1), ("embed_content", 0), ("agent_step", 0)]
)
def test_an_unfamiliar_operation_name_hides_no_call(operation, calls):
    spans = Spans()
    spans.chat([ASK], says("Yes."), extra={"gen_ai.operation.name": operation})
    assert len(spans.read().model_steps) == calls


def test_content_under_unknown_keys_is_read():
    spans = Spans()
    body = json.dumps([{"role": "user", "content": "Is the atlas in?"}])
    events = [("acme.done", {"response": "Yes.", "prompt_tokens": 9, "completion_tokens": 2})]
    spans.add("ask", {"acme.model": "gpt-4o", "acme.request.messages": body}, events=events, scope="acme")
    recording = spans.read()
    assert (recording.input, recording.output, recording.usage.input_tokens) == ("Is the atlas in?", "Yes.", 9)
    assert gaps(recording).items() >= {"system_prompt": "nothing", "temperature": "nothing"}.items()


def test_content_that_cannot_be_read_is_not_blamed_on_capture():
    spans = Spans()
    spans.chat(None, None, extra={"acme.blob": '{"turns": [{"role": "user", "says": "Hi"}]}'})
    assert "cannot read" in spans.read().gaps[0].message


def test_a_span_that_repeats_its_neighbours_usage_is_no_second_call():
    spans, usage = Spans(), {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 5}
    spans.chat([ASK], says("Yes."), extra=usage)
    spans.add("record usage", usage | {"gen_ai.request.model": "gpt-4o"})
    assert (len(spans.read().model_steps), spans.read().usage.input_tokens, spans.read().gaps) == (1, 100, ())


def test_a_handler_that_is_marked_as_a_model_call_is_none():
    spans = Spans()
    handler = {"langfuse.observation.type": "generation", "langfuse.observation.output": "On shelf 12."}
    agent = spans.agent("desk", spans.add("handle", handler))
    spans.chat([ASK], asks(FIND), agent)
    spans.chat(TURN, says("On shelf 12."), agent)
    assert outline(spans.read()) == ONE_TOOL_RUN


@pytest.mark.parametrize(("total", "named"), [(20, False), (10, False), (30, True), (15, True)])
def test_tokens_are_held_against_the_agents_total(total, named):
    used = {"extra": {"gen_ai.usage.output_tokens": 10}}
    assert ("token_totals" in gaps(run(used, used, agent={"gen_ai.usage.output_tokens": total}))) == named


@pytest.mark.parametrize(("root_came", "advice"), [(True, "--resume"), (False, "force_flush")])
def test_flushing_is_advised_only_where_the_root_never_came(root_came, advice):
    spans = Spans()
    agent = spans.agent("desk")
    spans.chat([ASK], asks(FIND), agent, tools=["find"])
    spans.tool("find", {"title": "atlas"}, "shelf 12", agent)
    if not root_came:
        spans.lose(agent)
    assert advice in spans.read().gaps[0].fix


def test_a_code_agents_answer_is_what_it_gave_to_its_last_tool():
    spans = Spans()
    agent = spans.agent("coder")
    spans.chat([ASK], says('final_answer("Yes.")'), agent)
    spans.tool("final_answer", ["Yes."], "Yes.", agent)
    assert spans.read().output == "Yes."


def test_messages_that_aws_moved_into_one_log_record():
    spans = Spans()
    turns = {"input": ("user", "content", "Is the atlas in?"), "output": ("assistant", "message", "Yes.")}
    body = {
        side: {"messages": [{"role": role, "content": {key: json.dumps([{"text": words}])}}]}
        for side, (role, key, words) in turns.items()
    }
    spans.log(spans.chat(None, None), "strands.telemetry.tracer", body)
    assert (spans.read().input, spans.read().output) == ("Is the atlas in?", "Yes.")


def test_a_monocle_inference_span():
    spans = Spans()
    attributes = {"span.type": "inference", "monocle_apptrace.version": "0.6.0"}
    attributes |= {"entity.1.name": "gpt-4o", "entity.1.type": "model.llm.gpt-4o"}
    given = ("data.input", {"input": ['{"system": "Be brief."}', '{"user": "Is the atlas in?"}']})
    spans.add("openai.create", attributes, events=[given, ("data.output", {"response": '{"assistant": "Yes."}'})])
    recording = spans.read()
    assert (recording.agents[0].blueprint.system, recording.input, recording.output) == (
        "Be brief.",
        ASK["parts"][0]["content"],
        "Yes.",
    )


def test_a_text_completions_prompt():
    spans = Spans()
    spans.add("complete", {"openinference.span.kind": "LLM", "llm.prompts": ["Say yes."], "output.value": "Yes."})
    assert (spans.read().input, spans.read().output) == ("Say yes.", "Yes.")


@pytest.mark.parametrize(("given", "total"), [(100, 9100), (9000, 9100)])
def test_langfuses_total_shows_whether_its_input_has_the_cached_tokens(given, total):
    spans = Spans()
    usage = json.dumps({"input": given, "output": 100, "total": total, "input_cached_tokens": 8900})
    spans.add(
        "gen", flattened("langfuse.observation", {"type": "generation", "output": "Yes.", "usage_details": usage})
    )
    assert spans.read().usage.input_tokens == 9000
