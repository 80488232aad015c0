"""spanreplay's own spans, in a trace that lost some of them or that holds other instrumentations' spans too."""

from __future__ import annotations

from functools import partial

from spanreplay.recording.native import read_step
from spanreplay.recording.observation import Observation, Payload
from spanreplay.recording.parsing.attributes import SpanSource
from spanreplay.recording.steps import AgentStep, GuardrailStep, ModelStep, ToolStep


def read(source: SpanSource) -> Observation | None:
    """Adds what the GenAI attributes beside it cannot hold."""
    step = read_step(source.span) if "spanreplay" in source.namespaces else None
    if step is None:
        return None
    seen = Observation(convention="spanreplay", name=step.name, error=step.error)
    match step:
        case AgentStep(blueprint=blueprint):
            seen.kind, seen.guardrails, seen.output_tools = "agent", blueprint.guardrails, blueprint.output_tools
            seen.payload = partial(Payload, step.messages, (), step.output)
        case ModelStep(request=request, route=route):
            seen.kind, seen.provider, seen.api, seen.host = "model", route.provider, route.api, route.host
            seen.system_role, seen.parameters = request.system_role, request.parameters
            seen.output_format, seen.whole_request = request.output_format, True
            seen.usage = step.response.usage if step.response else None
        case ToolStep():
            seen.kind, seen.call_id, seen.arguments, seen.result = "tool", step.call_id, step.arguments, step.result
            seen.replay_class = step.replay_class
        case GuardrailStep():
            seen.kind, seen.stage, seen.passed, seen.error = "guardrail", step.stage, step.passed, step.reason
    return seen
