"""Serving the API's operations: checking the token, decoding the arguments and encoding the reply."""

from __future__ import annotations

import gzip
import json
import logging
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from spanreplay.errors import UsageError
from spanreplay.otlp.trace import LARGE_TRACE_BYTES
from spanreplay.receiver.routes import JSON, OtlpRoutes, read_body
from spanreplay.service.api import conversations, experiments, finding, privacy, retention, traces
from spanreplay.service.api.openapi import DOCUMENT_PATH, document
from spanreplay.service.api.operation import Operation, PiecesResponse, Upload
from spanreplay.service.api.problems import problem, problem_for
from spanreplay.service.security import admit
from spanreplay.store.remote.contract import API
from spanreplay.store.sql.store import SqlStore

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

OPERATIONS = (
    *finding.OPERATIONS,
    *conversations.OPERATIONS,
    *traces.OPERATIONS,
    *retention.OPERATIONS,
    *privacy.OPERATIONS,
    *experiments.OPERATIONS,
)
_WORTH_COMPRESSING = 2**18
_PIECES_AT_ONCE = 32
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

log = logging.getLogger("spanreplay.service")


class ApiRoutes:
    def __init__(self, store: SqlStore, door: OtlpRoutes) -> None:
        self._store, self._door = store, door

    def routes(self) -> list[Route]:
        by_path: dict[str, dict[str, Endpoint]] = {DOCUMENT_PATH: {"GET": _describe}}
        for operation in OPERATIONS:
            by_path.setdefault(operation.path, {})[operation.method] = partial(self._operate, operation)
        for upload in traces.UPLOADS:
            by_path.setdefault(upload.path, {})["POST"] = partial(self._upload, upload)
        return [Route(API + path, partial(_answer, each), methods=list(each)) for path, each in by_path.items()]

    async def _operate(self, operation: Operation, request: Request) -> Response:
        token = await admit(request, operation.scope)
        arguments = dict(request.path_params)
        if query := operation.types.get("query"):
            arguments["query"] = _query(request, query)
        elif request.query_params:
            raise UsageError("this operation takes no query")
        if body := operation.types.get("body"):
            hold = partial(_hold, operation.max_body_bytes)
            arguments["body"] = _body(await read_body(request, hold, self._door.intake.limits.slow_seconds), body)
        if "caller" in operation.types:
            arguments["caller"] = f"token {token.name}" if token else "a caller without a token"
        response = await run_in_threadpool(lambda: _encoded(request, operation.handler(self._store, **arguments)))
        if operation.method != "GET":
            log.info("%s %s", operation.method, request.scope["path"], extra={"token": token and token.name})
        return response

    async def _upload(self, upload: Upload, request: Request) -> Response:
        intake = self._door.intake
        try:
            await admit(request, *upload.scopes)
            written = await self._door.receive(request, partial(intake.accept_whole, upload.signal))
        except ClientDisconnect:
            raise
        except Exception as error:
            refusal = intake.refuse(upload.signal, error)
            return problem(refusal.http, refusal.message)
        return Response(msgspec.json.encode(written), media_type=JSON)


def no_operation(request: Request, error: Exception) -> Response:
    """The handler for 404 and 405."""
    assert isinstance(error, HTTPException)
    asked = f"{request.method} {request.scope['path'][:200]}"
    response = problem(error.status_code, f"the API has no {asked}; {API}{DOCUMENT_PATH} lists what it has")
    response.headers.update(error.headers or {})
    return response


async def _answer(endpoints: Mapping[str, Endpoint], request: Request) -> Response:
    try:
        response = await endpoints["GET" if request.method == "HEAD" else request.method](request)
    except ClientDisconnect:
        response = Response(status_code=503)  # nobody is left to read it
    except Exception as error:
        response = problem_for(error)
        if response.status_code in (401, 403, 503):
            log.warning("refused a request to the API: %s", error, extra={"status": response.status_code})
    response.headers.update(_HEADERS)
    return response


async def _describe(request: Request) -> Response:
    return await run_in_threadpool(lambda: _encoded(request, document(OPERATIONS, traces.UPLOADS)))


def _query(request: Request, kind: Any) -> object:
    repeatable = {field.name for field in msgspec.structs.fields(kind) if field.default == ()}
    given: dict[str, object] = {}
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if len(values) > 1 and name not in repeatable:
            raise UsageError("a parameter of the query is given twice")
        given[name] = values if name in repeatable else values[0]
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"the query is wrong: {error}. It takes {', '.join(kind.__struct_fields__)}") from None


def _hold(most: int, size: int) -> None:
    if size > most:
        raise UsageError(f"the body is larger than {most:,} bytes")


def _body(data: bytes, kind: Any) -> object:
    fields = kind.__struct_fields__
    try:
        given = msgspec.json.decode(data.decode(json.detect_encoding(data)).strip() or "{}", type=dict[str, Any])
        if not (unknown := given.keys() - fields):  # a misspelt condition must not widen a policy
            return msgspec.convert(given, kind)
        fault = f"it has the unknown field {min(unknown)[:80]!r}"
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        fault = str(error)
    raise UsageError(f"the body is wrong: {fault}. It is a JSON object that takes {', '.join(fields)}")


def _streamed(pieces: Sequence[bytes], *, compress: bool) -> Iterator[bytes]:
    compressor = zlib.compressobj(1, wbits=zlib.MAX_WBITS | 16)  # with gzip's header
    for start in range(0, len(pieces), _PIECES_AT_ONCE):
        data = b"".join(pieces[start : start + _PIECES_AT_ONCE])
        yield compressor.compress(data) if compress else data
    if compress:
        yield compressor.flush()


def _encoded(request: Request, reply: object) -> Response:
    accepts_gzip = "gzip" in request.headers.get("accept-encoding", "")
    if isinstance(reply, PiecesResponse):
        headers = {name: value for name, value in reply.headers.items() if name != "content-length"}
        if sum(map(len, reply.pieces)) > LARGE_TRACE_BYTES:
            headers |= {"Content-Encoding": "gzip"} if accepts_gzip else {}
            return StreamingResponse(_streamed(reply.pieces, compress=accepts_gzip), headers=headers)
        response = Response(b"".join(reply.pieces), headers=headers)
    elif isinstance(reply, Response):
        response = reply
    else:
        try:
            body = msgspec.json.encode(reply)
        except UnicodeEncodeError:  # a trace's JSON text can spell out half of a surrogate pair
            body = json.dumps(msgspec.to_builtins(reply)).encode()
        response = Response(body, media_type=JSON)
    if len(response.body) > _WORTH_COMPRESSING and accepts_gzip:
        response.body = gzip.compress(response.body, 1)
        response.headers.update({"Content-Encoding": "gzip", "Content-Length": str(len(response.body))})
    return response
