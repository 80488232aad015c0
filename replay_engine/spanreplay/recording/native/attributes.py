"""One step as the attributes of one span, and back.

Content stands once, under its GenAI key. The rest of the step is JSON under `spanreplay.step`.
"""

from __future__ import annotations

import json
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import replace

from spanreplay.messages import Message, Request
from spanreplay.messages.jsontext import dump_json
from spanreplay.messages.shapes import genai
from spanreplay.otlp import Span
from spanreplay.otlp.lineage import BORROWED_KEY
from spanreplay.otlp.values import encodable
from spanreplay.recording.blueprint import Route
from spanreplay.recording.steps import AgentStep, GuardrailStep, ModelStep, Step, ToolStep

SCOPE = "spanreplay"
FORMAT = 1
FORMAT_KEY = "spanreplay.format"
STEP_KEY = "spanreplay.step"
POSITION_KEY = "spanreplay.position"  # among the steps beneath one parent
CHILDREN_KEY = "spanreplay.children"  # how many steps are directly beneath, so that a lost span is noticed
HANDOFF_KEY = "spanreplay.handoff_from"  # a span id
GAPS_KEY = "spanreplay.gaps"
RETRIEVALS_KEY = "spanreplay.retrievals"  # the documents and vectors that a rerun gave the user's program
LINEAGE_PREFIX = "spanreplay.rerun."
LINEAGE_JSON = ("change", "notices", "simulator_calls")  # fields of the lineage that are stored as JSON text

_SYSTEM, _TOOLS = "gen_ai.system_instructions", "gen_ai.tool.definitions"
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_TOOL_TEXTS = {"arguments": "gen_ai.tool.call.arguments", "result": "gen_ai.tool.call.result"}
_SAME_NAMED = ("temperature", "top_p", "top_k", "max_tokens", "seed", "frequency_penalty", "presence_penalty")
_PARAMETERS = {name: name for name in _SAME_NAMED} | {"stop": "stop_sequences"}

SpanAttributes: TypeAlias = dict[str, str | int | float | bool | tuple[str, ...]]


class History:
    """Cache one agent's latest request as messages and as JSON, so that only what the next one adds is converted."""

    def __init__(self) -> None:
        self._messages: tuple[Message, ...] = ()
        self._opening = ""  # their JSON array, left open for more

    def write(self, messages: tuple[Message, ...]) -> str:
        known = len(self._messages)
        if 0 < known < len(messages) and messages[:known] == self._messages:
            text = self._opening + dump_json(genai.write_messages(messages[known:]))[1:]
        else:
            text = dump_json(genai.write_messages(messages))
        self._remember(messages, text)
        return text

    def read(self, text: str) -> tuple[Message, ...]:
        if self._messages and text.startswith(self._opening):
            messages = self._messages + genai.read_messages(json.loads("[" + text[len(self._opening) :]))
        else:
            messages = genai.read_messages(json.loads(text))
        self._remember(messages, text)
        return messages

    def _remember(self, messages: tuple[Message, ...], text: str) -> None:
        self._messages, self._opening = messages if text.startswith("[") else (), f"{text[:-1]},"


def span_name(step: Step) -> str:
    if isinstance(step, ModelStep):
        return encodable(f"llm.{step.route.provider or 'unknown'}.{step.request.model or 'unknown'}")
    return encodable(f"{step.kind}.{step.name}")


def span_attributes(step: Step, history: History | None = None) -> SpanAttributes:
    rest, standard = _split(step, history or History())
    fields = msgspec.to_builtins(rest)
    for held_by_span in ("index", "parent", "span_id", "start_ns", "end_ns", "handoff_from", "transition"):
        fields.pop(held_by_span, None)
    standard |= {FORMAT_KEY: FORMAT, STEP_KEY: dump_json(fields), "spanreplay.source": step.source}
    if step.error is not None:
        standard["error.type"] = (isinstance(step, ToolStep) and step.error_type) or "_OTHER"
    return {key: encodable(v) if isinstance(v, str) else v for key, v in standard.items() if v is not None}


def _split(step: Step, history: History) -> tuple[Step, dict[str, Any]]:
    """The step without its content, and the GenAI attributes that describe it and hold that content."""
    match step:
        case AgentStep(blueprint=blueprint):
            answer = None if step.output is None else dump_json(genai.write_messages([Message.assistant(step.output)]))
            own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": step.name, _OUTPUT: answer}
            rest = replace(step, messages=(), blueprint=replace(blueprint, system=None, tools=()))
            return rest, own | _request_attributes(blueprint.request(step.messages), blueprint.route, History())
        case ModelStep():
            own = {"gen_ai.operation.name": "chat"} | _request_attributes(step.request, step.route, history)
            request = replace(step.request, system=None, messages=(), tools=())
            response = step.response and replace(step.response, message=Message("assistant"))
            return replace(step, request=request, response=response), own | _response_attributes(step)
        case ToolStep():
            own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": step.name}
            own |= {"gen_ai.tool.call.id": step.call_id} | {key: getattr(step, f) for f, key in _TOOL_TEXTS.items()}
            own[BORROWED_KEY] = step.borrowed_from
            # Text that OTLP cannot carry exactly stays in the JSON as well, where it is escaped.
            arguments = "" if encodable(step.arguments) == step.arguments else step.arguments
            result = None if step.result is None or encodable(step.result) == step.result else step.result
            return replace(step, arguments=arguments, result=result), own
        case GuardrailStep():
            return step, {"spanreplay.guardrail.stage": step.stage, "spanreplay.guardrail.passed": step.passed}


def _request_attributes(request: Request, route: Route, history: History) -> dict[str, Any]:
    system = None if request.system is None else dump_json([{"type": "text", "content": request.system}])
    return {
        "gen_ai.provider.name": route.provider,
        "gen_ai.request.model": request.model,
        "gen_ai.output.type": request.output_format and "json",
        _SYSTEM: system,
        _INPUT: history.write(request.messages),
        _TOOLS: dump_json(genai.write_tools(request.tools)),
    } | {f"gen_ai.request.{key}": getattr(request.parameters, name) for name, key in _PARAMETERS.items()}


def _response_attributes(step: ModelStep) -> dict[str, Any]:
    if (response := step.response) is None:
        return {}
    # Other back ends add up usage as spending, so a step served from a recording keeps it in the JSON alone.
    usage = response.usage if step.source in (None, "live") else None
    return {
        _OUTPUT: dump_json(genai.write_messages([response.message])),
        "gen_ai.response.model": response.model,
        "gen_ai.response.id": response.id,
        "gen_ai.response.finish_reasons": (response.finish_reason,) if response.finish_reason else None,
        "gen_ai.usage.input_tokens": usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": usage and usage.output_tokens,
    }


def read_step(span: Span, history: History | None = None) -> Step | None:
    """The step that the span holds; None if it is not ours, is of a later format or has lost a part."""
    if span.attributes.get(FORMAT_KEY) != FORMAT or span.dropped_attributes:
        return None
    try:
        step: Step = msgspec.convert(_parsed(span, STEP_KEY), Step)
        step = _with_content(step, span, history or History())
        return replace(step, span_id=span.span_id, start_ns=span.start_ns, end_ns=span.end_ns)
    except (LookupError, TypeError, ValueError, RecursionError, msgspec.ValidationError):
        return None


def _parsed(span: Span, key: str) -> Any:
    return json.loads(str(span.attributes[key]))


def _with_content(step: Step, span: Span, history: History) -> Step:
    if isinstance(step, GuardrailStep):
        return step
    if isinstance(step, ToolStep):
        texts = {f: str(span.attributes[key]) for f, key in _TOOL_TEXTS.items() if key in span.attributes}
        return replace(step, **{field: text for field, text in texts.items() if not getattr(step, field)})
    system = str(_parsed(span, _SYSTEM)[0]["content"]) if _SYSTEM in span.attributes else None
    messages, tools = history.read(str(span.attributes[_INPUT])), genai.read_tools(_parsed(span, _TOOLS))
    if isinstance(step, AgentStep):
        return replace(step, messages=messages, blueprint=replace(step.blueprint, system=system, tools=tools))
    response = step.response and replace(step.response, message=genai.read_messages(_parsed(span, _OUTPUT))[0])
    return replace(
        step, request=replace(step.request, system=system, messages=messages, tools=tools), response=response
    )
