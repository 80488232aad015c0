"""The support agent on AG2, traced by the framework's own middleware."""
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "ag2[openai,tracing]==1.2.1",
#   "openai==3.76.1",
#   "opentelemetry-sdk==1.45.2",
#   "opentelemetry-exporter-otlp-proto-http==1.45.2",
# ]
# ///

import asyncio
import sys
from collections.abc import Callable

import support
from ag2 import Agent
from ag2.config import OpenAIConfig
from ag2.middleware.builtin.telemetry import TelemetryMiddleware
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

SCENARIO = sys.argv[1]


def make_agent(name: str, system: str, tools: list[Callable]) -> Agent:
    config = OpenAIConfig(
        support.OPENAI_MODEL,
        temperature=support.TEMPERATURE,
        max_completion_tokens=support.MAX_TOKENS,
        streaming=SCENARIO == "streamed",
        max_retries=0,
    )
    telemetry = TelemetryMiddleware(agent_name=name, capture_content=SCENARIO != "no_content")
    return Agent(name, system, config=config, tools=tools, middleware=[telemetry])


async def ask_billing(input: str) -> str:
    """Ask the billing specialist."""
    return (await make_agent("billing", support.BILLING_SYSTEM, [support.lookup_order]).ask(input)).body


async def run() -> str:
    tools = [*support.TOOLS, ask_billing] if SCENARIO == "subagent" else support.TOOLS
    return (await make_agent("support", support.SYSTEM, tools).ask(support.PROMPTS[SCENARIO])).body


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    output = failure = None
    try:
        output = asyncio.run(run())
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    provider.shutdown()
    support.report(output, failure, "ag2", "openai", "opentelemetry-sdk")
