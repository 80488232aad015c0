"""The wire shape of Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Sequence

from spanreplay.messages.exchange import Api, OutputFormat, Parameters, Request, Response, ToolDefinition, Usage
from spanreplay.messages.parts import Media, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import extras, normal, openai_common, wire
from spanreplay.messages.shapes.wire import Body, present

API: Api = "anthropic_messages"
# Anthropic defines these tools, and the user's program runs them.
_RUNS_LOCALLY = re.compile(r"(bash|text_editor|memory|computer|wait|(computer|browser)_toolset)_\d{8}")
_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
PAUSES = ("pause_turn", "compaction")  # the caller goes on by sending the reply back
_STOP_REASONS = {"stop": "end_turn", "tool_call": "tool_use", "length": "max_tokens", "content_filter": "refusal"}


def _unmarked(block: Body) -> Body:
    """Return the block without its cache mark, which is kept among the request's extras."""
    return {key: item for key, item in block.items() if key != "cache_control"}


def _read_media(kind: str, block: Body) -> Part:
    source = wire.section(block.get("source"))
    if source.get("type") not in ("base64", "url", "file") or block.get("context") or block.get("citations"):
        return Opaque(API, _unmarked(block))
    return Media(
        kind,
        wire.word(source.get("media_type")),
        wire.base64_text(source.get("data")),
        wire.word(source.get("url")),
        wire.word(source.get("file_id")),
        wire.word(block.get("title")),
    )


def _read_content(value: object) -> Part:
    if isinstance(value, str):
        return Text(value)
    block = wire.mapping(value, "a content block")
    match block.get("type"):
        case "text":
            return Text(wire.optional_string(block.get("text"), "a block's text") or "")
        case "image" | "document" as kind:
            return _read_media(kind, block)
    return Opaque(API, _unmarked(block))


def _read_block(value: object) -> Part:
    block = wire.section(value)
    match block.get("type"):
        case "tool_use":
            name = wire.string(block.get("name"), "a tool call's name")
            toolset = present(toolset_name=wire.word(block.get("toolset_name"))) or None
            return ToolCall(name, wire.json_text(block.get("input")), wire.identifier(block.get("id")), extras=toolset)
        case "tool_result":
            parts = [_read_content(part) for part in wire.one_or_many(block.get("content"))]
            call_id = wire.identifier(block.get("tool_use_id"))
            return normal.tool_result(parts, call_id, failed=block.get("is_error") is True)
        case "thinking":
            return Reasoning(wire.word(block.get("thinking")) or "", wire.word(block.get("signature")), api=API)
        case "redacted_thinking":
            return Reasoning(encrypted=wire.word(block.get("data")), api=API)
    return _read_content(value)


def read_message(value: object) -> list[Message]:
    message = wire.mapping(value, "a message")
    parts = [_read_block(block) for block in wire.one_or_many(message.get("content"))]
    return normal.normalize(normal.read_role(message.get("role")), parts)


def read_tool(value: object) -> list[ToolDefinition]:
    tool = wire.mapping(value, "a tool")
    if tool.get("type") in (None, "custom"):
        return [openai_common.read_function(tool)]
    tool = _unmarked(tool)
    name = wire.string(wire.first(tool, "name", "mcp_server_name", "type"), "a tool's name")
    if _RUNS_LOCALLY.fullmatch(str(tool["type"])):
        return [ToolDefinition(name, extras={key: item for key, item in tool.items() if item is not None})]
    return [ToolDefinition(name, hosted=tool)]


def read_thinking(value: object) -> int | None:
    thinking = wire.section(value)
    return {"disabled": 0, "between_tools": 0, "adaptive": -1}.get(
        wire.word(thinking.get("type")) or "", wire.whole(thinking.get("budget_tokens"))
    )


def write_thinking(budget: int | None) -> Body | None:
    if budget is None:
        return None
    if budget > 0:
        return {"type": "enabled", "budget_tokens": budget}
    return {"type": "adaptive" if budget else "disabled"}


def read_parameters(body: Body) -> Parameters:
    choice = wire.section(body.get("tool_choice"))
    one_at_a_time = wire.flag(choice.get("disable_parallel_tool_use"))
    return Parameters(
        temperature=wire.number(body.get("temperature")),
        top_p=wire.number(body.get("top_p")),
        top_k=wire.whole(body.get("top_k")),
        max_tokens=wire.whole(body.get("max_tokens")),
        stop=wire.words(body.get("stop_sequences")),
        tool_choice=wire.word(choice.get("name")) or _CHOICES.get(wire.word(choice.get("type")) or ""),
        parallel_tool_calls=None if one_at_a_time is None else not one_at_a_time,
        reasoning_effort=wire.word(wire.section(body.get("output_config")).get("effort")),
        thinking_budget=read_thinking(body.get("thinking")),
    )


def read_output_format(body: Body) -> OutputFormat | None:
    return openai_common.read_format(wire.section(body.get("output_config")).get("format") or body.get("output_format"))


def read_request(body: object) -> Request:
    body = wire.mapping(body, "a request")
    items = [{"role": "system", "content": body.get("system")}, *wire.sequence(body.get("messages"), "messages")]
    messages = [message for item in items for message in read_message(item)]
    tools = [tool for item in wire.optional_sequence(body.get("tools"), "tools") for tool in read_tool(item)]
    return normal.build_request(
        body.get("model"), messages, tools, read_output_format(body), read_parameters(body), extras.read(body)
    )


def read_usage(value: object) -> Usage | None:
    if not (usage := wire.section(value)) or wire.is_uncounted(usage, "input_tokens", "output_tokens"):
        return None
    read, written = wire.count(usage, "cache_read_input_tokens"), wire.count(usage, "cache_creation_input_tokens")
    thinking = wire.count(wire.section(usage.get("output_tokens_details")), "thinking_tokens")
    fresh = wire.count(usage, "input_tokens")
    return Usage(
        fresh + read + written,
        wire.count(usage, "output_tokens"),
        read,
        written,
        thinking,
        cache_write_1h_tokens=wire.count(wire.section(usage.get("cache_creation")), "ephemeral_1h_input_tokens"),
        web_searches=wire.count(wire.section(usage.get("server_tool_use")), "web_search_requests"),
    )


def read_response(body: object) -> Response:
    body = wire.mapping(body, "a response")
    content = wire.sequence(body.get("content"), "content")
    return Response(
        message=normal.as_reply(read_message({"role": "assistant", "content": content})),
        model=wire.word(body.get("model")),
        id=wire.word(body.get("id")),
        finish_reason=normal.finish_reason(body.get("stop_reason")),
        usage=read_usage(body.get("usage")),
    )


def write_media(media: Media) -> Body | None:
    if media.modality not in ("image", "document"):
        return None
    if media.data is not None:
        mime_type = media.mime_type or ("application/pdf" if media.modality == "document" else None)
        source = present(type="base64", media_type=mime_type, data=media.data)
    elif media.uri:
        source = {"type": "url", "url": media.uri}
    elif media.file_id:
        source = {"type": "file", "file_id": media.file_id}
    else:
        return None
    return present(type=media.modality, source=source, title=media.filename if media.modality == "document" else None)


def _write_block(part: Part) -> Body | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text} if part.text else None
        case ToolCall():
            call = present(type="tool_use", id=part.id, name=part.name, input=normal.argument_object(part))
            return call | present(toolset_name=(part.extras or {}).get("toolset_name"))
        case ToolResult():
            content = _write_content(normal.result_parts(part))
            return present(
                type="tool_result", tool_use_id=part.call_id, content=content, is_error=part.is_error or None
            )
        case Media():
            return write_media(part)
        case Reasoning() if part.encrypted:
            return {"type": "redacted_thinking", "data": part.encrypted}
        case Reasoning():
            return {"type": "thinking", "thinking": part.text, "signature": part.signature or ""}
        case Opaque():
            return part.payload if part.shape == API else None


def _write_blocks(parts: Sequence[Part]) -> list[Body]:
    return [block for block in map(_write_block, parts) if block]


def _write_content(parts: Sequence[Part]) -> str | list[Body]:
    return parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else _write_blocks(parts) or ""


def _write_tool(tool: ToolDefinition) -> Body:
    if tool.kind != "function":
        return tool.hosted or tool.extras or {}
    schema = normal.NO_PARAMETERS if tool.parameters is None else tool.parameters
    function = present(name=tool.name, description=tool.description, input_schema=schema, strict=tool.strict)
    return function | (tool.extras or {})


def _write_tool_choice(given: Parameters) -> Body | None:
    if given.tool_choice is None and given.parallel_tool_calls is not False:
        return None
    kind = {ours: theirs for theirs, ours in _CHOICES.items()}.get(given.tool_choice or "auto")
    choice: Body = {"type": kind} if kind else {"type": "tool", "name": given.tool_choice}
    if given.parallel_tool_calls is not None and kind != "none":
        choice["disable_parallel_tool_use"] = not given.parallel_tool_calls
    return choice


def write_request(request: Request) -> Body:
    given = request.parameters
    schema = request.output_format.schema if request.output_format else None
    output_format = None if schema is None else {"type": "json_schema", "schema": schema}
    body = present(
        model=request.model,
        system=request.system,
        messages=[{"role": role, "content": _write_content(parts)} for role, parts in normal.turns(request.messages)],
        tools=[_write_tool(tool) for tool in request.tools] or None,
        output_config=present(format=output_format, effort=given.reasoning_effort) or None,
        max_tokens=given.max_tokens,
        temperature=given.temperature,
        top_p=given.top_p,
        top_k=given.top_k,
        stop_sequences=list(given.stop) if given.stop else None,
        tool_choice=_write_tool_choice(given),
        thinking=write_thinking(given.thinking_budget),
    )
    return extras.write(body, request.extras, API)


def write_response(response: Response) -> Body:
    usage = response.usage or Usage()
    paused = response.finish_reason in PAUSES
    return {
        "id": response.id or normal.new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": response.model or "",
        "content": _write_blocks(normal.with_call_ids(response.message).parts),
        "stop_reason": response.finish_reason if paused else _STOP_REASONS[normal.ending(response)],
        "stop_sequence": None,
        "usage": present(
            input_tokens=max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0),
            output_tokens=usage.output_tokens,
            cache_read_input_tokens=usage.cache_read_tokens,
            cache_creation_input_tokens=usage.cache_write_tokens,
            output_tokens_details={"thinking_tokens": usage.reasoning_tokens} if usage.reasoning_tokens else None,
        ),
    }
