"""Small agents on the official SDKs, whose traces are kept in `traces/`.

To capture them again, install boto3, opentelemetry-instrumentation-bedrock and OpenInference's instrumentations of
openai, anthropic, google-genai and bedrock, and run `python -m tests.providers.sdk_runs [NAME...]`.
"""

import gzip
import sys
from importlib import import_module
from pathlib import Path

from spanreplay.otlp import Trace
from spanreplay.replay import Replay
from spanreplay.store import open_store
from tests.support.strict_provider import (
    StrictProvider,
    chat_reply,
    claude_reply,
    converse_reply,
    gemini_reply,
    responses_reply,
)

TRACES = Path(__file__).parent / "traces"
PROMPT = "You look after orders."
ASK = {"role": "user", "content": "Refund A-1."}
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
ORDER = {"order_id": "A-1"}
CACHED = {"type": "ephemeral", "ttl": "1h"}
BEDROCK_MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
GUARDRAIL = {"guardrailIdentifier": "gr1", "guardrailVersion": "1"}
SAFETY = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"}
SHELL_OUTPUT = [{"stdout": "a.py", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
PATCH = {"type": "update_file", "path": "a.py", "diff": "+x"}
CODING_CALLS = [
    {"type": "shell_call", "id": "sh_1", "call_id": "c1", "status": "completed", "action": {"commands": ["ls"]}},
    {"type": "apply_patch_call", "id": "ap_1", "call_id": "c2", "status": "completed", "operation": PATCH},
    {"type": "custom_tool_call", "id": "ct_1", "call_id": "c3", "name": "sql", "input": "select 1"},
    {"type": "function_call", "id": "fc_1", "call_id": "c4", "name": "find", "namespace": "crm", "arguments": "{}"},
]
CODING_RESULTS = [
    {"type": "shell_call_output", "call_id": "c1", "output": SHELL_OUTPUT},
    {"type": "apply_patch_call_output", "call_id": "c2", "status": "completed", "output": "patched"},
    {"type": "custom_tool_call_output", "call_id": "c3", "output": "1"},
    {"type": "function_call_output", "call_id": "c4", "output": "Ann"},
]
CODING_TOOLS = [
    {"type": "shell"},
    {"type": "apply_patch"},
    {"type": "custom", "name": "sql", "format": {"type": "grammar", "syntax": "regex", "definition": "select .*"}},
    {
        "type": "namespace",
        "name": "crm",
        "description": "Customers",
        "tools": [{"type": "function", "name": "find", "parameters": SCHEMA, "strict": False}],
    },
]
CLAUDE_CODING_TOOLS = [
    {"type": "bash_20250124", "name": "bash"},
    {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
    {"type": "memory_20250818", "name": "memory"},
]
SQL_CALL = {"id": "c1", "type": "custom", "custom": {"name": "sql", "input": "drop table orders"}}

# What the model answers in each run.
REPLIES = {
    "claude_thinking": [
        claude_reply(("t1", "lookup", ORDER), thinks=True, cache_creation_input_tokens=50_000),
        claude_reply(("t2", "refund", ORDER), thinks=True, cache_read_input_tokens=50_000),
        claude_reply("Refunded.", thinks=True, cache_read_input_tokens=50_000),
    ],
    "claude_forced": [claude_reply(("t1", "lookup", ORDER)), claude_reply("Shipped.")],
    "claude_coding": [claude_reply(("t1", "bash", {"command": "ls"})), claude_reply("One file.")],
    "responses_coding": [responses_reply(REASONING, *CODING_CALLS), responses_reply("Done.")],
    "responses_conversation": [responses_reply("Done.")],
    "responses_stored_prompt": [responses_reply("Done.")],
    "chat_custom": [chat_reply(tool_calls=[SQL_CALL], finish="tool_calls"), chat_reply("Dropped.")],
    "chat_gateway_alias": [chat_reply("Hello.")],
    "gemini_safety": [gemini_reply({"text": "Hello."})],
    "gemini_cached": [gemini_reply({"text": "Hello."})],
    "bedrock": [
        converse_reply({"toolUse": {"toolUseId": "t1", "name": "lookup", "input": ORDER}}),
        converse_reply({"text": "Shipped."}),
    ],
    "bedrock_openllmetry": [converse_reply({"text": "Hello."}, cacheReadInputTokens=60, totalTokens=170)],
}


def _claude(url, **settings):
    import anthropic

    client, messages = anthropic.Anthropic(base_url=url, api_key="k"), [ASK]
    while True:
        reply = client.messages.create(messages=messages, max_tokens=2000, **settings)
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": f"{block.name} went well"}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            return
        said = [block.to_dict(exclude_none=True) for block in reply.content]
        messages = [*messages, {"role": "assistant", "content": said}, {"role": "user", "content": results}]


def claude_thinking(url):
    _claude(
        url,
        model="claude-opus-5-5",
        system=[{"type": "text", "text": PROMPT, "cache_control": CACHED}, {"type": "text", "text": "It is Friday."}],
        tools=[
            {"name": "lookup", "input_schema": SCHEMA, "input_examples": [ORDER]},
            {"name": "refund", "input_schema": SCHEMA, "cache_control": CACHED},
        ],
        thinking={"type": "adaptive", "display": "summarized"},
        inference_geo="us",
        metadata={"user_id": "ann@example.com"},
    )


def claude_forced(url):
    tools = [{"name": "lookup", "input_schema": SCHEMA}]
    _claude(url, model="claude-sonnet-4-5", tools=tools, tool_choice={"type": "any"}, thinking={"type": "disabled"})


def claude_coding(url):
    _claude(url, model="claude-sonnet-5-5", tools=CLAUDE_CODING_TOOLS, thinking={"type": "between_tools"})


def _openai(url):
    import openai

    return openai.OpenAI(base_url=f"{url}/v1", api_key="k")


def responses_coding(url):
    settings = {"model": "gpt-5.6-sol", "instructions": PROMPT, "tools": CODING_TOOLS, "store": False}
    settings |= {"reasoning": {"effort": "high", "mode": "pro"}, "truncation": "auto", "user": "ann"}
    reply = _openai(url).responses.create(input=[ASK], **settings)
    said = [item.to_dict(exclude_none=True) for item in reply.output]
    _openai(url).responses.create(input=[ASK, *said, *CODING_RESULTS], **settings)


def responses_conversation(url):
    _openai(url).responses.create(model="gpt-5.6-sol", input=[ASK], conversation="conv_1")


def responses_stored_prompt(url):
    _openai(url).responses.create(model="gpt-5.6-sol", input=[ASK], prompt={"id": "pmpt_1"})


def chat_custom(url):
    settings = {"model": "gpt-4o", "tools": [{"type": "custom", "custom": {"name": "sql"}}], "store": True}
    _openai(url).chat.completions.create(messages=[ASK], **settings)
    turn = [{"role": "assistant", "tool_calls": [SQL_CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "ok"}]
    _openai(url).chat.completions.create(messages=[ASK, *turn], **settings)


def chat_gateway_alias(url):
    _openai(url).chat.completions.create(model="support-model", messages=[ASK])


def _gemini(url, **config):
    from google import genai

    with genai.Client(api_key="k", http_options={"base_url": url}) as client:
        client.models.generate_content(model="gemini-2.5-flash", contents="Hello?", config=config)


def gemini_safety(url):
    _gemini(url, system_instruction=PROMPT, safety_settings=SAFETY)


def gemini_cached(url):
    _gemini(url, cached_content="cachedContents/abc")


def _converse(url, **request):
    import boto3

    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    client = boto3.client("bedrock-runtime", endpoint_url=url, region_name="us-east-1", **keys)
    return client.converse(modelId=BEDROCK_MODEL, **request)["output"]["message"]


def bedrock(url):
    settings = {
        "system": [{"text": PROMPT}, {"cachePoint": {"type": "default"}}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": SCHEMA}}}]},
        "guardrailConfig": GUARDRAIL,
    }
    messages = [{"role": "user", "content": [{"text": "Where is A-1?"}]}]
    messages.append(_converse(url, messages=list(messages), **settings))
    result = {"toolResult": {"toolUseId": "t1", "content": [{"text": "shipped"}]}}
    _converse(url, messages=[*messages, {"role": "user", "content": [result]}], **settings)


def bedrock_openllmetry(url):
    system = [{"text": PROMPT}, {"cachePoint": {"type": "default"}}]
    _converse(url, system=system, messages=[{"role": "user", "content": [{"text": "Hello?"}]}])


def sdk_trace(name):
    parts = Trace("")
    parts.span_data.ParseFromString(gzip.decompress((TRACES / f"{name}.pb.gz").read_bytes()))
    return Trace(parts.span_data.resource_spans[0].scope_spans[0].spans[0].trace_id.hex(), parts.span_data)


def sdk_replay(name):
    """Store the trace in the test's store, and load it."""
    trace = sdk_trace(name)
    with open_store(None) as store:
        store.write(trace.span_data)
    return Replay.load(trace.trace_id)


_INSTRUMENTORS = {
    "claude": "openinference.instrumentation.anthropic:AnthropicInstrumentor",
    "responses": "openinference.instrumentation.openai:OpenAIInstrumentor",
    "chat": "openinference.instrumentation.openai:OpenAIInstrumentor",
    "gemini": "openinference.instrumentation.google_genai:GoogleGenAIInstrumentor",
    "bedrock": "openinference.instrumentation.bedrock:BedrockInstrumentor",
    "bedrock_openllmetry": "opentelemetry.instrumentation.bedrock:BedrockInstrumentor",
}


def capture(name):
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.name": name}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    module, kind = (_INSTRUMENTORS.get(name) or _INSTRUMENTORS[name.partition("_")[0]]).split(":")
    instrumentor = getattr(import_module(module), kind)()
    instrumentor.instrument(tracer_provider=provider, skip_dep_check=True)
    with StrictProvider() as server, provider.get_tracer("app").start_as_current_span("request"):
        server.answers = list(REPLIES[name])
        globals()[name](server.url)
        server.shutdown()
    instrumentor.uninstrument()
    data = encode_spans(exporter.get_finished_spans()).SerializeToString()
    (TRACES / f"{name}.pb.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    for run in sys.argv[1:] or REPLIES:
        capture(run)
