"""`spanreplay mcp`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from spanreplay.errors import SpanreplayError, UsageError

app = typer.Typer()


@app.command()
def mcp(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The command that starts a stdio server.")
    ] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="The address of an HTTP server.")] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME: VALUE'", help="A header for --url. $VARIABLES in it are expanded. Repeatable."),
    ] = None,
    tool: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            show_default="those without a guard",
            help="Which of the recorded tools are this server's: a name or a glob. Repeatable.",
        ),
    ] = None,
    prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="What the client puts before this server's tool names.")
    ] = "",
) -> None:
    """Stand in for an MCP server, so that a replay of your own code can serve its tools.

    Put it in the client's configuration in place of the server. Outside a replay it passes everything through. In one,
    it answers from the recording, and starts the server only for a call that --allow-tool lets run.
    """
    import asyncio

    from spanreplay.guard import ReplayStopped
    from spanreplay.mcp_proxy import passthrough
    from spanreplay.mcp_proxy.discovery import find_gateway
    from spanreplay.mcp_proxy.upstream import HttpUpstream, StdioUpstream

    if bool(command) == bool(url):
        raise UsageError("Name one server: spanreplay mcp -- COMMAND..., or spanreplay mcp --url URL.")
    if header and not url:
        raise UsageError("--header is for a server that --url names.")
    if not (find_spec("mcp") and find_spec("psutil")):
        raise UsageError("spanreplay mcp needs the mcp package. Install spanreplay[mcp].")
    upstream = StdioUpstream(command) if command else HttpUpstream.parse(url or "", header or [])
    if gateway := find_gateway():
        from spanreplay.mcp_proxy.replaying import serve

        try:
            asyncio.run(serve(gateway, upstream, tool or [], prefix))
        except* ReplayStopped:
            raise SpanreplayError("The replay that this proxy belongs to is over.") from None
    elif isinstance(upstream, StdioUpstream):
        raise typer.Exit(passthrough.become_server(upstream))
    else:
        asyncio.run(passthrough.bridge(upstream))
