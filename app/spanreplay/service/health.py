"""`/healthz` says that the process answers. `/readyz` and gRPC's health service say that its store does too."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from typing import Any

import grpc
from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import add_HealthServicer_to_server
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from spanreplay.receiver.grpc import SERVICES
from spanreplay.service.scheduler import PeriodicJob
from spanreplay.store import Store, StoreUnavailableError, UnknownTraceError

log = logging.getLogger("spanreplay.service")


class Health(HealthServicer):  # type: ignore[misc]
    def __init__(self, store: Store, server: grpc.Server) -> None:
        super().__init__()
        self._store = store
        self._noting = threading.Lock()
        self._publish(ready=True)
        add_HealthServicer_to_server(self, server)

    def routes(self) -> list[Route]:
        async def alive(_: Request) -> Response:
            return PlainTextResponse("ok\n")

        def ready(_: Request) -> Response:
            # The cause goes to the log: it says where the database is, and anyone may ask here.
            return PlainTextResponse("ok\n") if self._probe() else PlainTextResponse("the store does not answer\n", 503)

        return [Route("/healthz", alive), Route("/readyz", ready)]

    def job(self) -> PeriodicJob:
        """Return a job that keeps the status current for gRPC clients that watch it."""

        def probe() -> int:
            self._probe()
            return 0

        return PeriodicJob("health", 5, probe)

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:  # noqa: N802 - gRPC's name
        self._probe()
        return super().Check(request, context)

    def _probe(self) -> bool:
        fault = None
        try:
            with suppress(UnknownTraceError):
                self._store.resolve("f" * 32)
        except StoreUnavailableError as error:
            fault = str(error)
        with self._noting:
            if self._ready != (fault is None):
                log.warning("%s", f"not ready: {fault}" if fault else "ready again")
                self._publish(ready=fault is None)
        return fault is None

    def _publish(self, *, ready: bool) -> None:
        self._ready = ready
        for service in ("", *SERVICES):
            self.set(service, HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING)
