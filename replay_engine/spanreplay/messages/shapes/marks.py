"""Tell from its keys which API a body, message or tool belongs to. A plain user message fits three APIs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from spanreplay.messages.exchange import Api
from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.wire import Body


def _table(**marks: str) -> Mapping[str, Api]:
    table: Body = {mark: api for api, listed in marks.items() for mark in listed.split()}
    return table


_BODY_KEYS = _table(
    openai_chat="choices max_completion_tokens response_format stream_options",
    openai_responses="previous_response_id input_tokens_details",
    anthropic_messages="stop_reason output_config anthropic_version",
    gemini="generationConfig generation_config systemInstruction system_instruction "
    "usageMetadata usage_metadata promptFeedback prompt_feedback",
    bedrock_converse="modelId inferenceConfig additionalModelRequestFields stopReason",
)
_OBJECTS = _table(openai_chat="chat.completion", openai_responses="response")
_MESSAGE_KEYS = _table(openai_chat="tool_calls tool_call_id function_call", openai_responses="phase")
_PART_TYPES = _table(
    openai_chat="image_url input_audio file",
    openai_responses="input_text output_text input_image input_file",
    anthropic_messages="tool_use tool_result thinking redacted_thinking server_tool_use mcp_tool_use",
)
_PART_KEYS = _table(bedrock_converse="text toolUse toolResult reasoningContent image document video audio cachePoint")
_ITEM_TYPE = re.compile(r"reasoning|item_reference|compaction|mcp_\w+|\w+_(call|output)")
_DATED_TYPE = re.compile(r"\w+_\d{8}|mcp_toolset")


def _first(apis: Iterable[Api | None]) -> Api | None:
    return next(filter(None, apis), None)


def _by_key(body: Body, table: Mapping[str, Api]) -> Api | None:
    return _first(table.get(key) for key, value in body.items() if value is not None)


def _lists(value: object, key: str) -> bool:
    return any(key in wire.section(item) for item in wire.one_or_many(value))


def is_genai(message: Body) -> bool:
    """Whether a message is in OpenTelemetry's GenAI form. Gemini's has `parts` too, but they have no `type`."""
    return any(wire.section(part).get("type") for part in wire.one_or_many(message.get("parts")))


def _api_of_part(part: Body) -> Api | None:
    kind = wire.word(part.get("type"))
    if kind is None:
        return _by_key(part, _PART_KEYS)
    return "anthropic_messages" if part.get("source") or kind.endswith("_tool_result") else _PART_TYPES.get(kind)


def api_of_message(message: Body) -> Api | None:
    if message.get("parts") is not None:
        return "gemini" if message["parts"] and not is_genai(message) else None
    kind = wire.word(message.get("type")) or ""
    if message.get("role") is None and kind != "tool_call" and _ITEM_TYPE.fullmatch(kind):
        return "openai_responses"
    if message.get("role") in ("tool", "function"):
        return "openai_chat"
    parts = map(wire.section, wire.one_or_many(message.get("content")))
    return _by_key(message, _MESSAGE_KEYS) or _first(map(_api_of_part, parts))


def api_of_tool(tool: Body) -> Api | None:
    kind = wire.word(tool.get("type"))
    if wire.first(tool, "toolSpec", "systemTool", "cachePoint"):
        return "bedrock_converse"
    if wire.first(tool, "function", "custom"):
        return "openai_chat"
    if tool.get("input_schema") is not None or _DATED_TYPE.fullmatch(kind or ""):
        return "anthropic_messages" if kind != "function" else None
    if kind is None:
        return "gemini" if tool and tool.get("name") is None else None
    return None if kind == "function" else "openai_responses"


def api_of_body(body: Body) -> Api | None:
    if api := _OBJECTS.get(wire.word(body.get("object")) or "") or _by_key(body, _BODY_KEYS):
        return api
    if wire.section(body.get("output")).get("message") or wire.section(body.get("toolConfig")).get("tools"):
        return "bedrock_converse"
    if body.get("messages") is not None:
        messages = map(wire.section, wire.one_or_many(body["messages"]))
        tools = map(wire.section, wire.one_or_many(body.get("tools")))
        by_tools = _first(api for api in map(api_of_tool, tools) if api in ("openai_chat", "anthropic_messages"))
        system: Api | None = "anthropic_messages" if body.get("system") else None
        return _first(map(api_of_message, messages)) or by_tools or system
    if _lists(body.get("contents"), "parts") or _lists(body.get("candidates"), "content"):
        return "gemini"
    is_request = body.get("input") is not None and wire.first(body, "model", "instructions") is not None
    return "openai_responses" if is_request or _lists(body.get("output"), "type") else None
