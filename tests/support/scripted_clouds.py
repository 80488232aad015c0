"""Gemini's and Bedrock's wires for the scripted model, as translations to and from Anthropic's Messages API."""

import json
import struct
import zlib
from collections.abc import Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]

GEMINI, BEDROCK = "generateContent", "converse"


def route(path: str) -> tuple[str, Json, bool] | None:
    """The API, the model as a field of the request, and whether the reply is streamed. None for any other API."""
    *_, before, last = ["", *path.partition("?")[0].split("/")]
    model, _, method = unquote(last).partition(":")
    if method in ("generateContent", "streamGenerateContent"):
        return GEMINI, {"model": model}, method != GEMINI
    if last in ("converse", "converse-stream"):
        return BEDROCK, {"modelId": unquote(before)}, last != BEDROCK
    return None


def _camel(fields: Json) -> Json:
    """Gemini takes either spelling of a key."""
    return {key[0] + key.title().replace("_", "")[1:] if "_" in key else key: value for key, value in fields.items()}


def _json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in ("property_ordering", "propertyOrdering")}
    return {k: v.lower() if k == "type" and isinstance(v, str) else _json_schema(v) for k, v in kept.items()}


def _gemini_blocks(content: Json, calls: Iterator[int], results: Iterator[int]) -> Iterator[Json]:
    for part in map(_camel, content["parts"]):
        if call := part.get("functionCall"):
            yield {"type": "tool_use", "id": str(next(calls)), "name": call["name"], "input": call.get("args", {})}
        elif result := part.get("functionResponse"):
            text = json.dumps(result["response"], sort_keys=True, ensure_ascii=False)
            yield {"type": "tool_result", "tool_use_id": str(next(results)), "content": text}
        else:
            yield {"type": "text", "text": part["text"]}


def _bedrock_block(block: Json) -> Json:
    if call := block.get("toolUse"):
        return {"type": "tool_use", "id": call["toolUseId"], "name": call["name"], "input": call["input"]}
    if result := block.get("toolResult"):
        texts = (item["text"] if "text" in item else json.dumps(item["json"]) for item in result["content"])
        return {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": "".join(texts)}
    return {"type": "text", "text": block["text"]}


def as_messages_request(api: str, body: Json) -> Json:
    if api == GEMINI:
        return _gemini_request(_camel(body))
    if api != BEDROCK:
        return body
    settings = body.get("inferenceConfig", {})
    specs = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ())]
    return {
        "model": body["modelId"],
        "system": body.get("system"),
        "messages": [turn | {"content": [*map(_bedrock_block, turn["content"])]} for turn in body["messages"]],
        "tools": [spec | {"input_schema": spec["inputSchema"]["json"]} for spec in specs],
        "temperature": settings.get("temperature"),
        "max_tokens": settings.get("maxTokens"),
    }


def _gemini_request(body: Json) -> Json:
    settings, calls, results = _camel(body.get("generationConfig", {})), count(), count()
    tools = [_camel(one) for tool in body.get("tools", ()) for one in _camel(tool)["functionDeclarations"]]
    schema = settings.get("responseJsonSchema") or settings.get("responseSchema")
    return {
        "model": body["model"],
        "system": body.get("systemInstruction", {}).get("parts"),
        "messages": [
            {
                "role": "assistant" if content.get("role") == "model" else "user",
                "content": list(_gemini_blocks(content, calls, results)),
            }
            for content in body["contents"]
        ],
        "tools": [
            tool | {"parameters": _json_schema(tool.get("parametersJsonSchema") or tool.get("parameters"))}
            for tool in tools
        ],
        "temperature": settings.get("temperature"),
        "max_tokens": settings.get("maxOutputTokens"),
        "output_config": {"format": {"schema": _json_schema(schema)}} if schema else None,
    }


def as_messages_reply(response: Json) -> Json:
    if "candidates" in response:
        blocks = list(_gemini_blocks(response["candidates"][0]["content"], count(), count()))
        return {"role": "assistant", "content": blocks, "model": response["modelVersion"]}
    if "stopReason" in response:
        return {"role": "assistant", "content": [*map(_bedrock_block, response["output"]["message"]["content"])]}
    return response


def from_messages_reply(api: str, reply: Json) -> Json:
    used, spoken = reply["usage"]["input_tokens"], reply["usage"]["output_tokens"]
    texts = [{"text": block["text"]} for block in reply["content"] if block["type"] == "text"]
    calls = [block for block in reply["content"] if block["type"] == "tool_use"]
    if api == GEMINI:
        parts = texts + [{"functionCall": {"name": call["name"], "args": call["input"]}} for call in calls]
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {
                "promptTokenCount": used,
                "candidatesTokenCount": spoken,
                "totalTokenCount": used + spoken,
            },
            "modelVersion": reply["model"],
            "responseId": reply["id"].removeprefix("msg_"),
        }
    for call in calls:
        call_id = call["id"].replace("toolu_", "tooluse_")
        texts.append({"toolUse": {"toolUseId": call_id, "name": call["name"], "input": call["input"]}})
    return {
        "output": {"message": {"role": "assistant", "content": texts}},
        "stopReason": reply["stop_reason"],
        "usage": {"inputTokens": used, "outputTokens": spoken, "totalTokens": used + spoken},
        "metrics": {"latencyMs": 5},
    }


def refusal(api: str, status: int, message: str) -> Json:
    if api == GEMINI:
        return {"error": {"code": status, "message": message, "status": "INTERNAL" if status == 500 else "INVALID"}}
    return {"__type": "InternalServerException" if status == 500 else "ValidationException", "message": message}


def stream(api: str, whole: Json) -> tuple[str, bytes]:
    """The content type and the body of a streamed reply."""
    if api == GEMINI:
        return "text/event-stream", "".join(
            f"data: {json.dumps(one)}\r\n\r\n" for one in _gemini_chunks(whole)
        ).encode()
    return "application/vnd.amazon.eventstream", b"".join(_frame(*event) for event in _bedrock_events(whole))


def pieces(text: str) -> list[str]:
    return [text[start : start + 12] for start in range(0, len(text), 12)]


def _gemini_chunks(whole: Json) -> Iterator[Json]:
    candidate = whole["candidates"][0]
    parts = []
    for part in candidate["content"]["parts"]:
        parts += [{"text": piece} for piece in pieces(part["text"])] if "text" in part else [part]
    head = {key: whole[key] for key in ("modelVersion", "responseId")}
    for part in parts[:-1]:
        yield head | {"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]}
    yield whole | {"candidates": [candidate | {"content": {"role": "model", "parts": parts[-1:]}}]}


def _bedrock_events(whole: Json) -> Iterator[tuple[str, Json]]:
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            yield "contentBlockStart", at | {"start": {"toolUse": {key: call[key] for key in ("toolUseId", "name")}}}
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(call["input"]))]
        else:
            deltas = [{"text": piece} for piece in pieces(block["text"])]
        yield from (("contentBlockDelta", at | {"delta": delta}) for delta in deltas)
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}


def _frame(kind: str, event: Json) -> bytes:
    """One message of AWS's event stream: two lengths, headers of the type string (7) and a payload, with checksums."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(event).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
