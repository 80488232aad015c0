"""OpenTelemetry's GenAI conventions, on a span's attributes or in its `operation.details` event or log record."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from spanreplay.messages import Api, Message, OutputFormat, Parameters, ToolDefinition, Usage
from spanreplay.messages.shapes import detect, genai, split_system, wire
from spanreplay.recording.observation import Observation, Payload, SpanKind
from spanreplay.recording.parsing import bodies, fragments, standard_messages, structures
from spanreplay.recording.parsing.attributes import (
    Fields,
    SpanSource,
    as_text,
    json_object,
    parsed,
    parsed_once,
    quietly,
    take_history,
    take_output,
    text,
    under,
    usage,
    with_cached_input,
)
from spanreplay.recording.parsing.cache import ParseCache
from spanreplay.recording.profiles import OPENLLMETRY_BEDROCK

_DETAILS = "gen_ai.client.inference.operation.details"
_MODEL_CALLS = ("chat", "generate_content", "text_completion", "completion", "chat.completions", "responses")
_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys((*_MODEL_CALLS, "chat.streaming_completions", "acompletion", "aresponses"), "model"),
    "execute_tool": "tool",
    "invoke_agent": "agent",
}
_APIS: dict[str | None, Api] = {"chat_completions": "openai_chat", "responses": "openai_responses"}
_CONTENT = {
    "messages": "gen_ai.input.messages",
    "reply": "gen_ai.output.messages",
    "system": "gen_ai.system_instructions",
    "tools": "gen_ai.tool.definitions",
}
_REFERENCES = {fact: f"{key}_ref" for fact, key in _CONTENT.items()}
_NO_CHAT = re.compile(r"memory|embed|retriev|rerank|guardrail|image|speech|audio|transcri|moderat|eval", re.IGNORECASE)
_NAMES_A_MODEL = re.compile(r"llm|model|completion|inference", re.IGNORECASE)
_MAY_ENCLOSE_CALLS = re.compile(r"agent|workflow|task|chain|step|cycle|loop|turn|session|plan", re.IGNORECASE)
_SIGNS_OF_A_CALL = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.usage.output_tokens", "gen_ai.prompt"),
    *("gen_ai.usage.completion_tokens", "gen_ai.response.finish_reasons", "gen_ai.response.id"),
)
_RESULT_TYPES = ("tool_call_response", "tool_call_result", "tool_result", "tool-result", "function_call_output")
_REQUEST = "gen_ai.request."
_NO_PARAMETERS = Parameters()


def read(source: SpanSource) -> Observation | None:
    fields = _with_details(source)
    if fields is source.attributes and "gen_ai" not in source.namespaces:
        return None
    operation = text(fields, "gen_ai.operation.name")
    kind = _KINDS.get(operation or "") or _kind_by_keys(operation, fields, source.is_leaf)
    seen = Observation(kind=kind, agent_name=text(fields, "gen_ai.agent.name"))
    if kind == "tool":
        _read_tool(seen, fields, source.span.name)
        return seen
    if kind != "other":
        _read_request(seen, fields, source.cache)
    if kind in ("agent", "other"):
        seen.name = seen.agent_name if kind == "agent" else text(fields, "gen_ai.workflow.name")
        if _CONTENT["messages"] in fields or _CONTENT["reply"] in fields:
            seen.payload = lambda: read_payload(fields.get(_CONTENT["messages"]), fields.get(_CONTENT["reply"]))
        seen.total_usage = _read_usage(fields, "gen_ai.aggregated_usage.") or _read_usage(fields)
    else:
        _read_exchange(seen, fields, source.cache)
        seen.may_be_summary = _may_enclose_calls(operation or "") or None
        if seen.usage and source.span.scope == OPENLLMETRY_BEDROCK:  # its count of input never has the cached tokens
            fresh = wire.count(fields, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
            seen.usage = with_cached_input(replace(seen.usage, input_tokens=fresh))
    return seen


def _kind_by_keys(operation: str | None, fields: Fields, is_leaf: bool) -> SpanKind | None:
    """Tell a span's kind from its keys, where its operation name is missing or unfamiliar."""
    names_a_tool = "gen_ai.tool.name" in fields and "gen_ai.request.model" not in fields
    if names_a_tool and any(key in fields for key in ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")):
        return "tool"
    if operation is None:
        return None
    if _NO_CHAT.search(operation):
        return "other"
    has_model = "gen_ai.request.model" in fields or "gen_ai.response.model" in fields
    has_exchange = _CONTENT["messages"] in fields and _CONTENT["reply"] in fields
    if _may_enclose_calls(operation):
        is_call = is_leaf and has_model and has_exchange and "gen_ai.usage.output_tokens" in fields
    elif names_a_tool:
        return "tool"
    elif has_model:
        is_call = any(key in fields for key in _SIGNS_OF_A_CALL)
    else:
        is_call = has_exchange and _NAMES_A_MODEL.search(operation) is not None
    return "model" if is_call else "other"


def _may_enclose_calls(operation: str) -> bool:
    return bool(_MAY_ENCLOSE_CALLS.search(operation)) and not _NAMES_A_MODEL.search(operation)


def _with_details(source: SpanSource) -> Fields:
    if not (source.span.events or source.logs):
        return source.attributes
    details = [event.attributes for event in source.span.events if event.name == _DETAILS]
    details += (json_object(record.body) | record.attributes for record in source.logs if record.event_name == _DETAILS)
    if not details:
        return source.attributes
    detailed = {key: value for fields in details for key, value in fields.items()}
    both = (key for key in _CONTENT.values() if key in detailed and key in source.attributes)
    fuller = {key: max(source.attributes[key], detailed[key], key=_size) for key in both}
    return {**detailed, **source.attributes, **fuller}


def _size(value: object) -> int:
    """Measure a value as compact text, to choose the fuller of a span's copy and its log record's."""
    return len(as_text(wire.decoded(value)) or "")


def _read_tool(seen: Observation, fields: Fields, span_name: str) -> None:
    seen.name = text(fields, "gen_ai.tool.name") or span_name.removeprefix("execute_tool ")
    if seen.name.startswith("(merged"):  # Google's agent kit sums up parallel calls in one more span
        seen.kind = "other"
        return
    seen.call_id = fragments.identifier(fields.get("gen_ai.tool.call.id"))
    given, returned = fields.get("gen_ai.tool.call.arguments"), fields.get("gen_ai.tool.call.result")
    bodies.take_tool_run(seen, given, returned)
    blocks = None if isinstance(returned, str) and returned.startswith("{") else wire.decoded(returned)
    if isinstance(blocks, list) and (result := quietly(fragments.result, blocks)):
        seen.result = result.content if result.content != as_text(blocks) else seen.result
    description, schema = text(fields, "gen_ai.tool.description"), json_object(fields.get("gen_ai.tool.json_schema"))
    if description or schema:
        seen.definition = ToolDefinition(seen.name, description, schema or None)


def _read_request(seen: Observation, fields: Fields, cache: ParseCache) -> None:
    """Read the request's settings, which a model span and an agent span may both hold."""
    seen.provider = text(fields, "gen_ai.provider.name", "gen_ai.system")
    seen.model = text(fields, "gen_ai.request.model")
    instructions = fields.get("gen_ai.system_instructions")
    if isinstance(instructions, str) and not instructions.startswith("[{"):
        seen.system = quietly(genai.read_system, instructions)
    else:
        seen.system = parsed_once(seen, "system", _read_system, instructions, cache) or None
    definitions = wire.first(fields, "gen_ai.tool.definitions", "gen_ai.agent.tools")
    seen.tools = parsed_once(seen, "tools", _read_tools, definitions, cache)
    settings = under(fields, _REQUEST)
    settings.setdefault("seed", fields.get("gen_ai.openai.request.seed"))
    parameters = cache.unless_same(_read_parameters, settings)
    seen.parameters = parameters if parameters != _NO_PARAMETERS else None


def _read_system(value: object) -> str:
    return genai.read_system(value) or ""


def _read_parameters(recorded: Fields) -> Parameters:
    settings = dict(recorded)
    settings["stop"] = wire.decoded(settings.get("stop_sequences"))
    settings["reasoning_effort"] = wire.first(settings, "reasoning.level", "reasoning_effort")
    any_set = any(value is not None for name, value in settings.items() if name != "model")
    parameters = quietly(detect.read_parameters, settings) if any_set else None
    if parameters and (parameters.top_p, parameters.frequency_penalty, parameters.presence_penalty) == (1, 0, 0):
        # Some fill in a default for whatever was not sent, and 0 for the seed.
        parameters = replace(fragments.without_defaults(parameters), seed=parameters.seed or None)
    return parameters or _NO_PARAMETERS


def _read_tools(value: object) -> tuple[ToolDefinition, ...]:
    """Read tool definitions, unwrapping a schema that is under `json` as in Bedrock's API."""
    tools = genai.read_tools(value)
    return tuple(
        replace(tool, parameters=wire.section(tool.parameters["json"]))
        if tool.parameters and tool.parameters.keys() == {"json"}
        else tool
        for tool in tools
    )


def _read_exchange(seen: Observation, fields: Fields, cache: ParseCache) -> None:
    instructions = seen.system
    given = fields.get("gen_ai.input.messages")
    take_history(seen, read_messages, given, cache)
    if instructions and seen.system and instructions not in seen.system:
        seen.system = f"{instructions}\n\n{seen.system}"
    if choices := parsed(seen, "reply", wire.one_or_many, fields.get("gen_ai.output.messages")):
        several = (wire.whole(fields.get("gen_ai.request.choice.count")) or 1) > 1
        pieces = take_output(seen, parsed(seen, "reply", _read_choices, choices[:1] if several else choices))
        seen.reply = None if pieces is None else fragments.reply_of(pieces)
    reasons = wire.one_or_many(wire.decoded(fields.get("gen_ai.response.finish_reasons")))
    reasons += (wire.section(choice).get("finish_reason") for choice in choices or ())
    seen.finish_reason = next(filter(None, map(detect.finish_reason, reasons)), None)
    seen.served_model = text(fields, "gen_ai.response.model")
    seen.response_id = text(fields, "gen_ai.response.id")
    seen.previous_response = text(fields, "gen_ai.request.previous_response.id")
    seen.api = _APIS.get(text(fields, "openai.api.type"))
    seen.usage = _read_usage(fields)
    _read_output_format(seen, fields)
    for fact, key in _REFERENCES.items():
        if key in fields and getattr(seen, fact) is None:
            seen.losses[fact] = "elsewhere"
    if fields.get("anthropic.content.truncated"):
        seen.losses.update(messages="cut_short", reply="cut_short")


def read_messages(value: object) -> tuple[Message, ...]:
    items = wire.one_or_many(value)
    return fragments.joined(standard_messages.read(items) or bodies.read_conversation([*map(_in_standard_form, items)]))


def _in_standard_form(message: object) -> object:
    parts = message.get("parts") if isinstance(message, dict) else None
    if not isinstance(message, dict) or not isinstance(parts, list):
        return message
    # Some put only the text into parts, and leave calls and ids beside them as OpenAI has them.
    if message.get("tool_call_id") or message.get("tool_calls"):
        blocks = [*map(wire.section, parts)]
        if all(block.get("type") == "text" for block in blocks):
            words = "".join(wire.json_text(block.get("content")) for block in blocks)
            return {key: value for key, value in message.items() if key != "parts"} | {"content": words}
    respelled = map(_in_standard_spelling, parts)
    return message | {"parts": [_unwrapped(part) if _is_wrapped_result(part) else part for part in respelled]}


def _in_standard_spelling(part: Any) -> Any:
    """Respell a provider's or a framework's own text, call or result block as a standard part."""
    if not isinstance(part, dict) or part.get("builtin"):
        return part
    kind = part.get("type")
    if kind in ("input_text", "output_text") or (part.keys() == {"content"} and isinstance(part["content"], str)):
        return part | {"type": "text"}
    if kind in _RESULT_TYPES and not (kind == "tool_call_response" and part.keys() & {"response", "result"}):
        call_id = wire.first(part, "call_id", "tool_use_id", "tool_call_id", "toolCallId", "id")
        returned = wire.first(part, "response", "result", "output", "content")
        return part | {"type": "tool_call_response", "id": call_id, "response": returned}
    if kind in structures.CALL_TYPES and not (kind == "tool_call" and part.keys() >= {"name", "arguments"}):
        fields = part if "name" in part else json_object(part.get("content")) or part
        if call := structures.call_in(fields, expected=True):
            return part | {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
    return part


def _is_wrapped_result(part: Any) -> bool:
    is_result = isinstance(part, dict) and part.get("type") == "tool_call_response"
    return is_result and isinstance(part.get("response"), list | dict)


def _unwrapped(part: dict[str, Any]) -> dict[str, Any]:
    result = fragments.result(part["response"])
    return part | {"response": result.content, "is_error": result.is_error or part.get("is_error")}


def _read_choices(choices: list[Any]) -> tuple[Message, ...]:
    return read_messages([{"role": "assistant"} | wire.mapping(item, "a choice") for item in choices])


def read_payload(given: object, produced: object, output: object = None) -> Payload:
    asked, said = (split_system(quietly(read_messages, wire.decoded(value)) or ())[2] for value in (given, produced))
    return Payload(asked, said, as_text(output) or bodies.last_words(said))


def _read_output_format(seen: Observation, fields: Fields) -> None:
    told = wire.decoded(wire.first(fields, "gen_ai.openai.request.response_format", "gen_ai.request.response_format"))
    schema = json_object(fields.get("gen_ai.request.structured_output_schema"))
    seen.output_format = quietly(detect.read_output_format, schema or told)
    if seen.output_format is None and schema:
        seen.output_format = OutputFormat(wire.section(schema.get("schema")) or schema, text(schema, "name"))
    elif told == "json_object":
        seen.output_format = OutputFormat()
    elif seen.output_format is None and (told == "json_schema" or fields.get("gen_ai.output.type") == "json"):
        seen.losses["output_format"] = "absent"


def _read_usage(fields: Fields, prefix: str = "gen_ai.usage.") -> Usage | None:
    return usage(
        under(fields, prefix),
        total=["total_tokens"],
        input_tokens=("input_tokens", "prompt_tokens"),
        output_tokens=("output_tokens", "completion_tokens"),
        cache_read_tokens=("cache_read.input_tokens", "cache_read_input_tokens", "details.cache_read_tokens"),
        cache_write_tokens=("cache_creation.input_tokens", "cache_write.input_tokens", "cache_creation_input_tokens"),
        reasoning_tokens=("reasoning.output_tokens", "reasoning_tokens", "details.reasoning_tokens"),
        cache_write_1h_tokens=("details.ephemeral_1h_input_tokens",),
        web_searches=("details.web_search_requests",),
        input_audio_tokens=("details.input_audio_tokens",),
        output_audio_tokens=("details.output_audio_tokens",),
    )
