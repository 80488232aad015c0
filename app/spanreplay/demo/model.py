"""The demo's model: a script behind OpenAI's Chat API on loopback, whose reply depends on the request."""

from __future__ import annotations

import json
import os
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from spanreplay.messages import Message, Request, Response, ToolCall, Usage
from spanreplay.messages.jsontext import dump_json
from spanreplay.messages.shapes import SHAPES
from spanreplay.providers.services import SERVICES
from spanreplay.recording.steps import last_input

REVISION = "gpt-4o-mini-2024-07-18"


def _call(name: str, **arguments: object) -> ToolCall:
    return ToolCall(name, dump_json(arguments), f"call_{secrets.token_hex(6)}")


def reply_to(request: Request) -> Message:
    offered, prompt = {tool.name for tool in request.tools}, request.system or ""
    if not offered:  # it is asked to simulate a tool
        return Message.assistant("accepted")
    said = " ".join(message.text for message in request.messages if message.role == "user")
    if not (named := re.search(r"[A-Z]+-\d+", said)):
        return Message.assistant("Which order is this about?")
    results = _results_by_tool(request.messages)
    if "ask_billing" in offered:
        if results:
            return Message.assistant(f"I asked our billing team. {results['ask_billing'][-1]}")
        return Message.assistant("", _call("ask_billing", question=f"Refund order {named[0]} if it is due."))
    if "track_parcel" in offered:
        return _tracking(named[0], results["track_parcel"], prompt)
    return _supporting(last_input(request.messages).lower(), named[0], results, prompt)


def _results_by_tool(messages: Sequence[Message]) -> defaultdict[str, list[str]]:
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    results = defaultdict(list)
    for result in (result for message in messages for result in message.tool_results):
        results[names.get(result.call_id, "")].append(result.content)
    return results


def _supporting(question: str, order_id: str, results: defaultdict[str, list[str]], prompt: str) -> Message:
    """Look the order up, and refund it on request unless it is past a limit that the prompt or a help page sets."""
    limit = re.search(r"(\d+) days", " ".join([prompt, *results["search_help"]]))
    if "how long" in question:
        if not results["search_help"]:
            return Message.assistant("", _call("search_help", query="refund deadline"))
        return Message.assistant(f"We refund within {limit[0]} of delivery." if limit else "I found no deadline.")
    if not results["lookup_order"]:
        return Message.assistant("", _call("lookup_order", order_id=order_id))
    if results["refund_order"]:
        return Message.assistant(f"I have refunded order {order_id}.")
    try:
        order = json.loads(results["lookup_order"][0])
        days, total = int(order["days_since_delivery"]), float(order["total"])
    except (ValueError, LookupError, TypeError, OverflowError):
        return Message.assistant(f"I cannot find order {order_id}.")
    if not re.search("refund|money back", question):
        return Message.assistant(f"I am sorry. I see that it was delivered {days} days ago.")
    if limit and days > int(limit[1]):
        if "half" not in prompt.lower():
            return Message.assistant(f"Order {order_id} was delivered {days} days ago, so I cannot refund it.")
        total /= 2
    return Message.assistant("", _call("refund_order", order_id=order_id, amount=total))


def _tracking(order_id: str, results: Sequence[str], prompt: str) -> Message:
    """Ask until the parcel has arrived, or as many times as the prompt allows."""
    if results and "delivered" in results[-1]:
        return Message.assistant(f"Your parcel for order {order_id} has just been delivered.")
    if (limit := re.search(r"(\d+) times", prompt)) and len(results) >= int(limit[1]):
        return Message.assistant(f"Your parcel for order {order_id} is still on its way.")
    return Message.assistant("", _call("track_parcel", order_id=order_id))


class ScriptedModel(ThreadingHTTPServer):
    calls = 0
    fails_on_call: int | None = None  # counted from 1

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/v1"


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        self.server.calls += 1
        shape, sent = SHAPES["openai_chat"], self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/chat/completions"):
            self._send(400, {"error": {"message": "The demo's model speaks only OpenAI's Chat API."}})
            return
        if self.server.calls == self.server.fails_on_call:
            self._send(500, {"error": {"message": "The server is overloaded."}})
            return
        reply = reply_to(shape.read_request(json.loads(sent)))
        finish, usage = "tool_call" if reply.tool_calls else "stop", Usage(len(sent) // 4, 24)
        self._send(
            200, shape.write_response(Response(message=reply, model=REVISION, finish_reason=finish, usage=usage))
        )

    def _send(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(dump_json(body).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def scripted_model() -> Iterator[ScriptedModel]:
    with ScriptedModel(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def only_the_script(model: ScriptedModel) -> Iterator[None]:
    """Point every provider at the script, and set the user's keys, proxies and OpenTelemetry settings aside."""
    theirs = dict(os.environ)
    for name in theirs:
        if name.startswith("OTEL_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    for service in SERVICES:
        os.environ |= dict.fromkeys(service.url_variables, model.url) | dict.fromkeys(service.key_variables, "demo")
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(theirs)
