"""Files that a tool returned and Pydantic AI moved into a user message, since some APIs take only text from a tool.

Its trace shows them in the tool's result, so requests are compared with the files put back there.
"""

from __future__ import annotations

import re
from collections import defaultdict

from msgspec.structs import replace

from spanreplay.messages import Media, Message, Part, Request, Text, ToolResult
from spanreplay.messages.jsontext import as_text, parse_or_text

_OPENING = re.compile(r'<pyai:tool_result\b[^>]*\btool_call_id="([^"]*)"[^>]*>')
_CLOSING = Text("</pyai:tool_result>")
_REFERENCE = re.compile(r"See file \S+\.")


def with_files_in_results(request: Request) -> Request:
    files: dict[str | None, list[Media]] = defaultdict(list)
    remaining = [kept for message in request.messages if (kept := _take_files(message, files))]
    if not files:
        return request
    return replace(request, messages=tuple(_put_back(message, files) for message in remaining))


def _take_files(message: Message, files: dict[str | None, list[Media]]) -> Message | None:
    """Move a message's framed files into `files`, by call id. Return the rest of it, or None if nothing is left."""
    if message.role != "user" or _CLOSING not in message.parts:
        return message
    rest: list[Part] = []
    for part in message.parts:
        match rest[-2:]:
            case [Text(text), Media() as file] if part == _CLOSING and (opening := _OPENING.fullmatch(text)):
                files[opening[1]].append(file)
                del rest[-2:]
            case _:
                rest.append(part)
    return replace(message, parts=tuple(rest)) if rest else None


def _put_back(message: Message, files: dict[str | None, list[Media]]) -> Message:
    match message.parts:
        case (ToolResult(call_id=call_id) as result,) if call_id in files:
            items = parse_or_text(result.content)
            texts = map(as_text, items if isinstance(items, list) else [result.content])
            content = "".join(text for text in texts if not _REFERENCE.fullmatch(text))
            return Message.tool(replace(result, content=content, media=(*result.media, *files[call_id])))
    return message
