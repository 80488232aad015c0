"""A finished Converse response as the binary frames of ConverseStream. botocore can only read these, not write them."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from zlib import crc32

from spanreplay.messages.jsontext import dump_json
from spanreplay.messages.shapes.wire import Body

_STRING_HEADER = 7
_FRAMING_BYTES = 16  # two lengths and two checksums


def converse_frames(whole: Body) -> Iterator[bytes]:
    yield _frame("messageStart", {"role": "assistant"})
    for index, block in enumerate(whole["output"]["message"]["content"]):
        for kind, event in _block_events(block):
            yield _frame(kind, event | {"contentBlockIndex": index})
    yield _frame("messageStop", {"stopReason": whole["stopReason"]})
    yield _frame("metadata", {"usage": whole["usage"], "metrics": whole["metrics"]})


def _block_events(block: Body) -> Iterator[tuple[str, Body]]:
    deltas = [block]
    match block:
        case {"toolUse": {"input": arguments, **call}}:
            yield "contentBlockStart", {"start": {"toolUse": call}}
            deltas = [{"toolUse": {"input": dump_json(arguments)}}]
        case {"reasoningContent": {"reasoningText": reasoning}}:
            deltas = [{"reasoningContent": {key: value}} for key, value in reasoning.items()]
    for delta in deltas:
        yield "contentBlockDelta", {"delta": delta}
    yield "contentBlockStop", {}


def _frame(kind: str, event: Body) -> bytes:
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING_HEADER, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = dump_json(event).encode()
    lengths = struct.pack(">II", _FRAMING_BYTES + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", crc32(lengths)) + headers + payload
    return message + struct.pack(">I", crc32(message))
