"""The gateway's HTTP server. It listens on a free loopback port, and every path starts with a secret."""

from __future__ import annotations

import asyncio
import hmac
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from spanreplay.messages.jsontext import dump_json

_IDLE_SECONDS = 24 * 3600  # closing an idle connection would race with a client that reuses it


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str  # without the secret and the query
    query: str
    headers: Mapping[str, str]
    body: bytes


RequestHandler: TypeAlias = Callable[[HttpRequest], Awaitable[Response]]


def json_reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dump_json(value), status, headers, media_type="application/json")


def error_reply(status: int, message: str) -> Response:
    """Return an error that every provider's client can read, with headers that tell it not to retry."""
    kind = "api_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    body = {"type": "error", "message": message, "error": {"type": kind, "code": status, "message": message}}
    return json_reply(body, status, {"x-should-retry": "false", "retry-after-ms": "1"})


@dataclass(frozen=True)
class GatewayAddress:
    listener: socket.socket
    secret: str

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.listener.getsockname()[1]}/{self.secret}"


@contextmanager
def reserved_address() -> Iterator[GatewayAddress]:
    """Hold one address for all turns of a conversation, since a function may keep its client between them."""
    # asyncio turns Nagle's algorithm off only for a socket that names its protocol.
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        yield GatewayAddress(listener, secrets.token_hex(16))


@contextmanager
def serving(handler: RequestHandler, address: GatewayAddress) -> Iterator[None]:
    """Handle requests on one event loop, in a thread that user code cannot block."""
    with address.listener.dup() as listener:
        server = _GatewayServer(_application(handler, address.secret))
        thread = threading.Thread(target=server.run, args=([listener],), name="spanreplay-gateway", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.closing.set_result(None)
            thread.join()


def _application(handler: RequestHandler, secret: str) -> Starlette:
    async def endpoint(request: Request) -> Response:
        given, _, path = request.path_params["path"].partition("/")
        if not hmac.compare_digest(given.encode(), secret.encode()):
            return error_reply(403, "This gateway answers only the code that it was started for.")
        try:
            body = await request.body()
            return await handler(HttpRequest(request.method, f"/{path}", request.url.query, request.headers, body))
        except (asyncio.CancelledError, ClientDisconnect):
            return error_reply(400, "The replay is over.")

    return Starlette(routes=[Route("/{path:path}", endpoint, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])])


class _GatewayServer(uvicorn.Server):
    """Stops at once. uvicorn's own loop and shutdown sleep for 0.2 s, which is longer than most reruns take."""

    def __init__(self, application: Starlette) -> None:
        # Any logging option, and uvloop, would change the process of the user whose function is replayed.
        config = uvicorn.Config(
            application, loop="asyncio", ws="none", lifespan="off", log_config=None, timeout_keep_alive=_IDLE_SECONDS
        )
        super().__init__(config)
        self.closing: Future[None] = Future()

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self.closing)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        for task in self.server_state.tasks:
            task.cancel()
        await asyncio.gather(*self.server_state.tasks, return_exceptions=True)
