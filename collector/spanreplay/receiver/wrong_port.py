"""Telling a sender that its protocol belongs on the other port.

Left to themselves, both servers just drop such a connection. The answers here are ones that senders retry, as they
would a dropped connection, so a Collector's queue survives until the setting is mended.
"""

from __future__ import annotations

import asyncio
import logging
import socket
import threading
import time
from contextlib import closing, suppress
from urllib.parse import quote

from google.rpc import code_pb2
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, RequestReceived
from h2.exceptions import H2Error

_HTTP2_START = b"PRI * HTTP/2"
_HTTP1_STARTS = (b"POST", b"GET ", b"HEAD", b"PUT ", b"OPTI")
_USUAL_PORTS = "gRPC is usually on port 4317, and HTTP on 4318"  # for a sender behind a mapping of ports
_REPEAT_SECONDS = 60.0
_RELAY_BYTES = 2**18
_LINGER_SECONDS = 2.0

log = logging.getLogger("spanreplay.receiver")


class PortAdvice:
    """The cause and the fix for each mix-up. Each is also logged, once a minute, since few senders show a reply."""

    def __init__(self, grpc_port: int, http_port: int) -> None:
        self._grpc_port, self._http_port = grpc_port, http_port
        self._logged_at: dict[str, float] = {}

    def for_grpc(self) -> str:
        return self._logged(
            f"gRPC arrived at port {self._http_port}, which takes OTLP/HTTP. "
            f"Send to port {self._grpc_port}, or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf. {_USUAL_PORTS}"
        )

    def for_http(self) -> str:
        return self._logged(
            f"HTTP arrived at port {self._grpc_port}, which takes OTLP/gRPC. "
            f"Send to port {self._http_port}, or set OTEL_EXPORTER_OTLP_PROTOCOL=grpc. {_USUAL_PORTS}"
        )

    def _logged(self, advice: str) -> str:
        now = time.monotonic()
        if advice not in self._logged_at or now - self._logged_at[advice] >= _REPEAT_SECONDS:
            self._logged_at[advice] = now
            log.warning("%s", advice)
        return advice


def is_http2(first_bytes: bytes) -> bool:
    return first_bytes.startswith(_HTTP2_START)


class GrpcRefuser:
    """The server's side of an HTTP/2 connection to the HTTP port. It fails every call with the advice."""

    def __init__(self, advice: PortAdvice) -> None:
        self._advice = advice
        self._connection = H2Connection(H2Configuration(client_side=False))
        self._connection.initiate_connection()

    def answer(self, data: bytes) -> bytes | None:
        """Return the bytes to send back, or None if the connection is to be closed."""
        try:
            for event in self._connection.receive_data(data):
                if isinstance(event, RequestReceived):
                    self._connection.send_headers(event.stream_id, self._headers(event), end_stream=True)
                elif isinstance(event, DataReceived):
                    self._connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        except H2Error:
            return None
        return self._connection.data_to_send()

    def _headers(self, request: RequestReceived) -> list[tuple[str, str]]:
        if not any(name == b"content-type" and b"grpc" in value for name, value in request.headers):
            return [(":status", "505")]  # HTTP Version Not Supported
        return [
            (":status", "200"),
            ("content-type", "application/grpc"),
            ("grpc-status", str(code_pb2.UNAVAILABLE)),
            ("grpc-message", quote(self._advice.for_grpc(), safe=" ,/=")),
        ]


class GrpcFront:
    """Answers HTTP/1 on the gRPC port, and relays every other connection to gRPC's own port on loopback.

    grpcio has no hook for a connection that is not HTTP/2, and cannot be handed one that was looked at first.
    """

    def __init__(self, listener: socket.socket, inner_port: int, advice: PortAdvice, slow_seconds: float) -> None:
        self._inner_port, self._advice, self._slow_seconds = inner_port, advice, slow_seconds
        self._loop = asyncio.new_event_loop()
        self._draining, self._closing = asyncio.Event(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), name="spanreplay-grpc-front", daemon=True)
        self._thread.start()

    def stop_listening(self) -> None:
        """Refuse new connections, and go on relaying the open ones."""
        self._loop.call_soon_threadsafe(self._draining.set)

    def close(self) -> None:
        self.stop_listening()
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        with closing(await asyncio.start_server(self._handle, sock=listener, limit=_RELAY_BYTES)):
            await self._draining.wait()
        await self._closing.wait()
        if connections := asyncio.all_tasks() - {asyncio.current_task()}:  # the last replies are still on their way
            await asyncio.wait(connections, timeout=_LINGER_SECONDS)

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            start = await asyncio.wait_for(reader.readexactly(4), self._slow_seconds)
            if start in _HTTP1_STARTS:
                await _refuse_http(reader, writer, self._advice.for_http())
            else:
                await _relay(start, reader, writer, self._inner_port)


async def _refuse_http(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, advice: str) -> None:
    # The advice is the reason phrase too, since that is all that Python's exporter shows of a 503.
    head = f"HTTP/1.1 503 {advice}\r\nContent-Type: text/plain\r\nContent-Length: {len(advice)}\r\nConnection: close"
    writer.write(f"{head}\r\n\r\n{advice}".encode())
    async with asyncio.timeout(_LINGER_SECONDS):  # closing on an unread request would reset the connection
        while await reader.read(_RELAY_BYTES):
            pass


async def _relay(start: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int) -> None:
    inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
    inner_writer.write(start)
    await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(_RELAY_BYTES):
            writer.write(data)
            await writer.drain()
