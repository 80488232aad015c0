"""Text that is plainly a structure: a printed object, content blocks as JSON, or turns joined behind role names.

Such text is parsed into the messages that it stands for. What cannot be parsed is refused, never passed off as chat.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from spanreplay.guard.literals import repr_as_json
from spanreplay.messages import Message, Text, ToolCall
from spanreplay.messages.shapes import detect, marks, normal, wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import bodies, fragments, langchain
from spanreplay.recording.parsing.attributes import quietly, take_conversation, text

_MAY_BE_STRUCTURE = re.compile(
    r"""[\[(]?\s*(\{\s*["']|[\w.]+\(\w+=|<[\w.]+ object at |\[?object Object\])|content=['"\[]"""
)
# A model may well answer `Point(x=1)`. It does not answer with one of an SDK's own classes.
_SDK_OBJECT = re.compile(
    r"[\[(]?\s*[\w.]*(Message|Response|Completion|ToolCall|Block|Part|Content|Choice|Chunk|Generation|Request)\w*"
    r"\(\w+=.*[)\]]\s*|\[?<[\w.]+ object at 0x\w+>.*|(\[object Object\],?)+",
    re.DOTALL,
)
_NEXT_OBJECT = re.compile(r"\)\s*(?=[A-Z]\w+\(\w+=)")
_ROLE_LINE = re.compile(r"(?:^|\n+)(system|developer|user|human|assistant|ai|tool): ?", re.IGNORECASE)
_CALL_TYPES = ("function", "function_call", "tool_call", "tool-call", "tool_use")
_ITEM_TYPES = ("text", "output_text", "thinking", "reasoning", "message")


def unpack(seen: Observation, known: int = 0) -> bool:
    """Replace such text in a model call's reply and messages, but for the first `known`. True if there was any."""
    if seen.verbatim:
        return False
    found = _unpack_reply(seen)
    if seen.messages and len(seen.messages) == 1 and (turns := _conversation_in(seen.messages[0], seen)):
        take_conversation(seen, turns)
        found = True
    if seen.system and (blocks := _text_of_blocks(seen.system)) is not None:
        seen.system, found = blocks, True
    new = (seen.messages or ())[known:]
    unpacked = [turn for message in new for turn in _unpacked_turn(message, seen)]
    if tuple(unpacked) != new:
        seen.messages, found = (*(seen.messages or ())[:known], *unpacked), True
    return found


def _value_of(written: str) -> Any:
    """The JSON or the Python objects that the whole text spells, if it looks like either."""
    if not _MAY_BE_STRUCTURE.match(written):
        return None
    value = wire.decoded(written)
    if isinstance(value, str):
        value = repr_as_json(written) or repr_as_json(f"[{_NEXT_OBJECT.sub('), ', written)}]")
    return value


def _only_text(message: Message) -> str:
    return message.text if all(isinstance(part, Text) for part in message.parts) else ""


def _unpack_reply(seen: Observation) -> bool:
    written = _only_text(seen.reply) if seen.reply else ""
    if (value := _value_of(written)) is not None and (seen.output_format is None or seen.finish_reason == "tool_call"):
        is_printed = bool(_SDK_OBJECT.fullmatch(written))
        if reply := _reply_in(value, expects_calls=is_printed or seen.finish_reason == "tool_call"):
            seen.reply = reply
            return True
    if _SDK_OBJECT.fullmatch(written):
        seen.reply, seen.losses["reply"] = None, "unreadable"
    return False


def _reply_in(value: object, *, expects_calls: bool = False) -> Message | None:
    items = [wire.section(item) for item in wire.one_or_many(value)]
    calls = [_call_in(item, expects_calls) for item in items]
    others = [item for item, call in zip(items, calls, strict=True) if call is None]
    if not items or not all(_is_reply_item(item, alone=isinstance(value, dict)) for item in others):
        return None
    said = quietly(_read_reply, others) if others else Message("assistant")
    return said and replace(said, parts=(*said.parts, *filter(None, calls)))


def _read_reply(items: list[dict[str, Any]]) -> Message:
    if "additional_kwargs" in items[0]:  # LangChain prints a message without its type
        return fragments.reply_of(langchain.read_message({"content": ""} | items[0] | {"role": "assistant"}))
    return detect.read_reply(items[0] if len(items) == 1 and marks.api_of_body(items[0]) else items)


def _is_reply_item(item: dict[str, Any], *, alone: bool) -> bool:
    if item.keys() >= {"content", "additional_kwargs"} or (item.get("choices") and item.keys() & {"id", "model"}):
        return True
    if item.get("role") in ("assistant", "model"):
        return bool(item.keys() & {"content", "parts", "tool_calls"})
    # One object with a `type` and a `text` may be a structured answer; a list of them is a list of blocks.
    return not alone and item.get("type") in _ITEM_TYPES and bool(item.keys() & {"text", "thinking", "summary"})


def _call_in(item: dict[str, Any], expected: bool) -> ToolCall | None:
    """A weak model may write a call out as its answer, but not with the id and the type that an API gives one."""
    inner = wire.section(wire.first(item, "function", "toolUse", "functionCall", "function_call"))
    fields = item | inner
    name = text(fields, "name", "toolName", "tool_name")
    call_id = text(fields, "call_id", "toolCallId", "toolUseId", "tool_call_id", "id")
    from_an_api = call_id and (inner or item.get("type") in _CALL_TYPES or "toolCallId" in item)
    if not (name and fields.keys() & {"arguments", "args", "input"} and (expected or from_an_api)):
        return None
    return fragments.call(name, wire.first(fields, "arguments", "args", "input"), call_id)


def _conversation_in(message: Message, seen: Observation) -> Sequence[Message] | None:
    """The turns of a request that was recorded as one user message."""
    written = _only_text(message) if message.role == "user" else ""
    value = _value_of(written)
    items = wire.one_or_many(value.get("messages") if isinstance(value, dict) and "role" not in value else value)
    if items and all(langchain.fields_of(item) or "role" in wire.section(item) for item in items):
        return quietly(bodies.read_conversation, items) if seen.system is None or seen.bare_prompt else None
    if not _ROLE_LINE.match(written):
        return None
    _, *pieces = _ROLE_LINE.split(written)
    roles = pieces[::2]
    # People paste transcripts into a message, but not under a lower-case `system:`.
    if not seen.bare_prompt and not (seen.system is None and roles[0] == "system" and "user" in roles):
        return None
    return [turn for role, words in zip(roles, pieces[1::2], strict=True) for turn in _joined_turn(role, words)]


def _joined_turn(role: str, words: str) -> list[Message]:
    is_empty_reply = normal.read_role(role) == "assistant" and words in ("None", "null")
    return fragments.message(role, "" if is_empty_reply else words)


def _unpacked_turn(message: Message, seen: Observation) -> Sequence[Message]:
    if message.role == "tool":
        return [_unpacked_result(message, seen)]
    written = _only_text(message)
    if not _MAY_BE_STRUCTURE.match(written):
        return [message]
    value = _value_of(written)
    if message.role == "assistant" and value is not None:
        if reply := _reply_in(value, expects_calls=bool(_SDK_OBJECT.fullmatch(written))):
            return [reply]
    elif fragments.are_blocks(value) and (turns := quietly(lambda v: fragments.message(message.role, v), value)):
        return turns
    if _SDK_OBJECT.fullmatch(written):
        seen.losses["messages"] = "unreadable"
    return [message]


def _unpacked_result(message: Message, seen: Observation) -> Message:
    result = message.tool_results[0] if len(message.parts) == 1 and message.tool_results else None
    if result is None or not result.content.startswith("[{"):
        return message
    if (words := _text_of_blocks(result.content)) is not None:
        return Message.tool(replace(result, content=words))
    if '{"json":' in result.content and "bedrock" in (seen.provider or "").lower():  # Converse's own blocks
        blocks = wire.decoded(result.content)
        if fragments.are_output_blocks(blocks):
            return Message.tool(replace(result, content=fragments.result(blocks).content))
    # Koog files a reply's calls under the role of their results.
    reply = None if result.call_id else _reply_in(wire.decoded(result.content))
    return reply if reply and reply.tool_calls else message


def _text_of_blocks(written: str) -> str | None:
    """Not of MCP's blocks, which have annotations: programs often hand those to the model as JSON."""
    blocks = [*map(wire.section, wire.one_or_many(_value_of(written)))] if written.startswith("[{") else []
    if blocks and all(
        block.get("type") == "text" and "text" in block and "annotations" not in block for block in blocks
    ):
        return "\n".join(wire.json_text(block["text"]) for block in blocks)
    return None
