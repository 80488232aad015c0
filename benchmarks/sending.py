"""OTLP senders that, like real exporters, send a batch again when told to."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from urllib.parse import urlsplit

import grpc

from benchmarks.load import ExportBody

SENDERS = 4
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@dataclass(frozen=True)
class Target:
    protocol: str  # grpc or http
    endpoint: str
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Sent:
    spans: int = 0
    refusals: int = 0
    trace_ids: set[bytes] = field(default_factory=set)
    waits: list[float] = field(default_factory=list)  # seconds until each batch was acknowledged


def connect(endpoint: str) -> HTTPConnection:
    return HTTPConnection(urlsplit(endpoint).netloc, timeout=600)


@contextmanager
def _sender(target: Target) -> Iterator[Callable[[bytes], bool]]:
    """Yields a function that tells whether a body was accepted."""

    def over_grpc(body: bytes) -> bool:
        try:
            export(body)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            return False
        return True

    def over_http(body: bytes) -> bool:
        connection.request("POST", "/v1/traces", body, {"Content-Type": "application/x-protobuf", **target.headers})
        reply = connection.getresponse()
        words = reply.read()
        if reply.status not in (200, 429, 503):
            raise RuntimeError(f"{target.endpoint} answered {reply.status}: {words[:300]!r}")
        return reply.status == 200

    if target.protocol == "grpc":
        with grpc.insecure_channel(urlsplit(target.endpoint).netloc, [("grpc.enable_http_proxy", 0)]) as channel:
            export = channel.unary_unary(_EXPORT)
            yield over_grpc
    else:
        with closing(connect(target.endpoint)) as connection:
            yield over_http


def send(target: Target, batches: Iterable[ExportBody], senders: int = SENDERS) -> Sent:
    sent, waiting, lock = Sent(), iter(batches), threading.Lock()

    def take() -> ExportBody | None:
        with lock:
            return next(waiting, None)

    def work() -> None:
        with _sender(target) as accepted:
            while batch := take():
                start, refusals = time.perf_counter(), 0
                while not accepted(batch.body):
                    refusals += 1
                    if refusals > 600:
                        raise RuntimeError(f"{target.endpoint} keeps refusing")
                    time.sleep(0.5)
                with lock:
                    sent.waits.append(time.perf_counter() - start)
                    sent.spans += batch.spans
                    sent.refusals += refusals
                    sent.trace_ids |= batch.trace_ids

    with ThreadPoolExecutor(senders) as pool:
        for future in [pool.submit(work) for _ in range(senders)]:
            future.result()
    return sent
