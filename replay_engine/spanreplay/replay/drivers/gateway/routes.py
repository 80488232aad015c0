"""From HTTP to the session and back: the three model APIs, and the guards' messages."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from spanreplay.errors import SpanreplayError
from spanreplay.messages import Api
from spanreplay.messages.shapes import SHAPES, wire
from spanreplay.messages.shapes.streams import stream_of
from spanreplay.providers.service import environment
from spanreplay.recording.notices import Notice
from spanreplay.replay.drivers.gateway.forwarding import OwnRequest
from spanreplay.replay.drivers.gateway.protocol import Declaration, GuardCall, Raised, Ran, Unfit
from spanreplay.replay.drivers.gateway.server import HttpRequest, error_reply, json_reply
from spanreplay.replay.drivers.gateway.session import Session
from spanreplay.replay.drivers.gateway.stored_responses import StoredResponses
from spanreplay.replay.engine.findings import HaltError

_APIS: Mapping[str, Api] = {
    "/chat/completions": "openai_chat",
    "/responses": "openai_responses",
    "/messages": "anthropic_messages",
}
_MOST_REPEATS = 10  # of a failed call, by a client that does not mark its retries


class GatewayRoutes:
    def __init__(self, session: Session, outside: Mapping[str, str]) -> None:
        self._session, self._findings, self._outside = session, session.findings, outside
        self._kept = StoredResponses()
        self._replies: dict[bytes, asyncio.Task[Response]] = {}  # the latest to each body
        self._repeats = 0

    async def answer(self, asked: HttpRequest) -> Response:
        environment.set(self._outside)  # a function's replay has pointed `os.environ` at this gateway
        try:
            self._findings.raise_if_halted()
            if asked.path.startswith("/guard/"):
                return json_reply(await self._guard(asked.path.removeprefix("/guard/"), json.loads(asked.body)))
            api = next((api for end, api in _APIS.items() if asked.path.endswith(end)), None)
            if api and asked.method == "POST":
                return await self._once(api, asked)
        except HaltError as halt:
            return error_reply(400, f"spanreplay stopped this replay. {halt}")
        except Exception as error:  # whatever the code makes of the refusal, this must not end as a pass
            what = str(error) if isinstance(error, SpanreplayError) else f"{type(error).__name__}: {error}"
            self._findings.failure = self._findings.failure or f"{asked.path[:200]} could not be answered: {what}"
            return error_reply(400, f"spanreplay stopped this replay. {self._findings.failure}")
        refusal = Notice.of("route_refused", method=asked.method, path=asked.path[:200])
        self._findings.add(refusal)
        return error_reply(404, str(refusal))

    async def _guard(self, topic: str, message: object) -> object:
        tools = self._session.tools
        match topic:
            case "declare":
                tools.declare(msgspec.convert(message, Declaration))
            case "call":
                return msgspec.to_builtins(await tools.instruct(msgspec.convert(message, GuardCall)))
            case "ran":
                tools.ran(msgspec.convert(message, Ran))
            case "raised":
                tools.raised(msgspec.convert(message, Raised))
            case "unfit":
                tools.unfit(msgspec.convert(message, Unfit))
        return {}

    async def _once(self, api: Api, asked: HttpRequest) -> Response:
        """A client's retry gets the first answer again, so it uses no recorded step and costs nothing."""
        key = hashlib.sha256(asked.body).digest()
        if key not in self._replies or not self._is_retry(asked, self._replies[key]):
            self._replies[key] = asyncio.create_task(self._model(api, asked))
        return await self._replies[key]

    def _is_retry(self, asked: HttpRequest, earlier: asyncio.Task[Response]) -> bool:
        if (count := asked.headers.get("x-stainless-retry-count")) is not None:
            return count != "0"
        if not earlier.done() or earlier.result().status_code == 200 or self._session.expects_another_try:
            return False
        self._repeats += 1
        return self._repeats <= _MOST_REPEATS

    async def _model(self, api: Api, asked: HttpRequest) -> Response:
        body = wire.mapping(json.loads(asked.body), "a request")
        if api == "openai_responses":
            body = self._kept.expanded(body)
        step = await self._session.ask(OwnRequest(api, SHAPES[api].read_request(body), body, asked.headers))
        if step.response is None:
            return error_reply(step.status or 500, step.error or "The recorded call failed.")
        whole = SHAPES[api].write_response(step.response)
        if api == "openai_responses":
            whole = self._kept.keep(body, whole, step.response)
        if body.get("stream"):
            return Response(b"".join(stream_of(api, whole, body)), media_type="text/event-stream")
        return json_reply(whole)
