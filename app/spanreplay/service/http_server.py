"""Sockets, and an HTTP server in a thread."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.receiver.wrong_port import GrpcRefuser, PortAdvice, is_http2
from spanreplay.service.tls import Tls

DRAIN_SECONDS = 10


def resolve(host: str) -> IPv4Address | IPv6Address:
    try:
        # IPv4 first: it is what most clients try for "localhost", and what all of them fall back to.
        return ip_address(min(socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM))[4][0])
    except (OSError, ValueError):
        raise UsageError(f"--host {host!r} is not an address; give one such as 127.0.0.1, without a port") from None


def listen(host: IPv4Address | IPv6Address, port: int, option: str) -> socket.socket:
    """Open a listening socket. Errors name `option` as the way to choose another port."""
    # asyncio turns off Nagle's delay only for a socket that names its protocol, which `create_server`'s do not.
    listener = socket.socket(socket.AF_INET if host.version == 4 else socket.AF_INET6, proto=socket.IPPROTO_TCP)
    try:
        if os.name == "posix":  # lets a restart have the port at once; on Windows it would share the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((str(host), port))
        listener.listen()
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise SpanreplayError(
                f"port {port} on {host} is in use, perhaps by a collector or another `spanreplay serve`; "
                f"stop that, or name another port with {option}"
            ) from None
        raise SpanreplayError(
            f"cannot listen on {host}, port {port}: {error.strerror}; check --host and {option}"
        ) from None
    return listener


def address_of(listener: socket.socket) -> tuple[str, int]:
    """The host as it is written before a port, and the port."""
    host, port = listener.getsockname()[:2]
    return f"[{host}]" if ":" in host else host, port


@contextmanager
def serving(
    app: ASGIApp, listener: socket.socket, tls: Tls | None, slow_seconds: float, advice: PortAdvice
) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        http=_watched_connection(slow_seconds, advice),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
        timeout_keep_alive=75,  # the default of 5 s would race with exporters, which send every 5 s
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="spanreplay-http", daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.005)
            if not thread.is_alive():
                raise SpanreplayError("the HTTP server did not start; its error is above")
        yield
    finally:
        server.should_exit = True
        thread.join()


def _watched_connection(slow_seconds: float, advice: PortAdvice) -> type[asyncio.Protocol]:
    """Add time limits on sending headers and on reading a reply, which uvicorn lacks, and an answer to gRPC."""

    class WatchedConnection(H11Protocol):
        """Closes itself when two checks in a row find it waiting on its client for the same thing."""

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._grpc: GrpcRefuser | None = None
            self._check(None)

        def data_received(self, data: bytes) -> None:
            if not self._grpc and self.cycle is None and is_http2(data):
                self._grpc = GrpcRefuser(advice)
            if not self._grpc:
                super().data_received(data)
            elif (answer := self._grpc.answer(data)) is None:
                self.transport.close()
            else:
                self.transport.write(answer)

        def connection_lost(self, exc: Exception | None) -> None:
            self._next_check.cancel()
            super().connection_lost(exc)

        def _check(self, awaited_before: object) -> None:
            awaited = self._awaited()
            if awaited and awaited == awaited_before:
                self.transport.abort()
            else:
                self._next_check: asyncio.TimerHandle = self.loop.call_later(slow_seconds, self._check, awaited)

        def _awaited(self) -> object:
            if unread := self.transport.get_write_buffer_size():
                return self.cycle, unread
            in_a_request = self.cycle is not None and not self.cycle.response_complete
            between_requests = self.timeout_keep_alive_task is not None
            return None if in_a_request or between_requests else (self.cycle, "the next request")

    return WatchedConnection
