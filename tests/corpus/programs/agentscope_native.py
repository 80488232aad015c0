"""The support agent on AgentScope, traced by its own TracingMiddleware."""
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "agentscope==2.0.11",
#   "openai==3.76.1",
#   "opentelemetry-sdk==1.46.2",
#   "opentelemetry-exporter-otlp-proto-http==1.46.1",
# ]
# ///

import asyncio
import os
import sys

import support
from agentscope.agent import Agent, InjectionConfig
from agentscope.credential import OpenAICredential
from agentscope.message import AssistantMsg, UserMsg
from agentscope.middleware import TracingMiddleware
from agentscope.model import OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import FunctionTool, Toolkit
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel

scenario = sys.argv[-1]
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
model = OpenAIChatModel(
    OpenAICredential(api_key=os.environ["OPENAI_API_KEY"], base_url=os.environ["OPENAI_BASE_URL"]),
    support.OPENAI_MODEL,
    OpenAIChatModel.Parameters(temperature=support.TEMPERATURE, max_tokens=support.MAX_TOKENS),
    stream=scenario == "streamed",
    max_retries=0,
)
ALLOW = PermissionDecision(behavior=PermissionBehavior.ALLOW, message="allowed")


class OrderSummary(BaseModel):
    order_id: str
    status: str
    total: float


def make(name: str, system: str, functions: list) -> Agent:
    toolkit = Toolkit(tools=[FunctionTool(f, permission=ALLOW) for f in functions])
    # By default a user turn with the clock follows the prompt, and the scripted model would answer that one.
    quiet = InjectionConfig(inject_runtime_state=False)
    return Agent(name, system, model, toolkit, [TracingMiddleware()], injection_config=quiet)


async def ask_billing(input: str) -> str:
    """Put a question to the billing specialist."""
    return (
        await make("billing", support.BILLING_SYSTEM, [support.lookup_order]).reply(UserMsg("user", input))
    ).get_text_content()


async def main():
    agent = make("support", support.SYSTEM, support.TOOLS + ([ask_billing] if scenario == "subagent" else []))
    if scenario == "history":
        await agent.observe([UserMsg("user", support.HISTORY[0][1]), AssistantMsg("support", support.HISTORY[1][1])])
    reply = await agent.reply(
        UserMsg("user", support.PROMPTS[scenario]), OrderSummary if scenario == "structured" else None
    )
    return reply.structured_output if scenario == "structured" else reply.get_text_content()


output = error = None
try:
    output = asyncio.run(main())
except Exception as failure:
    error = f"{type(failure).__name__}: {failure}"
provider.shutdown()
support.report(output, error, "agentscope", "openai")
