"""The support agent on Google's genai SDK. The first argument names the instrumentation.

With `--automatic` the SDK calls the tools itself, inside one `generate_content`. Otherwise a plain loop does.
"""
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "google-genai==3.12.0",
#   "openinference-instrumentation-google-genai==1.4.14",
#   "opentelemetry-instrumentation-google-genai==1.3b0",
#   "opentelemetry-instrumentation-google-generativeai==0.62.4",
#   "opentelemetry-sdk==1.45.2",
#   "opentelemetry-exporter-otlp-proto-http==1.45.2",
# ]
# ///

import sys
from collections.abc import Callable
from typing import Any

import sdk_tracing
import support
from google import genai
from google.genai import types

INSTRUMENTORS = {
    "openinference": "openinference.instrumentation.google_genai:GoogleGenAIInstrumentor",
    "openllmetry": "opentelemetry.instrumentation.google_generativeai:GoogleGenerativeAiInstrumentor",
    "otel": "opentelemetry.instrumentation.google_genai:GoogleGenAiSdkInstrumentor",
}
AUTOMATIC = "--automatic" in sys.argv


def answer(tool: Callable, call: types.FunctionCall) -> types.Part:
    try:
        response = {"result": tool(**call.args)}
    except LookupError as error:
        response = {"error": str(error)}
    return types.Part.from_function_response(name=call.name, response=response)


def configure(system: str, tools: list[Callable]) -> types.GenerateContentConfig:
    declared = [types.FunctionDeclaration.from_callable_with_api_option(callable=tool) for tool in tools]
    return types.GenerateContentConfig(
        system_instruction=system,
        temperature=support.TEMPERATURE,
        max_output_tokens=support.MAX_TOKENS,
        tools=tools if AUTOMATIC else [types.Tool(function_declarations=declared)],
    )


def loop(system: str, tools: list[Callable], turns: list[tuple[str, str]], streamed: bool = False) -> str:
    client, by_name = genai.Client(), {tool.__name__: tool for tool in tools}
    contents = [
        types.Content(role="user" if role == "user" else "model", parts=[types.Part(text=text)]) for role, text in turns
    ]
    while True:
        request = {"model": support.GEMINI_MODEL, "contents": contents, "config": configure(system, tools)}
        models = client.models
        chunks = list(models.generate_content_stream(**request)) if streamed else [models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        text = "".join(part.text or "" for part in parts)
        calls = [part for part in parts if part.function_call]
        if AUTOMATIC or not calls:
            return text
        contents.append(types.Content(role="model", parts=[types.Part(text=text), *calls] if text else calls))
        results = [answer(by_name[part.function_call.name], part.function_call) for part in calls]
        contents.append(types.Content(role="user", parts=results))


def ask_billing(input: str) -> str:
    """Ask the billing specialist."""
    return loop(support.BILLING_SYSTEM, [support.lookup_order], [("user", input)])


def run(scenario: str) -> Any:
    tools = [*support.TOOLS, ask_billing] if scenario == "subagent" else support.TOOLS
    history = support.HISTORY if scenario == "history" else []
    return loop(support.SYSTEM, tools, [*history, ("user", support.PROMPTS[scenario])], scenario == "streamed")


if __name__ == "__main__":
    instrumentor = INSTRUMENTORS[sys.argv[1]]
    package = instrumentor.partition(":")[0].replace(".", "-").replace("_", "-")
    sdk_tracing.main(run, instrumentor, "SPAN_ONLY", "google-genai", package)
