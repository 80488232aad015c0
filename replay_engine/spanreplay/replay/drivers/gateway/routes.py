"""The gateway's routes: model calls, embeddings, and the guards' messages."""

from __future__ import annotations

import asyncio
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from starlette.responses import Response

from spanreplay.errors import SpanreplayError
from spanreplay.guard.protocol import VERSION, VERSION_HEADER
from spanreplay.messages import Api, Request
from spanreplay.messages.shapes import SHAPES, wire
from spanreplay.messages.shapes.embeddings import EmbeddingRequest
from spanreplay.messages.shapes.streams import stream_of
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers.service import environment
from spanreplay.recording.notices import Notice
from spanreplay.replay.drivers.gateway.forwarding import OwnRequest
from spanreplay.replay.drivers.gateway.protocol import (
    Declaration,
    GuardCall,
    GuardInstruction,
    McpFailure,
    McpSelection,
    Raised,
    Ran,
    Unfit,
)
from spanreplay.replay.drivers.gateway.retrievals import NO_STEP
from spanreplay.replay.drivers.gateway.server import HttpRequest, error_reply, json_reply
from spanreplay.replay.drivers.gateway.session import Session
from spanreplay.replay.drivers.gateway.turns import ProgramTurns
from spanreplay.replay.engine.findings import Findings, HaltError

_GEMINI_MODEL = r"/(?:models/|(?=tunedModels/))(?P<model>(?:tunedModels/)?[^/]+)"
_PATHS: tuple[tuple[Api, str], ...] = (
    ("openai_chat", r"/(?P<operation>chat/completions|embeddings)"),
    ("openai_responses", r"/(?P<operation>responses)"),
    ("anthropic_messages", r"/(?P<operation>messages)"),
    ("gemini", rf"{_GEMINI_MODEL}:(?P<operation>(?:streamG|g)enerateContent|embedContent|batchEmbedContents)"),
    ("bedrock_converse", r"/model/(?P<model>.+)/(?P<operation>converse|converse-stream|invoke)"),
)

_MOST_REPEATS = 10  # of a failed call, by a client that does not mark its retries


@dataclass(frozen=True)
class ProviderEndpoint:
    api: Api
    operation: str  # the end of the path
    model: str | None  # Gemini and Bedrock name it in the path

    @classmethod
    def of(cls, request: HttpRequest) -> ProviderEndpoint | None:
        for api, pattern in _PATHS:
            if request.method == "POST" and (found := re.search(f"{pattern}$", request.path)):
                return cls(api, found["operation"], found.groupdict().get("model"))
        return None

    def reply(self, whole: Body, body: Body, request: HttpRequest) -> Response:
        """Return a written response, whole or as the stream that the request asks for."""
        if self.operation == "streamGenerateContent" and "alt=sse" not in request.query:
            return json_reply([whole])
        if self.operation in ("streamGenerateContent", "converse-stream") or body.get("stream"):
            kind = "application/vnd.amazon.eventstream" if self.api == "bedrock_converse" else "text/event-stream"
            return Response(b"".join(stream_of(self.api, whole, body)), media_type=kind)
        return json_reply(whole)


class GatewayRoutes:
    def __init__(self, turns: ProgramTurns, outside: Mapping[str, str]) -> None:
        self._turns = turns
        self._outside = outside
        self._replies: dict[bytes, asyncio.Task[Response]] = {}  # the latest to each request
        self._repeats = 0

    @property
    def _session(self) -> Session:
        return self._turns.session

    @property
    def _findings(self) -> Findings:
        return self._turns.session.findings

    async def answer(self, request: HttpRequest) -> Response:
        environment.set(self._outside)  # a function's replay has pointed `os.environ` at this gateway
        self._session.tools.permissions.advice.learn_from(request.headers)
        try:
            self._turns.raise_if_over()
            if request.path.startswith("/guard/"):
                return json_reply(msgspec.to_builtins(await self._guard_message(request)))
            if endpoint := ProviderEndpoint.of(request):
                return await self._once(endpoint, request)
        except HaltError as halt:
            return error_reply(400, f"spanreplay stopped this replay. {halt}")
        except Exception as error:  # whatever the code makes of the refusal, this must not end as a pass
            what = str(error) if isinstance(error, SpanreplayError) else f"{type(error).__name__}: {error}"
            self._findings.failure = self._findings.failure or f"{request.path[:200]} could not be answered: {what}"
            return error_reply(400, f"spanreplay stopped this replay. {self._findings.failure}")
        return self._refusal(request)

    def _refusal(self, request: HttpRequest) -> Response:
        refusal = Notice.of("route_refused", method=request.method, path=request.path[:200])
        self._findings.add(refusal)
        return error_reply(404, str(refusal))

    async def _guard_message(self, request: HttpRequest) -> object:
        # The first release's guard names no version.
        if (version := request.headers.get(VERSION_HEADER, VERSION)) != VERSION:
            self._findings.fail(
                f"A guard speaks version {version[:20]} of the guard protocol, and this spanreplay version {VERSION}. "
                "Install the same release of both."
            )
        tools = self._session.tools
        message = json.loads(request.body)
        match topic := request.path.removeprefix("/guard/"):
            case "declare":
                tools.declare(msgspec.convert(message, Declaration))
            case "call":
                return await self._instruct(msgspec.convert(message, GuardCall))
            case "end_turn":
                self._session.turn_ended = True
            case "ran":
                tools.ran(msgspec.convert(message, Ran))
            case "raised" | "unfit" if message.get("call") == NO_STEP:
                if topic == "unfit":
                    self._findings.fail(f"A retrieval does not fit its function's return type. {message['reason']}")
            case "raised":
                tools.raised(msgspec.convert(message, Raised))
            case "unfit":
                tools.unfit(msgspec.convert(message, Unfit))
            case "mcp_tools":
                return {"tools": self._session.proxied.listed(msgspec.convert(message, McpSelection))}
            case "mcp_failure":
                self._findings.fail(msgspec.convert(message, McpFailure).reason)
            case _:
                self._findings.fail(f"A guard sent {topic[:40]!r}, which is no message of the guard protocol.")
        return {}

    async def _instruct(self, call: GuardCall) -> GuardInstruction:
        self._turns.before_call(call)
        tools = self._session.tools
        tools.declare(call)
        if not tools.expects_a_call_of(call.name):
            may_run = tools.permissions.may_run(call.name)
            if instruction := self._session.retrievals.serve(call, may_run=may_run):
                return instruction
        return await tools.instruct(call)

    async def _once(self, endpoint: ProviderEndpoint, request: HttpRequest) -> Response:
        """Give a client's retry the first answer again, so that it uses no recorded step and costs nothing."""
        key = hashlib.sha256(request.path.encode() + request.body).digest()
        if key not in self._replies or not self._is_retry(request, self._replies[key]):
            self._replies[key] = asyncio.create_task(self._provider_call(endpoint, request))
        return await self._replies[key]

    def _is_retry(self, request: HttpRequest, earlier: asyncio.Task[Response]) -> bool:
        if (count := request.headers.get("x-stainless-retry-count")) is not None:
            return count != "0"
        if (attempt := request.headers.get("amz-sdk-request")) is not None:
            return "attempt=1" not in attempt.replace(";", " ").split()
        if not earlier.done() or earlier.result().status_code == 200 or self._session.expects_another_try:
            return False
        self._repeats += 1
        return self._repeats <= _MOST_REPEATS

    async def _provider_call(self, endpoint: ProviderEndpoint, request: HttpRequest) -> Response:
        proxied = self._session.proxied
        unmarked = proxied.without_marks(request.body)
        body = wire.mapping(json.loads(unmarked), "a request")
        if embedding := EmbeddingRequest.read(endpoint.operation, endpoint.model, body):
            self._turns.before_embedding()
            return json_reply(await self._session.embedder.answer(endpoint.api, embedding))
        if endpoint.operation == "invoke":  # each of Bedrock's models has a shape of its own there
            return self._refusal(request)
        if unmarked != request.body:
            proxied.confirm(request.body, SHAPES[endpoint.api].read_request(json.loads(request.body)).tools)
        if endpoint.api == "openai_responses":
            body = self._session.stored.expanded(body)
        own = OwnRequest(endpoint.api, _model_request(endpoint, body), body, request.headers)
        self._turns.before_request(own.request)
        step = await self._session.ask(own)
        if step.response is None:
            return error_reply(step.status or 500, step.error or "The recorded call failed.")
        whole = SHAPES[endpoint.api].write_response(step.response)
        if endpoint.api == "openai_responses":
            whole = self._session.stored.keep(body, whole, step.response)
        return endpoint.reply(whole, body, request)


def _model_request(endpoint: ProviderEndpoint, body: Body) -> Request:
    request = SHAPES[endpoint.api].read_request(body)
    return msgspec.structs.replace(request, model=endpoint.model) if endpoint.model else request
