"""Gemini's generateContent: read as the REST API and as the SDK spell it, and written for the REST API."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

from spanreplay.messages.exchange import Api, OutputFormat, Parameters, Request, Response, ToolDefinition, Usage
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.messages.parts import Media, Message, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import extras, normal, openai_common, wire
from spanreplay.messages.shapes.wire import Body, ShapeError, present

API: Api = "gemini"
_MODES = {"AUTO": "auto", "NONE": "none", "ANY": "required"}
_FINISH_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
_CAPITAL = re.compile(r"(?<=[a-z])([A-Z])")


def fields(value: object) -> Body:
    """Return the object with its top-level keys in snake case, and without nulls. Nested values are not touched."""
    given = wire.section(value).items()
    return {_snake_case(str(key)): item for key, item in given if item is not None}


def _snake_case(key: str) -> str:
    return key if key.islower() else _CAPITAL.sub(r"_\1", key).lower()


def _read_content(value: object) -> Media | Opaque:
    part = fields(value)
    source = fields(wire.first(part, "inline_data", "file_data"))
    if not source or len(part) > 1:  # a signature, or a video's clipping, has no place in `Media`
        return Opaque(API, wire.mapping(value, "a part"))
    mime_type = wire.word(source.get("mime_type"))
    data, uri = wire.base64_text(source.get("data")), wire.word(source.get("file_uri"))
    return Media(normal.modality_of(mime_type), mime_type, data, uri)


def is_error(response: object) -> bool:
    """Whether a function's response says that it failed."""
    return wire.section(response).keys() == {"error"}


def _read_result(result: Body) -> ToolResult:
    response = result.get("response")
    parts = [Text(wire.json_text(response)), *map(_read_content, wire.optional_sequence(result.get("parts"), "parts"))]
    failed = is_error(response)
    return normal.tool_result(parts, wire.identifier(result.get("id")), wire.word(result.get("name")), failed)


def _read_part(value: object) -> Part:
    if isinstance(value, str):
        return Text(value)
    part = fields(value)
    signature = wire.base64_text(part.get("thought_signature"))
    if call := fields(part.get("function_call")):
        name = wire.string(call.get("name"), "a function call's name")
        return ToolCall(name, wire.json_text(call.get("args", {})), wire.identifier(call.get("id")), signature)
    if result := fields(part.get("function_response")):
        return _read_result(result)
    if "text" in part:
        text = wire.string(part["text"], "a part's text")
        return Reasoning(text, signature, api=API) if part.get("thought") else Text(text, signature)
    return _read_content(value)


def read_message(value: object) -> list[Message]:
    content = wire.mapping(value, "a content")
    parts = [_read_part(part) for part in wire.one_or_many(content.get("parts"))]
    return normal.normalize(normal.read_role(content.get("role") or "user"), parts)


def _is_content(value: object) -> bool:
    return isinstance(value, dict) and ("parts" in value or "role" in value)


def _read_contents(value: object) -> list[Message]:
    """Read `contents`. Loose parts and strings, which the SDK also takes, make one user turn."""
    messages: list[Message] = []
    for are_contents, run in groupby(wire.one_or_many(value), _is_content):
        for content in run if are_contents else [{"parts": list(run)}]:
            messages += read_message(content)
    return messages


def read_tool(value: object) -> list[ToolDefinition]:
    tool = wire.mapping(value, "a tool")
    definitions: list[ToolDefinition] = []
    for key, given in tool.items():
        for kind in fields({key: given}):
            if kind == "function_declarations":
                definitions += (openai_common.read_function(fields(item)) for item in wire.sequence(given, kind))
            elif kind == "computer_use":  # the model asks for its actions as function calls
                definitions.append(ToolDefinition(kind, extras={"type": kind, "computerUse": given}))
            else:
                definitions.append(ToolDefinition(kind, hosted={key: given}))
    return definitions


def _settings(body: Body) -> Body:
    """Return the settings, whether they are in the SDK's `config` or in the API's body and `generationConfig`."""
    top = fields(body)
    return top | fields(top.get("config")) | fields(top.get("generation_config"))


def read_parameters(body: Body) -> Parameters:
    settings = _settings(body)
    calling = fields(fields(settings.get("tool_config")).get("function_calling_config"))
    choice = _MODES.get((wire.word(calling.get("mode")) or "").upper())
    allowed = wire.words(calling.get("allowed_function_names")) or ()
    thinking = fields(settings.get("thinking_config"))
    level = wire.word(thinking.get("thinking_level"))
    return Parameters(
        temperature=wire.number(settings.get("temperature")),
        top_p=wire.number(settings.get("top_p")),
        top_k=wire.whole(settings.get("top_k")),
        max_tokens=wire.whole(settings.get("max_output_tokens")),
        seed=wire.whole(settings.get("seed")),
        stop=wire.words(settings.get("stop_sequences")),
        frequency_penalty=wire.number(settings.get("frequency_penalty")),
        presence_penalty=wire.number(settings.get("presence_penalty")),
        tool_choice=allowed[0] if choice == "required" and len(allowed) == 1 else choice,
        reasoning_effort=level.lower() if level else None,
        thinking_budget=wire.whole(thinking.get("thinking_budget")),
    )


def read_output_format(body: Body) -> OutputFormat | None:
    settings = _settings(body)
    schema = wire.decoded(wire.first(settings, "response_json_schema", "response_schema"))
    if isinstance(schema, dict):  # and not the name of a class, which is all that some traces hold
        return OutputFormat(schema)
    return OutputFormat() if settings.get("response_mime_type") == "application/json" else None


def read_request(body: object) -> Request:
    body = wire.mapping(body, "a request")
    settings = _settings(body)
    if "contents" not in settings:
        raise ShapeError("a request has no contents")
    system = tuple(part for message in _read_contents(settings.get("system_instruction")) for part in message.parts)
    messages = [Message("system", system), *_read_contents(settings["contents"])]
    tools = [tool for item in wire.one_or_many(settings.get("tools")) for tool in read_tool(item)]
    return normal.build_request(
        body.get("model"), messages, tools, read_output_format(body), read_parameters(body), extras.read(body)
    )


def read_usage(value: object) -> Usage | None:
    if not (usage := fields(value)) or wire.is_uncounted(usage, "prompt_token_count"):
        return None
    thoughts = wire.count(usage, "thoughts_token_count")
    return Usage(
        input_tokens=wire.count(usage, "prompt_token_count") + wire.count(usage, "tool_use_prompt_token_count"),
        output_tokens=wire.count(usage, "candidates_token_count") + thoughts,
        cache_read_tokens=wire.count(usage, "cached_content_token_count"),
        reasoning_tokens=thoughts,
        input_audio_tokens=_tokens_of("AUDIO", usage.get("prompt_tokens_details")),
        output_audio_tokens=_tokens_of("AUDIO", usage.get("candidates_tokens_details")),
        output_image_tokens=_tokens_of("IMAGE", usage.get("candidates_tokens_details")),
    )


def _tokens_of(modality: str, details: object) -> int:
    counts = map(fields, wire.one_or_many(details))
    return sum(wire.count(count, "token_count") for count in counts if count.get("modality") == modality)


def read_response(body: object) -> Response:
    body = fields(wire.mapping(body, "a response"))
    if candidates := wire.optional_sequence(body.get("candidates"), "candidates"):
        candidate = fields(wire.mapping(candidates[0], "a candidate"))
    elif fields(body.get("prompt_feedback")).get("block_reason"):
        candidate = {"finish_reason": "content_filter"}
    elif "content" in body:  # Google's ADK records the candidate's fields at the top
        candidate = body
    else:
        raise ShapeError("a response has no candidates")
    content = wire.optional_mapping(candidate.get("content"), "a candidate's content") or {}
    message = normal.as_reply(read_message(content | {"role": "model"}))
    reason = normal.finish_reason(candidate.get("finish_reason"))
    return Response(
        message=message,
        model=wire.word(body.get("model_version")),
        id=wire.word(body.get("response_id")),
        finish_reason="tool_call" if reason == "stop" and message.tool_calls else reason,
        usage=read_usage(body.get("usage_metadata")),
    )


def write_media(media: Media) -> Body | None:
    if media.data is not None:
        return {"inlineData": present(mimeType=media.mime_type, data=media.data)}
    return {"fileData": present(mimeType=media.mime_type, fileUri=media.uri)} if media.uri else None


def _write_result(result: ToolResult, names: Mapping[str | None, str]) -> Body:
    response = parse_or_text(result.content)
    if not isinstance(response, dict):
        response = {"error" if result.is_error else "output": result.content}
    parts = _write_parts([*result.media, *result.opaque], names) or None
    return present(id=result.call_id, name=result.name or names.get(result.call_id), response=response, parts=parts)


def _write_part(part: Part, names: Mapping[str | None, str]) -> Body | None:
    match part:
        case Text():
            return present(text=part.text, thoughtSignature=part.signature)
        case Reasoning():
            return present(text=part.text, thought=True, thoughtSignature=part.signature)
        case ToolCall():
            call = present(id=part.id, name=part.name, args=normal.argument_object(part))
            return present(functionCall=call, thoughtSignature=part.signature)
        case ToolResult():
            return {"functionResponse": _write_result(part, names)}
        case Media():
            return write_media(part)
        case Opaque():
            return part.payload if part.shape == API else None


def _write_parts(parts: Iterable[Part], names: Mapping[str | None, str]) -> list[Body]:
    return [written for part in parts if (written := _write_part(part, names))]


def _write_contents(messages: Iterable[Message]) -> list[Body]:
    contents: list[Body] = []
    names: dict[str | None, str] = {}
    for role, run in groupby(messages, lambda message: message.role):
        for turn in [list(run)] if role == "tool" else ([message] for message in run):
            names |= {call.id: call.name for message in turn for call in message.tool_calls}
            parts = _write_parts((part for message in turn for part in message.parts), names)
            contents.append({"role": "model" if role == "assistant" else "user", "parts": parts or [{"text": ""}]})
    return contents


def is_own_schema(schema: Body | None) -> bool:
    """Whether a schema is in Gemini's older language, which has types in capitals and fields of its own."""
    return schema is not None and (wire.word(schema.get("type")) or "").isupper()


def _write_tools(tools: tuple[ToolDefinition, ...]) -> list[Body]:
    declarations = [
        present(name=tool.name, description=tool.description)
        | present(**{"parameters" if is_own_schema(tool.parameters) else "parametersJsonSchema": tool.parameters})
        | (tool.extras or {})
        for tool in tools
        if tool.kind == "function"
    ]
    others = [
        tool.hosted or {"computerUse": (tool.extras or {}).get("computerUse")}
        for tool in tools
        if tool.kind != "function"
    ]
    return [{"functionDeclarations": declarations}, *others] if declarations else others


def _write_tool_choice(choice: str) -> Body:
    mode = {ours: theirs for theirs, ours in _MODES.items()}.get(choice)
    return {"functionCallingConfig": {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}}


def write_request(request: Request) -> Body:
    given = request.parameters
    level = given.reasoning_effort.upper() if given.reasoning_effort else None
    settings = present(
        temperature=given.temperature,
        topP=given.top_p,
        topK=given.top_k,
        maxOutputTokens=given.max_tokens,
        seed=given.seed,
        stopSequences=list(given.stop) if given.stop else None,
        frequencyPenalty=given.frequency_penalty,
        presencePenalty=given.presence_penalty,
        thinkingConfig=present(thinkingBudget=given.thinking_budget, thinkingLevel=level) or None,
    )
    if output := request.output_format:
        key = "responseSchema" if is_own_schema(output.schema) else "responseJsonSchema"
        settings |= present(responseMimeType="application/json", **{key: output.schema})
    body = present(
        systemInstruction={"parts": [{"text": request.system}]} if request.system else None,
        contents=_write_contents(request.messages),
        tools=_write_tools(request.tools) or None,
        toolConfig=_write_tool_choice(given.tool_choice) if given.tool_choice else None,
        generationConfig=settings or None,
    )
    return extras.write(body, request.extras, API)


def write_response(response: Response) -> Body:
    usage = response.usage or Usage()
    content = {"role": "model", "parts": _write_parts(response.message.parts, {})}
    return present(
        candidates=[{"content": content, "finishReason": _FINISH_REASONS.get(normal.ending(response), "STOP")}],
        modelVersion=response.model,
        responseId=response.id,
        usageMetadata={
            "promptTokenCount": usage.input_tokens,
            "candidatesTokenCount": max(usage.output_tokens - usage.reasoning_tokens, 0),
            "thoughtsTokenCount": usage.reasoning_tokens,
            "cachedContentTokenCount": usage.cache_read_tokens,
            "totalTokenCount": usage.input_tokens + usage.output_tokens,
        },
    )
