"""The proxy inside a replay: an MCP server that guards each call, and connects to the real one only to run a call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp import Client, MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from spanreplay.guard import ReplayStopped
from spanreplay.guard.calls import GuardedCall
from spanreplay.guard.classes import Guard
from spanreplay.guard.mcp_calls import McpCall
from spanreplay.guard.protocol import send
from spanreplay.mcp_proxy.upstream import Upstream, identity_of

McpResult = TypeVar("McpResult")
_LANGUAGE = "mcp"  # says nothing of the client's


async def serve(gateway: str, upstream: Upstream, patterns: Sequence[str], prefix: str) -> None:
    """Serve on standard input and output. `patterns` and `prefix` select the server's tools from the recorded ones."""
    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks:
        server = ReplayingProxy(gateway, upstream, patterns, prefix, tasks).server()
        await server.run(incoming, outgoing, server.create_initialization_options())
        tasks.cancel_scope.cancel()


class ReplayingProxy:
    def __init__(
        self, gateway: str, upstream: Upstream, patterns: Sequence[str], prefix: str, tasks: TaskGroup
    ) -> None:
        self._gateway = gateway
        self._upstream = upstream
        self._selection = {"server": identity_of(upstream), "patterns": list(patterns), "prefix": prefix}
        self._prefix = prefix
        self._tasks = tasks
        self._connecting = anyio.Lock()
        self._client: Client | None = None

    def server(self) -> Server[Any]:
        if self._selection["patterns"]:  # these are guarded from now on, even if the client never lists them
            self._recorded_tools()
        return Server(
            "spanreplay",
            on_list_tools=_reporting_a_stop(self._list_tools),
            on_call_tool=_reporting_a_stop(self._call_tool),
            on_read_resource=_reporting_a_stop(self._read_resource),
            on_get_prompt=_reporting_a_stop(self._get_prompt),
            on_list_resources=_always(types.ListResourcesResult(resources=[])),
            on_list_resource_templates=_always(types.ListResourceTemplatesResult(resource_templates=[])),
            on_list_prompts=_always(types.ListPromptsResult(prompts=[])),
        )

    def _recorded_tools(self) -> list[types.Tool]:
        listed = send(self._gateway, "mcp_tools", language=_LANGUAGE, **self._selection)
        return [types.Tool.model_validate(tool) for tool in listed["tools"]]

    async def _list_tools(self, _: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._recorded_tools())

    async def _call_tool(self, _: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = await self._reported(self._prefix + params.name, params.arguments or {})
        if not call.runs:
            return call.served()
        return await self._run(call, lambda client: client.call_tool(params.name, params.arguments))

    async def _read_resource(self, _: object, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        call = await self._reported("resources/read", {"uri": params.uri})
        if not call.runs:
            content = types.TextResourceContents(uri=params.uri, text=_served_text(call))
            return types.ReadResourceResult(contents=[content])
        return await self._run(call, lambda client: client.read_resource(params.uri))

    async def _get_prompt(self, _: object, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        call = await self._reported("prompts/get", {"name": params.name, "arguments": params.arguments})
        if not call.runs:
            message = types.PromptMessage(role="user", content=types.TextContent(text=_served_text(call)))
            return types.GetPromptResult(messages=[message])
        return await self._run(call, lambda client: client.get_prompt(params.name, params.arguments))

    async def _reported(self, name: str, arguments: Mapping[str, object]) -> McpCall:
        # A server's hints are not the user's word, so every proxied call is side-effecting.
        guard = Guard(self._run, name, "side_effecting", ())
        return await anyio.to_thread.run_sync(McpCall.reported, guard, self._gateway, arguments, _LANGUAGE)

    async def _run(self, call: GuardedCall, request: Callable[[Client], Awaitable[McpResult]]) -> McpResult:
        client = await self._connected()
        with call.running() as returned:
            returned.append(outcome := await request(client))
        return outcome

    async def _connected(self) -> Client:
        async with self._connecting:
            if self._client is None:
                try:
                    self._client = await self._tasks.start(self._hold_connection)
                except Exception as error:
                    cause = error
                    while isinstance(cause, ExceptionGroup):
                        cause = cause.exceptions[0]
                    reason = f"The MCP server {self._upstream.label} could not be started or reached: {cause}"
                    send(self._gateway, "mcp_failure", language=_LANGUAGE, reason=reason)
                    raise ReplayStopped(reason) from None
        return self._client

    async def _hold_connection(self, task_status: TaskStatus[Client]) -> None:
        """A connection must be closed by the task that opened it, and a request's task ends with its answer."""
        async with Client(self._upstream.transport()) as client:
            task_status.started(client)
            await anyio.sleep_forever()


def _served_text(call: GuardedCall) -> str:
    if call.instruction["action"] == "raise":
        raise MCPError(types.INTERNAL_ERROR, call.instruction["text"])
    return str(call.instruction["text"])


def _always(outcome: McpResult) -> Callable[[object, object], Awaitable[McpResult]]:
    async def handler(_: object, __: object) -> McpResult:
        return outcome

    return handler


def _reporting_a_stop(
    handler: Callable[[Any, Any], Awaitable[McpResult]],
) -> Callable[[Any, Any], Awaitable[McpResult]]:
    """Answer with an error when the replay is over. The gateway then refuses whatever else the client asks."""

    @wraps(handler)
    async def reporting(context: object, params: object) -> McpResult:
        try:
            return await handler(context, params)
        except ReplayStopped as stopped:
            raise MCPError(types.INTERNAL_ERROR, str(stopped)) from None

    return reporting
