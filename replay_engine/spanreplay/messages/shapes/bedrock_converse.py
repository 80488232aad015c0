"""The wire shape of Amazon Bedrock's Converse API. A block's only key gives its type."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from spanreplay.messages.exchange import Api, OutputFormat, Parameters, Request, Response, ToolDefinition, Usage
from spanreplay.messages.jsontext import dump_json
from spanreplay.messages.parts import Media, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import anthropic_messages, extras, normal, wire
from spanreplay.messages.shapes.wire import Body, present

API: Api = "bedrock_converse"
_MODALITIES = ("image", "document", "video", "audio")
_MIME_TYPES = {
    "pdf": "application/pdf",
    "csv": "text/csv",
    "html": "text/html",
    "txt": "text/plain",
    "md": "text/markdown",
    "doc": "application/msword",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "xls": "application/vnd.ms-excel",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "mov": "video/quicktime",
}
_FORMATS = {mime_type: name for name, mime_type in _MIME_TYPES.items()}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_call": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
}


def _read_media(modality: str, block: Body) -> Part:
    media = wire.mapping(block[modality], modality)
    source, kind = wire.section(media.get("source")), wire.word(media.get("format"))
    location = wire.section(source.get("s3Location"))
    known = source.get("bytes") is not None or location.keys() == {"uri"}
    if not kind or not known or media.get("context") or media.get("citations"):
        return Opaque(API, block)
    return Media(
        modality,
        _MIME_TYPES.get(kind, f"{modality}/{kind}"),
        wire.base64_text(source.get("bytes")),
        wire.word(location.get("uri")),
        filename=wire.word(media.get("name")),
    )


def _read_content(value: object) -> Part:
    if isinstance(value, str):
        return Text(value)
    block = wire.mapping(value, "a content block")
    if block.get("text") is not None:
        return Text(wire.string(block["text"], "a block's text"))
    if block.get("json") is not None:
        return Text(wire.json_text(block["json"]))
    modality = next((name for name in _MODALITIES if block.get(name)), None)
    return _read_media(modality, block) if modality else Opaque(API, block)


def _read_block(value: object) -> Part:
    block = wire.section(value)
    if (call := wire.section(block.get("toolUse"))) and not call.get("type"):  # a type marks a hosted tool's
        name = wire.string(call.get("name"), "a tool call's name")
        return ToolCall(name, wire.json_text(call.get("input")), wire.identifier(call.get("toolUseId")))
    if (result := wire.section(block.get("toolResult"))) and not result.get("type"):
        parts = [_read_content(part) for part in wire.one_or_many(result.get("content"))]
        call_id = wire.identifier(result.get("toolUseId"))
        return normal.tool_result(parts, call_id, failed=result.get("status") == "error")
    if reasoning := wire.section(block.get("reasoningContent")):
        shown, hidden = wire.section(reasoning.get("reasoningText")), wire.base64_text(reasoning.get("redactedContent"))
        return Reasoning(wire.word(shown.get("text")) or "", wire.word(shown.get("signature")), hidden, api=API)
    return _read_content(value)


def read_message(value: object) -> list[Message]:
    message = wire.mapping(value, "a message")
    parts = [_read_block(block) for block in wire.one_or_many(message.get("content"))]
    return normal.normalize(normal.read_role(message.get("role")), parts)


def read_tool(value: object) -> list[ToolDefinition]:
    tool = wire.mapping(value, "a tool")
    if hosted := wire.section(tool.get("systemTool")):
        return [ToolDefinition(wire.string(hosted.get("name"), "a tool's name"), hosted=tool)]
    if tool.get("cachePoint"):
        return []
    spec = wire.mapping(tool.get("toolSpec"), "toolSpec")
    definition = ToolDefinition(
        wire.string(spec.get("name"), "a tool's name"),
        wire.optional_string(spec.get("description"), "a tool's description"),
        wire.schema(wire.section(spec.get("inputSchema")).get("json")),
        wire.flag(spec.get("strict")),
    )
    return [definition]


def read_parameters(body: Body) -> Parameters:
    settings, extra = wire.section(body.get("inferenceConfig")), wire.section(body.get("additionalModelRequestFields"))
    choice = wire.section(wire.section(body.get("toolConfig")).get("toolChoice"))
    mode = "required" if choice.get("any") is not None else "auto" if choice.get("auto") is not None else None
    return Parameters(
        temperature=wire.number(settings.get("temperature")),
        top_p=wire.number(settings.get("topP")),
        top_k=wire.whole(extra.get("top_k")),
        max_tokens=wire.whole(settings.get("maxTokens")),
        stop=wire.words(settings.get("stopSequences")),
        tool_choice=wire.word(wire.section(choice.get("tool")).get("name")) or mode,
        reasoning_effort=wire.word(wire.section(body.get("outputConfig")).get("effort")),
        thinking_budget=anthropic_messages.read_thinking(wire.first(extra, "thinking", "reasoning_config")),
    )


def read_output_format(body: Body) -> OutputFormat | None:
    text_format = wire.section(wire.section(body.get("outputConfig")).get("textFormat"))
    given = wire.section(wire.section(text_format.get("structure")).get("jsonSchema"))
    return OutputFormat(wire.schema(given.get("schema")), wire.word(given.get("name"))) if given else None


def read_request(body: object) -> Request:
    body = wire.mapping(body, "a request")
    items = [{"role": "system", "content": body.get("system")}, *wire.sequence(body.get("messages"), "messages")]
    messages = [message for item in items for message in read_message(item)]
    listed = wire.optional_sequence(wire.section(body.get("toolConfig")).get("tools"), "tools")
    tools = [tool for item in listed for tool in read_tool(item)]
    return normal.build_request(
        body.get("modelId"), messages, tools, read_output_format(body), read_parameters(body), extras.read(body)
    )


def read_usage(value: object) -> Usage | None:
    if not (usage := wire.section(value)) or wire.is_uncounted(usage, "inputTokens", "outputTokens"):
        return None
    read, written = wire.count(usage, "cacheReadInputTokens"), wire.count(usage, "cacheWriteInputTokens")
    details = map(wire.section, wire.one_or_many(usage.get("cacheDetails")))
    return Usage(
        wire.count(usage, "inputTokens") + read + written,
        wire.count(usage, "outputTokens"),
        read,
        written,
        cache_write_1h_tokens=sum(wire.count(detail, "inputTokens") for detail in details if detail.get("ttl") == "1h"),
    )


def read_response(body: object) -> Response:
    body = wire.mapping(body, "a response")
    message = wire.mapping(wire.mapping(body.get("output"), "output").get("message"), "the output's message")
    return Response(
        message=normal.as_reply(read_message(message | {"role": "assistant"})),
        finish_reason=normal.finish_reason(body.get("stopReason")),
        usage=read_usage(body.get("usage")),
    )


def write_media(media: Media) -> Body | None:
    if media.modality not in _MODALITIES or not media.mime_type:
        return None
    if media.data is not None:
        source: Body = {"bytes": media.data}
    elif media.uri and media.uri.startswith("s3://"):
        source = {"s3Location": {"uri": media.uri}}
    else:
        return None
    kind = _FORMATS.get(media.mime_type, media.mime_type.rpartition("/")[2])
    name = (media.filename or "document") if media.modality == "document" else None
    return {media.modality: present(format=kind, name=name, source=source)}


def _write_block(part: Part) -> Body | None:
    match part:
        case Text():
            return {"text": part.text} if part.text else None
        case ToolCall():
            return {"toolUse": present(toolUseId=part.id, name=part.name, input=normal.argument_object(part))}
        case ToolResult():
            content, status = _write_blocks(normal.result_parts(part)), "error" if part.is_error else None
            return {"toolResult": present(toolUseId=part.call_id, content=content, status=status)}
        case Media():
            return write_media(part)
        case Reasoning() if part.encrypted:
            return {"reasoningContent": {"redactedContent": part.encrypted}}
        case Reasoning():
            return {"reasoningContent": {"reasoningText": present(text=part.text, signature=part.signature)}}
        case Opaque():
            return part.payload if part.shape == API else None


def _write_blocks(parts: Iterable[Part]) -> list[Body]:
    return [block for block in map(_write_block, parts) if block]


def _write_tool(tool: ToolDefinition) -> Body:
    schema = {"json": normal.NO_PARAMETERS if tool.parameters is None else tool.parameters}
    spec = present(name=tool.name, description=tool.description or None, inputSchema=schema, strict=tool.strict)
    return tool.hosted or {"toolSpec": spec}


def _write_tool_config(request: Request) -> Body:
    choice = request.parameters.tool_choice
    modes: dict[str | None, Body | None] = {None: None, "none": None, "auto": {"auto": {}}, "required": {"any": {}}}
    tools = [_write_tool(tool) for tool in request.tools]
    return present(tools=tools, toolChoice=modes.get(choice, {"tool": {"name": choice}}))


def _write_format(output: OutputFormat | None) -> Body | None:
    if output is None or output.schema is None:
        return None
    definition = present(schema=dump_json(output.schema), name=output.name)
    return {"type": "json_schema", "structure": {"jsonSchema": definition}}


def write_request(request: Request) -> Body:
    given = request.parameters
    settings = present(
        temperature=given.temperature,
        topP=given.top_p,
        maxTokens=given.max_tokens,
        stopSequences=list(given.stop) if given.stop else None,
    )
    extra = present(top_k=given.top_k, thinking=anthropic_messages.write_thinking(given.thinking_budget))
    body = present(
        system=[{"text": request.system}] if request.system else None,
        messages=[
            {"role": role, "content": _write_blocks(part for _, parts in run for part in parts)}
            for role, run in groupby(normal.turns(request.messages), lambda turn: turn[0])  # roles must alternate
        ],
        toolConfig=_write_tool_config(request) if request.tools else None,
        inferenceConfig=settings or None,
        outputConfig=present(textFormat=_write_format(request.output_format), effort=given.reasoning_effort) or None,
        additionalModelRequestFields=extra or None,
    )
    return extras.write(body, request.extras, API)


def write_response(response: Response) -> Body:
    usage = response.usage or Usage()
    content = _write_blocks(normal.with_call_ids(response.message).parts)
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": _STOP_REASONS[normal.ending(response)],
        "metrics": {"latencyMs": 0},
        "usage": {
            "inputTokens": max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0),
            "outputTokens": usage.output_tokens,
            "totalTokens": usage.input_tokens + usage.output_tokens,
            "cacheReadInputTokens": usage.cache_read_tokens,
            "cacheWriteInputTokens": usage.cache_write_tokens,
        },
    }
