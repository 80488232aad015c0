"""Sending one request to a receiver, over HTTP or gRPC."""

from __future__ import annotations

import codecs
from typing import Protocol

from spanreplay.exporter.config import OtlpEndpoint
from spanreplay.exporter.transport.answers import Answer


class OtlpTransport(Protocol):
    def send(self, request: bytes) -> Answer: ...

    def keep_alive(self) -> None:
        """Answer the receiver's pings between requests. A receiver that stops waits for clients that do not."""

    def close(self) -> None: ...


def transport_to(endpoint: OtlpEndpoint) -> OtlpTransport:
    codecs.lookup("idna")  # now, since a fork could catch the sending thread half-way through importing it
    if endpoint.protocol == "grpc":
        from spanreplay.exporter.transport.grpc import GrpcTransport

        return GrpcTransport(endpoint)
    from spanreplay.exporter.transport.http import HttpTransport

    return HttpTransport(endpoint)
