"""Tools of an MCP server: behind the proxy, and in a guarded session."""

import asyncio
import base64
import json
import os
import shutil
import socket
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters
from msgspec.structs import replace
from openai import OpenAI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, BinaryContent, InstrumentationSettings, Tool

from spanreplay.exporter.encoding import encode_spans
from spanreplay.guard import guard_mcp_session, replayable
from spanreplay.mcp_proxy import discovery
from spanreplay.mcp_proxy.replaying import ReplayingProxy
from spanreplay.mcp_proxy.upstream import StdioUpstream
from spanreplay.messages import Media, ToolDefinition
from spanreplay.otlp import Trace
from spanreplay.recording.read import read_trace
from spanreplay.replay import Replay
from spanreplay.replay.drivers.gateway import rerun_callable
from tests.gateway.inventory_server import make_server
from tests.project.manual import ROOT, blocks
from tests.support.own_code import why
from tests.support.recordings import MODEL, PROMPT, agent, asks, call, says
from tests.support.staged import staged
from tests.support.stand_in import Answer
from tests.support.strict_provider import chat_reply

SPANREPLAY = str(Path(sys.executable).with_name("spanreplay"))
SERVER = Path(__file__).with_name("inventory_server.py")
SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}}
STOCK = {"sku": "SKU-9", "on_hand": 2}


def recorded(*calls, prefix=""):
    calls = calls or (
        call(f"{prefix}check_stock", sku="SKU-9", result=STOCK),
        call(f"{prefix}place_order", sku="SKU-9", quantity=40, result="PO-1 for 40 SKU-9"),
    )
    (root,) = agent(*map(asks, calls), says("Ordered."))
    tools = tuple(ToolDefinition(nodes[0].step.name, "Does it.", SCHEMA) for nodes in calls)
    root.step = replace(root.step, blueprint=replace(root.step.blueprint, tools=tools))
    return staged([root]).fork()


async def restock(client, *, prompt=PROMPT, prefix="", own_tools=None, results=None):
    """An agent loop on an MCP client's tools. `own_tools` are local functions, which win over the server's."""
    listed = {prefix + tool.name: (tool.description, tool.input_schema) for tool in (await client.list_tools()).tools}
    listed |= dict.fromkeys(own_tools or (), ("Does it.", SCHEMA))
    functions = [{"name": name, "description": text, "parameters": schema} for name, (text, schema) in listed.items()]
    tools = [{"type": "function", "function": function} for function in functions]
    turns = [{"role": "system", "content": prompt}, {"role": "user", "content": "Help me."}]
    create = OpenAI().chat.completions.create
    while (reply := create(model=MODEL, messages=turns, tools=tools).choices[0].message).tool_calls:
        (asked,) = reply.tool_calls
        name, arguments = asked.function.name, json.loads(asked.function.arguments)
        if name in (own_tools or ()):
            text = own_tools[name](**arguments)
        else:
            result = await client.call_tool(name.removeprefix(prefix), arguments)
            (results if results is not None else []).append(result)
            text = result.content[0].text
        turns += [reply, {"role": "tool", "tool_call_id": asked.id, "content": text}]
    return reply.content


class Inventory:
    """The real server in this process, and proxies for it."""

    label = "inventory"

    def __init__(self, log):
        self.log = log

    @property
    def events(self):
        return self.log.read_text().split() if self.log.exists() else []

    def transport(self):
        return make_server(self.log)

    @asynccontextmanager
    async def proxy(self, patterns=(), prefix="", upstream=None):
        async with anyio.create_task_group() as tasks:
            proxy = ReplayingProxy(os.environ["SPANREPLAY_GATEWAY"], upstream or self, patterns, prefix, tasks)
            async with Client(proxy.server()) as client:
                yield client
            tasks.cancel_scope.cancel()

    def rerun(self, fork, program=restock, proxy=None, **options):
        async def main(_):
            async with self.proxy(**proxy or {}) as client:
                return await program(client)

        return rerun_callable(fork, main, **options)


@pytest.fixture
def inventory(tmp_path):
    return Inventory(tmp_path / "events")


@pytest.mark.subprocess
def test_the_manuals_configuration_replays_with_a_scrubbed_environment(inventory, tmp_path, model):
    (configuration,) = blocks(ROOT / "docs/guards.md", "json")
    entry = json.loads(configuration)["mcpServers"]["inventory"]
    shutil.copy(SERVER, tmp_path / "server.py")
    path = {"PATH": str(Path(sys.executable).parent)}
    server = StdioServerParameters(
        command=entry["command"], args=[*entry["args"], str(inventory.log)], env=path, cwd=tmp_path
    )

    async def main(_):
        async with Client(server) as client:
            return await restock(client)

    result = rerun_callable(recorded(), main)
    assert (result.verdict, result.tested.tools_served) == ("identical", 2), why(result)
    assert (inventory.events, model.requests) == ([], [])


def test_a_changed_prompt_is_caught_at_its_step(inventory):
    result = inventory.rerun(recorded(), lambda client: restock(client, prompt="Order nothing."))
    assert (result.verdict, inventory.events) == ("diverged", [])
    assert "step 1" in why(result)


@pytest.mark.parametrize(("allowed", "events"), [([], []), (["check_stock"], ["started", "check_stock"])])
def test_only_an_allowed_tool_runs_whatever_its_server_hints(inventory, allowed, events):
    result = inventory.rerun(recorded(), live_tools=True, allow_tools=allowed)
    assert (result.verdict, inventory.events) == ("identical", events), why(result)


@pytest.mark.subprocess
def test_a_server_that_cannot_start_fails_the_run(inventory, tmp_path):
    missing = {"upstream": StdioUpstream([str(tmp_path / "no-server")])}
    result = inventory.rerun(recorded(), proxy=missing, live_tools=True, allow_tools=["check_stock"])
    assert result.verdict == "failed"
    assert "no-server could not be started" in result.error


def test_the_proxy_does_not_vouch_for_an_unguarded_local_tool_of_the_same_name(inventory):
    ran = []
    own_tools = {"place_order": lambda **order: ran.append(order)}
    result = inventory.rerun(recorded(), lambda client: restock(client, own_tools=own_tools))
    assert (result.verdict, ran) == ("failed", [])
    assert "--tool place_order" in result.error


def test_a_tool_with_a_guard_of_its_own_is_not_listed(inventory):
    @replayable
    def place_order(sku, quantity): ...

    async def program(client):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["check_stock"]
        return await restock(client, own_tools={"place_order": place_order})

    assert inventory.rerun(recorded(), program).verdict == "identical"


def test_each_of_several_servers_lists_the_tools_that_are_named_for_it(inventory):
    async def program(stock):
        async with inventory.proxy(["place_*"]) as orders:
            return [[tool.name for tool in (await client.list_tools()).tools] for client in (stock, orders)]

    result = inventory.rerun(recorded(), program, proxy={"patterns": ["check_stock"]})
    assert result.returned == [["check_stock"], ["place_order"]]


def test_a_clients_prefix_is_asked_for_and_then_taken_off(inventory):
    def rerun(**proxy):
        return inventory.rerun(recorded(prefix="shop_"), lambda client: restock(client, prefix="shop_"), proxy)

    assert any("--prefix shop_" in notice for notice in rerun().notices)
    assert rerun(prefix="shop_").verdict == "identical"


TEXT = {"type": "text", "text": "PO-1"}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


@pytest.mark.parametrize(
    ("step", "served"),
    [
        ({"result": "PO-1"}, {"content": [TEXT]}),
        ({"result": '{"n":2}'}, {"content": [{"type": "text", "text": '{"n":2}'}], "structuredContent": {"n": 2}}),
        ({"result": "Error: PO-1", "error": "PO-1"}, {"content": [TEXT], "isError": True}),
        ({"result": "PO-1", "result_media": (Media("image", "image/png", "aGk="),)}, {"content": [TEXT, IMAGE]}),
        ({"result": json.dumps(TEXT)}, {"content": [TEXT]}),
        ({"result": json.dumps([TEXT, IMAGE])}, {"content": [TEXT, IMAGE]}),
        (
            {"result": "PO-1", "raw_result": json.dumps({"content": [TEXT], "structuredContent": {"id": 1}})},
            {"content": [TEXT], "structuredContent": {"id": 1}},
        ),
    ],
    ids=["text", "object", "error", "image", "one block", "blocks", "whole result"],
)
def test_a_result_is_served_as_the_server_gave_it(inventory, step, served):
    (node,) = call("place_order", sku="SKU-9")
    node.step = replace(node.step, **step)
    results = []
    inventory.rerun(recorded([node]), lambda client: restock(client, results=results))
    fields = {"content", "structured_content", "is_error"}
    assert results[0].model_dump(by_alias=True, include=fields, exclude_none=True) == {"isError": False} | served


PAINT = {"id": "c1", "type": "function", "function": {"name": "paint", "arguments": "{}"}}


def painter(paint, description):
    tool = Tool(paint, name="paint", description=description, strict=False)
    return Agent("openai-chat:gpt-4o-mini", instructions="Paint.", tools=[tool])


@pytest.mark.parametrize("caption", [[], ["A chart"]], ids=["alone", "with text"])
@pytest.mark.parametrize(("edit", "verdict"), [(b"", "identical"), (b"!", "diverged")])
def test_an_image_that_pydantic_ai_moves_into_a_user_message(inventory, live, caption, edit, verdict):
    def returned(texts, data):
        image = BinaryContent(data, media_type="image/png")
        return [*texts, image] if texts else image

    tracing, exported = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(exported))
    live.answers = [
        Answer(body=chat_reply(tool_calls=[PAINT], finish="tool_calls")),
        Answer(body=chat_reply("Painted.")),
    ]
    traced = painter(lambda: returned(caption, b"hi"), "Paints.")
    traced.instrument = InstrumentationSettings(tracer_provider=tracing)
    asyncio.run(traced.run("Help me."))
    request = encode_spans(exported.get_finished_spans()).request
    original = read_trace(Trace(request.resource_spans[0].scope_spans[0].spans[0].trace_id.hex(), request))

    async def program(client):
        async def paint():
            *texts, image = (await client.call_tool("paint", {})).content
            return returned([block.text for block in texts], base64.b64decode(image.data) + edit)

        (listed,) = (await client.list_tools()).tools
        return await painter(paint, listed.description).run("Help me.")

    result = inventory.rerun(Replay(original).fork(), program)

    assert (original.steps[2].result, original.steps[2].result_media[0].data) == ("".join(caption), "aGk=")
    assert (result.verdict, inventory.events, result.comparison.blueprint_changes) == (verdict, [], ()), why(result)


@pytest.mark.parametrize("allowed", [[], ["resources/read"]])
def test_a_resource_is_read_only_if_that_is_allowed(inventory, allowed):
    async def program(client):
        return (await client.read_resource("stock://policy")).contents[0].text

    result = inventory.rerun(recorded(), program, live_tools=True, allow_tools=allowed)
    assert (result.returned, inventory.events) == (("Keep ten.", ["started", "policy"]) if allowed else (None, []))


@pytest.mark.parametrize(("live_tools", "calls"), [(False, []), (True, ["check_stock"])])
def test_a_guarded_session(inventory, live_tools, calls):
    results = []

    async def main(_):
        async with Client(inventory.transport()) as client:
            await guard_mcp_session(client, replay_classes={"check_stock": "read_only"})
            return await restock(client, results=results)

    result = rerun_callable(recorded(), main, ignore=["request:tools"], live_tools=live_tools)
    assert (result.verdict, inventory.events) == ("identical", ["started", *calls]), why(result)
    assert [served.structured_content for served in results] == [STOCK, {"result": "PO-1 for 40 SKU-9"}]


async def use_everything(client):
    assert [tool.name for tool in (await client.list_tools()).tools] == ["check_stock", "place_order"]
    assert (await client.call_tool("check_stock", {"sku": "SKU-9"})).structured_content == STOCK
    assert (await client.read_resource("stock://policy")).contents[0].text == "Keep ten."
    with pytest.raises(MCPError):
        await client.read_resource("stock://nothing")


def through(server, guard=False, **options):
    async def main():
        async with Client(server, **options) as client:
            if guard:
                await guard_mcp_session(client)
            await use_everything(client)

    asyncio.run(main())


def test_outside_a_replay_a_guarded_session_calls_its_server(inventory):
    through(inventory.transport(), guard=True)
    assert inventory.events == ["started", "check_stock", "policy"]


@pytest.mark.subprocess
def test_outside_a_replay_a_stdio_server_is_passed_through(inventory):
    arguments = ["mcp", "--", sys.executable, str(SERVER), str(inventory.log)]
    through(StdioServerParameters(command=SPANREPLAY, args=arguments))
    assert inventory.events == ["started", "check_stock", "policy"]


@pytest.fixture
def http_server(inventory):
    """The server's address, and the Authorization headers that it has been sent."""
    application, authorizations = inventory.transport().streamable_http_app(), set()

    async def noting(scope, receive, send):
        authorizations.update(value for name, value in scope.get("headers", ()) if name == b"authorization")
        await application(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(noting, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", authorizations
        server.should_exit = True
        thread.join()


@pytest.mark.subprocess
@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
def test_outside_a_replay_an_http_server_is_passed_through(inventory, http_server, mode):
    url, authorizations = http_server
    arguments = ["mcp", "--url", url, "--header", "Authorization: Bearer $TOKEN"]
    through(StdioServerParameters(command=SPANREPLAY, args=arguments, env={"TOKEN": "t-1"}), mode=mode)
    assert (inventory.events, authorizations) == (["started", "check_stock", "policy"], {b"Bearer t-1"})


def test_a_replays_file_counts_only_while_it_is_fresh_and_private(monkeypatch, tmp_path):
    monkeypatch.setattr(discovery, "_folder", lambda: tmp_path / "replays")
    with discovery.announced(os.getpid(), "http://127.0.0.1/secret"):
        assert discovery.find_gateway() == "http://127.0.0.1/secret"
        (tmp_path / "replays").chmod(0o755)
        assert discovery.find_gateway() is None
        (tmp_path / "replays").chmod(0o700)
        os.utime(tmp_path / "replays" / str(os.getpid()), (0, 0))
        assert discovery.find_gateway() is None
    assert list((tmp_path / "replays").iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "Name one server"),
        (["--url", "localhost/mcp"], "whole address"),
        (["--url", "http://127.0.0.1/mcp", "--header", "token"], "a name and a value"),
        (["--header", "a: b", "--", "server"], "is for a server that --url names"),
        (["--", "/no/such/server"], "cannot be started"),
    ],
)
def test_a_wrong_call_is_explained(cli, arguments, advice):
    done = cli("mcp", *arguments)
    assert (done.status, done.out) == (2, "")
    assert advice in done.err
