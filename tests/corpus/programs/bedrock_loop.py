"""The support agent as a plain loop on boto3's Converse API. The first argument names the instrumentation."""
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "boto3==1.45.8",
#   "openinference-instrumentation-bedrock==0.1.61",
#   "opentelemetry-instrumentation-bedrock==0.62.4",
#   "opentelemetry-instrumentation-botocore==0.66b2",
#   "opentelemetry-sdk==1.45.2",
#   "opentelemetry-exporter-otlp-proto-http==1.45.2",
# ]
# ///

import json
import sys
from collections.abc import Callable
from typing import Any, get_type_hints

import boto3
import sdk_tracing
import support
from botocore.config import Config

Json = dict[str, Any]

INSTRUMENTORS = {
    "openinference": "openinference.instrumentation.bedrock:BedrockInstrumentor",
    "openllmetry": "opentelemetry.instrumentation.bedrock:BedrockInstrumentor",
    "otel": "opentelemetry.instrumentation.botocore:BotocoreInstrumentor",
}


def define(tool: Callable) -> Json:
    hints = {name: kind for name, kind in get_type_hints(tool).items() if name != "return"}
    types = {name: {"type": "number" if kind is float else "string"} for name, kind in hints.items()}
    schema = {"type": "object", "properties": types, "required": list(types)}
    return {"toolSpec": {"name": tool.__name__, "description": tool.__doc__, "inputSchema": {"json": schema}}}


def answer(tool: Callable, call: Json) -> Json:
    try:
        result = tool(**call["input"])
    except LookupError as error:
        return {"toolUseId": call["toolUseId"], "content": [{"text": str(error)}], "status": "error"}
    return {"toolUseId": call["toolUseId"], "content": [{"text" if isinstance(result, str) else "json": result}]}


def read_stream(events: Any) -> list[Json]:
    blocks: dict[int, Json] = {}
    for event in events:
        if start := event.get("contentBlockStart"):
            blocks[start["contentBlockIndex"]] = {"toolUse": start["start"]["toolUse"] | {"input": ""}}
        elif more := event.get("contentBlockDelta"):
            block = blocks.setdefault(more["contentBlockIndex"], {"text": ""})
            if "text" in block:
                block["text"] += more["delta"]["text"]
            else:
                block["toolUse"]["input"] += more["delta"]["toolUse"]["input"]
    for call in (block["toolUse"] for block in blocks.values() if "toolUse" in block):
        call["input"] = json.loads(call["input"])
    return list(blocks.values())


def loop(system: str, tools: list[Callable], turns: list[tuple[str, str]], streamed: bool = False) -> str:
    client = boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))
    by_name = {tool.__name__: tool for tool in tools}
    messages: list[Json] = [{"role": role, "content": [{"text": text}]} for role, text in turns]
    request = {
        "modelId": support.BEDROCK_MODEL,
        "system": [{"text": system}],
        "toolConfig": {"tools": [*map(define, tools)]},
        "inferenceConfig": {"temperature": support.TEMPERATURE, "maxTokens": support.MAX_TOKENS},
    }
    while True:
        if streamed:
            blocks = read_stream(client.converse_stream(messages=messages, **request)["stream"])
        else:
            blocks = client.converse(messages=messages, **request)["output"]["message"]["content"]
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        if not calls:
            return "".join(block["text"] for block in blocks)
        results = [{"toolResult": answer(by_name[call["name"]], call)} for call in calls]
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def ask_billing(input: str) -> str:
    """Ask the billing specialist."""
    return loop(support.BILLING_SYSTEM, [support.lookup_order], [("user", input)])


def run(scenario: str) -> Any:
    tools = [*support.TOOLS, ask_billing] if scenario == "subagent" else support.TOOLS
    history = support.HISTORY if scenario == "history" else []
    return loop(support.SYSTEM, tools, [*history, ("user", support.PROMPTS[scenario])], scenario == "streamed")


if __name__ == "__main__":
    instrumentor = INSTRUMENTORS[sys.argv[1]]
    sdk_tracing.main(run, instrumentor, "true", "boto3", instrumentor.partition(":")[0].replace(".", "-"))
