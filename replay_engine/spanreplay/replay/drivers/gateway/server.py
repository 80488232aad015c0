"""The gateway's HTTP side: loopback, a free port, and a secret in every path."""

from __future__ import annotations

import asyncio
import hmac
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from spanreplay.messages.jsontext import dump_json


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str  # without the secret and the query
    headers: Mapping[str, str]  # by their names in lower case
    body: bytes


@dataclass(frozen=True)
class Reply:
    body: bytes
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "application/json"})


def json_reply(value: object) -> Reply:
    return Reply(dump_json(value).encode())


def error_reply(status: int, message: str) -> Reply:
    """In a shape that both OpenAI's and Anthropic's clients read. Neither tries again after `x-should-retry`."""
    kind = "api_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    body = dump_json({"type": "error", "error": {"type": kind, "message": message}}).encode()
    return Reply(body, status, {"content-type": "application/json", "x-should-retry": "false", "retry-after-ms": "1"})


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, answer: Callable[[HttpRequest], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.secret = answer, secrets.token_hex(16)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def handle(self) -> None:
        with suppress(OSError, ValueError):  # the client went away, or speaks no HTTP
            super().handle()

    def _serve(self) -> None:
        secret, _, path = self.path.removeprefix("/").partition("?")[0].partition("/")
        if hmac.compare_digest(secret.encode(), self.server.secret.encode()):
            headers = {name.lower(): value for name, value in self.headers.items()}
            reply = self.server.answer(HttpRequest(self.command, f"/{path}", headers, b"".join(self._pieces())))
        else:
            reply = error_reply(403, "This gateway answers only the code that it was started for.")
        self.send_response(reply.status)
        for name, value in {**reply.headers, "content-length": str(len(reply.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve  # noqa: N815

    def _pieces(self) -> Iterator[bytes]:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            yield self.rfile.read(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving(answer: Callable[[HttpRequest], Awaitable[Reply]]) -> Iterator[str]:
    """Yields the address. Every `answer` runs on one event loop, in a thread that the user's code cannot block."""
    started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

    async def until_closed() -> None:
        closing = asyncio.Event()
        started.set_result((asyncio.get_running_loop(), closing))
        await closing.wait()

    def from_a_thread(asked: HttpRequest) -> Reply:
        async def answered() -> Reply:
            return await answer(asked)

        work = answered()
        try:
            return asyncio.run_coroutine_threadsafe(work, loop).result()
        except (CancelledError, RuntimeError):
            work.close()
            return error_reply(400, "The replay is over.")

    with _Server(from_a_thread) as server:
        answering = threading.Thread(target=lambda: asyncio.run(until_closed()), name="spanreplay-gateway", daemon=True)
        answering.start()
        loop, closing = started.result()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/{server.secret}"
        finally:
            server.shutdown()
            loop.call_soon_threadsafe(closing.set)
            answering.join()
