#!/usr/bin/env python3
"""A loopback model provider whose answer is a function of the request.

Speaks OpenAI Chat Completions, OpenAI Responses, Anthropic Messages, Gemini and Bedrock Converse, streamed or not.
Like the real services it makes up fresh call ids, reports a dated model revision, and
refuses a conversation whose tool calls and tool results do not pair up. Every exchange is
appended to a JSON Lines log, which shows what an agent or a replay really sent.

    python -m tests.support.scripted_provider --port 8900 --log wire.jsonl

The last user message picks the script (see `decide`). A system prompt that contains
"POLICY:" makes the model decline refunds; one that contains "HALF:" makes it refund half.
"""

from __future__ import annotations

import argparse
import json
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from tests.support import scripted_clouds
from tests.support.scripted_clouds import pieces

Json = dict[str, Any]


@dataclass
class Conversation:
    """What the scripts look at, whichever API carried it."""

    system: str = ""
    user: str = ""
    tools: list[str] = field(default_factory=list)
    calls: dict[str, str] = field(default_factory=dict)  # id -> tool, since the last user turn
    results: dict[str, str] = field(default_factory=dict)  # id -> result text

    def hear(self, text: str) -> None:
        """A new question. DSPy wraps it in tags, and it and AgentScope add user turns that ask nothing."""
        if question := re.search(r"<question>\n(.*?)\n</question>", text, re.DOTALL):
            text = question[1]
        if not text.startswith(("<turn_budget>", "<system-reminder>")):
            self.user, self.calls, self.results = text, {}, {}


@dataclass
class Reply:
    text: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if isinstance(part, dict))
    return content or ""


def read_chat(body: Json) -> Conversation:
    seen = Conversation(tools=[tool["function"]["name"] for tool in body.get("tools") or []])
    for message in body["messages"]:
        text = text_of(message.get("content"))
        if message["role"] in ("system", "developer"):
            seen.system += text
        elif message["role"] == "user":
            seen.hear(text)
        elif message["role"] == "tool":
            seen.results[message["tool_call_id"]] = text
        for call in message.get("tool_calls") or []:
            seen.calls[call["id"]] = call["function"]["name"]
    return seen


def read_responses(body: Json) -> Conversation:
    seen = Conversation(body.get("instructions") or "", tools=[t["name"] for t in body.get("tools") or []])
    items = body["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call":
            seen.calls[item["call_id"]] = item["name"]
        elif item.get("type") == "function_call_output":
            seen.results[item["call_id"]] = text_of(item["output"])
        elif item.get("role") in ("system", "developer"):
            seen.system += text_of(item["content"])
        elif item.get("role") == "user":
            seen.hear(text_of(item["content"]))
    return seen


def read_messages(body: Json) -> Conversation:
    seen = Conversation(text_of(body.get("system")), tools=[t["name"] for t in body.get("tools") or []])
    for message in body["messages"]:
        blocks = message["content"] if isinstance(message["content"], list) else []
        results = [block for block in blocks if block["type"] == "tool_result"]
        seen.results |= {block["tool_use_id"]: text_of(block.get("content")) for block in results}
        seen.calls |= {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
        if message["role"] == "user" and not results:
            seen.hear(text_of(message["content"]))
    return seen


def decide(seen: Conversation) -> Reply:
    """DSPy and AgentScope want the answer as a call to a tool of their own."""
    reply = follow_script(seen)
    output_tool = next((name for name in seen.tools if name in ("submit", "GenerateStructuredOutput")), None)
    if output_tool and not reply.calls and output_tool not in seen.calls.values():
        answer = json.loads(reply.text) if reply.text.startswith("{") else {"answer": reply.text}
        return Reply(calls=[(output_tool, answer)])
    if output_tool == "submit" and reply.text:
        reply.text = f"<next_thought>\n{reply.text}\n</next_thought>"
    return reply


def follow_script(seen: Conversation) -> Reply:  # noqa: C901 - one flat script a scenario
    ask, called = seen.user.lower(), list(seen.calls.values())
    facts = " | ".join(seen.results[call_id] for call_id in seen.calls)
    billing = next((name for name in seen.tools if "billing" in name), None)
    if "delegate" in ask and billing and billing not in called:
        handoff = billing.startswith("transfer")
        return Reply(calls=[(billing, {} if handoff else {"input": "Check invoice for order A-1042."})])
    if ("invoice" in ask or "delegate" in ask) and "lookup_order" in seen.tools and "lookup_order" not in called:
        return Reply(calls=[("lookup_order", {"order_id": "A-1042"})])
    if "refund" in ask and "lookup_order" in seen.tools:
        if not called:
            return Reply(calls=[("lookup_order", {"order_id": "A-1042"})])
        if "POLICY:" in seen.system and "refund_order" not in called:
            return Reply("Order A-1042 is outside the refund window, so I cannot refund it.")
        if "refund_order" not in called:
            amount = 64.75 if "HALF:" in seen.system else 129.5
            return Reply("Refunding now.", [("refund_order", {"order_id": "A-1042", "amount": amount})])
    if "weather" in ask and "get_weather" in seen.tools and not called:
        return Reply(calls=[("get_weather", {"city": city}) for city in ("Zürich", "東京", "Lima")])
    if "missing order" in ask and "lookup_order" in seen.tools and len(called) < 2:
        return Reply(calls=[("lookup_order", {"order_id": "A-1042" if called else "ZZ-404"})])
    if "poll" in ask and "job_status" in seen.tools and len(called) < (40 if "long" in ask else 3):
        return Reply(calls=[("job_status", {"job_id": "J-7"})])
    if "as json" in ask:
        if "lookup_order" in seen.tools and not called:
            return Reply(calls=[("lookup_order", {"order_id": "A-1042"})])
        summary = {"order_id": "A-1042", "status": "delivered", "total": 129.5}
        output_tool = next((n for n in seen.tools if n in ("final_result", "OrderSummary")), None)
        if output_tool and output_tool not in called:
            return Reply(calls=[(output_tool, summary)])
        return Reply(json.dumps(summary))
    return Reply(f"Here is what I found ✓\n{facts}" if facts else f"You said: {seen.user}")


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(10)


def chat_reply(reply: Reply, model: str, used: int) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": new_id("call_"), "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for name, args in reply.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
    usage = {"prompt_tokens": used, "completion_tokens": 24, "total_tokens": used + 24}
    head = {"id": new_id("chatcmpl-"), "object": "chat.completion", "created": int(time.time()), "model": model}
    return head | {"system_fingerprint": "fp_5a1c", "choices": [choice], "usage": usage}


def chat_events(whole: Json) -> Iterator[Json]:
    choice = whole["choices"][0]
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"content": piece} for piece in pieces(choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for piece in pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield head | {"choices": [], "usage": whole["usage"]}


def responses_reply(reply: Reply, model: str, used: int) -> Json:
    output: list[Json] = []
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        output.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": [part]})
    for name, args in reply.calls:
        ids = {"id": new_id("fc_"), "call_id": new_id("call_")}
        output.append(ids | {"type": "function_call", "name": name, "arguments": json.dumps(args)})
    usage = {
        "input_tokens": used, "output_tokens": 24, "total_tokens": used + 24,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }  # fmt: skip
    return {
        "id": new_id("resp_"), "object": "response", "created_at": int(time.time()), "model": model,
        "status": "completed", "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage,
    }  # fmt: skip


def responses_events(whole: Json) -> Iterator[Json]:
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part, at = item["content"][0], at | {"content_index": 0}
            events.append(at | {"type": "response.output_item.added", "item": item | {"content": []}})
            events.append(at | {"type": "response.content_part.added", "part": part | {"text": ""}})
            events += [
                at | {"type": "response.output_text.delta", "delta": p, "logprobs": []} for p in pieces(part["text"])
            ]
            events.append(at | {"type": "response.output_text.done", "text": part["text"], "logprobs": []})
            events.append(at | {"type": "response.content_part.done", "part": part})
        else:
            events.append(at | {"type": "response.output_item.added", "item": item | {"arguments": ""}})
            events += [
                at | {"type": "response.function_call_arguments.delta", "delta": p} for p in pieces(item["arguments"])
            ]
            events.append(at | {"type": "response.function_call_arguments.done", "arguments": item["arguments"]})
        events.append(at | {"type": "response.output_item.done", "item": item})
    events.append({"type": "response.completed", "response": whole})
    return (event | {"sequence_number": number} for number, event in enumerate(events))


def messages_reply(reply: Reply, model: str, used: int) -> Json:
    content: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [{"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": args} for name, args in reply.calls]
    return {
        "id": new_id("msg_"), "type": "message", "role": "assistant", "model": model, "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None,
        "usage": {"input_tokens": used, "output_tokens": 24},
    }  # fmt: skip


def messages_events(whole: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 24}}
    yield {"type": "message_stop"}


APIS = {
    "completions": (read_chat, chat_reply, chat_events),
    "responses": (read_responses, responses_reply, responses_events),
    "messages": (read_messages, messages_reply, messages_events),
}
ECHOED_BY_RESPONSES = ("instructions", "tools", "temperature", "top_p", "max_output_tokens", "text", "tool_choice")


def stream(api: str, whole: Json) -> tuple[str, bytes]:
    events = (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in APIS[api][2](whole)
    )
    return "text/event-stream", ("".join(events) + ("data: [DONE]\n\n" if api == "completions" else "")).encode()


def answer_translated(api: str, body: Json, revision: str) -> tuple[int, Json]:
    request = scripted_clouds.as_messages_request(api, body)
    status, whole = answer("messages", request, revision)
    if status != 200:
        return status, scripted_clouds.refusal(api, status, whole["error"]["message"])
    return status, scripted_clouds.from_messages_reply(api, whole | {"model": request["model"]})


def answer(api: str, body: Json, revision: str) -> tuple[int, Json]:
    def refuse(status: int, kind: str, message: str) -> tuple[int, Json]:
        return status, {"type": "error", "error": {"type": kind, "message": message}}

    if api not in APIS:
        return refuse(404, "not_found_error", f"no route {api}")
    read, write, _ = APIS[api]
    try:
        seen = read(body)
    except (KeyError, TypeError) as error:
        return refuse(400, "invalid_request_error", f"malformed request: {error!r}")
    if seen.calls.keys() != seen.results.keys():
        return refuse(400, "invalid_request_error", "tool calls and tool results do not pair up")
    if api == "messages" and ("seed" in body or "max_tokens" not in body):
        return refuse(400, "invalid_request_error", "max_tokens is required and seed is not permitted")
    if "outage" in seen.user.lower() and seen.calls:
        return refuse(500, "api_error", "The server had an error while processing your request.")
    model = body["model"] if body["model"][-1].isdigit() and "-20" in body["model"] else f"{body['model']}-{revision}"
    whole = write(decide(seen), model, len(json.dumps(body)) // 4)
    if api == "responses":
        whole |= {key: body[key] for key in ECHOED_BY_RESPONSES if key in body}
        whole["tools"] = body.get("tools") or []
    return 200, whole


def make_server(port: int, log: Path, revision: str = "2026-08-06") -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if cloud := scripted_clouds.route(self.path):
                api, model, streamed = cloud
                body |= model
                status, whole = answer_translated(api, body, revision)
            else:
                api, streamed = self.path.split("?")[0].rsplit("/", 1)[-1], body.get("stream")
                status, whole = answer(api, body, revision)
            with log.open("a", encoding="utf-8") as out:
                entry = {"api": api, "request": body, "status": status, "response": whole}
                out.write(json.dumps(entry, ensure_ascii=False) + "\n")
            kind, payload = "application/json", json.dumps(whole).encode()
            if streamed and status == 200:
                kind, payload = (scripted_clouds.stream if cloud else stream)(api, whole)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=8900)
    parser.add_argument("--log", type=Path, default=Path("wire.jsonl"))
    parser.add_argument("--revision", default="2026-08-06", help="suffix of the model name that is reported back")
    options = parser.parse_args()
    make_server(options.port, options.log, options.revision).serve_forever()
