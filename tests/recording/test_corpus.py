"""Every captured run, against what its provider really received and answered."""

import json
from functools import cache
from itertools import pairwise

import pytest
from msgspec.structs import replace

from spanreplay.messages import Message
from spanreplay.messages.matching import request_difference, same_message
from spanreplay.messages.shapes import SHAPES, detect
from spanreplay.recording import AgentStep, GuardrailSpec, GuardrailStep, ToolStep
from spanreplay.recording.native import read_native, with_new_span_ids, write_trace
from spanreplay.recording.read import read_trace
from tests.support.corpus import EVERY_REPLAYABLE, EVERY_RUN, corpus_truth, corpus_wire, each_run, lacking
from tests.support.corpus import corpus_recording as recording
from tests.support.wire_facts import canonical

GAP_FOR_FACT = {
    "tool_definitions": "tool_definitions",
    "response_model": "response_model",
    "response_schema": "response_schema",
    "temperature": "temperature",
    "max_tokens": "max_tokens",
    "tool_result_as_seen": "tool_result_as_seen",
    "words_beside_calls": "response_words",
}
AUDIT_GAPS = {
    "request_recovered",
    "sources_differ",
    "parsed_from_text",
    "token_totals",
    "system_prompt",
    "missing_span",
}
PROVIDERS = {"gemini": "gcp.gemini", "bedrock_converse": "aws.bedrock"}
CAPTURE_SETTINGS = {
    "gemini-loop-otel": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    "agent-framework": "ENABLE_SENSITIVE_DATA=true",
    "fastaiagent": "FASTAIAGENT_TRACE_PAYLOADS=1",
    "google-adk-legacy": "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
    "google-adk": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    "langfuse": "without a mask",
    "langsmith": "LANGSMITH_HIDE_INPUTS",
    "litellm": "turn_off_message_logging",
    "mastra": "hideInput",
    "mlflow": "span_processors",
    "openai-loop-otel": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true",
    "openai-agents-otel": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    "openinference": "OPENINFERENCE_HIDE_",
    "openlit": "capture_message_content=True",
    "openllmetry": "TRACELOOP_TRACE_CONTENT=true",
    "pydantic-ai": "include_content=True",
    "semantic-kernel": "OTEL_DIAGNOSTICS_SENSITIVE=true",
    "strands": "gen_ai_unredacted_attributes",
    "vercel-ai": "recordInputs: true",
}


def runs_of(scenario):
    return [name for name in EVERY_RUN if name.endswith(f"/{scenario}")]


@cache
def exchanges(name):
    """(API, request, response or None) for each call, with an SDK's own retries folded."""
    return list(read_exchanges(name))


def read_exchanges(name):
    wire = corpus_wire(name)
    for entry, following in zip(wire, [*wire[1:], None], strict=True):
        if entry["status"] == 200 or following is None or following["request"] != entry["request"]:
            api = detect.api_of(wire[0]["response"])
            response = SHAPES[api].read_response(entry["response"]) if entry["status"] == 200 else None
            yield api, SHAPES[api].read_request(entry["request"]), response


def last_attempts(name):
    """The model steps, with retries folded as in `exchanges`. Some stacks give each a span."""
    steps = pairwise([*recording(name).model_steps, None])
    return [step for step, following in steps if not (step.error and following and following.request == step.request)]


def tools_of(name):
    return [step for step in recording(name).steps if isinstance(step, ToolStep)]


def outline(name):
    return [(step.kind, step.parent) for step in recording(name).steps]


@each_run(EVERY_REPLAYABLE)
def test_requests_and_responses_are_those_on_the_wire(name):
    missing = lacking(name)
    excused = {"parameters", "model"}
    excused |= {"tools"} if missing & {"tool_definitions", "tool_schemas_as_sent"} else set()
    excused |= {"output_format"} if "response_schema" in missing else set()
    excused |= {"messages"} if "tool_result_as_seen" in missing else set()

    assert recording(name).blocking_gaps("live") == ()
    for step, (api, request, response) in zip(last_attempts(name), exchanges(name), strict=True):
        assert request_difference(request, step.request, excused) is None
        assert step.route.api in (api, None)
        assert step.route.provider == PROVIDERS.get(api, api.partition("_")[0])
        assert step.request.model == request.model or "request_model" in missing
        for parameter in {"temperature", "max_tokens", "parallel_tool_calls"} - missing:
            assert getattr(step.request.parameters, parameter) == getattr(request.parameters, parameter)
        assert (step.request.parameters.seed, step.request.parameters.top_p) == (None, None)  # some fill them in
        assert (step.response is None, step.error is not None) == (response is None, response is None)
        if response:
            calls = response.message.tool_calls
            wordless = calls and "words_beside_calls" in missing
            assert same_message(step.response.message, Message.assistant("", *calls) if wordless else response.message)
            if api != "gemini":  # which gives no ids
                assert [call.id for call in step.response.message.tool_calls] == [call.id for call in calls]


@each_run(EVERY_RUN)
def test_tokens_are_counted_once(name):
    usages = [response.usage for _, _, response in exchanges(name) if response]
    usage = recording(name).usage
    assert usage.input_tokens == sum(one.input_tokens for one in usages)
    assert usage.output_tokens == sum(one.output_tokens for one in usages)


@each_run([name for name in EVERY_REPLAYABLE if "tool_result_as_seen" not in lacking(name)])
def test_each_call_has_the_result_that_the_model_saw(name):
    sent = (message for _, request, _ in exchanges(name) for message in request.messages)
    spelled = canonical if "json_spacing" in lacking(name) else str
    results = [result for message in sent for result in message.tool_results]
    seen = {result.call_id: spelled(result.content) for result in results if result.call_id}
    assert {step.call_id: spelled(step.result) for step in tools_of(name) if step.call_id in seen} == seen
    assert {spelled(result.content) for result in results} <= {spelled(step.result) for step in tools_of(name)}


@each_run([name for name in EVERY_REPLAYABLE if not name.endswith("handoff")])
def test_a_transition_marks_only_what_the_framework_rewrote(name):
    marked = [step.transition for step in recording(name).model_steps if step.transition]
    assert bool(marked) == EVERY_RUN[name].get("rewrites", False)


@each_run(EVERY_REPLAYABLE)
def test_what_a_trace_lacks_is_a_named_gap(name):
    codes = {gap.code for gap in recording(name).gaps}
    missing, served = lacking(name), recording(name).agents[0].blueprint.served_model
    answered_by = exchanges(name)[0][2].model  # Bedrock names none
    if served == answered_by:
        missing.discard("response_model")  # found outside the model span
    assert {code for fact, code in GAP_FOR_FACT.items() if fact in missing} <= codes
    for fact in ("tool_definitions", "response_model", "response_schema", "temperature", "max_tokens"):
        assert fact in missing or fact not in codes
    asked = exchanges(name)[0][1].model
    assert served in ((None, asked) if "response_model" in codes else (answered_by or served,))


@each_run(EVERY_REPLAYABLE)
def test_the_audit_is_quiet_on_a_whole_trace(name):
    repairs = {gap.code for gap in recording(name).gaps} & AUDIT_GAPS
    assert repairs == set(EVERY_RUN[name].get("repaired", ()))


@pytest.mark.parametrize("name", runs_of("refund"))
def test_the_same_run_has_the_same_steps_in_every_stack(name):
    assert outline(name) == [("agent", None), *[("llm", 0), ("tool", 0)] * 2, ("llm", 0)]
    *_, (_, request, response) = exchanges(name)
    answer = response.message.text or canonical(response.message.tool_calls[0].arguments)  # DSPy's is a call
    assert (recording(name).input, canonical(recording(name).output)) == (request.messages[0].text, answer)


@pytest.mark.parametrize("name", runs_of("subagent"))
def test_a_sub_agent_hangs_under_its_tool_call(name):
    inner = [("agent", 2), ("llm", 3), ("tool", 3), ("llm", 3)]
    rest = [("llm", 0), ("tool", 0), ("llm", 0)]
    assert outline(name) == [("agent", None), ("llm", 0), ("tool", 0), *inner, *rest]


@pytest.mark.parametrize("name", runs_of("outage"))
def test_an_outage_fails_the_run(name):
    (agent,) = recording(name).agents
    assert agent.outcome == "failed"
    assert "server had an error" in agent.error


@pytest.mark.parametrize("name", runs_of("tool_error"))
def test_only_a_tool_known_to_have_failed_has_an_error(name):
    known = "tool_error_flag" not in lacking(name)
    assert [step.error is not None for step in tools_of(name)] == [known, False]


@pytest.mark.parametrize("name", runs_of("structured"))
def test_a_structured_answer_is_the_output(name):
    assert json.loads(recording(name).output) == {"order_id": "A-1042", "status": "delivered", "total": 129.5}
    assert [step.name for step in tools_of(name)] == ["lookup_order"]


@pytest.mark.parametrize("name", runs_of("no_content"))
def test_a_run_without_content_is_blocked_with_its_own_setting(name):
    gap = recording(name).blocking_gaps("recorded")[0]
    assert (gap.code, gap.step) == ("response", 1)
    assert next(setting for source, setting in CAPTURE_SETTINGS.items() if source in name) in gap.fix
    assert len(recording(name).agents) == 1


@pytest.mark.parametrize("name", runs_of("handoff"))
def test_a_handoff_links_two_sibling_agents(name):
    steps = recording(name).steps
    giver, taker = (step for step in steps if isinstance(step, AgentStep))
    assert (giver.name, giver.outcome, taker.name, taker.parent) == ("support", "handed_off", "billing", None)
    assert steps[taker.handoff_from].handoff


@pytest.mark.parametrize("source", ["fastaiagent", "openai-agents-openinference"])
def test_a_handoff_finds_a_span_that_matches_neither_its_name_nor_its_arguments(source):
    assert [step.span_id is not None for step in tools_of(f"{source}/handoff") if step.handoff] == [True]


def test_a_task_begun_again_after_a_failure_is_a_further_run():
    attempts = [step for step in recording("crewai-openinference/outage").steps if isinstance(step, AgentStep)]
    assert [(agent.outcome, agent.aside) for agent in attempts] == [*[("failed", True)] * 2, ("failed", False)]


def test_a_chain_is_its_agents_in_order():
    assert [(agent.name, agent.handoff_from) for agent in recording("fastaiagent/chain").agents] == [
        ("triage", None),
        ("support", None),
    ]


def test_guardrails_are_read_as_rules_and_verdicts():
    guarded = recording("fastaiagent/guardrail")
    assert guarded.agents[0].blueprint.guardrails == (
        GuardrailSpec(name="no_pii", stage="output", kind="code"),
        GuardrailSpec(name="no_iban", stage="output", kind="pattern", pattern=r"\b[A-Z]{2}\d{2}[A-Z0-9]{11,30}\b"),
    )
    assert all(isinstance(step, GuardrailStep) and step.passed for step in guarded.steps[-2:])
    assert [step.replay_class for step in tools_of("fastaiagent/guardrail")] == ["read_only", "side_effecting"]


def test_the_raw_result_is_kept_beside_the_one_that_the_model_saw():
    lookup = tools_of("openai-agents-openinference/refund")[0]
    assert lookup.result.startswith("{'order_id'")
    assert lookup.raw_result.startswith('{"order_id"')


@pytest.mark.parametrize("name", [name for name in runs_of("refund") if "adk" not in name])  # ADK wraps plain text
def test_a_raw_result_is_what_the_function_returned(name):
    for step, ran in zip(tools_of(name), corpus_truth(name)["tool_calls"], strict=True):
        assert step.raw_result is None or canonical(step.raw_result) == canonical(ran["result"])


def test_a_run_past_the_attribute_limit_is_recovered_and_says_so():
    gaps = {gap.code: gap for gap in recording("langgraph-openinference/long").gaps}
    assert gaps.keys() == {"dropped_attributes", "response_recovered"}
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in gaps["dropped_attributes"].fix


@pytest.mark.parametrize(
    "name", ["fastaiagent/guardrail", "pydantic-ai/structured", "langgraph-openinference/structured"]
)
def test_our_own_spans_lose_nothing_when_they_must_be_assembled(name):
    original = recording(name)
    trace = write_trace(replace(original, steps=with_new_span_ids(original.steps)))
    foreign = trace.span_data.resource_spans[0].scope_spans[0].spans.add(span_id=b"12345678", name="embeddings")
    foreign.attributes.add(key="gen_ai.operation.name").value.string_value = "embeddings"
    assert read_native(trace) is None
    assembled = read_trace(trace)
    assert assembled.agents[0].blueprint == original.agents[0].blueprint
    assert [(step.kind, step.name) for step in assembled.steps] == [(step.kind, step.name) for step in original.steps]
    assert assembled.output == original.output
