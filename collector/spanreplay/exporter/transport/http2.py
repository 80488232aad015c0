"""One HTTP/2 request at a time, with its trailers, which is all that a gRPC call needs."""

from __future__ import annotations

import logging
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error

from spanreplay.exporter.transport.answers import REPLY_BYTES

_FRAME_HEADER = 9  # bytes: three of length, one of type, then flags and stream
_GOAWAY = 7

# At the debug level it logs each request's headers, token and all. Someone who wants that has to ask for it by name.
if not logging.getLogger("hpack").level:
    logging.getLogger("hpack").setLevel(logging.INFO)


class NotHttp2Error(ConnectionError):
    pass


@dataclass
class Http2Reply:
    fields: dict[str, str] = field(default_factory=dict)  # headers and trailers
    body: bytes = b""
    is_whole: bool = False


class Http2Connection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._state = H2Connection(H2Configuration(header_encoding="latin-1"))
        self._state.initiate_connection()
        self._has_heard = False
        self._unread = bytearray()
        self._last_stream: int | None = None  # that the receiver will finish, once it has said that it is leaving

    def exchange(self, headers: dict[str, str], body: bytes, timeout: float) -> Http2Reply:
        """Send a request and read its reply, or raise `OSError`.

        Progress restarts the time-out, to allow slow links.
        """
        try:
            stream = self._state.get_next_available_stream_id()
            self._state.send_headers(stream, list(headers.items()))
            reply, unsent, deadline = Http2Reply(), memoryview(body), time.monotonic() + timeout
            while not reply.is_whole:
                if self._last_stream is not None and self._last_stream < stream:
                    raise ConnectionError("it closed the connection")
                self._socket.settimeout(timeout)
                while room := unsent and self._room_in(stream):
                    self._state.send_data(stream, bytes(unsent[:room]), end_stream=room >= len(unsent))
                    self._socket.sendall(self._state.data_to_send())
                    unsent, deadline = unsent[room:], time.monotonic() + timeout
                self._socket.sendall(self._state.data_to_send())
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError("timed out")
                for event in self._receive(left):
                    if not reply.is_whole and getattr(event, "stream_id", None) == stream:
                        self._note(event, reply)
        except H2Error as error:
            raise NotHttp2Error(f"HTTP/2 failed with {type(error).__name__}") from None
        except (BrokenPipeError, ConnectionResetError):
            if self._has_heard:
                raise
            raise NotHttp2Error("it closed the connection without a word") from None
        return reply

    def keep_alive(self) -> bool:
        """Between requests, answers the receiver's pings. Returns whether it would take another request."""
        try:
            with suppress(BlockingIOError, ssl.SSLWantReadError):
                self._receive(0)
            self._socket.sendall(self._state.data_to_send())
        except (OSError, H2Error):
            return False
        return self._last_stream is None

    def close(self) -> None:
        with suppress(OSError):  # a forked child may hold the socket too, which would keep it open
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _room_in(self, stream: int) -> int:
        return max(0, min(self._state.local_flow_control_window(stream), self._state.max_outbound_frame_size))

    def _receive(self, seconds: float) -> list[events.Event]:
        self._socket.settimeout(seconds)
        if not (data := self._socket.recv(2**16)):
            raise ConnectionResetError("it closed the connection")
        if not self._has_heard and data.startswith(b"HTTP/"):
            raise NotHttp2Error("it answers in HTTP/1")
        self._has_heard = True
        self._unread += data
        happened: list[events.Event] = []
        while len(self._unread) >= (size := _FRAME_HEADER + int.from_bytes(self._unread[:3])):
            frame = bytes(self._unread[:size])
            del self._unread[:size]
            if frame[3] == _GOAWAY:  # kept from h2, which would refuse the reply that may still follow
                self._last_stream = int.from_bytes(frame[_FRAME_HEADER:][:4])
            else:
                happened += self._state.receive_data(frame)
        return happened

    def _note(self, event: events.Event, reply: Http2Reply) -> None:
        match event:
            case events.ResponseReceived() | events.TrailersReceived():
                reply.fields.update((str(name), str(value)) for name, value in event.headers)
            case events.DataReceived():
                self._state.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                reply.body += event.data
                if len(reply.body) > REPLY_BYTES:
                    raise ConnectionError("its reply does not end")
            case events.StreamEnded():
                reply.is_whole = True
            case events.StreamReset():
                raise ConnectionError("it cancelled the request")
