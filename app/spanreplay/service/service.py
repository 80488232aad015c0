"""Starting the service's parts, and draining them."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import grpc
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.receiver.access import Access
from spanreplay.receiver.grpc import grpc_server
from spanreplay.receiver.intake import Intake
from spanreplay.receiver.limits import Limits
from spanreplay.receiver.routes import OtlpRoutes, misdirected
from spanreplay.receiver.wrong_port import GrpcFront, PortAdvice
from spanreplay.service.api.problems import is_api
from spanreplay.service.api.routes import ApiRoutes, no_operation
from spanreplay.service.health import Health
from spanreplay.service.http_server import DRAIN_SECONDS, address_of, listen, resolve, serving
from spanreplay.service.jobs import SWEEP_JOB, maintenance
from spanreplay.service.scheduler import NextStep, PeriodicJob, running
from spanreplay.service.security import OriginCheck, host_names
from spanreplay.service.tls import checked_tls
from spanreplay.store import Store, open_store
from spanreplay.store.location import database_at
from spanreplay.store.sql.schema import upgrade_in_a_child
from spanreplay.store.sql.store import SqlStore

HTTP_WORKERS = 32

log = logging.getLogger("spanreplay.service")


@dataclass(frozen=True, kw_only=True)
class Network:
    """Where the service listens, and to whom. Port 0 picks a free port."""

    host: str = "127.0.0.1"
    grpc_port: int = 0
    http_port: int = 0
    tls_cert: str | Path | None = None
    tls_key: str | Path | None = None
    no_auth: bool = False
    allowed_hosts: Sequence[str] = ()


class Service:
    """The service. It listens inside a `with` block, and finishes the requests in progress on leaving it.

    `store` is a location, or an open store that stays the caller's to close. `routes` adds to the HTTP port; it is
    called with the service once `store` and `access` are there. `jobs` names the work to do between requests.
    """

    store: SqlStore
    access: Access
    intake: Intake
    grpc_endpoint: str
    http_endpoint: str  # the base URL, without /v1/traces

    def __init__(
        self,
        store: Store | str | Path | None = None,
        network: Network | None = None,
        limits: Limits | None = None,
        *,
        routes: Callable[[Service], Sequence[BaseRoute]] = lambda _: (),
        jobs: Callable[[SqlStore], Sequence[PeriodicJob]] = maintenance,
    ) -> None:
        self._wanted_store, self._routes, self._jobs = store, routes, jobs
        self._network, self._limits = network or Network(), limits or Limits()
        self._host = resolve(self._network.host)
        self._tls = checked_tls(self._network.tls_cert, self._network.tls_key)
        self._front: GrpcFront | None = None
        self._allowed_hosts = host_names(self._network.allowed_hosts)

    def __enter__(self) -> Self:
        with ExitStack() as parts:
            self.store = self._open_store(parts)
            self.access = self._access()  # before any port is open
            http_socket = parts.enter_context(listen(self._host, self._network.http_port, "--http-port"))
            self.http_endpoint = self._url(*address_of(http_socket))
            self.intake = Intake(self.store, self._limits)
            self._start(parts, http_socket)
            self._parts = parts.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()

    @property
    def next_sweep(self) -> NextStep | None:
        """When this service next applies the retention policies, or None if it never does."""
        return self._schedule.next_step(SWEEP_JOB)

    def _open_store(self, parts: ExitStack) -> SqlStore:
        wanted = self._wanted_store
        if not isinstance(wanted, Store):
            with suppress(UsageError), closing(database_at(wanted)) as database:  # opening it says what is wrong
                upgrade_in_a_child(database)
        store = wanted if isinstance(wanted, Store) else parts.enter_context(open_store(wanted))
        if not isinstance(store, SqlStore):
            raise UsageError("a service needs a store of its own: give --store a file or a database URL")
        return store

    def _access(self) -> Access:
        if self._network.no_auth:
            log.warning("--no-auth: whoever can reach %s may read and change every trace", self._host)
            return Access(self.store, required=False)
        if self._host.is_loopback:
            return Access(self.store)
        access = Access(self.store, required=True)
        if not access.active_tokens:
            raise UsageError(
                f"other machines can reach --host {self._host}, and the store has no active token. Make one with "
                "`spanreplay token create NAME --scope ingest`, or give --no-auth to let anyone read and change traces"
            )
        if not self._tls:
            log.warning("tokens and traces cross the network unencrypted, unless a proxy adds TLS; see --tls-cert")
        return access

    def _url(self, host: str, port: int) -> str:
        return f"{'https' if self._tls else 'http'}://{host}:{port}"

    def _start(self, parts: ExitStack, http_socket: socket.socket) -> None:
        server = parts.enter_context(grpc_server(self.intake, self.access))
        health = Health(self.store, server)
        advice = self._open_grpc_port(parts, server, address_of(http_socket)[1])
        self._schedule = parts.enter_context(running([*self._jobs(self.store), health.job()]))
        server.start()
        parts.callback(lambda: server.stop(DRAIN_SECONDS).wait())
        workers = parts.enter_context(ThreadPoolExecutor(HTTP_WORKERS, "spanreplay-ingest"))
        app = self._http_app(OtlpRoutes(self.intake, self.access, workers), health)
        parts.enter_context(serving(app, http_socket, self._tls, self._limits.slow_seconds, advice))
        parts.callback(server.stop, DRAIN_SECONDS)  # does not wait, so both ports close together
        if self._front:
            parts.callback(self._front.stop_listening)
        parts.callback(health.enter_graceful_shutdown)

    def _open_grpc_port(self, parts: ExitStack, server: grpc.Server, http_port: int) -> PortAdvice:
        listener = parts.enter_context(listen(self._host, self._network.grpc_port, "--grpc-port"))
        host, port = address_of(listener)
        advice = PortAdvice(port, http_port)
        try:
            if self._tls:  # which hides the protocol, so gRPC gets the port itself
                listener.close()  # it was only a trial, since gRPC does not say why it cannot have a port
                server.add_secure_port(f"{host}:{port}", self._tls.grpc_credentials())
            else:
                inner_port = server.add_insecure_port("127.0.0.1:0")
                self._front = GrpcFront(listener, inner_port, advice, self._limits.slow_seconds)
                parts.callback(self._front.close)
        except RuntimeError:
            fix = ", or give --tls-cert an RSA or ECDSA certificate" if self._tls else ""
            raise SpanreplayError(f"gRPC cannot listen on port {port}; name another with --grpc-port{fix}") from None
        self.grpc_endpoint = self._url(host, port)
        return advice

    def _http_app(self, door: OtlpRoutes, health: Health) -> ASGIApp:
        metrics = _metrics_route(self.store, self.intake)
        app = Starlette(
            routes=[
                *door.routes(),
                *ApiRoutes(self.store, door).routes(),
                *health.routes(),
                metrics,
                *self._routes(self),
            ],
            exception_handlers={404: _no_route, 405: _no_route},
        )
        app.router.redirect_slashes = False  # an exporter would take the redirect for success
        return OriginCheck(app, self.access, self._allowed_hosts, on_loopback=self._host.is_loopback)


async def _no_route(request: Request, error: Exception) -> Response:
    return no_operation(request, error) if is_api(request.scope["path"]) else await misdirected(request, error)


def _metrics_route(store: SqlStore, intake: Intake) -> Route:
    @cache
    def renderer() -> Callable[[], bytes]:
        from spanreplay.service.metrics import Metrics  # on the first scrape, so as not to delay the start

        return Metrics(store, intake).text

    def metrics(_: Request) -> Response:
        return Response(renderer()(), media_type="text/plain; version=0.0.4")

    return Route("/metrics", metrics)
