"""Write a finished response as the stream that its API would have sent, and read Anthropic's stream back."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from zlib import crc32

from spanreplay.messages.exchange import Api
from spanreplay.messages.jsontext import dump_json, parse_or_text
from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.wire import Body

_UNFINISHED: Mapping[object, Body] = {
    "message": {"status": "in_progress", "content": []},
    "function_call": {"status": "in_progress", "arguments": ""},
    "reasoning": {"summary": []},
}
_STRING_HEADER = 7
_FRAMING_BYTES = 16  # two lengths and two checksums


def _chat_events(whole: Body, request: Body) -> Iterator[Body]:
    (choice,) = whole["choices"]
    message = dict(choice["message"])
    calls = message.pop("tool_calls", [])
    deltas = [{"role": message.pop("role"), "content": None if message["content"] is None else ""}]
    # Clients expect reasoning before the text that it led to.
    deltas += [{key: message[key]} for key in sorted(message, key=lambda key: key == "content") if message[key]]
    deltas += [{"tool_calls": [{"index": index} | call]} for index, call in enumerate(calls)]
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    # A client that did not ask for the usage may take `choices[0]` of every chunk.
    if wire.section(request.get("stream_options")).get("include_usage"):
        yield head | {"choices": [], "usage": whole["usage"]}


def _item_events(item: Body, index: int) -> Iterator[tuple[str, Body]]:
    at = {"output_index": index, "item_id": item.get("id")}
    kind = item.get("type")
    yield "output_item.added", {"output_index": index, "item": item | _UNFINISHED.get(kind, {})}
    if kind == "message":
        for position, part in enumerate(item["content"]):
            within = at | {"content_index": position}
            if "refusal" in part:
                yield "content_part.added", within | {"part": part | {"refusal": ""}}
                yield "refusal.delta", within | {"delta": part["refusal"]}
                yield "refusal.done", within | {"refusal": part["refusal"]}
            else:
                yield "content_part.added", within | {"part": part | {"text": ""}}
                yield "output_text.delta", within | {"delta": part["text"], "logprobs": []}
                yield "output_text.done", within | {"text": part["text"], "logprobs": []}
            yield "content_part.done", within | {"part": part}
    elif kind == "function_call":
        yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
        yield "function_call_arguments.done", at | {"arguments": item["arguments"]}
    elif kind == "reasoning":
        for position, part in enumerate(item["summary"]):
            within = at | {"summary_index": position}
            yield "reasoning_summary_part.added", within | {"part": part | {"text": ""}}
            yield "reasoning_summary_text.delta", within | {"delta": part["text"]}
            yield "reasoning_summary_text.done", within | {"text": part["text"]}
            yield "reasoning_summary_part.done", within | {"part": part}
    yield "output_item.done", {"output_index": index, "item": item}


def _responses_events(whole: Body, request: Body) -> Iterator[Body]:
    begun: Body = whole | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events: list[tuple[str, Body]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        events += _item_events(item, index)
    events.append((whole["status"], {"response": whole}))
    for number, (kind, event) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number} | event


def _block_deltas(block: Body) -> tuple[Body, list[Body]]:
    """Return a block's opening form, and the deltas that complete it."""
    match block:
        case {"type": "text", "text": text}:
            return block | {"text": ""}, [{"type": "text_delta", "text": text}]
        case {"type": "tool_use" | "server_tool_use", "input": arguments}:
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": dump_json(arguments)}]
        case {"type": "thinking", "thinking": thinking, "signature": signature}:
            deltas = [
                {"type": "thinking_delta", "thinking": thinking},
                {"type": "signature_delta", "signature": signature},
            ]
            return block | {"thinking": "", "signature": ""}, deltas
    return block, []


def _anthropic_events(whole: Body, request: Body) -> Iterator[Body]:
    usage = whole["usage"] | {"output_tokens": 0}
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(whole["content"]):
        opening, deltas = _block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": whole["usage"]}
    yield {"type": "message_stop"}


_EVENTS: Mapping[Api, Callable[[Body, Body], Iterator[Body]]] = {
    "openai_chat": _chat_events,
    "openai_responses": _responses_events,
    "anthropic_messages": _anthropic_events,
    "gemini": lambda whole, _: iter([whole]),
}


def stream_of(api: Api, whole: Body, request_body: Body) -> Iterator[bytes]:
    """Yield the frames that stream a written response. The request says whether Chat sends usage."""
    if api == "bedrock_converse":
        yield from _converse_frames(whole)
        return
    for event in _EVENTS[api](whole, request_body):
        name = f"event: {event['type']}\n" if "type" in event else ""
        # ASCII only: some clients also break lines at U+2028 and its like.
        yield f"{name}data: {json.dumps(event, separators=(',', ':'), default=str)}\n\n".encode()
    if api == "openai_chat":
        yield b"data: [DONE]\n\n"


def read_anthropic_stream(lines: Iterable[str]) -> Body:
    """Return the body that the call would have had without streaming, or the error that ended the stream.

    A stream that was cut short gives a body without a `stop_reason`.
    """
    whole: Body = {}
    blocks: dict[int | None, Body] = {}
    arguments: dict[int | None, str] = {}
    for line in lines:
        event = wire.section(parse_or_text(line.removeprefix("data:"))) if line.startswith("data:") else {}
        index, delta = wire.whole(event.get("index")), wire.section(event.get("delta"))
        match event.get("type"):
            case "error":
                return event
            case "message_start":
                whole = wire.section(event.get("message"))
            case "content_block_start":
                blocks[index] = wire.section(event.get("content_block"))
            case "content_block_delta" if "partial_json" in delta:
                arguments[index] = arguments.get(index, "") + str(delta["partial_json"])
            case "content_block_delta" if index in blocks:
                for key, piece in delta.items():
                    if key != "type" and isinstance(piece, str):
                        blocks[index][key] = (wire.word(blocks[index].get(key)) or "") + piece
            case "message_delta":
                usage = wire.section(whole.get("usage")) | wire.section(wire.without_nulls(event.get("usage")))
                whole |= delta | {"usage": usage}
    for index, text in arguments.items():
        if text and index in blocks:
            blocks[index]["input"] = parse_or_text(text)
    return whole | {"content": list(blocks.values())}


def _converse_frames(whole: Body) -> Iterator[bytes]:
    """Yield ConverseStream's binary frames. botocore can read these, but not write them."""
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
