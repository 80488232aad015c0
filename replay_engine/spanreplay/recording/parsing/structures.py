"""Text that is plainly a structure: a printed object, content blocks as JSON, or turns joined behind role names.

Such text is parsed into the messages that it stands for. What cannot be parsed is refused, never passed off as chat.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from spanreplay.messages import Message, Response, Text, ToolCall
from spanreplay.messages.shapes import detect, marks, normal, wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import bodies, fragments, langchain, printed, transcripts
from spanreplay.recording.parsing.attributes import quietly, take_conversation, text
from spanreplay.recording.parsing.damage import is_broken_json

_NAMES_A_ROLE = re.compile(r"""\[?\s*\{.{0,200}?\brole["'\\]* ?[:=]\W{0,4}(system|user)\b""", re.DOTALL | re.IGNORECASE)
_ROLES = ("system", "developer", "user", "human", "assistant", "ai", "tool")
CALL_TYPES = ("function", "function_call", "tool_call", "tool-call", "tool_use")
_CALL_IDS = ("call_", "toolu_", "tooluse_")
_ARGUMENTS = ("arguments", "args", "input", "tool_kwargs")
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


def _only_text(message: Message) -> str:
    return message.text if all(isinstance(part, Text) for part in message.parts) else ""


def _unpack_reply(seen: Observation) -> bool:
    written = _only_text(seen.reply) if seen.reply else ""
    if not printed.may_be_structure(written):
        return False
    is_printed, expects_calls = printed.is_sdk_object(written), seen.finish_reason == "tool_call"
    value = printed.value_of(written) if seen.output_format is None or expects_calls or is_printed else None
    if value is not None and (reply := _reply_in(value, is_printed=is_printed, expects_calls=expects_calls)):
        seen.reply = reply
        return True
    if is_printed:
        seen.reply, seen.losses["reply"] = None, "unreadable"
    return False


def _reply_in(value: object, *, is_printed: bool = False, expects_calls: bool = False) -> Message | None:
    if response := _response_in(wire.section(value)):
        return response.message
    if isinstance(value, dict) and value.keys() in ({"tool_calls"}, {"toolCalls"}):
        value = next(iter(value.values()))
    items = [wire.section(item) for item in wire.one_or_many(value)]
    calls = [call_in(item, expected=is_printed or expects_calls) for item in items]
    others = [item for item, call in zip(items, calls, strict=True) if call is None]
    alone = isinstance(value, dict) and not is_printed
    if not items or not all(_is_reply_item(item, alone=alone) for item in others):
        return None
    said = quietly(_read_reply, others) if others else Message("assistant")
    return said and replace(said, parts=(*said.parts, *filter(None, calls)))


def _response_in(body: dict[str, Any]) -> Response | None:
    """Read a provider's or LangChain's whole response. An answer may have `choices` too, but no message in them."""
    if "generations" in body or "lc" in body:
        return quietly(langchain.read_response, body)
    choice = wire.section(next(iter(wire.one_or_many(wire.first(body, "choices", "candidates"))), None))
    message = wire.first(choice, "message", "content") or wire.section(body.get("output")).get("message")
    is_response = "role" in wire.section(message) or (body.get("object") == "response" and "output" in body)
    return quietly(detect.read_response, body) if is_response else None


def _read_reply(items: list[dict[str, Any]]) -> Message:
    if "additional_kwargs" in items[0]:  # LangChain prints a message without its type
        return fragments.reply_of(langchain.read_message({"content": ""} | items[0] | {"role": "assistant"}))
    return detect.read_reply(items[0] if len(items) == 1 and marks.api_of_body(items[0]) else items)


def _is_reply_item(item: dict[str, Any], *, alone: bool) -> bool:
    if item.keys() >= {"content", "additional_kwargs"}:
        return True
    if item.get("role") in ("assistant", "model"):
        return bool(item.keys() & {"content", "parts", "tool_calls"})
    # One object with a `type` and a `text` may be a structured answer; a list of them is a list of blocks.
    has_words = item.keys() & {"text", "thinking", "summary"} or item.keys() == {"type", "content"}
    return not alone and item.get("type") in _ITEM_TYPES and bool(has_words)


def call_in(item: dict[str, Any], *, expected: bool) -> ToolCall | None:
    """Read a tool call in any spelling. A model may write one as its answer, so an unexpected one needs API marks."""
    inner = wire.section(wire.first(item, "function", "toolUse", "functionCall", "function_call"))
    fields = item | inner
    name = text(fields, "name", "toolName", "tool_name")
    call_id = text(fields, "call_id", "toolCallId", "toolUseId", "tool_call_id", "tool_id", "id")
    is_marked = inner or item.get("type") in CALL_TYPES or "toolCallId" in item
    has_api_id = call_id and (is_marked or (call_id.startswith(_CALL_IDS) and len(fields) == 3))
    from_an_api = has_api_id or item.keys() == {"functionCall"}  # Gemini gives no id
    if not (name and fields.keys() & {*_ARGUMENTS} and (expected or from_an_api)):
        return None
    return fragments.call(name, wire.first(fields, *_ARGUMENTS), call_id)


def _conversation_in(message: Message, seen: Observation) -> Sequence[Message] | None:
    """Return the turns of a request that was recorded as one user message."""
    if message.role != "user" or not (seen.system is None or seen.bare_prompt):
        return None  # a conversation under a system prompt of its own is what the model is asked about
    written = _only_text(message)
    value = printed.value_of(written)
    listed = wire.one_or_many(value.get("messages") if isinstance(value, dict) and "role" not in value else value)
    items = [_as_turn(item) for item in listed]
    if items and all(langchain.fields_of(item) or "role" in item for item in items):
        return quietly(bodies.read_conversation, items)
    if value is None and _NAMES_A_ROLE.match(written):
        seen.losses["messages"] = "cut_short" if is_broken_json(written) else "unreadable"
    turns = transcripts.split(written)
    roles = [role for role, _ in turns]
    # People paste transcripts into a message, but not one that opens with a system prompt.
    if not seen.bare_prompt and not (roles[:1] == ["system"] and {"user", "human"} & {*roles}):
        return None
    return [turn for role, words in turns for turn in _joined_turn(role, words)]


def _as_turn(item: object) -> dict[str, Any]:
    """Respell a turn that is JSON text, a pair, an object keyed by its role, or one with capitalised keys."""
    item = wire.decoded(item)
    pair = next(iter(item.items())) if isinstance(item, dict) and len(item) == 1 else item
    if isinstance(pair, list | tuple) and len(pair) == 2 and pair[0] in _ROLES and isinstance(pair[1], str):
        return {"role": pair[0], "content": pair[1]}
    fields = wire.section(item)
    is_plain = fields.keys() == {"Role", "Content"}
    return {"role": fields["Role"], "content": fields["Content"]} if is_plain else fields


def _joined_turn(role: str, words: str) -> list[Message]:
    is_empty_reply = normal.read_role(role) == "assistant" and words in ("None", "null")
    return fragments.message(role, "" if is_empty_reply else words)


def _unpacked_turn(message: Message, seen: Observation) -> Sequence[Message]:
    if message.role == "tool":
        return [_unpacked_result(message, seen)]
    written = _only_text(message)
    if not printed.may_be_structure(written):
        return [message]
    value, is_printed = printed.value_of(written), printed.is_sdk_object(written)
    if message.role == "assistant" and value is not None:
        if reply := _reply_in(value, is_printed=is_printed):
            return [reply]
    elif turns := quietly(partial(_turns_in, role=message.role), value):
        return turns
    if is_printed:
        seen.losses["messages"] = "unreadable"
    return [message]


def _turns_in(value: object, role: str) -> Sequence[Message]:
    """Read content blocks, or the calls and results that an instrumentation did not know and filed as the user's."""
    items = [wire.section(item) for item in wire.one_or_many(value)]
    if fragments.are_blocks(value):
        return fragments.message(role, value)
    if all(item.get("type") in ("function_call", "function_call_output") and "call_id" in item for item in items):
        return detect.read_messages(items)
    if all(item.keys() in ({"function_response"}, {"functionResponse"}) for item in items):
        return detect.read_messages({"role": "user", "parts": items})
    return ()


def _unpacked_result(message: Message, seen: Observation) -> Message:
    result = message.tool_results[0] if len(message.parts) == 1 and message.tool_results else None
    if result and result.content.startswith(("content=", "ToolMessage(")):  # LangChain's message, printed
        fields = wire.section(printed.value_of(result.content))
        if fields.keys() >= {"content", "tool_call_id"}:
            return Message.tool(replace(result, content=fragments.result(fields["content"]).content))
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
    blocks = [*map(wire.section, wire.one_or_many(printed.value_of(written)))] if written.startswith("[{") else []
    if blocks and all(
        block.get("type") == "text" and "text" in block and "annotations" not in block for block in blocks
    ):
        return "\n".join(wire.json_text(block["text"]) for block in blocks)
    return None
