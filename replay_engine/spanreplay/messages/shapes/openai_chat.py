"""OpenAI Chat Completions, with the additions of the servers that imitate it."""

from __future__ import annotations

from spanreplay.messages.exchange import Api, OutputFormat, Parameters, Request, Response, Usage
from spanreplay.messages.parts import Media, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import extras, normal, openai_common, openai_tools, wire
from spanreplay.messages.shapes.wire import Body, ShapeError, present

API: Api = "openai_chat"
read_tool = openai_tools.read_tool


def _read_part(value: object) -> Part:
    if isinstance(value, str):
        return Text(value)
    part = wire.mapping(value, "a content part")
    match part.get("type"):
        case "text" | "refusal" as kind:
            return Text(wire.optional_string(part.get(kind), "a part's text") or "")
        case "image_url":
            image = wire.section(part.get("image_url")) or {"url": part.get("image_url")}
            url = wire.string(image.get("url"), "an image's url")
            return normal.inlined(Media("image", uri=url, detail=wire.word(image.get("detail"))))
        case "input_audio":
            audio = wire.mapping(part.get("input_audio"), "input_audio")
            mime_type = f"audio/{wire.string(audio.get('format'), 'an audio format')}"
            return Media("audio", mime_type, wire.base64_text(audio.get("data")))
        case "file":
            return openai_common.read_file(wire.section(part.get("file")) or part)
    return Opaque(API, part)


def _read_call(value: object) -> Part:
    call = wire.mapping(value, "a tool call")
    if call.get("type") == "custom":
        custom = wire.mapping(call.get("custom"), "a custom tool call")
        name, text = wire.string(custom.get("name"), "a tool call's name"), wire.json_text(custom.get("input"))
        return ToolCall(name, text, wire.identifier(call.get("id")), extras={"type": "custom"})
    function = wire.section(call.get("function")) or call
    return ToolCall(
        wire.string(function.get("name"), "a tool call's name"),
        wire.json_text(wire.first(function, "arguments", "args")),
        wire.identifier(call.get("id")),
        wire.word(wire.section(wire.section(call.get("extra_content")).get("google")).get("thought_signature")),
    )


def _read_result(message: Body, name: str | None) -> ToolResult:
    content = message.get("content")
    kinds = [wire.section(part).get("type") for part in content] if isinstance(content, list) else []
    are_parts = any(kind in ("text", "image_url", "file") for kind in kinds)
    parts = [_read_part(part) for part in wire.one_or_many(content)] if are_parts else [Text(wire.json_text(content))]
    return normal.tool_result(parts, wire.identifier(message.get("tool_call_id")), name)


def read_message(value: object) -> list[Message]:
    message = wire.mapping(value, "a message")
    role = normal.read_role(message.get("role") or ("tool" if message.get("tool_call_id") else None))
    name = wire.word(message.get("name"))
    if role == "tool":
        return [Message.tool(_read_result(message, name))]
    parts: list[Part] = []
    if thinking := wire.word(wire.first(message, "reasoning_content", "reasoning")):
        parts.append(Reasoning(thinking, api=API))
    if details := message.get("reasoning_details"):  # OpenRouter wants these back
        parts.append(Opaque(API, {"reasoning_details": details}))
    parts += map(_read_part, wire.one_or_many(message.get("content")))
    parts.append(Text(wire.word(message.get("refusal")) or ""))
    parts += map(_read_call, wire.optional_sequence(message.get("tool_calls"), "tool_calls"))
    parts += map(_read_call, wire.one_or_many(message.get("function_call")))
    return normal.normalize(role, parts, name)


def read_parameters(body: Body) -> Parameters:
    return Parameters(
        temperature=wire.number(body.get("temperature")),
        top_p=wire.number(body.get("top_p")),
        top_k=wire.whole(body.get("top_k")),
        max_tokens=wire.whole(body.get("max_completion_tokens")) or wire.whole(body.get("max_tokens")),
        seed=wire.whole(body.get("seed")),
        stop=wire.words(body.get("stop")),
        frequency_penalty=wire.number(body.get("frequency_penalty")),
        presence_penalty=wire.number(body.get("presence_penalty")),
        tool_choice=openai_common.read_tool_choice(wire.first(body, "tool_choice", "function_call")),
        parallel_tool_calls=wire.flag(body.get("parallel_tool_calls")),
        reasoning_effort=wire.word(body.get("reasoning_effort")),
        verbosity=wire.word(body.get("verbosity")),
    )


def read_output_format(body: Body) -> OutputFormat | None:
    return openai_common.read_format(body.get("response_format"))


def read_request(body: object) -> Request:
    body = wire.mapping(body, "a request")
    messages = [message for item in wire.sequence(body.get("messages"), "messages") for message in read_message(item)]
    tools = wire.optional_sequence(wire.first(body, "tools", "functions"), "tools")
    definitions = [tool for item in tools for tool in read_tool(item)]
    return normal.build_request(
        body.get("model"), messages, definitions, read_output_format(body), read_parameters(body), extras.read(body)
    )


def read_usage(value: object) -> Usage | None:
    return openai_common.read_usage(value, "prompt_tokens", "completion_tokens")


def read_response(body: object) -> Response:
    body = wire.mapping(body, "a response")
    choices = wire.sequence(body.get("choices"), "choices")
    if not choices:
        raise ShapeError("a response has no choices")
    choice = wire.mapping(choices[0], "a choice")
    message = wire.mapping(choice.get("message"), "a choice's message")
    reason = normal.finish_reason(choice.get("finish_reason"))
    return Response(
        message=normal.as_reply(read_message(message | {"role": "assistant"})),
        model=wire.word(body.get("model")),
        id=wire.word(body.get("id")),
        finish_reason="refusal" if message.get("refusal") and reason in (None, "stop") else reason,
        usage=read_usage(body.get("usage")),
    )


def write_media(media: Media) -> Body | None:
    if media.modality == "image" and (url := normal.url_of(media)):
        return {"type": "image_url", "image_url": present(url=url, detail=media.detail)}
    if media.modality == "audio" and media.data is not None:
        kind = (media.mime_type or "wav").rpartition("/")[2]
        return {"type": "input_audio", "input_audio": {"data": media.data, "format": kind.replace("mpeg", "mp3")}}
    if media.modality == "document" and (media.data is not None or media.file_id):
        return {"type": "file", "file": openai_common.file_fields(media)}
    return None


def _write_content(parts: list[Part]) -> str | list[Body] | None:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    content: list[Body] = []
    for part in parts:
        if isinstance(part, Text):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, Media) and (media := write_media(part)):
            content.append(media)
        elif isinstance(part, Opaque) and part.shape == API:
            content.append(part.payload)
    return content or None


def _write_call(call: ToolCall) -> Body:
    if call.kind == "custom":
        return present(id=call.id, type="custom", custom={"name": call.name, "input": call.arguments})
    return present(
        id=call.id,
        type="function",
        function={"name": call.name, "arguments": call.arguments},
        extra_content={"google": {"thought_signature": call.signature}} if call.signature else None,
    )


def _write_message(message: Message) -> Body:
    written = present(role=message.role, name=message.name)
    content: list[Part] = []
    for part in message.parts:
        match part:
            case ToolCall():
                written.setdefault("tool_calls", []).append(_write_call(part))
            case Opaque(shape="openai_chat", payload={"type": "custom"}):  # as older cases hold a custom call
                written.setdefault("tool_calls", []).append(part.payload)
            case Opaque(shape="openai_chat", payload={"reasoning_details": details}):
                written["reasoning_details"] = details
            case Reasoning():
                written["reasoning_content"] = written.get("reasoning_content", "") + part.text
            case _:
                content.append(part)
    return written | {"content": _write_content(content) or (None if "tool_calls" in written else "")}


def _write_result(result: ToolResult) -> Body:
    return present(role="tool", tool_call_id=result.call_id, content=_write_content(normal.result_parts(result)) or "")


def _write_format(output: OutputFormat) -> Body:
    if output.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": openai_common.schema_fields(output)}


def write_request(request: Request) -> Body:
    messages: list[Body] = [{"role": request.system_role, "content": request.system}] if request.system else []
    for message in request.messages:
        messages += map(_write_result, message.tool_results) if message.role == "tool" else [_write_message(message)]
    given = request.parameters
    body = present(
        model=request.model,
        messages=messages,
        tools=[openai_tools.write_chat_tool(tool) for tool in request.tools] or None,
        response_format=_write_format(request.output_format) if request.output_format else None,
        temperature=given.temperature,
        top_p=given.top_p,
        top_k=given.top_k,
        max_completion_tokens=given.max_tokens,
        seed=given.seed,
        stop=list(given.stop) if given.stop else None,
        frequency_penalty=given.frequency_penalty,
        presence_penalty=given.presence_penalty,
        tool_choice=openai_common.write_tool_choice(request, nested=True),
        parallel_tool_calls=given.parallel_tool_calls,
        reasoning_effort=given.reasoning_effort,
        verbosity=given.verbosity,
    )
    return extras.write(body, request.extras, API)


def _write_usage(usage: Usage) -> Body:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": present(
            cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens or None
        ),
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def write_response(response: Response) -> Body:
    reply = normal.with_call_ids(response.message)
    message = _write_message(reply) | {"content": reply.text or (None if reply.tool_calls else "")}
    message.pop("name", None)
    reason = normal.ending(response).replace("tool_call", "tool_calls")
    if response.finish_reason == "refusal":
        message |= {"content": None, "refusal": reply.text}
        reason = "stop"
    return {
        "id": response.id or normal.new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 0,
        "model": response.model or "",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": _write_usage(response.usage or Usage()),
    }
