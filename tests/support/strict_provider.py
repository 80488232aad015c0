"""A loopback stand-in for all five APIs that refuses what the real services are documented to refuse.

Each rule names its source. No hosted provider was called to confirm them.
"""

import hashlib
import json
import re
from urllib.parse import unquote

from spanreplay.messages.shapes import SHAPES
from spanreplay.messages.shapes.streams import stream_of
from tests.support.sdk_types import request_faults
from tests.support.stand_in import Answer, StandIn

_PATHS = {
    "/chat/completions": "openai_chat",
    "/responses": "openai_responses",
    "/messages": "anthropic_messages",
    ":generateContent": "gemini",
    "/converse": "bedrock_converse",
}


def _unmarked(value):
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [_unmarked(item) for item in value] if isinstance(value, list) else value


def signature_for(body, turns=None):
    """Claude's signature on a thinking block, which stands for the prompt, the tools and the messages before it."""
    request = SHAPES["anthropic_messages"].read_request(_unmarked(body | {"messages": body["messages"][:turns]}))
    return hashlib.sha256(repr((request.system, request.tools, request.messages)).encode()).hexdigest()


def _blocks(body):
    for index, message in enumerate(body["messages"]):
        if isinstance(message["content"], list):
            yield from ((index, block) for block in message["content"])


def _anthropic(body, model):
    """From Pydantic AI's profile of each model, and the SDK's `_base_client.py`."""
    thinking = body.get("thinking", {}).get("type")
    if model.endswith("-5-5"):
        for index, block in _blocks(body):
            if block["type"] == "thinking" and block["signature"] != signature_for(body, index):
                yield f"messages.{index}: Invalid signature. The block is bound to a different conversation."
        if thinking in ("enabled", "disabled") and (thinking, model) != ("disabled", "claude-haiku-5-5"):
            yield f"thinking.type.{thinking} is not supported for this model."
        if body.get("tool_choice", {}).get("type") in ("any", "tool") and "haiku" not in model:
            yield "tool_choice: forcing a tool is not supported for this model."
    if thinking == "between_tools" and model != "claude-sonnet-5-5":
        yield "thinking.type.between_tools is not supported for this model."
    if thinking == "adaptive" and model.endswith("-4-5"):
        yield "Adaptive thinking is not supported on this model."
    if body["max_tokens"] > 21_333 and not body.get("stream"):
        yield "Streaming is required for operations that may take longer than 10 minutes."
    if json.dumps(body).count('"cache_control"') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    ids = [block["id"] for _, block in _blocks(body) if block["type"] == "tool_use"]
    if len(set(ids)) < len(ids):
        yield "tool_use ids must be unique."


def _responses(body, model):
    """From the SDK's `response_create_params.py` and its types of input items."""
    items = body["input"] if isinstance(body["input"], list) else []
    calls = {item["call_id"]: item["type"] for item in items if item.get("type", "").endswith("_call")}
    if len(calls) < sum(item.get("type", "").endswith("_call") for item in items):
        yield "Duplicate call_id in input."
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "")
        if kind.endswith("_call_output") and f"{calls.get(item['call_id'])}_output" != kind:
            yield f"No tool call found for {kind} with call_id {item['call_id']}."
        if kind == "reasoning" and body.get("store") is False and not item.get("encrypted_content"):
            yield f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
        if kind == "reasoning" and not following.get("id"):
            yield f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
    if "reasoning.encrypted_content" in body.get("include", ()) and model.startswith("gpt-4"):
        yield "Encrypted content is not supported with this model."


def _bedrock(body, model):
    """From botocore's model of Converse."""
    blocks = [block for _, block in _blocks(body)]
    if "." not in model:
        yield "The provided model identifier is invalid."
    if "toolConfig" not in body and any("toolUse" in block or "toolResult" in block for block in blocks):
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    names = [block["document"]["name"] for block in blocks if "document" in block]
    if len(set(names)) < len(names) or any(re.search(r"[^A-Za-z0-9()\[\] -]|  ", name) for name in names):
        yield "A document's name must be unique, and hold only letters, digits, spaces, hyphens and brackets."


_RULES = {"anthropic_messages": _anthropic, "openai_responses": _responses, "bedrock_converse": _bedrock}


class StrictProvider(StandIn):
    """Gives `answers` to the requests that it takes. Each is a response body, or a function of the request's body."""

    def __init__(self):
        super().__init__()
        self.refusals = []

    @property
    def bodies(self):
        return [seen.body for seen in self.seen]

    def answer_to(self, seen):
        path, body = unquote(seen.path.partition("?")[0]), seen.body
        api = next(api for ending, api in _PATHS.items() if path.endswith(ending))
        model = body.get("model") or path.split("/")[-2]
        unstreamed = {key: value for key, value in body.items() if key != "stream"}
        faults = request_faults(api, unstreamed) or list(_RULES[api](body, model) if api in _RULES else ())
        if faults:
            self.refusals += faults
            return Answer(400, {"error": {"type": "invalid_request_error", "message": faults[0]}})
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        whole = answer(body) if callable(answer) else answer
        if body.get("stream"):
            return Answer(200, b"".join(stream_of(api, whole, body)), {"content-type": "text/event-stream"})
        return Answer(200, whole, {"content-type": "application/json"})


def chat_reply(content=None, *, finish="stop", model="gpt-4o-2024-08-06", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


def responses_reply(*items, **fields):
    """A string stands for a message with that text."""

    def message(text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}

    output = [message(item) if isinstance(item, str) else item for item in items]
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.6-sol", "status": "completed"}
    return head | {"output": output, "usage": usage} | fields


def claude_reply(*blocks, thinks=False, stop=None, **usage):
    """A string stands for a text block, and a tuple of id, name and input for a tool call."""

    def block_of(given):
        if isinstance(given, str):
            return {"type": "text", "text": given}
        return {"type": "tool_use", **dict(zip(("id", "name", "input"), given, strict=True))}

    def reply(body):
        content = [block_of(block) for block in blocks]
        if thinks:
            content.insert(0, {"type": "thinking", "thinking": "Let me see.", "signature": signature_for(body)})
        calls = any(block["type"] == "tool_use" for block in content)
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": content}
        counts = {"input_tokens": 100, "output_tokens": 10} | usage
        return head | {"stop_reason": stop or ("tool_use" if calls else "end_turn"), "usage": counts}

    return reply


def gemini_reply(*parts, finish="STOP"):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
    return {"candidates": [candidate], "modelVersion": "gemini-2.5-flash", "usageMetadata": usage}


def converse_reply(*blocks, stop=None, **usage):
    return {
        "output": {"message": {"role": "assistant", "content": list(blocks)}},
        "stopReason": stop or ("tool_use" if any("toolUse" in block for block in blocks) else "end_turn"),
        "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110} | usage,
        "metrics": {"latencyMs": 1},
    }
