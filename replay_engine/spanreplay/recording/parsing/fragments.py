"""Messages that a convention took apart into fields, or that a framework wrapped in its own way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

from msgspec.structs import replace

from spanreplay.messages import Message, Parameters, Part, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import detect, normal, normalize, wire
from spanreplay.recording.parsing.attributes import as_text, text

_TYPED_BLOCKS = {
    *("text", "image", "image_url", "document", "file", "input_audio", "tool_use", "tool_result", "thinking"),
    *("redacted_thinking", "reasoning", "input_text", "output_text", "input_image", "input_file"),
}
_KEYED_BLOCKS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document", "video", "cachePoint"}
_PROVIDER_DEFAULTS = {
    "temperature": 1,
    "top_p": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "verbosity": "medium",
}


def blocks_or_text(content: object) -> object:
    """Content blocks that were written into a text field as JSON; any other text stays text."""
    value = wire.decoded(content) if isinstance(content, str) and content.startswith("[") else None
    return value if are_blocks(value) else content


def are_blocks(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_block, value))


def _is_block(value: object) -> bool:
    block = wire.section(value)
    return wire.word(block.get("type")) in _TYPED_BLOCKS or (len(block) == 1 and block.keys() <= _KEYED_BLOCKS)


def call(name: object, arguments: object, call_id: object) -> ToolCall:
    return ToolCall(wire.string(name, "a tool call's name"), wire.json_text(arguments), identifier(call_id))


def identifier(value: object) -> str | None:
    """A call id, unless it is one of the ways of saying that there was none."""
    found = str(value) if type(value) is int else wire.word(value)
    return None if found in ("None", "null", "unknown", "<not specified>") else found


def message(
    role: str, content: object, calls: Sequence[ToolCall] = (), call_id: object = None, name: str | None = None
) -> list[Message]:
    """One turn whose content may be text, any provider's blocks, or a whole message of Gemini's."""
    if isinstance(content, dict) and "parts" in content:
        return list(detect.read_messages(content | {"role": content.get("role") or role}))
    if role.lower() in ("tool", "function") or identifier(call_id):
        if not _holds_results(blocks := blocks_or_text(content)):
            return [Message.tool(result(content, identifier(call_id), name))]
        role, content = "user", blocks
    turns = _turns(role, content)
    listed = {asked.id or asked.name for turn in turns for asked in turn.tool_calls}
    if extra := [asked for asked in calls if (asked.id or asked.name) not in listed]:
        turns[-1] = replace(turns[-1], parts=(*turns[-1].parts, *extra))
    return turns


def _turns(role: str, content: object) -> list[Message]:
    if content is None or isinstance(content, str):
        return normalize(normal.read_role(role), [Text(content or "")])
    if isinstance(content, list) and all(isinstance(item, str | dict) for item in content):
        return list(detect.read_messages({"role": role, "content": content})) or _turns(role, None)
    return _turns(role, wire.json_text(content))


def _holds_results(content: object) -> bool:
    blocks = map(wire.section, content) if isinstance(content, list) else ()
    return any("toolResult" in block or block.get("type") == "tool_result" for block in blocks)


def result(value: object, call_id: str | None = None, name: str | None = None) -> ToolResult:
    """A tool's output as the model is given it, out of the wrappers that frameworks put around it."""
    failed = False
    if isinstance(value, dict) and value.keys() == {"type", "value"} and isinstance(value["type"], str):
        failed, value = value["type"].startswith("error"), value["value"]
    if are_output_blocks(value):
        value = "\n".join(wire.json_text(wire.first(block, "text", "json")) for block in value)
    return ToolResult(wire.json_text(value), call_id, name, failed)


def enveloped_result(value: object) -> ToolResult | None:
    """The text and the error flag of a result in the form `{content: [blocks], ...}`, as MCP and others have it."""
    envelope = wire.section(value)
    blocks = envelope.get("content")
    if not are_output_blocks(blocks):
        return None
    failed = wire.first(envelope, "isError", "is_error") is True or wire.first(envelope, "state", "status") == "error"
    return replace(result(blocks), is_error=failed)


def are_output_blocks(value: object) -> TypeGuard[list[dict[str, Any]]]:
    return isinstance(value, list) and bool(value) and all(map(_is_output_block, value))


def _is_output_block(value: object) -> bool:
    block = wire.section(value)
    return block.keys() in ({"text"}, {"json"}) or (block.get("type") == "text" and "text" in block)


def role_of(given: str | None, earlier: Sequence[Message], more_follow: bool) -> str:
    """Return a turn's role, or guess a lost one: a result after calls, else the system's or the user's."""
    if given and given.lower() not in ("unknown", "none"):
        return given
    if not earlier:
        return "system" if more_follow else "user"
    return "tool" if earlier[-1].tool_calls or earlier[-1].role == "tool" else "user"


def joined(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Join a reply's reasoning, text and calls, which the Responses API lists separately, into one turn."""
    turns: list[Message] = []
    pieces: list[Message] = []
    for turn in messages:
        if pieces and (turn.role != "assistant" or (turn.text and pieces[-1].text)):
            turns.append(normal.as_reply(pieces) if len(pieces) > 1 else pieces[0])
            pieces = []
        (pieces if turn.role == "assistant" else turns).append(turn)
    return (*turns, normal.as_reply(pieces)) if pieces else tuple(turns)


def alternating(messages: Iterable[Message]) -> list[Message]:
    """Join neighbouring text turns of one role with a newline, as some frameworks do before sending them."""
    turns: list[Message] = []
    for turn in messages:
        last = turns[-1] if turns else None
        if last and last.role == turn.role and all(isinstance(part, Text) for part in (*last.parts, *turn.parts)):
            turns[-1] = replace(last, parts=(Text("\n".join(filter(None, (last.text, turn.text)))),))
        else:
            turns.append(turn)
    return turns


def reply_of(pieces: Sequence[Message]) -> Message:
    """Items or streamed chunks as one reply. A last one that repeats the chunks before it stands alone."""
    replies = [piece for piece in pieces if piece.role == "assistant"]
    if len(replies) == 1:
        return replies[0]
    so_far = "".join(piece.text for piece in replies[:-1])
    parts: list[Part] = []
    ids: set[str | None] = set()
    for piece in replies:
        repeats = piece is not replies[-1] and bool(so_far) and so_far == replies[-1].text
        for part in piece.parts:
            if not ((repeats and isinstance(part, Text)) or (isinstance(part, ToolCall) and part.id in ids)):
                parts.append(part)
        ids.update(asked.id for asked in piece.tool_calls if asked.id)
    return replace(normal.as_reply(replies), parts=tuple(parts))


def arguments_and_id(value: object) -> tuple[str | None, str | None]:
    """A tool span's input out of the envelope that a decorator or LangChain puts around it, and any call id there."""
    given = wire.section(wire.decoded(value))
    if given.get("type") == "tool_call":
        return as_text(given.get("args", value)), text(given, "id")
    if "input_str" in given:
        value = given.get("inputs") or given["input_str"]
    elif "kwargs" in given and given.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        value = given["kwargs"] or given.get("args") or {}
    return as_text(value), None


def without_defaults(parameters: Parameters) -> Parameters:
    """Unset parameters that have the provider's default, for a source that fills them in even if they were not sent."""
    unsent = (name for name, default in _PROVIDER_DEFAULTS.items() if getattr(parameters, name) == default)
    return replace(parameters, **dict.fromkeys(unsent))
