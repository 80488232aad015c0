"""Pairing, folding and agent boundaries, on runs that are hard in one way each."""

import json

import pytest

from tests.support.foreign import Spans, asks, call, flattened, gaps, outline, result, says, tool_steps, user

ASK = user("Weather?")
LIMA, OSLO = call("weather", "c1", city="Lima"), call("weather", "c2", city="Oslo")
TOOLS = ["weather"]
PLAIN = [("agent", None), ("llm", 0), ("tool", 0), ("llm", 0)]


@pytest.fixture
def spans():
    return Spans()


def results(recording):
    return [(json.loads(step.arguments).get("city"), step.result) for step in tool_steps(recording)]


def plain_run(spans, parent=None, answer="Mild."):
    first = spans.chat([ASK], asks(LIMA), parent, tools=TOOLS)
    return first, spans.chat([ASK, asks(LIMA), result("19", "c1")], says(answer), parent, tools=TOOLS)


def flat_chat(spans, messages, reply):
    attributes = {"llm.request.type": "chat", "gen_ai.request.model": "gpt-4o"}
    spans.add("chat", attributes | flattened("gen_ai.prompt", messages) | flattened("gen_ai.completion", [reply]))


@pytest.mark.parametrize(("cities", "gap"), [(["Lima"], None), (["Lima", "Oslo"], "live")])
def test_a_result_with_neither_id_nor_role_is_paired_only_when_one_call_fits(spans, cities, gap):
    calls = [{"id": city, "name": "weather", "arguments": json.dumps({"city": city})} for city in cities]
    question, reply = {"role": "user", "content": "Weather?"}, {"role": "assistant", "tool_calls": calls}
    flat_chat(spans, [question], reply)
    flat_chat(spans, [question, reply, *({"content": f"mild in {city}"} for city in cities)], {"content": "Mild."})
    recording = spans.read()
    assert [turn.role for turn in recording.steps[-1].request.messages[2:]] == ["tool"] * len(cities)
    assert results(recording)[0] == ("Lima", "mild in Lima")
    assert gaps(recording).get("tool_pairing") == gap


def test_tool_spans_tell_which_call_a_result_without_an_id_belongs_to(spans):
    spans.chat([ASK], asks(LIMA, OSLO), tools=TOOLS)
    spans.tool("weather", {"city": "Lima"}, "19")
    spans.tool("weather", {"city": "Oslo"}, "2")
    spans.chat([ASK, asks(LIMA, OSLO), result("2"), result("19")], says("Mixed."), tools=TOOLS)
    assert results(spans.read()) == [("Lima", "19"), ("Oslo", "2")]
    assert spans.read().gaps == ()


def test_spans_without_ids_that_run_in_reverse_order_each_get_their_own_result(spans):
    spans.chat([ASK], asks(LIMA, OSLO), tools=TOOLS)
    spans.tool("weather", {"city": "Oslo"}, "2")
    spans.tool("weather", {"city": "Lima"}, "19")
    assert results(spans.read()) == [("Lima", "19"), ("Oslo", "2")]
    assert not any(step.result_seen for step in tool_steps(spans.read()))


@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_equal_calls_keep_their_results_when_ids_are_absent_or_reused(spans, call_id):
    history, poll = [ASK], asks(call("weather", call_id, city="Lima"))
    for reading in ("pending", "pending", "19"):
        spans.chat(history, poll, tools=TOOLS)
        spans.tool("weather", {"city": "Lima"}, reading, call_id=call_id)
        history = [*history, poll, result(reading, call_id, "weather")]
    spans.chat(history, says("Mild."), tools=TOOLS)
    recording = spans.read()
    assert [(step.result, step.raw_result) for step in tool_steps(recording)] == [("pending", None)] * 2 + [
        ("19", None)
    ]
    assert (len(recording.agents), recording.gaps) == (1, ())
    assert not any(step.transition for step in recording.model_steps)


def test_a_reply_that_lists_fewer_calls_than_the_next_request_is_taken_from_there(spans):
    spans.chat([ASK], asks(LIMA), tools=TOOLS)
    spans.chat([ASK, asks(LIMA, OSLO), result("19", "c1"), result("2", "c2")], says("Mixed."), tools=TOOLS)
    recording = spans.read()
    assert [step.result for step in tool_steps(recording)] == ["19", "2"]
    assert gaps(recording) == {"sources_differ": "nothing"}


def test_more_results_than_any_source_has_calls_for_block_every_mode(spans):
    spans.chat([ASK], asks(LIMA), tools=TOOLS)
    spans.chat([ASK, asks(LIMA), result("19", "c1"), result("2", "c2")], says("Mixed."), tools=TOOLS)
    assert [(gap.code, gap.step, gap.blocks) for gap in spans.read().gaps] == [("inconsistent_calls", 1, "all")]


def test_a_streamed_call_of_which_only_the_last_chunk_was_kept_blocks_every_mode(spans):
    spans.chat([ASK], asks(LIMA | {"arguments": 'ima"}'}), tools=TOOLS)
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), tools=TOOLS)
    assert gaps(spans.read()) == {"inconsistent_calls": "all"}


def test_a_result_that_the_run_went_on_from_must_be_in_the_trace(spans):
    spans.chat([ASK], asks(LIMA, OSLO), tools=TOOLS)
    spans.chat([ASK, asks(LIMA, OSLO), result("2", "c2")], says("Cold."), tools=TOOLS)
    assert results(spans.read()) == [("Lima", None), ("Oslo", "2")]
    assert [(gap.code, gap.step, gap.blocks) for gap in spans.read().gaps] == [("tool_result", 2, "all")]


def test_results_shown_as_plain_text_stand_in_and_the_rewrite_is_a_transition(spans):
    spans.chat([ASK], asks(LIMA), tools=TOOLS)
    spans.chat([ASK, says("Calling weather"), user("Observation: 19")], says("Mild."), tools=TOOLS)
    recording = spans.read()
    assert (outline(recording), results(recording)) == (PLAIN, [("Lima", "Observation: 19")])
    assert recording.steps[3].transition.edits
    assert gaps(recording) == {"tool_results_as_text": "nothing"}


def test_usage_on_a_parent_is_not_counted_again(spans):
    agent = spans.agent("forecaster", extra={"gen_ai.usage.input_tokens": 300})
    loop = spans.chat(None, None, agent, tokens=300)
    spans.chat([ASK], asks(LIMA), loop, tokens=100)
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), loop, tokens=200)
    assert (outline(spans.read()), spans.read().usage.input_tokens) == (PLAIN, 300)


def test_nested_spans_of_one_call_are_one_step_with_the_facts_of_all(spans):
    outer = spans.chat([ASK], says("Mild."), extra={"gen_ai.request.temperature": 0.2})
    inner = spans.chat(None, None, spans.chat(None, None, outer), extra={"gen_ai.request.seed": 7})
    spans.add("POST", {"url.full": "https://llm.example:8443/v1/responses"}, inner)
    (step,) = spans.read().model_steps
    assert (step.request.parameters.temperature, step.request.parameters.seed) == (0.2, 7)
    assert (step.route.api, step.route.host, step.response.usage.input_tokens) == (
        "openai_responses",
        "llm.example:8443",
        100,
    )


def test_calls_that_name_no_model_have_the_settings_of_the_loop_around_them(spans):
    loop = spans.chat([ASK], says("Mild."), extra={"gen_ai.request.temperature": 0.2})
    unnamed = {"gen_ai.request.model": None, "gen_ai.response.model": None}
    spans.chat([ASK], asks(LIMA), loop, extra=unnamed)
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), loop, extra=unnamed)
    requests = [step.request for step in spans.read().model_steps]
    assert [(request.model, request.parameters.temperature) for request in requests] == [("gpt-4o", 0.2)] * 2


@pytest.mark.parametrize(
    ("passed_on", "served"),
    [
        (["Step(raw={'created': 17, 'model': 'gpt-4o-2024-08-06'})"], "gpt-4o-2024-08-06"),
        (['{"raw":"{\\"created\\":17,\\"model\\":\\"gpt-4o-2024-08-06\\"}"}'], "gpt-4o-2024-08-06"),
        (["created=17, model='gpt-4o-2024-08-06'", "created=9, model='gpt-4o-2024-05-13'"], None),
        (["created=17, model='gpt-4o-mini-2024-07-18'"], None),
        (['{"fallback": {"model": "gpt-4o-2024-05-13"}}'], None),
    ],
)
def test_a_revision_is_taken_from_a_completion_on_another_span_if_only_one_fits(spans, passed_on, served):
    spans.chat([ASK], says("Mild."), extra={"gen_ai.response.model": None})
    for value in passed_on:
        spans.add("parse", {"openinference.span.kind": "CHAIN", "input.value": value})
    recording = spans.read()
    assert (recording.model_steps[0].response.model, "response_model" in gaps(recording)) == (served, served is None)


def test_two_instrumentations_of_concurrent_calls_fold_pairwise(spans):
    for scope, inset in (("outer", 0), ("inner", 1)):
        for offset, city in enumerate(("Lima", "Oslo")):
            spans.chat([user(city)], says(f"{city} is fine."), scope=scope, at=(10 + 3 * offset + inset, 90 - inset))
    assert [step.response.message.text for step in spans.read().model_steps] == ["Lima is fine.", "Oslo is fine."]


def test_a_tool_traced_by_client_and_server_is_one_step(spans):
    spans.chat([ASK], asks(LIMA), tools=TOOLS)
    spans.tool("weather", {"city": "Lima"}, "19", spans.tool("weather", call_id="c1"), scope="server")
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), tools=TOOLS)
    assert outline(spans.read()) == PLAIN


def test_a_retry_is_a_further_step_of_the_same_agent(spans):
    spans.chat([ASK], None, tools=TOOLS, error="429")
    spans.chat([ASK], asks(LIMA), tools=TOOLS)
    spans.chat(None, None, error="500")
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), tools=TOOLS)
    recording = spans.read()
    assert [step.error for step in recording.steps] == [None, "429", None, None, "500", None]
    assert recording.steps[4].request == recording.steps[5].request
    assert (recording.output, gaps(recording)) == ("Mild.", {"failed_request": "nothing"})


def test_a_new_user_turn_is_a_run_of_its_own(spans):
    plain_run(spans)
    spans.chat([ASK, asks(LIMA), result("19", "c1"), says("Mild."), user("Thanks")], says("Welcome."), tools=TOOLS)
    assert [(agent.input, agent.output) for agent in spans.read().agents] == [
        ("Weather?", "Mild."),
        ("Thanks", "Welcome."),
    ]


def test_interleaved_conversations_are_told_apart(spans):
    for question, asked in ((user("Lima?"), LIMA), (user("Oslo?"), OSLO)):
        spans.chat([question], asks(asked), tools=TOOLS)
    spans.chat([user("Lima?"), asks(LIMA), result("19", "c1")], says("Mild."), tools=TOOLS)
    spans.chat([user("Oslo?"), asks(OSLO), result("2", "c2")], says("Cold."), tools=TOOLS)
    assert [(agent.input, agent.output) for agent in spans.read().agents] == [("Lima?", "Mild."), ("Oslo?", "Cold.")]


def test_a_helper_call_in_between_is_set_aside(spans):
    spans.chat([ASK], asks(LIMA), tools=TOOLS)
    spans.add("GET", {"url.full": "https://weather.example/lima"})
    spans.chat([user("Name this chat")], says("Small talk"), system="You write titles.")
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), tools=TOOLS)
    recording = spans.read()
    assert outline(recording) == [*PLAIN, ("agent", None), ("llm", 4)]
    assert (recording.steps[4].aside, recording.output) == (True, "Mild.")


@pytest.mark.parametrize(("root_output", "output"), [(None, "Mild."), ("Mild.", "Mild."), ("Templado.", "Templado.")])
def test_a_last_call_outside_the_agent_is_the_answer_only_if_the_root_says_so(spans, root_output, output):
    root = spans.add("request", {"openinference.span.kind": "CHAIN", "output.value": root_output})
    plain_run(spans, spans.agent("forecaster", root))
    spans.chat([user("Translate: Mild.")], says("Templado."), root, system=None)
    assert spans.read().output == output


def test_any_model_call_inside_a_tool_is_its_sub_agent(spans):
    spans.chat([ASK], asks(LIMA), tools=TOOLS)
    spans.chat([user("Round 19.2")], says("19"), spans.tool("weather", {"city": "Lima"}, "19"), system=None)
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), tools=TOOLS)
    assert outline(spans.read()) == [*PLAIN[:3], ("agent", 2), ("llm", 3), ("llm", 0)]


@pytest.mark.parametrize("crashed", [True, False])
def test_a_run_after_an_unanswered_call_is_its_sub_agent_only_if_the_caller_crashed(spans, crashed):
    caller = spans.agent("desk")
    spans.chat([ASK], asks(call("brief", "c1", task="Forecast for Lima")), caller, tools=["brief"])
    spans.chat([user("Forecast for Lima")], says("Mild."), spans.agent("forecaster"))
    if crashed:
        spans.lose(caller)
    assert spans.read().steps[-2].parent == (2 if crashed else None)


def test_a_handoff_shows_in_the_messages_alone(spans):
    transfer = call("transfer_to_billing", "c9")
    spans.chat([ASK], asks(LIMA, transfer), tools=[*TOOLS, "transfer_to_billing"])
    spans.chat([ASK, asks(LIMA, transfer), result("19", "c1"), result("ok", "c9")], says("Paid."), system="You bill.")
    recording = spans.read()
    assert [step.handoff for step in tool_steps(recording)] == [False, True]
    assert [(agent.outcome, agent.handoff_from) for agent in recording.agents] == [
        ("handed_off", None),
        ("answered", 3),
    ]


def test_a_handoffs_target_beneath_the_giver_becomes_its_sibling(spans):
    giver = spans.agent("desk")
    model = spans.chat([ASK], asks(call("transfer_to_agent", agent_name="billing")), giver)
    spans.tool("transfer_to_agent", {"agent_name": "billing"}, "null", model)
    spans.chat([ASK, user("For context: desk handed over.")], says("Paid."), spans.agent("billing", model))
    assert [(agent.name, agent.handoff_from) for agent in spans.read().agents] == [("desk", None), ("billing", 2)]


def test_trimmed_history_stays_one_run_with_a_transition(spans):
    agent = spans.agent("forecaster")
    spans.chat([user("Hi"), says("Hello"), ASK], asks(LIMA), agent, tools=TOOLS)
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), agent, tools=TOOLS)
    (edit,) = spans.read().steps[3].transition.edits
    assert ([turn.text for turn in edit.removed], edit.inserted) == (["Hi", "Hello"], ())


def test_history_kept_at_the_provider_is_rebuilt_where_the_trace_has_it(spans):
    spans.chat([ASK], asks(LIMA), tools=TOOLS, extra={"gen_ai.response.id": "resp_1"})
    later = {"gen_ai.request.previous_response.id": "resp_1"}
    spans.chat([result("19", "c1")], says("Mild."), tools=TOOLS, extra=later)
    recording = spans.read()
    assert [turn.role for turn in recording.steps[3].request.messages] == ["user", "assistant", "tool"]
    assert recording.gaps == ()

    alone = Spans()
    alone.chat([user("And tomorrow?")], says("Rain."), extra=later)
    assert gaps(alone.read()) == {"input_messages": "live"}


@pytest.mark.parametrize(
    ("name", "agent_output", "gap"),
    [("final_answer", None, {}), ("Report", '{"mood":"mild"}', {}), ("Report", None, {"output_tool": "nothing"})],
)
def test_a_run_that_ends_on_a_call_has_an_output_tool(spans, name, agent_output, gap):
    agent = spans.add("forecaster", {"openinference.span.kind": "AGENT", "output.value": agent_output})
    spans.chat([ASK], asks(call(name, "c1", mood="mild")), agent, tools=[*TOOLS, name])
    recording = spans.read()
    assert (recording.agents[0].blueprint.output_tools, json.loads(recording.output)) == ((name,), {"mood": "mild"})
    assert (tool_steps(recording), gaps(recording)) == ([], gap)


def test_a_result_returned_directly_is_the_answer(spans):
    agent = spans.add("forecaster", {"openinference.span.kind": "AGENT", "output.value": "19 degrees"})
    spans.chat([ASK], asks(LIMA), agent, tools=TOOLS)
    spans.tool("weather", {"city": "Lima"}, "19 degrees", agent)
    assert (spans.read().output, spans.read().gaps) == ("19 degrees", ())


def test_a_tool_that_the_program_ran_is_a_step_without_a_call(spans):
    agent = spans.agent("forecaster")
    spans.tool("load_profile", {}, "Ana", agent)
    plain_run(spans, agent)
    assert [(step.index, step.name, step.call_id) for step in tool_steps(spans.read())] == [
        (1, "load_profile", None),
        (3, "weather", "c1"),
    ]


def test_an_agent_under_a_parent_that_never_came_is_whole(spans):
    server = spans.add("POST /chat")
    plain_run(spans, spans.agent("forecaster", server))
    spans.lose(server)
    assert (outline(spans.read()), spans.read().agents[0].name, spans.read().gaps) == (PLAIN, "forecaster", ())


def test_a_run_with_no_root_is_read_as_far_as_it_was_recorded(spans):
    agent = spans.agent("forecaster")
    spans.chat([ASK], asks(LIMA), agent, tools=TOOLS)
    spans.lose(agent)
    recording = spans.read()
    assert (outline(recording), recording.agents[0].outcome) == (PLAIN[:3], "unfinished")
    assert gaps(recording) == {"unfinished": "nothing"}


def test_a_lost_model_span_is_rebuilt_from_the_next_request(spans):
    history = [ASK, asks(LIMA), result("19", "c1"), asks(OSLO), result("2", "c2")]
    spans.chat(history[:1], asks(LIMA), tools=TOOLS)
    spans.tool("weather", {"city": "Lima"}, "19")
    spans.tool("weather", {"city": "Oslo"}, "2")
    spans.chat(history, says("Mixed."), tools=TOOLS)
    recording = spans.read()
    assert [step.span_id is not None for step in recording.steps[1:]] == [True, True, False, True, True]
    assert results(recording) == [("Lima", "19"), ("Oslo", "2")]
    assert [(gap.code, gap.step) for gap in recording.gaps] == [("missing_span", 3)]
    assert not any(step.transition for step in recording.model_steps)
