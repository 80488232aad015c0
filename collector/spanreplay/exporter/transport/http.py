"""Sending OTLP/HTTP."""

from __future__ import annotations

import ssl
import time
from contextlib import closing, suppress
from typing import TypeVar

import httpx2
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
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
from spanreplay.exporter.transport.connection import compressed, proxy_for, tls_context
from spanreplay.otlp.json_codec import encode_json
from spanreplay.text.http import parse_retry_after

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_REFUSALS = (400, 413, 422)  # any other status says nothing against the records themselves
_FAULTS = (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError)
_NO_HTTP_REPLY = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)

M = TypeVar("M", bound=Message)


class HttpTransport:
    """Sends through httpx2's transport, since its `Client` would put a line in the agent's log for each request."""

    def __init__(self, endpoint: OtlpEndpoint) -> None:
        self._endpoint = endpoint
        self._pool: httpx2.HTTPTransport | None = None
        with suppress(*_FAULTS):  # `send` reports it. Imports happen here, where a fork cannot catch them half done
            self._connections()

    def send(self, request: bytes) -> Answer:
        deadline = time.monotonic() + self._endpoint.timeout
        try:
            with closing(self._connections().handle_request(self._post(request))) as response:
                body = b""
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > REPLY_BYTES or time.monotonic() > deadline + self._endpoint.timeout:
                        return Retryable(f"its reply does not end. {CHECK_ENDPOINT}")
        except _FAULTS as error:
            advice = CHECK_ENDPOINT if isinstance(error, _NO_HTTP_REPLY) else advice_on(str(error))
            return Retryable(f"{quoted(self._endpoint, error) or type(error).__name__}. {advice}".strip())
        return self._meaning(response, body)

    def keep_alive(self) -> None:
        """Do nothing, since HTTP/1 has no pings."""

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _connections(self) -> httpx2.HTTPTransport:
        if not self._pool:
            # The second is never used, and is much quicker to make than the default.
            tls = tls_context(self._endpoint) if self._endpoint.is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pool = httpx2.HTTPTransport(verify=tls, proxy=proxy_for(self._endpoint))
        return self._pool

    def _post(self, request: bytes) -> httpx2.Request:
        endpoint = self._endpoint
        headers = {"user-agent": USER_AGENT, **endpoint.headers, "content-type": _PROTOBUF}
        if endpoint.protocol == "http/json":
            request, headers["content-type"] = encode_json(endpoint.signal.request.FromString(request)), _JSON
        if endpoint.compression != "none":
            request, headers["content-encoding"] = compressed(endpoint, request), endpoint.compression
        timeout = {"timeout": httpx2.Timeout(endpoint.timeout).as_dict()}
        return httpx2.Request("POST", endpoint.address.geturl(), headers=headers, content=request, extensions=timeout)

    def _meaning(self, response: httpx2.Response, body: bytes) -> Answer:
        code = response.status_code
        if response.is_success:
            if (reply := _parsed(response, body, self._endpoint.signal.response())) is None:
                return Retryable(f"it answered {code}, but not in OTLP. {CHECK_ENDPOINT}")  # a login page, say
            return accepted(self._endpoint, reply)
        status = _parsed(response, body, Status())
        words = quoted(self._endpoint, status.message if status and status.message else body.decode(errors="replace"))
        reason = f"it answered {code}{': ' if words else ''}{words}."
        if code in _REFUSALS:
            return Refused(reason)
        if code in (401, 403):
            reason += f" {CHECK_TOKEN}"
        elif code < 400:
            target = quoted(self._endpoint, response.headers.get("location", "").partition("?")[0])
            reason = f"it redirects to {target}, which is not followed since the token would go along."
        return Retryable(reason, parse_retry_after(response.headers.get("retry-after", "")) or 0.0)


def _parsed(response: httpx2.Response, body: bytes, message: M) -> M | None:
    media_type = response.headers.get("content-type", "").lower()
    try:
        if body and "json" in media_type and body.lstrip().startswith(b"{"):
            return json_format.Parse(body, message, ignore_unknown_fields=True)
        if not body or "protobuf" in media_type:
            message.ParseFromString(body)
            return message
    except (DecodeError, json_format.ParseError, ValueError):
        pass
    return None
