"""Helpers that the wire shapes share, for reading messages into one normal form and writing them from it."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile
from typing import Literal, TypeGuard

from msgspec.structs import replace

from spanreplay.messages.exchange import Extras, OutputFormat, Parameters, Request, Response, ToolDefinition
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.messages.parts import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult
from spanreplay.messages.shapes.wire import Body, ShapeError, string, word

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "chatbot": "assistant",
    "tool": "tool",
    "function": "tool",
}
_FINISH_REASONS = {
    spelling: reason
    for reason, spellings in {
        "stop": "end_turn stop_sequence completed complete eos eos_token",
        "tool_call": "tool_calls tool-calls tool_use function_call",
        "length": "max_tokens max_output_tokens model_context_window_exceeded",
        "content_filter": "content-filter content_filtered guardrail_intervened refusal safety recitation blocklist "
        "prohibited_content spii image_safety image_prohibited_content image_recitation model_armor",
    }.items()
    for spelling in spellings.split()
}
NO_PARAMETERS: Body = {"type": "object", "properties": {}}


def read_role(value: object) -> Role:
    name = string(value, "a message's role")
    if role := _ROLES.get(name.lower()):
        return role
    raise ShapeError(f"a message has the unknown role {name[:40]!r}")


def finish_reason(value: object) -> str | None:
    """Map a provider's finish reason to stop, tool_call, length or content_filter, or else return it in lower case."""
    name = word(value)
    return _FINISH_REASONS.get(name.lower(), name.lower()) if name else None


def ending(response: Response) -> str:
    """Return the finish reason to send. Clients act on it, so it follows the reply's parts and not the trace."""
    if response.finish_reason == "refusal":  # only OpenAI's APIs tell the two apart, and not by the reason
        return "content_filter"
    if response.finish_reason in ("length", "content_filter"):
        return response.finish_reason
    return "tool_call" if response.message.tool_calls else "stop"


def tool_result(
    parts: Sequence[Part], call_id: str | None, name: str | None = None, failed: bool = False
) -> ToolResult:
    return ToolResult(
        "".join(part.text for part in parts if isinstance(part, Text)),
        call_id,
        name,
        failed,
        tuple(part for part in parts if isinstance(part, Media)),
        tuple(part for part in parts if isinstance(part, Opaque)),
    )


def result_parts(result: ToolResult) -> list[Part]:
    return [*([Text(result.content)] if result.content else []), *result.media, *result.opaque]


def normalize(role: Role, parts: Iterable[Part], name: str | None = None, phase: str | None = None) -> list[Message]:
    """Drop a message's empty texts, and make each tool result a message of its own."""
    kept = [part for part in parts if not isinstance(part, Text) or part.text or part.signature]
    if len(kept) == 1 and isinstance(kept[0], ToolResult):
        return [Message.tool(kept[0])]
    if not any(isinstance(part, ToolResult) for part in kept):
        if role == "tool":
            return [Message.tool(tool_result(kept, None, name))]
        return [Message(role, tuple(kept), name, phase)]
    messages: list[Message] = []
    for are_results, run in groupby(kept, lambda part: isinstance(part, ToolResult)):
        if are_results:
            messages += [Message("tool", (part,)) for part in run]
        else:
            messages.append(Message("user" if role == "tool" else role, tuple(run), name, phase))
    return messages


def as_reply(messages: Sequence[Message]) -> Message:
    """Join the pieces of one reply into one assistant message."""
    name = next((message.name for message in messages if message.name), None)
    phase = next((message.phase for message in reversed(messages) if message.phase), None)
    return Message("assistant", tuple(part for message in messages for part in message.parts), name, phase)


def join_replies(messages: Iterable[Message]) -> tuple[Message, ...]:
    joined: list[Message] = []
    for role, run in groupby(messages, lambda message: message.role):
        alike = list(run)
        joined += [as_reply(alike)] if role == "assistant" else alike
    return tuple(joined)


def split_system(messages: Sequence[Message]) -> tuple[str | None, Literal["system", "developer"], tuple[Message, ...]]:
    """Return the leading system messages as one prompt, their role, and the other messages."""
    if not messages or messages[0].role not in ("system", "developer"):
        return None, "system", tuple(messages)
    leading = list(takewhile(lambda message: message.role in ("system", "developer"), messages))
    prompt = "\n\n".join(part.text for message in leading for part in message.parts if isinstance(part, Text))
    is_developer = leading[0].role == "developer"
    return prompt or None, "developer" if is_developer else "system", tuple(messages[len(leading) :])


def build_request(
    model: object,
    messages: Sequence[Message],
    tools: Iterable[ToolDefinition],
    output_format: OutputFormat | None,
    parameters: Parameters,
    extras: Extras | None,
) -> Request:
    system, system_role, rest = split_system(messages)
    return Request(
        model=word(model),
        system=system,
        system_role=system_role,
        messages=rest,
        tools=tuple(tools),
        output_format=output_format,
        parameters=parameters,
        extras=extras,
    )


def turns(messages: Iterable[Message]) -> list[tuple[Role, list[Part]]]:
    """Group messages into turns, for the APIs in which tool results open the next user turn."""
    grouped: list[tuple[Role, list[Part]]] = []
    previous = None
    for message in messages:
        if previous == "tool" and message.role in ("tool", "user"):
            grouped[-1][1].extend(message.parts)
        else:
            role: Role = "system" if message.role == "developer" else message.role
            grouped.append(("user" if role == "tool" else role, list(message.parts)))
        previous = message.role
    return grouped


def argument_object(call: ToolCall) -> Body:
    """Return a call's arguments as an object, whatever the model wrote, for the APIs that require one."""
    parsed = parse_or_text(call.arguments) if call.arguments.strip() else {}
    return parsed if isinstance(parsed, dict) else {"invalid_json": call.arguments}


def is_compaction(part: Part) -> TypeGuard[Opaque]:
    """Whether the part stands for earlier turns that a provider has summed up."""
    return isinstance(part, Opaque) and part.payload.get("type") == "compaction"


def summary_of(compaction: Opaque) -> str | None:
    """Return the summary in plain words, where the provider gives one."""
    return word(compaction.payload.get("content"))


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def with_call_ids(message: Message) -> Message:
    """Give every call of a reply a distinct id. Some servers give none, or the same one to all."""
    seen: set[str | None] = {None, ""}
    parts = list(message.parts)
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            if part.id in seen:
                parts[index] = replace(part, id=new_id("call_"))
            seen.add(part.id)
    return replace(message, parts=tuple(parts))


def modality_of(mime_type: str | None) -> str:
    kind = (mime_type or "").partition("/")[0]
    return kind if kind in ("image", "audio", "video") else "document"


def inlined(media: Media) -> Media:
    """Convert media whose address is a base64 `data:` URL to inline data."""
    if media.uri and media.uri.startswith("data:"):
        mime_type, found, data = media.uri.removeprefix("data:").partition(";base64,")
        if found:
            return replace(media, mime_type=mime_type or None, data=data, uri=None)
    return media


def url_of(media: Media) -> str | None:
    return media.uri if media.data is None else f"data:{media.mime_type or ''};base64,{media.data}"
