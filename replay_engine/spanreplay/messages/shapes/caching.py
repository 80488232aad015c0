"""Where a request asks for its prompt to be cached.

Programs move their marks from call to call, so the marks are kept beside the messages and not in them. A mark on the
very last block stays on the last block as the conversation grows; any other stays where it was.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Literal

import msgspec

from spanreplay.messages.exchange import Api
from spanreplay.messages.parts import Frozen
from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.wire import Body

MARKS = "cache_marks"  # their name among a request's extras
_KEYS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
_BETWEEN_BLOCKS = "\n\n"  # of a system prompt that was read as one text


class CacheMark(Frozen, frozen=True):
    place: Literal["tools", "system", "message", "end"]
    key: Literal["cache_control", "prompt_cache_breakpoint", "cachePoint"]
    value: dict[str, Any]
    index: int = 0  # of the message; in the system prompt, the number of characters before the mark, or 0 for all
    block: int = 0


def _is_system(message: object) -> bool:
    return wire.section(message).get("role") in ("system", "developer")


def _split(body: Body) -> tuple[list[Any], list[Any]]:
    """Return the leading system messages, and the others."""
    messages = wire.one_or_many(wire.first(body, "messages", "input"))
    leading = list(takewhile(_is_system, messages))
    return leading, messages[len(leading) :]


def _marks_on(block: object) -> Iterator[Body]:
    for key in _KEYS:
        if isinstance(value := wire.section(block).get(key), dict):
            yield {"key": key, "value": value}


def read_marks(body: Body) -> list[Body]:
    """Return a body's marks, each a `CacheMark` as plain data."""
    tools = wire.one_or_many(body.get("tools") or wire.section(body.get("toolConfig")).get("tools"))
    marks = [{"place": "tools"} | mark for tool in tools for mark in _marks_on(tool)][-1:]
    leading, messages = _split(body)
    system = wire.one_or_many(body.get("system"))
    system += (block for message in leading for block in wire.one_or_many(message.get("content")))
    texts: list[str] = []
    for block in system:
        if text := wire.word(block) or wire.word(wire.section(block).get("text")):
            texts.append(text)
        marks += ({"place": "system", "index": len(_BETWEEN_BLOCKS.join(texts))} | mark for mark in _marks_on(block))
    for index, message in enumerate(messages):
        blocks = wire.section(message).get("content")
        for position, block in enumerate(blocks if isinstance(blocks, list) else ()):
            is_end = index == len(messages) - 1 and position == len(blocks or ()) - 1
            place: Body = {"place": "end"} if is_end else {"place": "message", "index": index, "block": position}
            # Among messages, Bedrock's mark is a block of its own, which is kept as a part.
            marks += (place | mark for mark in _marks_on(block) if mark["key"] != "cachePoint")
    return marks


def usual_marks(api: Api) -> list[Body]:
    """Return marks for a request that is known to have been cached, though the trace does not say where."""
    if api == "bedrock_converse":
        mark = {"key": "cachePoint", "value": {"type": "default"}}
    else:
        mark = {"key": "cache_control", "value": {"type": "ephemeral"}}
    return [{"place": "system"} | mark, {"place": "end"} | mark]


def with_marks(body: Body, written: object, api: Api) -> Body:
    """Return the body with each of the marks whose place it still has."""
    try:
        marks = msgspec.convert(written, list[CacheMark])
    except msgspec.ValidationError:
        return body
    marks = [mark for mark in marks if (mark.key == "cachePoint") == (api == "bedrock_converse")]
    body = dict(body)
    leading, messages = _split(body)
    if of_system := [mark for mark in marks if mark.place == "system"]:
        if body.get("system"):
            body["system"] = _system_blocks(body["system"], of_system, api)
        elif leading:
            leading[0] = leading[0] | {"content": _system_blocks(leading[0]["content"], of_system, api)}
    for mark in marks:
        if mark.place == "tools" and body.get("tools"):
            body["tools"] = _marked(body["tools"], -1, mark)
        elif mark.place == "tools" and body.get("toolConfig"):
            body["toolConfig"] = body["toolConfig"] | {"tools": _marked(body["toolConfig"]["tools"], -1, mark)}
        elif mark.place == "end" and messages:
            messages[-1] = _marked_message(messages[-1], -1, mark, api)
        elif mark.place == "message" and 0 <= mark.index < len(messages):
            messages[mark.index] = _marked_message(messages[mark.index], mark.block, mark, api)
    return body | {"input" if "input" in body else "messages": [*leading, *messages]}


def _text_block(text: str, api: Api) -> Body:
    if api == "bedrock_converse":
        return {"text": text}
    return {"type": "input_text" if api == "openai_responses" else "text", "text": text}


def _marked(blocks: list[Body], position: int, mark: CacheMark) -> list[Body]:
    if mark.key == "cachePoint":
        return [*blocks, {mark.key: mark.value}]
    marked = list(blocks)
    if -len(blocks) <= position < len(blocks) and "thinking" not in str(blocks[position].get("type")):
        marked[position] = blocks[position] | {mark.key: mark.value}
    return marked


def _marked_message(message: Body, position: int, mark: CacheMark, api: Api) -> Body:
    content = message.get("content")
    if not content or (api == "openai_responses" and message.get("role") == "assistant"):
        return message
    blocks = [_text_block(content, api)] if isinstance(content, str) else content
    return message | {"content": _marked(blocks, position, mark)}


def _system_blocks(system: str | list[Body], marks: list[CacheMark], api: Api) -> list[Body]:
    """Split the prompt where it was marked. If it no longer has a break there, its end takes the mark."""
    text = system if isinstance(system, str) else _BETWEEN_BLOCKS.join(block.get("text", "") for block in system)
    blocks: list[Body] = []
    start = 0
    for mark in marks:
        end = mark.index if mark.index > start and text.startswith(_BETWEEN_BLOCKS, mark.index) else len(text)
        if start < end:
            blocks = _marked([*blocks, _text_block(text[start:end], api)], -1, mark)
            start = end + len(_BETWEEN_BLOCKS)
    if start < len(text):
        blocks.append(_text_block(text[start:], api))
    return blocks
