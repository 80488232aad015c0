"""The support agent on the OpenAI Agents SDK, stopping for approval before a refund and then going on: two traces."""
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "openai-agents==0.28.0",
#   "openai==3.76.1",
#   "openinference-instrumentation-openai-agents==2.6.0",
#   "openinference-instrumentation==0.1.86",
#   "opentelemetry-sdk==1.46.1",
#   "opentelemetry-exporter-otlp-proto-http==1.46.1",
# ]
# ///

import asyncio
import sys

import openai_agents_agent
import support
from agents import Runner, function_tool, trace
from openai_agents_openinference import set_up_tracing


async def run(approved: bool) -> str:
    agent = openai_agents_agent.build_agent("refund")
    agent.tools = [function_tool(support.lookup_order), function_tool(support.refund_order, needs_approval=True)]
    paused = await Runner.run(agent, support.PROMPTS["refund"])
    state = paused.to_state()
    for waiting in paused.interruptions:
        if approved:
            state.approve(waiting)
        else:
            state.reject(waiting)
    with trace("resume"):  # without a trace of its own, the instrumentation records nothing of the rest
        return (await Runner.run(agent, state)).final_output


if __name__ == "__main__":
    provider = set_up_tracing(content=True)
    output = asyncio.run(run(approved=sys.argv[1] == "approved"))
    provider.shutdown()
    support.report(output, None, "openai-agents", "openinference-instrumentation-openai-agents")
