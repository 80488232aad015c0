"""One run, written in each convention that the corpus does not have, must read the same."""

import json
from functools import partial

import pytest

from spanreplay.messages import Media, Reasoning
from spanreplay.messages.jsontext import same_text
from spanreplay.messages.shapes import wire
from spanreplay.recording import GuardrailSpec
from spanreplay.recording.parsing import bodies, standard_messages
from tests.support.corpus import EVERY_RUN, corpus_trace
from tests.support.foreign import Spans, asks, call, flattened, gaps, outline, result, says, tool_steps, user

J = json.dumps
SYSTEM, QUESTION, ANSWER, WEATHER = "Be brief.", "Weather in Lima?", "Mild.", '{"celsius": 19}'
ARGUMENTS = {"city": "Lima"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Look it up.", "parameters": SCHEMA}
MODEL = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": 5}
CHAT = MODEL | {"gen_ai.operation.name": "chat"}

GENAI = [user(QUESTION), asks(call("weather", "c1", **ARGUMENTS)), result(WEATHER, "c1"), says(ANSWER)]
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": J(ARGUMENTS)}}
OPENAI = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
    {"role": "tool", "content": WEATHER, "tool_call_id": "c1"},
    {"role": "assistant", "content": ANSWER},
]
OPENAI_TOOLS = [{"type": "function", "function": FUNCTION}]
GEMINI = [
    {"role": "user", "parts": [{"text": QUESTION}]},
    {"role": "model", "parts": [{"function_call": {"name": "weather", "args": ARGUMENTS}}]},
    {"role": "user", "parts": [{"function_response": {"name": "weather", "response": json.loads(WEATHER)}}]},
    {"role": "model", "parts": [{"text": ANSWER}]},
]
BEDROCK = [
    {"role": "user", "content": [{"text": QUESTION}]},
    {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "weather", "input": ARGUMENTS}}]},
    {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": WEATHER}]}}]},
    {"role": "assistant", "content": [{"text": ANSWER}]},
]
ANTHROPIC = [
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": WEATHER}]},
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
]
LANGCHAIN = [
    {"type": "system", "content": SYSTEM},
    {"type": "human", "content": QUESTION},
    {"type": "ai", "content": "", "tool_calls": [{"name": "weather", "args": ARGUMENTS, "id": "c1"}]},
    {"type": "tool", "content": WEATHER, "tool_call_id": "c1"},
    {"type": "ai", "content": ANSWER},
]


def turns(conversation):
    """The two model calls of a conversation, as (input, reply)."""
    return [(conversation[:-3], conversation[-3]), (conversation[:-1], conversation[-1])]


def genai(spans, carrier, encode):
    for given, reply in turns(GENAI):
        content = {
            "gen_ai.system_instructions": encode([{"type": "text", "content": SYSTEM}]),
            "gen_ai.input.messages": encode(given),
            "gen_ai.output.messages": encode([reply]),
            "gen_ai.tool.definitions": encode([{"type": "function"} | FUNCTION]),
        }
        details = "gen_ai.client.inference.operation.details"
        if carrier == "attributes":
            spans.add("chat", CHAT | content)
        elif carrier == "span event":
            spans.add("chat", CHAT, events=[(details, content)])
        elif carrier == "log":
            spans.log(spans.add("chat", CHAT), details, attributes=content)
        else:
            spans.log(span := spans.add("chat"), details, attributes=CHAT | content)
            spans.lose(span)


def events_as_json_on_spans(spans):
    for given, reply in turns(OPENAI):
        events = [(f"gen_ai.{turn['role']}.message", {"gen_ai.event.content": J(turn)}) for turn in given]
        choice = {"index": 0, "message": {"content": reply["content"]}, "tool_calls": reply.get("tool_calls")}
        spans.add("chat", CHAT, events=[*events, ("gen_ai.choice", {"gen_ai.event.content": J(choice)})])


def events_in_geminis_shape(spans):
    for given, reply in turns(GEMINI):
        span = spans.add("generate_content", MODEL | {"gen_ai.operation.name": "generate_content"})
        spans.log(span, "gen_ai.system.message", {"content": SYSTEM})
        for turn in given:
            spans.log(span, "gen_ai.user.message", {"content": turn})
        spans.log(span, "gen_ai.choice", {"index": 0, "content": reply, "finish_reason": "STOP"})


def events_in_bedrocks_shape(spans):
    for given, reply in turns(BEDROCK):
        span = spans.add("chat", CHAT)
        spans.log(span, "gen_ai.system.message", {"content": [{"text": SYSTEM}]})
        for turn in given:
            if returned := turn["content"][0].get("toolResult"):
                spans.log(span, "gen_ai.tool.message", {"id": "c1", "content": returned["content"]})
            calls = {"tool_calls": [OPENAI_CALL]} if turn["role"] == "assistant" else {}
            spans.log(span, f"gen_ai.{turn['role']}.message", {"content": turn["content"]} | calls)
        spans.log(span, "gen_ai.choice", {"index": 0, "message": reply, "finish_reason": "end_turn"})


def events_with_blocks_as_text(spans):
    """Tool definitions and the token total are on the agent's span."""
    tools = [{"name": "weather", "description": "Look it up.", "inputSchema": {"json": SCHEMA}}]
    agent = spans.agent("forecaster", extra={"gen_ai.tool.definitions": J(tools), "gen_ai.usage.input_tokens": 100})
    for given, reply in turns(BEDROCK):
        cycle = spans.add("cycle", {"gen_ai.operation.name": "execute_event_loop_cycle"}, agent)
        names = ["user", "assistant", "tool"]
        events = [
            (f"gen_ai.{n}.message", {"content": J(turn["content"])}) for n, turn in zip(names, given, strict=False)
        ]
        system = ("gen_ai.system.message", {"content": J([{"text": SYSTEM}])})
        spans.add("chat", CHAT, cycle, events=[system, *events, ("gen_ai.choice", {"message": J(reply["content"])})])


def oldest_events(spans):
    for given, reply in turns(OPENAI):
        prompt, completion = {"gen_ai.prompt": J(given)}, {"gen_ai.completion": J([reply])}
        spans.add("chat", MODEL, events=[("gen_ai.content.prompt", prompt), ("gen_ai.content.completion", completion)])


def openllmetry(spans, conversation):
    def flat(turn):
        content = turn["content"]
        calls = [{"id": asked["id"]} | asked["function"] for asked in turn.get("tool_calls", ())]
        return turn | {"content": content if isinstance(content, str) else J(content), "tool_calls": calls}

    root = spans.add("forecaster.agent", {"traceloop.span.kind": "agent", "traceloop.entity.name": "forecaster"})
    for number, (given, reply) in enumerate(turns(conversation)):
        attributes = MODEL | {"llm.request.type": "chat"} | flattened("gen_ai.prompt", [*map(flat, given)])
        attributes |= flattened("llm.request.functions", [FUNCTION | {"parameters": J(SCHEMA)}])
        spans.add("openai.chat", attributes | flattened("gen_ai.completion", [flat(reply)]), root)
        if number == 0:
            entity = {"name": "weather", "input": J({"args": [], "kwargs": ARGUMENTS}), "output": WEATHER}
            spans.add("weather.tool", {"traceloop.span.kind": "tool"} | flattened("traceloop.entity", entity), root)


def vercel(spans, input_key, output):
    asked = {"toolCallId": "c1", "toolName": "weather"}
    conversation = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": [{"type": "text", "text": QUESTION}]},
        {"role": "assistant", "content": [asked | {"type": "tool-call", input_key: ARGUMENTS}]},
        {"role": "tool", "content": [asked | {"type": "tool-result"} | output]},
    ]
    replies = [{"ai.response.toolCalls": J([asked | {input_key: J(ARGUMENTS)}])}, {"ai.response.text": ANSWER}]
    root = spans.add("ai.generateText", {"ai.operationId": "ai.generateText", "ai.usage.inputTokens": 100})
    for given, reply in zip((conversation[:2], conversation), replies, strict=True):
        attributes = {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.model.id": "gpt-4o",
            "ai.model.provider": "openai.responses",
            "ai.prompt.messages": J(given),
            "ai.prompt.tools": [J({"type": "function", "name": "weather", "inputSchema": SCHEMA})],
            "ai.usage.inputTokens": 50,
        }
        spans.add("ai.generateText.doGenerate", attributes | reply, root)
        if "ai.response.toolCalls" in reply:
            run = {"name": "weather", "id": "c1", "args": J(ARGUMENTS), "result": WEATHER}
            spans.add("ai.toolCall", {"ai.operationId": "ai.toolCall"} | flattened("ai.toolCall", run), root)


def adk(spans):
    """The tool runs inside the model's spans, under an id of its own, and the logs are elided."""
    agent = spans.agent("forecaster")
    config = {"system_instruction": SYSTEM, "tools": [{"function_declarations": [FUNCTION]}]}
    for number, (given, reply) in enumerate(turns(GEMINI)):
        bodies = {
            "llm_request": J({"model": "openai/gpt-4o", "config": config, "contents": given}),
            "llm_response": J({"content": reply, "finish_reason": "STOP"}),
        }
        named = MODEL | {"gen_ai.request.model": "openai/gpt-4o", "gen_ai.system": "gcp.vertex.agent"}
        outer = spans.add("call_llm", named | flattened("gcp.vertex.agent", bodies), agent)
        inner = spans.add("generate_content", named | {"gen_ai.operation.name": "generate_content"}, outer)
        for name in ("gen_ai.system.message", "gen_ai.user.message", "gen_ai.choice"):
            spans.log(inner, name, {"content": "<elided>"})
        for name, arguments in (("weather", J(ARGUMENTS)), ("(merged tools)", "N/A")) if number == 0 else ():
            run = {"llm_request": "{}", "tool_call_args": arguments, "tool_response": WEATHER}
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": "adk-7"}
            spans.add(f"execute_tool {name}", tool | flattened("gcp.vertex.agent", run), inner)


def langfuse(spans):
    filled_in = {"temperature": 1, "max_tokens": "Infinity", "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
    for given, reply in turns(OPENAI):
        observation = {
            "type": "generation",
            "model.name": "gpt-4o",
            "model.parameters": J(filled_in),
            "input": J({"messages": given, "tools": OPENAI_TOOLS}),
            "output": J(reply),
            "usage_details": J({"input": 20, "input_cached_tokens": 30, "output": 5}),
        }
        spans.add("OpenAI-generation", flattened("langfuse.observation", observation))


def mlflow(spans, bodies):
    root = spans.add("forecaster", {"mlflow.spanType": J("AGENT")})
    for number, (request, response) in enumerate(bodies):
        fields = {"spanType": "CHAT_MODEL", "spanInputs": request, "spanOutputs": response, "llm.model": "gpt-4o"}
        fields["chat.tokenUsage"] = {"input_tokens": 50, "output_tokens": 5}
        spans.add("Completions", {f"mlflow.{key}": J(value) for key, value in fields.items()}, root)
        if number == 0:
            fields = {"spanType": "TOOL", "spanInputs": ARGUMENTS, "spanOutputs": WEATHER}
            spans.add("weather", {f"mlflow.{key}": J(value) for key, value in fields.items()}, root)


STYLES = {
    **{
        f"GenAI {carrier}, {form}": partial(genai, carrier=carrier, encode=encode)
        for carrier in ("attributes", "span event", "log", "log without its span")
        for form, encode in (("as text", J), ("structured", list))
    },
    "events as JSON on spans": events_as_json_on_spans,
    "events in Gemini's shape": events_in_geminis_shape,
    "events in Bedrock's shape": events_in_bedrocks_shape,
    "events with blocks as text": events_with_blocks_as_text,
    "oldest events": oldest_events,
    "OpenLLMetry, OpenAI": partial(openllmetry, conversation=OPENAI),
    "OpenLLMetry, Anthropic": partial(openllmetry, conversation=[OPENAI[0], *ANTHROPIC]),
    "Vercel 4": partial(vercel, input_key="args", output={"result": json.loads(WEATHER)}),
    "Vercel 6": partial(vercel, input_key="input", output={"output": {"type": "json", "value": json.loads(WEATHER)}}),
    "Google ADK": adk,
    "Langfuse": langfuse,
    "MLflow, OpenAI": partial(
        mlflow,
        bodies=[
            ({"model": "gpt-4o", "messages": given, "tools": OPENAI_TOOLS}, {"choices": [{"message": reply}]})
            for given, reply in turns(OPENAI)
        ],
    ),
    "MLflow, Anthropic": partial(
        mlflow,
        bodies=[
            ({"system": SYSTEM, "messages": given}, reply | {"type": "message", "stop_reason": "end_turn"})
            for given, reply in turns(ANTHROPIC)
        ],
    ),
    "MLflow, LangChain": partial(
        mlflow, bodies=[([given], {"generations": [[{"message": reply}]]}) for given, reply in turns(LANGCHAIN)]
    ),
}


def read(style):
    spans = Spans()
    STYLES[style](spans)
    return spans.read()


@pytest.mark.parametrize("style", STYLES)
def test_every_convention_gives_the_same_run(style):
    recording = read(style)
    assert outline(recording) == [("agent", None), ("llm", 0), ("tool", 0), ("llm", 0)]
    agent, first, tool, second = recording.steps
    assert (recording.input, recording.output, recording.usage.input_tokens) == (QUESTION, ANSWER, 100)
    assert (agent.blueprint.system, agent.blueprint.model, first.route.provider) == (SYSTEM, "gpt-4o", "openai")
    assert (tool.name, json.loads(tool.arguments), tool.result_seen) == ("weather", ARGUMENTS, True)
    assert same_text(tool.result, WEATHER)
    assert [offered.parameters["properties"] for offered in agent.blueprint.tools] == [SCHEMA["properties"]]
    assert tool.call_id == first.response.message.tool_calls[0].id is not None
    assert second.request.messages[-1] == tool.message
    assert second.transition is None
    assert set(gaps(recording)) <= {"response_model", "tool_definitions"}


@pytest.mark.parametrize("style", ["OpenLLMetry, OpenAI", "Vercel 6", "Google ADK", "MLflow, OpenAI"])
def test_tool_spans_and_definitions_are_used(style):
    assert tool_steps(read(style))[0].span_id is not None
    assert "tool_definitions" not in gaps(read(style))


def test_the_api_is_the_one_used_and_not_the_frameworks_own_shape():
    assert read("Vercel 6").steps[1].route.api == "openai_responses"
    assert read("Google ADK").steps[1].route.api is None


def test_settings_that_were_filled_in_but_never_sent_are_left_out():
    parameters = read("Langfuse").steps[1].request.parameters
    assert (parameters.temperature, parameters.top_p, parameters.max_tokens) == (None, None, None)


def test_streamed_chunks_make_one_reply_with_or_without_a_summary():
    for chunks in (["Mi", "ld."], ["Mi", "ld.", "Mild."]):
        spans = Spans()
        span = spans.add("chat", CHAT)
        spans.log(span, "gen_ai.user.message", {"content": QUESTION})
        for chunk in chunks:
            spans.log(span, "gen_ai.choice", {"index": 0, "content": {"role": "model", "parts": [{"text": chunk}]}})
        assert spans.read().output == ANSWER


def test_images_and_signed_reasoning_are_carried_through():
    picture = {"message_content": {"type": "image", "image.image.url": "data:image/png;base64,iVBO"}}
    thought = {"message_content": {"type": "reasoning", "text": "Hm.", "signature": "sig=="}}
    messages = flattened("llm.input_messages", [{"message": {"role": "user", "contents": [picture]}}])
    reply = flattened(
        "llm.output_messages", [{"message": {"role": "assistant", "contents": [thought], "content": "A"}}]
    )
    spans = Spans()
    spans.add("llm", {"openinference.span.kind": "LLM", "llm.model_name": "claude-x"} | messages | reply)
    step = spans.read().steps[1]
    assert step.request.messages[0].parts == (Media("image", "image/png", "iVBO"),)
    assert step.response.message.parts[0] == Reasoning("Hm.", "sig==")


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (
            {"guardrail_type": "regex", "config": {"pattern": "a+", "should_match": True, "case_insensitive": True}},
            {"kind": "pattern", "pattern": "(?i)a+", "must_match": True},
        ),
        ({"guardrail_type": "schema", "config": {"json_schema": SCHEMA}}, {"kind": "schema", "schema": SCHEMA}),
        ({"guardrail_type": "llm_judge", "blocking": False}, {"kind": "code", "blocking": False}),
        (
            {"guardrail_type": "regex", "config": {"pattern": "a"}, "action": "mask"},
            {"kind": "code", "blocking": False},
        ),
    ],
)
def test_an_agent_blocked_before_any_model_call_keeps_its_guardrail(declared, expected):
    spans = Spans()
    guardrails = J([{"name": "gate", "position": "input"} | declared])
    told = {"agent.name": "desk", "agent.input": "hello", "agent.guardrails": guardrails}
    agent = spans.add("agent.desk", told, error="Blocked by gate")
    check = {"name": "gate", "position": "input", "passed": False}
    spans.add("guardrail.gate", flattened("fastaiagent.guardrail", check), agent)
    recording = spans.read()
    assert recording.steps[0].blueprint.guardrails == (GuardrailSpec(name="gate", stage="input", **expected),)
    assert (recording.input, recording.error, recording.steps[1].passed) == ("hello", "Blocked by gate", False)
    assert recording.gaps == ()


def test_a_model_span_in_an_unknown_convention_says_what_is_missing():
    spans = Spans()
    spans.add("ask", {"acme.model": "gpt-4o", "acme.completion_tokens": 7, "acme.words": "Mild."})
    recording = spans.read()
    assert gaps(recording).items() >= {"response": "all", "input_messages": "live"}.items()
    assert "gen_ai.output.messages" in recording.gaps[0].fix


def test_the_quick_reader_of_standard_messages_agrees_with_the_general_one():
    spans = (span for name in EVERY_RUN if name.endswith("/parallel") for span in corpus_trace(name).spans)
    keys = ("gen_ai.input.messages", "gen_ai.output.messages")
    lists = [wire.decoded(span.attributes[key]) for span in spans for key in keys if key in span.attributes]
    standard = [(items, found) for items in lists if (found := standard_messages.read(items))]
    assert 10 < len(standard) < len(lists)
    for items, found in standard:
        assert tuple(found) == bodies.read_conversation(items)
