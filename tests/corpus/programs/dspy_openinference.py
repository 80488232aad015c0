"""The support agent on dspy.ReAct with its default adapter, traced by OpenInference."""
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "dspy==3.5.1",
#   "openinference-instrumentation-dspy==0.1.48",
#   "opentelemetry-sdk==1.46.1",
#   "opentelemetry-exporter-otlp-proto-http==1.46.1",
# ]
# ///

import os
import sys

os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "true"}  # otherwise a price list is fetched

import dspy
import support
from openinference.instrumentation.dspy import DSPyInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

scenario = sys.argv[-1]
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
DSPyInstrumentor().instrument()
lm = dspy.LM(
    f"openai/{support.OPENAI_MODEL}",
    api_base=os.environ["OPENAI_BASE_URL"],
    cache=False,
    num_retries=2,
    temperature=support.TEMPERATURE,
    max_tokens=support.MAX_TOKENS,
)
dspy.configure(lm=lm)


def ask_billing(input: str) -> str:
    """Put a question to the billing specialist."""
    return dspy.ReAct(dspy.Signature("question -> answer", support.BILLING_SYSTEM), [support.lookup_order])(
        question=input
    ).answer


fields = "question -> order_id, status, total: float" if scenario == "structured" else "question -> answer"
agent = dspy.ReAct(
    dspy.Signature(fields, support.SYSTEM), support.TOOLS + ([ask_billing] if scenario == "subagent" else [])
)
inputs = {"question": support.PROMPTS[scenario]}
if scenario == "history":
    inputs["history"] = dspy.History(
        messages=[{"question": support.HISTORY[0][1], "next_thought": support.HISTORY[1][1]}]
    )
output = error = None
try:
    if scenario == "streamed":
        result = list(dspy.streamify(agent, async_streaming=False)(**inputs))[-1]
    else:
        result = agent(**inputs)
    output = (
        {name: result[name] for name in ("order_id", "status", "total")} if scenario == "structured" else result.answer
    )
except Exception as failure:
    error = f"{type(failure).__name__}: {failure}"
provider.shutdown()
support.report(output, error, "dspy", "openinference-instrumentation-dspy")
