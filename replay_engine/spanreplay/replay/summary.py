"""Describing a recording in plain lines of text, for `Replay.summary`."""

from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Recording, Step, ToolStep
from spanreplay.text.inert import one_line

_WIDTH = 100


def summarize(recording: Recording) -> str:
    usage, depths = recording.usage, dict[int | None, int]()
    lines = [f"trace {recording.trace_id}: {usage.input_tokens} tokens in, {usage.output_tokens} out"]
    for step in recording.steps:
        depths[step.index] = depths.get(step.parent, -1) + 1
        source = f" [{step.source}]" if step.source else ""
        lines.append(
            f"{step.index:>3} {'  ' * depths[step.index]}{step.kind} {_line(step.name)}{source}: {_line(_gist(step))}"
        )
    return "\n".join([*lines, *(f"gap {gap.code}: {_line(gap.message)}" for gap in recording.gaps)])


def _gist(step: Step) -> str:
    match step:
        case _ if step.error is not None:
            return f"error: {step.error}"
        case AgentStep():
            return step.input
        case ModelStep(response=response):
            calls = [f"{call.name}({call.arguments})" for call in response.message.tool_calls] if response else []
            return ", ".join(calls) or (response.message.text if response else "no response")
        case ToolStep():
            return "no result" if step.result is None else step.result
        case GuardrailStep():
            return {True: "passed", False: "failed", None: "not checked"}[step.passed]


def _line(text: str) -> str:
    return one_line(text[:_WIDTH]) + ("…" if len(text) > _WIDTH else "")
