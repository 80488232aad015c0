"""The console's routes, the scope that each needs, and the headers of every response."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from spanreplay.errors import SpanreplayError
from spanreplay.receiver.statuses import UnauthenticatedError
from spanreplay.service import Service
from spanreplay.service.security import admit
from spanreplay.store import tokens
from spanreplay.web.jobs import RerunJobs
from spanreplay.web.pages import (
    blame,
    compare,
    conversations,
    errors,
    experiments,
    failures,
    fork,
    pins_and_cases,
    reruns,
    retention,
    run,
    runs,
    sign_in,
)
from spanreplay.web.request import PageRequest, own_address, read_form, redirect
from spanreplay.web.run_cache import RunCache

_PageHandler = Callable[[PageRequest], Response]

PAGES: Sequence[tuple[str, str, tokens.Scope | None, _PageHandler]] = (
    ("GET", "/", "read", runs.page),
    ("GET", "/failures", "read", failures.page),
    ("GET", "/conversations", "read", conversations.list_page),
    ("GET", "/conversations/{trace}", "read", conversations.chat_page),
    ("GET", "/conversations/{original}/compare/{rerun}", "read", conversations.compare_page),
    ("GET", "/runs/{trace}", "read", run.step_page),
    ("GET", "/runs/{trace}/steps/{step}", "read", run.step_page),
    ("GET", "/runs/{trace}/gaps", "read", run.gaps_page),
    ("GET", "/runs/{trace}/reruns", "read", run.reruns_page),
    ("GET", "/runs/{trace}/blame", "read", blame.page),
    ("GET", "/runs/{trace}/spans", "read", run.spans_page),
    ("GET", "/runs/{trace}/spans/{span}", "read", run.spans_page),
    ("GET", "/runs/{trace}/case", "read", pins_and_cases.download_case),
    ("GET", "/runs/{trace}/pin", "read", pins_and_cases.pin_page),
    ("POST", "/runs/{trace}/pin", "write", pins_and_cases.pin),
    ("POST", "/runs/{trace}/unpin", "write", pins_and_cases.unpin),
    ("GET", "/runs/{trace}/steps/{step}/fork", "read", fork.page),
    ("POST", "/runs/{trace}/steps/{step}/fork", "read", fork.page),
    ("GET", "/runs/{trace}/steps/{step}/rerun", "read", fork.page),
    ("POST", "/runs/{trace}/steps/{step}/rerun", "write", fork.rerun),
    ("GET", "/reruns", "read", reruns.under_way_page),
    ("GET", "/reruns/{job}", "read", reruns.progress_page),
    ("POST", "/reruns/{job}/stop", "write", reruns.stop),
    ("GET", "/compare", "read", compare.choose),
    ("GET", "/compare/{original}/{rerun}", "read", compare.page),
    ("GET", "/experiments", "read", experiments.list_page),
    ("GET", "/experiments/{name}", "read", experiments.report_page),
    ("POST", "/experiments/{name}", "admin", experiments.delete),
    ("GET", "/retention", "read", retention.page),
    ("GET", "/retention/sweep", "read", retention.sweep_page),
    ("GET", "/retention/history", "read", retention.history_page),
    ("GET", "/retention/policies", "read", retention.policy_page),
    ("POST", "/retention/policies", "admin", retention.set_policy),
    ("POST", "/retention/policies/remove", "admin", retention.remove_policy),
    ("GET", "/sign-in", None, sign_in.page),
    ("POST", "/sign-in", None, sign_in.sign_in),
    ("POST", "/sign-out", None, sign_in.sign_out),
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "same-origin",  # under no-referrer a form would post with the origin `null`
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}  # Windows guesses wrong
_PAGES_AT_ONCE = 4  # ingest needs the other worker threads

log = logging.getLogger("spanreplay.web")


class ConsoleApp:
    """The ASGI application, which authenticates a request and runs its page in a worker thread."""

    def __init__(self, service: Service, jobs: RerunJobs) -> None:
        self.jobs = jobs
        self._service, self._runs = service, RunCache(service.store)
        self._page_slots = asyncio.Semaphore(_PAGES_AT_ONCE)
        routes = [self._route(path, [method], scope, page) for method, path, scope, page in PAGES]
        routes += [self._route(path, ["GET"], None, _to_parent) for path in _only_posted_to()]
        static = self._route("/static/{name}", ["GET"], None, _static_file)
        rest = self._route("/{path:path}", ["GET", "POST", "PUT", "PATCH", "DELETE"], None, errors.no_such_page)
        self._router = Router([*routes, static, rest])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await self._router(scope, receive, send_with_headers)

    def _route(self, path: str, methods: list[str], scope: tokens.Scope | None, page: _PageHandler) -> Route:
        async def answer(http: Request) -> Response:
            request = PageRequest(http, self._service, self._runs, self.jobs)
            try:
                if http.method == "POST":
                    request.form = await read_form(http)
                if scope:
                    request.token = await admit(http, "read")  # the answer to a change shows traces too
                    request.is_admitted = True
                    await admit(http, scope)
                async with _watching_for_disconnect(request), self._page_slots:
                    return await run_in_threadpool(page, request)
            except UnauthenticatedError:
                return sign_in.ask_for_token(request)
            except ClientDisconnect:
                return Response(status_code=400)  # nobody is left to read it
            except Exception as error:
                if not isinstance(error, SpanreplayError | HTTPException):
                    log.exception("the page %s failed", path)
                return errors.page(request, error)

        return Route(path, answer, methods=methods)


@asynccontextmanager
async def _watching_for_disconnect(request: PageRequest) -> AsyncIterator[None]:
    async def watch() -> None:
        while (await request.http.receive())["type"] != "http.disconnect":
            pass
        request.abandoned.set()

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()


def _only_posted_to() -> list[str]:
    pages = {path for method, path, _, _ in PAGES if method == "GET"}
    return [path for _, path, _, _ in PAGES if path not in pages]


def _to_parent(request: PageRequest) -> Response:
    """Redirect from a form's action, which stays in the address bar when the form is refused, to the page above."""
    return redirect(own_address(request.here.partition("?")[0].rpartition("/")[0]) or "/")


def _static_file(request: PageRequest) -> Response:
    if (file := _STATIC.get(request.path["name"])) is None:
        return errors.no_such_page(request)
    return FileResponse(file, media_type=_MEDIA_TYPES.get(file.suffix), headers={"Cache-Control": "max-age=600"})
