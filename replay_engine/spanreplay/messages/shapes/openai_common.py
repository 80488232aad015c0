"""The parts of the wire format that Chat Completions and Responses share."""

from __future__ import annotations

from collections.abc import Mapping

from spanreplay.messages.exchange import Api, OutputFormat, Request, ToolDefinition, Usage
from spanreplay.messages.parts import Media
from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.normal import inlined, url_of
from spanreplay.messages.shapes.wire import Body, present

CHOICE_MODES = ("auto", "none", "required")
# What a function's definition may hold in each API beyond its name, description, schema and `strict`.
TOOL_EXTRAS: Mapping[Api, tuple[str, ...]] = {
    "openai_chat": (),
    "openai_responses": ("defer_loading", "allowed_callers", "output_schema", "async"),
    "anthropic_messages": ("defer_loading", "allowed_callers", "input_examples", "eager_input_streaming"),
    "gemini": ("response", "response_json_schema"),
    "bedrock_converse": (),
}
_TOOL_KEYS = tuple(dict.fromkeys(key for keys in TOOL_EXTRAS.values() for key in keys))


def read_usage(value: object, input_key: str, output_key: str) -> Usage | None:
    if not (usage := wire.section(value)) or wire.is_uncounted(usage, input_key, output_key):
        return None
    of_input, of_output = (wire.section(usage.get(f"{key}_details")) for key in (input_key, output_key))
    return Usage(
        wire.count(usage, input_key),
        wire.count(usage, output_key),
        wire.count(of_input, "cached_tokens"),
        wire.count(of_input, "cache_write_tokens"),
        wire.count(of_output, "reasoning_tokens"),
        input_audio_tokens=wire.count(of_input, "audio_tokens"),
        output_audio_tokens=wire.count(of_output, "audio_tokens"),
    )


def read_function(function: Body) -> ToolDefinition:
    return ToolDefinition(
        wire.string(function.get("name"), "a tool's name"),
        wire.optional_string(function.get("description"), "a tool's description"),
        wire.schema(wire.first(function, "parameters", "input_schema", "inputSchema", "parameters_json_schema")),
        wire.flag(function.get("strict")),
        extras={key: function[key] for key in _TOOL_KEYS if function.get(key) not in (None, False, [])} or None,
    )


def read_tool_choice(value: object) -> str | None:
    if not isinstance(value, dict):
        return wire.word(value)
    details = wire.section(wire.first(value, "function", "custom", "allowed_tools")) or value
    return wire.word(wire.first(details, "name", "mode"))


def read_format(value: object) -> OutputFormat | None:
    given = wire.section(value)
    if given.get("type") == "json_object":
        return OutputFormat()
    if given.get("type") != "json_schema":
        return None
    details = wire.section(given.get("json_schema")) or given
    schema = wire.schema(wire.first(details, "schema", "schema_"))  # the second is how the SDK's objects dump
    return OutputFormat(schema, wire.word(details.get("name")), wire.flag(details.get("strict")))


def schema_fields(output: OutputFormat) -> Body:
    return present(name=output.name or "output", schema=output.schema, strict=output.strict)


def read_file(file: Body) -> Media:
    data = wire.optional_string(file.get("file_data"), "file_data")
    is_url = data is not None and data.startswith("data:")
    media = Media(
        "document",
        data=None if is_url else data,
        uri=data if is_url else wire.optional_string(file.get("file_url"), "file_url"),
        file_id=wire.optional_string(file.get("file_id"), "file_id"),
        filename=wire.optional_string(file.get("filename"), "filename"),
        detail=wire.word(file.get("detail")),
    )
    return inlined(media)


def file_fields(media: Media) -> Body:
    data = url_of(media) if media.data is not None and media.mime_type else media.data
    return present(file_data=data, file_id=media.file_id, filename=media.filename)


def write_tool_choice(request: Request, *, nested: bool) -> str | Body | None:
    choice = request.parameters.tool_choice
    if choice in (None, *CHOICE_MODES):
        return choice
    kind = next((tool.kind for tool in request.tools if tool.name == choice), "function")
    if kind not in ("function", "custom"):
        return {"type": kind}
    return {"type": kind} | ({kind: {"name": choice}} if nested else {"name": choice})
