"""The wire shape of OpenAI's Responses API, in which one reply is a sequence of items."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from spanreplay.messages.exchange import Api, OutputFormat, Parameters, Request, Response, Usage
from spanreplay.messages.parts import Media, Message, Opaque, Part, Reasoning, Role, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import extras, normal, openai_common, openai_tools, wire
from spanreplay.messages.shapes.wire import Body, present

API: Api = "openai_responses"
read_tool = openai_tools.read_tool


def _read_part(value: object) -> Part:
    if isinstance(value, str):
        return Text(value)
    part = wire.mapping(value, "a content part")
    match part.get("type"):
        case "input_text" | "output_text" | "text" | "refusal":
            return Text(wire.optional_string(wire.first(part, "text", "refusal"), "a part's text") or "")
        case "input_image":
            url, file_id = (wire.optional_string(part.get(key), key) for key in ("image_url", "file_id"))
            return normal.inlined(Media("image", uri=url, file_id=file_id, detail=wire.word(part.get("detail"))))
        case "input_file":
            return openai_common.read_file(part)
    return Opaque(API, part)


def _read_content(role: Role, content: object) -> Iterator[Part]:
    for part in map(_read_part, wire.one_or_many(content)):
        # Outside a tool's result an opaque part is a whole item, so that the writer knows where it goes.
        yield Opaque(API, {"role": role, "content": [part.payload]}) if isinstance(part, Opaque) else part


def _read_reasoning(item: Body) -> Reasoning:
    pieces = wire.optional_sequence(item.get("summary") or item.get("content"), "a reasoning summary")
    text = "\n\n".join(wire.word(wire.section(piece).get("text")) or "" for piece in pieces)
    return Reasoning(text, encrypted=wire.word(item.get("encrypted_content")), id=wire.word(item.get("id")), api=API)


def read_message(value: object) -> list[Message]:
    item = wire.mapping(value, "an item")
    if call := openai_tools.read_call(item):
        return [Message.assistant("", call)]
    if result := openai_tools.read_result(item):
        return [Message.tool(result)]
    match wire.optional_string(item.get("type"), "an item's type"):
        case None if item.keys() - {"type"} == {"id"}:  # a reference to an item that the server keeps
            return [Message("assistant", (Opaque(API, item),))]
        case None | "message":
            role = normal.read_role(item.get("role"))
            return normal.normalize(role, _read_content(role, item.get("content")), phase=wire.word(item.get("phase")))
        case "function_call_output" | "custom_tool_call_output":
            output = item.get("output")
            parts = [*map(_read_part, output)] if isinstance(output, list) else [Text(wire.json_text(output))]
            return [Message.tool(normal.tool_result(parts, wire.identifier(item.get("call_id"))))]
        case "reasoning":
            return [Message("assistant", (_read_reasoning(item),))]
        case kind:
            return [Message("user" if kind.endswith(("_output", "_response")) else "assistant", (Opaque(API, item),))]


def read_items(items: Sequence[object]) -> tuple[Message, ...]:
    messages: list[Message] = []
    hosted: set[str] = set()  # the ids of calls that the provider ran
    for item, following in zip(items, [*items[1:], None], strict=False):
        match read_message(item):
            case [Message(parts=(Opaque(payload={"call_id": str(call_id)}),))] as read:
                hosted.add(call_id)
                messages += read
            case [Message(parts=(ToolResult() as result,))] if result.call_id in hosted:
                messages.append(Message("assistant", (Opaque(API, wire.section(item)),)))
            case [Message(parts=(Reasoning() as reasoning,))]:
                next_id = wire.word(wire.section(following).get("id"))
                messages.append(Message("assistant", (replace(reasoning, next_id=next_id),)))
            case read:
                messages += read
    return normal.join_replies(messages)


def read_parameters(body: Body) -> Parameters:
    return Parameters(
        temperature=wire.number(body.get("temperature")),
        top_p=wire.number(body.get("top_p")),
        max_tokens=wire.whole(body.get("max_output_tokens")),
        tool_choice=openai_common.read_tool_choice(body.get("tool_choice")),
        parallel_tool_calls=wire.flag(body.get("parallel_tool_calls")),
        reasoning_effort=wire.word(wire.section(body.get("reasoning")).get("effort")),
        verbosity=wire.word(wire.section(body.get("text")).get("verbosity")),
    )


def read_output_format(body: Body) -> OutputFormat | None:
    return openai_common.read_format(wire.section(body.get("text")).get("format"))


def _read_input(value: object, role: Role) -> Sequence[Message]:
    return (
        normal.normalize(role, [Text(value)]) if isinstance(value, str) else read_items(wire.sequence(value, "input"))
    )


def read_request(body: object) -> Request:
    body = wire.mapping(body, "a request")
    messages = [*_read_input(body.get("instructions") or [], "system"), *_read_input(body.get("input"), "user")]
    tools = [tool for item in wire.optional_sequence(body.get("tools"), "tools") for tool in read_tool(item)]
    return normal.build_request(
        body.get("model"), messages, tools, read_output_format(body), read_parameters(body), extras.read(body)
    )


def read_usage(value: object) -> Usage | None:
    return openai_common.read_usage(value, "input_tokens", "output_tokens")


def read_response(body: object) -> Response:
    body = wire.mapping(body, "a response")
    output = wire.sequence(body.get("output"), "output")
    message = normal.as_reply(read_items(output))
    reason = normal.finish_reason(wire.section(body.get("incomplete_details")).get("reason") or body.get("status"))
    items = [wire.section(item) for item in output]
    parts = (wire.section(part) for item in items for part in wire.one_or_many(item.get("content")))
    if reason in (None, "stop") and any(part.get("type") == "refusal" for part in parts):
        reason = "refusal"
    usage = read_usage(body.get("usage"))
    return Response(
        message=message,
        model=wire.word(body.get("model")),
        id=wire.word(body.get("id")),
        finish_reason="tool_call" if reason == "stop" and message.tool_calls else reason,
        usage=usage and _with_searches(usage, items),
    )


def _with_searches(usage: Usage, items: Sequence[Body]) -> Usage:
    """Add the number of web searches, which each have a fee and which `usage` does not count."""
    on_the_web = [wire.section(item.get("action")) for item in items if item.get("type") == "web_search_call"]
    return replace(
        usage,
        web_searches=sum(action.get("type") in (None, "search") for action in on_the_web),
        file_searches=sum(item.get("type") == "file_search_call" for item in items),
    )


def write_media(media: Media) -> Body | None:
    if media.data is None and not media.uri and not media.file_id:
        return None
    if media.modality == "image":
        url = normal.url_of(media)
        return present(type="input_image", image_url=url, file_id=media.file_id, detail=media.detail or "auto")
    if media.modality == "document":
        return present(type="input_file", file_url=media.uri, detail=media.detail) | openai_common.file_fields(media)
    return None


def _write_content(parts: Sequence[Part]) -> str | list[Body]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    content: list[Body] = []
    for part in parts:
        if isinstance(part, Text):
            content.append({"type": "input_text", "text": part.text})
        elif isinstance(part, Media) and (media := write_media(part)):
            content.append(media)
        elif isinstance(part, Opaque) and part.shape == API:
            content.append(part.payload)
    return content or ""


def _write_text(text: str, phase: str | None, item_id: str | None) -> Body:
    if item_id is None:
        return present(role="assistant", content=text, phase=phase)
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return present(type="message", id=item_id, role="assistant", status="completed", content=content, phase=phase)


def _write_reply(message: Message, *, identify: bool) -> Iterator[Body]:
    """Write a reply as items. With `identify`, each gets an id, as from a server."""
    texts_left = sum(isinstance(part, Text) for part in message.parts)
    next_id = None
    for part in message.parts:
        match part:
            case Text():
                texts_left -= 1
                phase = "commentary" if message.phase and texts_left else message.phase
                yield _write_text(part.text, phase, next_id or (normal.new_id("msg_") if identify else None))
            case ToolCall():
                own = openai_tools.new_identity(part) if identify else {}
                yield own | openai_tools.write_call(part) | present(id=next_id)
            case Reasoning() if part.id or identify:
                summary = [{"type": "summary_text", "text": part.text}] if part.text else []
                item_id = part.id or normal.new_id("rs_")
                yield present(type="reasoning", id=item_id, summary=summary, encrypted_content=part.encrypted)
            case Opaque(shape="openai_responses"):
                yield part.payload
        next_id = part.next_id if isinstance(part, Reasoning) else None


def _write_result(result: ToolResult, call: ToolCall | None) -> Body:
    if call and (built_in := openai_tools.write_result(result, call)):
        return built_in
    kind = "custom_tool_call_output" if call and call.kind == "custom" else "function_call_output"
    return present(type=kind, call_id=result.call_id, output=_write_content(normal.result_parts(result)))


def _write_items(message: Message, calls: Mapping[str | None, ToolCall]) -> Iterator[Body]:
    if message.role == "tool":
        yield from (_write_result(result, calls.get(result.call_id)) for result in message.tool_results)
    elif not message.parts:
        yield {"role": message.role, "content": ""}
    elif message.role == "assistant":
        yield from _write_reply(message, identify=False)
    else:
        for are_items, run in groupby(message.parts, lambda part: isinstance(part, Opaque)):
            if are_items:
                yield from (part.payload for part in run if isinstance(part, Opaque) and part.shape == API)
            else:
                yield {"role": message.role, "content": _write_content(list(run))}


def _write_format(output: OutputFormat) -> Body:
    if output.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema"} | openai_common.schema_fields(output)


def write_request(request: Request) -> Body:
    as_message = request.system and request.system_role == "developer"
    items: list[Body] = [{"role": "developer", "content": request.system}] if as_message else []
    given = request.parameters
    calls = {call.id: call for message in request.messages for call in message.tool_calls}
    output_format = _write_format(request.output_format) if request.output_format else None
    body = present(
        model=request.model,
        instructions=None if as_message else request.system,
        input=items + [item for message in request.messages for item in _write_items(message, calls)],
        tools=openai_tools.write_responses_tools(request.tools) or None,
        text=present(format=output_format, verbosity=given.verbosity) or None,
        temperature=given.temperature,
        top_p=given.top_p,
        max_output_tokens=given.max_tokens,
        tool_choice=openai_common.write_tool_choice(request, nested=False),
        parallel_tool_calls=given.parallel_tool_calls,
        reasoning=present(effort=given.reasoning_effort) or None,
    )
    return extras.write(body, request.extras, API)


def write_response(response: Response) -> Body:
    usage = response.usage or Usage()
    cut_short = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(normal.ending(response))
    output = list(_write_reply(normal.with_call_ids(response.message), identify=True))
    if response.finish_reason == "refusal":
        cut_short = None
        for item in output:
            if item.get("type") == "message":
                item["content"] = [{"type": "refusal", "refusal": part["text"]} for part in item["content"]]
    return {
        "id": response.id or normal.new_id("resp_"),
        "object": "response",
        "created_at": 0,
        "model": response.model or "",
        "status": "incomplete" if cut_short else "completed",
        "incomplete_details": {"reason": cut_short} if cut_short else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
    }
