"""The Vercel AI SDK's `ai.*` attributes, up to version 6 and from its legacy integration since."""

from __future__ import annotations

from functools import partial
from typing import Any

from msgspec.structs import replace

from spanreplay.messages import Media, Message, Opaque, OutputFormat, Part, Reasoning, Text, ToolCall
from spanreplay.messages.shapes import detect, normal, normalize, wire
from spanreplay.recording.observation import Observation, Payload
from spanreplay.recording.parsing import fragments
from spanreplay.recording.parsing.attributes import (
    Fields,
    SpanSource,
    as_text,
    json_object,
    parsed,
    parsed_once,
    quietly,
    take_history,
    text,
    usage,
)
from spanreplay.recording.parsing.cache import ParseCache

_RUNS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_SETTINGS = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "maxOutputTokens": "max_completion_tokens",
    "maxTokens": "max_tokens",
    "seed": "seed",
    "stopSequences": "stop",
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
}


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    operation = text(fields, "ai.operationId")
    if operation is None:
        return None
    seen = Observation(kind="other", convention="vercel", agent_name=text(fields, "ai.telemetry.functionId"))
    if operation == "ai.toolCall":
        seen.kind, seen.name, seen.call_id = "tool", text(fields, "ai.toolCall.name"), text(fields, "ai.toolCall.id")
        seen.arguments = as_text(wire.first(fields, "ai.toolCall.args", "ai.toolCall.input"))
        returned = wire.first(fields, "ai.toolCall.result", "ai.toolCall.output")
        seen.result = unquoted if isinstance(unquoted := wire.decoded(returned), str) else as_text(returned)
    elif operation in _RUNS:
        seen.kind, seen.name = "agent", seen.agent_name
        seen.payload = partial(Payload, output=text(fields, "ai.response.text", "ai.response.object"))
        if schema := json_object(fields.get("ai.schema")):
            seen.output_format = OutputFormat(schema, text(fields, "ai.schema.name"))
    elif operation.endswith((".doGenerate", ".doStream")):
        seen.kind = "model"
        _read_request(seen, fields, source.cache)
        _read_response(seen, fields)
    return seen


def _read_request(seen: Observation, fields: Fields, cache: ParseCache) -> None:
    seen.provider, seen.model = text(fields, "ai.model.provider"), text(fields, "ai.model.id")
    take_history(seen, read_messages, fields.get("ai.prompt.messages"), cache)
    seen.tools = parsed_once(seen, "tools", detect.read_tools, fields.get("ai.prompt.tools"), cache)
    settings = {ours: fields.get(f"ai.settings.{theirs}") for theirs, ours in _SETTINGS.items()}
    settings["tool_choice"] = (
        text(json_object(fields.get("ai.prompt.toolChoice")), "toolName", "type") if seen.tools else None
    )
    seen.parameters = quietly(detect.read_parameters, settings)


def _read_response(seen: Observation, fields: Fields) -> None:
    words = wire.first(fields, "ai.response.text", "ai.response.object", "ai.result.text")
    calls = parsed(seen, "reply", read_calls, wire.first(fields, "ai.response.toolCalls", "ai.result.toolCalls"))
    if words is not None or calls:
        thought = [Reasoning(reasoning)] if (reasoning := text(fields, "ai.response.reasoning")) else []
        seen.reply = normal.as_reply(normalize("assistant", [*thought, Text(as_text(words) or ""), *(calls or ())]))
    seen.finish_reason = detect.finish_reason(text(fields, "ai.response.finishReason", "ai.finishReason"))
    seen.served_model, seen.response_id = text(fields, "ai.response.model"), text(fields, "ai.response.id")
    seen.usage = usage(
        fields,
        input_tokens=("ai.usage.inputTokens", "ai.usage.promptTokens"),
        output_tokens=("ai.usage.outputTokens", "ai.usage.completionTokens"),
        cache_read_tokens=("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
        cache_write_tokens=("ai.usage.inputTokenDetails.cacheWriteTokens",),
        reasoning_tokens=("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
    )


def read_calls(value: object) -> list[ToolCall]:
    return [_read_call(wire.mapping(call, "a tool call")) for call in wire.sequence(value, "tool calls")]


def _read_call(call: dict[str, Any]) -> ToolCall:
    asked = fragments.call(call.get("toolName"), wire.first(call, "input", "args"), call.get("toolCallId"))
    return replace(asked, signature=text(_provider_options(call), "thoughtSignature"))


def _provider_options(part: dict[str, Any]) -> dict[str, Any]:
    by_provider = wire.section(wire.first(part, "providerOptions", "providerMetadata"))
    return {key: value for options in by_provider.values() for key, value in wire.section(options).items()}


def read_messages(value: object) -> list[Message]:
    messages: list[Message] = []
    for message in map(wire.section, wire.sequence(value, "messages")):
        parts = map(_read_part, wire.one_or_many(message.get("content")))
        messages += normalize(normal.read_role(message.get("role")), parts)
    return messages


def _read_part(value: object) -> Part:
    if isinstance(value, str):
        return Text(value)
    part = wire.mapping(value, "a part")
    match part.get("type"):
        case "text":
            return Text(text(part, "text") or "")
        case "tool-call" if not part.get("providerExecuted"):
            return _read_call(part)
        case "tool-result" if not part.get("providerExecuted"):
            result = fragments.result(
                wire.first(part, "output", "result"), text(part, "toolCallId"), text(part, "toolName")
            )
            return replace(result, is_error=result.is_error or part.get("isError") is True)
        case "reasoning":
            options = part | _provider_options(part)
            encrypted = text(options, "reasoningEncryptedContent", "redactedData")
            return Reasoning(text(part, "text") or "", text(options, "signature"), encrypted, text(options, "itemId"))
        case "image" | "file" as kind:
            mime_type, data = text(part, "mediaType", "mimeType"), text(part, "data", "image", "url")
            modality = "image" if kind == "image" else normal.modality_of(mime_type)
            media = Media(modality, mime_type, filename=text(part, "filename"))
            return normal.inlined(replace(media, uri=data) if ":" in (data or "")[:16] else replace(media, data=data))
    return Opaque("vercel", part)
