"""Sending OTLP/gRPC.

It does not use grpcio. That library's threads do not survive a fork: a worker hangs in it, and with some releases the
agent itself crashes. Nor does it use grpclib, which has no proxy support, and drops a call in progress when the
receiver retires the connection, as load balancers do, so that the request is sent twice.
"""

from __future__ import annotations

import ssl
import struct
import zlib
from base64 import b64decode
from contextlib import suppress
from urllib.parse import unquote

from google.protobuf.message import DecodeError
from google.rpc import code_pb2
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from spanreplay.exporter.config import OtlpEndpoint
from spanreplay.exporter.transport.answers import (
    CHECK_ENDPOINT,
    CHECK_TOKEN,
    REPLY_BYTES,
    USER_AGENT,
    Answer,
    Refused,
    Retryable,
    accepted,
    advice_on,
    quoted,
)
from spanreplay.exporter.transport.connection import compressed, plain_socket, tls_context
from spanreplay.exporter.transport.http2 import Http2Connection, Http2Reply, NotHttp2Error
from spanreplay.otlp.signals import LOGS, TRACES

_METHODS = {
    TRACES: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    LOGS: "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
_CODES = {str(number): name for name, number in code_pb2.Code.items()}
_ADVICE = {"UNAUTHENTICATED": CHECK_TOKEN, "PERMISSION_DENIED": CHECK_TOKEN, "UNIMPLEMENTED": CHECK_ENDPOINT}
_PREFIX = struct.Struct(">?I")  # of a message: whether it is compressed, and its length
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS


class GrpcTransport:
    def __init__(self, endpoint: OtlpEndpoint) -> None:
        self._endpoint = endpoint
        self._connection: Http2Connection | None = None
        self._tls: ssl.SSLContext | None = None

    def send(self, request: bytes) -> Answer:
        endpoint, message = self._endpoint, compressed(self._endpoint, request)
        try:
            answer = self._meaning(self._call(_PREFIX.pack(endpoint.compression != "none", len(message)) + message))
        except (OSError, ValueError) as error:
            advice = CHECK_ENDPOINT if isinstance(error, NotHttp2Error) else advice_on(str(error))
            answer = Retryable(f"{quoted(endpoint, error)}. {advice}".strip())
        if isinstance(answer, Retryable | Refused):  # the request may be half sent
            self.close()
        return answer

    def keep_alive(self) -> None:
        if self._connection and not self._connection.keep_alive():
            self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _call(self, body: bytes) -> Http2Reply:
        headers, timeout = self._headers(), self._endpoint.timeout
        self.keep_alive()
        if self._connection:
            with suppress(ConnectionError, ssl.SSLError):  # it was closed while idle, and word has not come yet
                return self._connection.exchange(headers, body, timeout)
            self.close()
        self._connection = self._connect()
        return self._connection.exchange(headers, body, timeout)

    def _connect(self) -> Http2Connection:
        endpoint = self._endpoint
        if not endpoint.is_secure:
            return Http2Connection(plain_socket(endpoint))
        self._tls = self._tls or tls_context(endpoint)
        self._tls.set_alpn_protocols(["h2"])
        with plain_socket(endpoint) as plain:  # which hands its descriptor over
            return Http2Connection(self._tls.wrap_socket(plain, server_hostname=endpoint.host))

    def _headers(self) -> dict[str, str]:
        endpoint = self._endpoint
        return {
            ":method": "POST",
            ":scheme": endpoint.address.scheme,
            ":authority": endpoint.headers.get("host", endpoint.address.netloc),
            ":path": _METHODS[endpoint.signal],
            "user-agent": USER_AGENT,
            **{name: value for name, value in endpoint.headers.items() if name != "host"},
            "te": "trailers",
            "content-type": "application/grpc",
            **({} if endpoint.compression == "none" else {"grpc-encoding": endpoint.compression}),
        }

    def _meaning(self, reply: Http2Reply) -> Answer:
        endpoint, code = self._endpoint, _CODES.get(reply.fields.get("grpc-status", ""))
        if code == "OK":
            with suppress(DecodeError, struct.error, zlib.error):
                return accepted(endpoint, endpoint.signal.response.FromString(_message(reply.body)))
            return Retryable(f"it answered OK, but not in OTLP. {CHECK_ENDPOINT}")
        if not code:  # from a proxy
            reason = f"it answered {(status := quoted(endpoint, reply.fields.get(':status')))}, but not in gRPC."
            return Refused(reason) if status == "413" else Retryable(reason)
        reason = f"{code}: {quoted(endpoint, unquote(reply.fields.get('grpc-message', ''))) or 'no details'}."
        delay = _retry_delay(reply.fields)
        if code == "INVALID_ARGUMENT" or (code == "RESOURCE_EXHAUSTED" and delay is None):
            return Refused(reason)
        return Retryable(f"{reason} {_ADVICE.get(code, '')}".strip(), delay or 0.0)


def _message(body: bytes) -> bytes:
    is_compressed, length = _PREFIX.unpack_from(body)
    message = body[_PREFIX.size :][:length]
    return zlib.decompressobj(_GZIP_OR_DEFLATE).decompress(message, REPLY_BYTES) if is_compressed else message


def _retry_delay(trailers: dict[str, str]) -> float | None:
    def binary(name: str) -> bytes:
        return b64decode(f"{trailers.get(name, '')}==")  # the padding is optional

    info = RetryInfo()
    with suppress(DecodeError, ValueError):
        if "google.rpc.retryinfo-bin" in trailers:
            info.ParseFromString(binary("google.rpc.retryinfo-bin"))
        elif not any(each.Unpack(info) for each in Status.FromString(binary("grpc-status-details-bin")).details):
            return None
        return max(0.0, float(info.retry_delay.ToNanoseconds() / 1e9))
    return None
