"""OTLP/HTTP, in protobuf and JSON."""

from __future__ import annotations

import asyncio
import io
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from spanreplay.errors import SpanreplayError
from spanreplay.otlp.json_codec import decode_json
from spanreplay.otlp.protobuf import decode_protobuf
from spanreplay.otlp.signals import SIGNALS, Signal
from spanreplay.receiver.access import Access, bearer
from spanreplay.receiver.compression import decompress
from spanreplay.receiver.intake import Decoder, Intake, require_in_time
from spanreplay.receiver.statuses import (
    Refusal,
    TooSlowError,
    UnsupportedMediaError,
    headers_for,
    no_route,
    otlp_refusal_for,
)

T = TypeVar("T")

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_DECODERS: dict[str, Decoder] = {PROTOBUF: decode_protobuf, JSON: decode_json}

log = logging.getLogger("spanreplay.receiver")


class OtlpRoutes:
    """The OTLP routes. They have their own `workers`, so reads still get a thread while the store takes no writes."""

    def __init__(self, intake: Intake, access: Access, workers: Executor) -> None:
        self.intake = intake
        self._access, self._workers = access, workers

    def routes(self) -> list[Route]:
        # A trailing slash is served, never redirected: exporters take a redirect for success and do not follow it.
        handlers = {signal.name: partial(self._export, signal) for signal in SIGNALS}
        handlers["metrics"] = partial(self._discard_metrics)
        return [
            Route(f"/v1/{name}{slash}", handler, methods=["POST"])
            for name, handler in handlers.items()
            for slash in ("", "/")
        ]

    async def receive(self, request: Request, accept: Callable[[bytes, Decoder], T]) -> T:
        """Read the request's OTLP within the limits, and hand it to `accept` in a thread."""
        if (decode := _DECODERS.get(media_type := _media_type(request))) is None:
            raise UnsupportedMediaError(f"the Content-Type must be {PROTOBUF} or {JSON}, not {media_type[:100]!r}")
        self.intake.require_size(int(request.headers.get("content-length", 0)))
        with self.intake.room() as hold:
            body = await read_body(request, hold, self.intake.limits.slow_seconds)
            arrived_at = time.monotonic()

            def work() -> T:
                require_in_time(arrived_at)
                return accept(decompress(body, request.headers.get("content-encoding", ""), hold), decode)

            return await asyncio.get_running_loop().run_in_executor(self._workers, work)

    async def _export(self, signal: Signal, request: Request) -> Response:
        try:
            await self._access.admit_async(bearer(request.headers.get("authorization")), "ingest")
            return _reply(request, await self.receive(request, partial(self.intake.accept, signal)), 200)
        except ClientDisconnect:
            return Response(status_code=503)  # nobody is left to read it
        except Exception as error:
            return _closing_if_slow(refused(request, self.intake.refuse(signal, error, as_otlp=True)), error)

    async def _discard_metrics(self, request: Request) -> Response:
        """Acknowledge and drop metrics. Many SDKs send them by default, and log an error for each refusal."""
        try:
            await self._access.admit_async(bearer(request.headers.get("authorization")), "ingest")
            with self.intake.room() as hold:
                await read_body(request, hold, self.intake.limits.slow_seconds)
        except ClientDisconnect:
            return Response(status_code=503)
        except SpanreplayError as error:
            return _closing_if_slow(refused(request, otlp_refusal_for(error)), error)
        self.intake.tally.discarded_metrics()
        return _reply(request, Empty(), 200)


def _closing_if_slow(response: Response, error: Exception) -> Response:
    if isinstance(error, TooSlowError):  # or the rest of the body would be waited for
        response.headers["Connection"] = "close"
    return response


async def misdirected(request: Request, error: Exception) -> Response:
    """The handler for 404 and 405, which says where OTLP goes."""
    assert isinstance(error, HTTPException)
    refusal = no_route(error.status_code, request.method, request.scope["path"])
    if request.method == "POST":
        log.warning("%s", refusal.message)
    response = refused(request, refusal)
    response.headers.update(error.headers or {})
    return response


async def read_body(request: Request, hold: Callable[[int], None], seconds: float) -> bytes:
    """Read a request's body. `hold` is called with the size so far, and raises to stop."""
    body = io.BytesIO()
    try:
        async with asyncio.timeout(seconds):
            async for piece in request.stream():
                hold(body.tell() + len(piece))
                body.write(piece)
    except TimeoutError:
        raise TooSlowError(seconds) from None
    return body.getvalue()


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def refused(request: Request, refusal: Refusal) -> Response:
    response = _reply(request, refusal.status, refusal.http)
    response.headers.update(headers_for(refusal.http))
    return response


def _reply(request: Request, message: Message, status: int) -> Response:
    if _media_type(request) == PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, media_type=JSON)
