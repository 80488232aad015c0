"""OpenTelemetry's GenAI form of messages and tool definitions.

Reading takes what instrumentations really write, structured or as JSON text. Writing loses nothing: what the standard
parts have no field for goes into extra fields, which other back ends pass over.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from spanreplay.messages.exchange import ToolDefinition
from spanreplay.messages.parts import Media, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import SHAPES, normal, openai_common, wire
from spanreplay.messages.shapes.marks import api_of_tool
from spanreplay.messages.shapes.wire import Body, present

SHAPE = "genai"
_MEDIA = ("blob", "uri", "file", "binary", "image-url", "audio-url", "video-url", "document-url")
_KNOWN = ("text", "tool_call", "tool_call_response", "reasoning", "thinking", "opaque", *_MEDIA)


def _text(part: Body, *keys: str) -> str | None:
    return wire.optional_string(wire.first(part, *keys), f"a part's {keys[0]}")


def _read_media(part: Body) -> Media:
    mime_type, modality = _text(part, "mime_type", "media_type"), _text(part, "modality")
    kind, is_url, _ = part["type"].partition("-")
    return Media(
        (kind if is_url else normal.modality_of(mime_type)) if modality is None else modality,
        mime_type,
        wire.base64_text(part.get("content")),
        _text(part, "uri", "url"),
        _text(part, "file_id"),
        _text(part, "filename"),
        _text(part, "detail"),
    )


def _read_content(value: object) -> Part:
    if isinstance(value, str):
        return Text(value)
    part = wire.mapping(value, "a part")
    kind = part.get("type")
    if kind == "text":
        return Text(wire.json_text(wire.first(part, "content", "text")), _text(part, "signature"))
    if kind == "opaque":
        return Opaque(wire.string(part.get("shape"), "a part's shape"), wire.mapping(part.get("payload"), "a payload"))
    return _read_media(part) if kind in _MEDIA else Opaque(SHAPE, part)


def _is_file(value: object) -> bool:
    """Whether a value in a tool's result is a GenAI `blob` or `uri` part, and not the tool's own data."""
    return isinstance(value, dict) and value.get("type") in ("blob", "uri") and "modality" in value


def _text_and_files(result: object) -> list[object]:
    """Split a tool's result into text and files. Pydantic AI records files as parts, alone or in a list."""
    items = result if isinstance(result, list) else [result]
    if not any(map(_is_file, items)):
        return [wire.json_text(result)]
    return [item if _is_file(item) else wire.json_text(item) for item in items]


def _read_result(part: Body) -> ToolResult:
    response = part.get("response")
    are_blocks = isinstance(response, list) and {wire.word(wire.section(b).get("type")) for b in response} == {"text"}
    content = response if are_blocks else _text_and_files(wire.first(part, "response", "result"))
    attached = wire.optional_sequence(part.get("attachments"), "a result's attachments")
    parts = [_read_content(item) for item in (*wire.one_or_many(content), *attached)]
    return normal.tool_result(parts, wire.identifier(part.get("id")), _text(part, "name"), part.get("is_error") is True)


def _read_part(value: object) -> Part:
    part = wire.section(value)
    match part.get("type"):
        case "tool_call" | "tool_call_response" if part.get("builtin"):  # Pydantic AI's mark on a hosted tool
            return Opaque(SHAPE, part)
        case "tool_call":
            name, arguments = wire.string(part.get("name"), "a tool call's name"), wire.json_text(part.get("arguments"))
            return ToolCall(
                name,
                arguments,
                wire.identifier(part.get("id")),
                _text(part, "signature"),
                wire.section(part.get("extras")) or None,
            )
        case "tool_call_response":
            return _read_result(part)
        case "reasoning" | "thinking":
            extras = (_text(part, key) for key in ("signature", "encrypted", "id", "next_id", "api"))
            return Reasoning(_text(part, "content", "text") or "", *extras)
    return _read_content(value)


def read_parts(value: object) -> tuple[Part, ...]:
    return tuple(map(_read_part, wire.one_or_many(value)))


def read_message(value: object) -> list[Message]:
    message = wire.mapping(value, "a message")
    parts = read_parts(wire.first(message, "parts", "content"))
    only_results = bool(parts) and all(isinstance(part, ToolResult) for part in parts)
    role = normal.read_role(message.get("role") or ("tool" if only_results else None))
    name, phase = _text(message, "name"), _text(message, "phase")
    if message.get("verbatim") is True:
        return [Message(role, parts, name, phase)]
    return normal.normalize(role, (normal.inlined(p) if isinstance(p, Media) else p for p in parts), name, phase)


def read_messages(value: object) -> tuple[Message, ...]:
    """Read a conversation. System messages stay in place; `split_system` takes the leading ones off."""
    return tuple(message for item in wire.one_or_many(wire.decoded(value)) for message in read_message(item))


def read_system(value: object) -> str | None:
    """Read `gen_ai.system_instructions`: parts, whole messages as LiteLLM writes them, or the bare prompt."""
    items = wire.decoded(value)
    are_parts = isinstance(items, list) and all(isinstance(item, dict | str) for item in items)
    if isinstance(value, str) and not are_parts:
        return value or None
    parts: list[Part] = []
    for item in wire.one_or_many(items):
        is_message = isinstance(item, dict) and "role" in item
        parts += read_parts(wire.first(item, "parts", "content") if is_message else item)
    return normal.split_system(normal.normalize("system", parts))[0]


def _write_media(media: Media) -> Body:
    return present(
        type="blob" if media.data is not None else "uri" if media.uri is not None else "file",
        modality=media.modality,
        mime_type=media.mime_type,
        content=media.data,
        uri=media.uri,
        file_id=media.file_id,
        filename=media.filename,
        detail=media.detail,
    )


def write_part(part: Part) -> Body:
    match part:
        case Text():
            return present(type="text", content=part.text, signature=part.signature)
        case ToolCall():
            return present(
                type="tool_call",
                id=part.id,
                name=part.name,
                arguments=part.arguments,
                signature=part.signature,
                extras=part.extras,
            )
        case ToolResult():
            attached = [*map(write_part, part.media), *map(write_part, part.opaque)]
            extras = present(name=part.name, is_error=part.is_error or None, attachments=attached or None)
            return present(type="tool_call_response", id=part.call_id, response=part.content) | extras
        case Media():
            return _write_media(part)
        case Reasoning():
            extras = present(signature=part.signature, encrypted=part.encrypted, id=part.id, next_id=part.next_id)
            return present(type="reasoning", content=part.text, api=part.api) | extras
        case Opaque():
            kind = wire.word(part.payload.get("type"))
            is_own = part.shape == SHAPE and kind is not None and kind not in _KNOWN
            return part.payload if is_own else {"type": "opaque", "shape": part.shape, "payload": part.payload}


def _is_normal(message: Message) -> bool:
    parts = (normal.inlined(part) if isinstance(part, Media) else part for part in message.parts)
    return normal.normalize(message.role, parts, message.name, message.phase) == [message]


def write_messages(messages: Iterable[Message]) -> list[Body]:
    return [
        present(
            role=message.role,
            parts=[write_part(part) for part in message.parts],
            name=message.name,
            phase=message.phase,
            verbatim=None if _is_normal(message) else True,
        )
        for message in messages
    ]


def _read_tool(value: object) -> list[ToolDefinition]:
    tool = value if isinstance(value, dict) else wire.decoded(value)
    if not isinstance(tool, dict):
        return [ToolDefinition(wire.string(value, "a tool's name"))]
    hosted, extras = (tool[key] if isinstance(tool.get(key), dict) else None for key in ("hosted", "extras"))
    if hosted is not None or extras is not None:
        return [replace(openai_common.read_function(tool), hosted=hosted, extras=extras)]
    return SHAPES[api_of_tool(tool) or "openai_chat"].read_tool(tool)


def read_tools(value: object) -> tuple[ToolDefinition, ...]:
    """Read tool definitions in the standard form or in any provider's, or bare names."""
    return tuple(tool for item in wire.one_or_many(wire.decoded(value)) for tool in _read_tool(item))


def write_tools(tools: Iterable[ToolDefinition]) -> list[Body]:
    return [
        present(
            type=tool.kind,
            name=tool.name,
            description=tool.description,
            parameters=tool.parameters,
            strict=tool.strict,
            hosted=tool.hosted,
            extras=tool.extras,
        )
        for tool in tools
    ]
