"""The proxy outside a replay, where every message passes through unchanged."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any

from spanreplay.errors import UsageError
from spanreplay.mcp_proxy.upstream import HttpUpstream, StdioUpstream


def become_server(upstream: StdioUpstream) -> int:
    """Replace this process by the server. Windows cannot, so there it waits and returns the server's status."""
    try:
        if sys.platform == "win32":
            return subprocess.call(upstream.command)
        os.execvp(upstream.command[0], list(upstream.command))
    except OSError as error:
        raise UsageError(f"The server {upstream.label} cannot be started: {error.strerror}.") from None


async def bridge(upstream: HttpUpstream) -> None:
    """Carry messages between standard input and output and an HTTP server, until the client closes its side."""
    import anyio
    from mcp.server.stdio import stdio_server
    from mcp.shared.message import ClientMessageMetadata, SessionMessage

    headers = _RoutingHeaders()

    async def answers(from_server: Any, to_client: Any) -> None:
        async for item in from_server:
            if isinstance(item, SessionMessage):
                headers.learn_from(item.message.model_dump(by_alias=True))
                await to_client.send(SessionMessage(item.message))

    async with (
        stdio_server() as (from_client, to_client),
        to_client,
        upstream.transport() as (from_server, to_server),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(answers, from_server, to_client)
        async for item in from_client:
            if isinstance(item, SessionMessage):
                metadata = ClientMessageMetadata(headers=headers.of(item.message.model_dump(by_alias=True)))
                await to_server.send(SessionMessage(item.message, metadata))
        tasks.cancel_scope.cancel()


class _RoutingHeaders:
    """The HTTP headers that repeat parts of a message. A client that speaks over standard input sends none."""

    def __init__(self) -> None:
        self._negotiated_version: str | None = None
        self._input_schemas: dict[str, object] = {}

    def learn_from(self, answer: dict[str, Any]) -> None:
        result = answer.get("result") or {}
        self._negotiated_version = result.get("protocolVersion", self._negotiated_version)
        self._input_schemas |= {tool.get("name"): tool.get("inputSchema") for tool in result.get("tools") or ()}

    def of(self, message: dict[str, Any]) -> dict[str, str]:
        from mcp.shared import inbound
        from mcp.types import PROTOCOL_VERSION_META_KEY

        method = message.get("method")
        params = message.get("params") or {}
        version = (params.get("_meta") or {}).get(PROTOCOL_VERSION_META_KEY)
        if version is None or method is None:  # the protocol's earlier versions agree on one when they connect
            agreed = None if method == "initialize" else self._negotiated_version
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: agreed} if agreed else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method)), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call":
                mirrored = inbound.x_mcp_header_map(self._input_schemas.get(name))
                headers |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return headers
