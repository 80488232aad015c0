"""Reading parts of requests and responses whose API is not known, as they appear in traces.

Values come parsed; a string is a plain prompt or answer. Instrumentations mix shapes, so each message and each tool
is read in the shape that it shows itself. Every function raises `ShapeError` and nothing else.
"""

from __future__ import annotations

from itertools import groupby

from msgspec.structs import asdict, replace

from spanreplay.messages.exchange import Api, OutputFormat, Parameters, Request, Response, ToolDefinition, Usage
from spanreplay.messages.parts import Message, Role
from spanreplay.messages.shapes import (
    SHAPES,
    extras,
    gemini,
    genai,
    marks,
    normal,
    openai_common,
    openai_responses,
    wire,
)
from spanreplay.messages.shapes.normal import finish_reason as finish_reason
from spanreplay.messages.shapes.wire import Body, ShapeError


def _api_of_object(body: Body) -> Api | None:
    # A tool is asked last, and only if it is plainly one: to `api_of_tool` any unknown object is a hosted tool.
    keys = ("function", "input_schema", "toolSpec", "functionDeclarations", "function_declarations")
    as_tool = marks.api_of_tool(body) if wire.first(body, *keys) else None
    return marks.api_of_body(body) or marks.api_of_message(body) or as_tool


def api_of(value: object) -> Api | None:
    """Return the API that a body, a message, a tool or a list of these belongs to, if any."""
    return next(filter(None, (_api_of_object(wire.section(item)) for item in wire.one_or_many(value))), None)


def _read_message(message: Body) -> list[Message]:
    api = marks.api_of_message(message)
    if api is None and message.get("parts") is not None:
        return genai.read_message(message)
    return SHAPES[api or "openai_chat"].read_message(message)


def _read_messages(value: object, role: Role) -> tuple[Message, ...]:
    given = wire.one_or_many(value)
    items = [
        {"role": role, "content": item} if isinstance(item, str) else wire.mapping(item, "a message") for item in given
    ]
    apis = [marks.api_of_message(item) for item in items]
    if set(apis) - {None} == {"openai_responses"} and not any(map(marks.is_genai, items)):
        return openai_responses.read_items(items)
    messages: list[Message] = []
    for api, run in groupby(zip(apis, items, strict=True), lambda pair: pair[0]):
        alike = [item for _, item in run]
        if api == "openai_responses":
            messages += openai_responses.read_items(alike)
        else:
            messages += (message for item in alike for message in _read_message(item))
    return tuple(messages)


def read_messages(value: object) -> tuple[Message, ...]:
    """Read a conversation. System messages stay in place; `split_system` takes the leading ones off."""
    return _read_messages(value, "user")


def _is_response(body: Body) -> bool:
    keys = ("choices", "candidates", "output", "stop_reason", "usage_metadata", "usageMetadata")
    return wire.first(body, *keys, "prompt_feedback", "promptFeedback") is not None and not body.get("tool_calls")


def _holder_of_block(item: Body) -> str | None:
    """Return the key under which a message holds this item, if it is a bare content block."""
    kind = item.get("type")
    if wire.first(gemini.fields(item), "thought", "thought_signature") or item.get("functionCall"):
        return "parts"
    if kind in ("tool_call", "reasoning") or (kind == "text" and "content" in item):
        return "parts"
    is_bedrock = kind is None and wire.first(item, "text", "toolUse", "reasoningContent") is not None
    return "content" if is_bedrock or kind not in (None, "message") else None


def _as_reply_item(item: object) -> object:
    if not isinstance(item, dict) or item.get("role") is not None:
        return item
    if isinstance(inner := wire.first(item, "message", "content"), dict) and wire.first(inner, "role", "parts"):
        return inner | {"role": "assistant"}  # a choice or a candidate
    if marks.api_of_message(item) == "openai_responses" and (item.get("content") is None or "summary" in item):
        return item
    if holder := _holder_of_block(item):
        return {"role": "assistant", holder: [item]}
    if not item.keys() & {"content", "parts", "tool_calls", "function_call"}:
        raise ShapeError("a reply has neither content nor tool calls")
    return item | {"role": "assistant"}


def read_reply(value: object) -> Message:
    """Read one reply from a whole response, a choice, a message, or a list of items or content blocks."""
    if isinstance(value, dict) and _is_response(value):
        return read_response(value).message
    return normal.as_reply(_read_messages([_as_reply_item(item) for item in wire.one_or_many(value)], "assistant"))


def read_tools(value: object) -> tuple[ToolDefinition, ...]:
    """Read one tool definition or a list of them. Each may be JSON text or a bare name."""
    return genai.read_tools(value)


def read_parameters(value: object) -> Parameters:
    """Read the known settings under any provider's names. Skip other keys, and values of the wrong type."""
    body = wire.section(value)
    body = body | wire.section(body.get("extra_body"))
    found: Body = {}
    readings = [shape.read_parameters(body) for shape in SHAPES.values()]
    # Bedrock's settings are also recorded without their wrapper.
    readings.append(SHAPES["bedrock_converse"].read_parameters({"inferenceConfig": body}))
    for reading in reversed(readings):
        found |= {name: value for name, value in asdict(reading).items() if value is not None}
    return Parameters(**found)


def read_output_format(value: object) -> OutputFormat | None:
    """Read the output format from a request's settings, or from the format object alone."""
    body = wire.section(value)
    found = (shape.read_output_format(body) for shape in SHAPES.values())
    return next(filter(None, found), None) or openai_common.read_format(body)


def read_usage(value: object) -> Usage | None:
    """Read any provider's usage object."""
    usage = wire.section(value)
    if "prompt_token_count" in gemini.fields(usage):
        return gemini.read_usage(usage)
    keys: dict[Api, str] = {
        "openai_chat": "prompt_tokens",
        "bedrock_converse": "inputTokens",
        "openai_responses": "input_tokens_details",
        "anthropic_messages": "input_tokens",
    }
    return next((SHAPES[api].read_usage(usage) for api, key in keys.items() if usage.get(key) is not None), None)


def read_request(value: object) -> Request:
    body = wire.mapping(value, "a request")
    if body.get("messages") is None:
        shape = SHAPES["gemini" if "contents" in body else "openai_responses"]
        return replace(shape.read_request(body), parameters=read_parameters(body))
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    messages = read_messages([*system, *wire.sequence(body["messages"], "messages")])
    tools = read_tools(wire.first(body, "tools", "functions") or wire.section(body.get("toolConfig")).get("tools"))
    model = wire.first(body, "model", "modelId")
    return normal.build_request(
        model, messages, tools, read_output_format(body), read_parameters(body), extras.read(body)
    )


def read_response(value: object) -> Response:
    body = wire.mapping(value, "a response")
    api = marks.api_of_body(body)
    if api is None and body.get("type") == "message":
        api = "anthropic_messages"
    if api is None and wire.section(body.get("content")).get("parts"):
        api = "gemini"
    if api is None:
        raise ShapeError("a response is in the shape of no known provider")
    return SHAPES[api].read_response(body)
