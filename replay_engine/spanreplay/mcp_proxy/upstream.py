"""The real MCP server that the proxy stands in for: a command, or an address."""

from __future__ import annotations

import hashlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from spanreplay.errors import UsageError

_CONNECT_SECONDS = 30


@dataclass(frozen=True)
class StdioUpstream:
    command: Sequence[str]

    @property
    def label(self) -> str:
        """Names the server in messages, without the arguments, which may hold a secret."""
        return self.command[0]

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        # The client has already chosen what the server may see of its environment.
        server = StdioServerParameters(command=self.command[0], args=list(self.command[1:]), env=dict(os.environ))
        async with stdio_client(server) as streams:
            yield streams


@dataclass(frozen=True)
class HttpUpstream:
    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, url: str, headers: Sequence[str]) -> HttpUpstream:
        """`headers` are as `--header` takes them. Variables in them are expanded, to keep a token out of `ps`."""
        if not url.startswith(("http://", "https://")):
            raise UsageError("--url takes the server's whole address, such as http://localhost:8000/mcp.")
        parts = [header.partition(":") for header in headers]
        if not all(name.strip() and colon for name, colon, _ in parts):
            raise UsageError("--header takes a name and a value, such as 'Authorization: Bearer $TOKEN'.")
        return cls(url, {name.strip(): os.path.expandvars(value.strip()) for name, _, value in parts})

    @property
    def label(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        # How long a tool may take is for the real client to say.
        timeout = httpx2.Timeout(_CONNECT_SECONDS, read=None)
        async with (
            httpx2.AsyncClient(headers=dict(self.headers), timeout=timeout) as client,
            streamable_http_client(
                self.url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


Upstream: TypeAlias = StdioUpstream | HttpUpstream


def identity_of(upstream: Upstream) -> str:
    """Return a name that is the same for every proxy of one server. Some clients start a new one for each call."""
    return hashlib.sha256(repr(upstream).encode()).hexdigest()[:16]
