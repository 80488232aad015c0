"""Access to the HTTP port. Every request passes `OriginCheck`, and every route with data calls `admit`."""

from __future__ import annotations

import ipaddress
import logging
import re
import socket
from collections.abc import Iterable

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as AsgiScope

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.receiver.access import Access, bearer
from spanreplay.receiver.routes import refused
from spanreplay.receiver.statuses import ForbiddenError, refusal_for
from spanreplay.service.api.problems import is_api, problem
from spanreplay.store.tokens import Scope, Token

TOKEN_COOKIE = "spanreplay_token"
PROBES = ("/healthz", "/readyz")

_AUTHORITY = re.compile(r"(?:https?://)?(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+?)\.?)(?::\d*)?/?")
_PORT = re.compile(r":([0-9]{1,5})$")
# No one can point these names elsewhere. Containers reach a port on their machine's loopback by the last two.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")

log = logging.getLogger("spanreplay.service")


async def admit(request: Request, *scopes: Scope) -> Token | None:
    """The request's token, from its Authorization header or else its cookie, if that has any one of the scopes.

    None if the service asks for no token. Raises `UnauthenticatedError` (401) or `ForbiddenError` (403).
    """
    access: Access = request.state.access
    secret = bearer(request.headers.get("authorization")) or request.cookies.get(token_cookie(request))
    return await access.admit_async(secret, *scopes)


def token_cookie(request: Request) -> str:
    """Name the cookie that holds the token. Browsers share cookies between a host's ports, so the name has the port."""
    port = _PORT.search(request.headers.get("host", ""))
    return f"{TOKEN_COOKIE}_{port[1]}" if port else TOKEN_COOKIE


def host_names(names: Iterable[str]) -> frozenset[str]:
    found = {name: _host_of(name) for text in names for name in text.replace(",", " ").split()}
    for name, host in found.items():
        if not host:
            raise UsageError(f"--allow-host {name!r} is not a host name; give one such as traces.example.com")
    return frozenset(found.values())


class OriginCheck:
    """Keeps a page on another site from using the service through its visitor's browser."""

    def __init__(self, app: ASGIApp, access: Access, allowed_hosts: frozenset[str], *, on_loopback: bool) -> None:
        self._app, self._access, self._on_loopback = app, access, on_loopback
        self._allowed_hosts = allowed_hosts
        self._own_names = allowed_hosts | {*_LOCAL_NAMES, socket.gethostname().lower()}

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request.state.access = self._access
        try:
            if scope["path"] not in PROBES:
                self._check_site(request)
                await self._check_host(request)
        except SpanreplayError as error:
            refusal = refusal_for(error)
            log.warning("refused a request: %s", refusal.message, extra={"status": refusal.http})
            response = problem(refusal.http, refusal.message) if is_api(scope["path"]) else refused(request, refusal)
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check_site(self, request: Request) -> None:
        """Refuse a request from another origin, also with a token, since the browser would add the cookie."""
        headers = request.headers
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if site:
            follows_a_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
            foreign = site not in ("same-origin", "none") and not follows_a_link
        else:  # browsers send that header only over TLS and to loopback
            foreign = origin is not None and not (
                origin.lower().partition("://")[2] == headers.get("host", "").lower()
                or _host_of(origin) in self._allowed_hosts
            )
        if foreign:
            raise ForbiddenError("a page from another origin cannot use this service")

    async def _check_host(self, request: Request) -> None:
        """Refuse an unknown host name, by which a page with no token could pass for the same origin (DNS rebinding)."""
        host = _host_of(request.headers.get("host", "localhost"))
        if host in self._own_names or host.endswith(".localhost") or _is_address(host):
            return
        if not self._on_loopback and request.method == "POST" and "origin" not in request.headers:
            return  # an exporter, by whatever name its network has for us: browsers post with an Origin
        if await self._access.is_open_now():
            raise ForbiddenError(
                f"this service has no tokens, so it does not answer to the name {host[:100]!r}; "
                "use its address, or start it with --allow-host and that name"
            )


def _host_of(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority.lower())
    return found["v6"] or found["name"] if found else ""


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
