"""OTLP/gRPC."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import grpc

from spanreplay.errors import SpanreplayError
from spanreplay.otlp.protobuf import decode_protobuf
from spanreplay.otlp.signals import LOGS, TRACES, OtlpError, Signal
from spanreplay.receiver.access import Access, bearer
from spanreplay.receiver.compression import decompress, encoding_of
from spanreplay.receiver.intake import Intake, require_in_time
from spanreplay.receiver.limits import Limits
from spanreplay.receiver.statuses import Refusal, otlp_refusal_for

SERVICES = {
    "opentelemetry.proto.collector.trace.v1.TraceService": TRACES,
    "opentelemetry.proto.collector.logs.v1.LogsService": LOGS,
}
WORKERS = 64  # each slow sender has one waiting for it
MOST_READS = 16
BRISK_SECONDS = 0.5  # a read that takes longer no longer holds up the others
_CHECK_SECONDS = 0.25
_METHODS = {f"/{name}/Export": signal for name, signal in SERVICES.items()}
_METRICS_METHOD = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_ENDED_EARLY = (
    "a gRPC call ended before it was read: it was cancelled, larger than --max-request-size, or compressed with "
    "zstd, which only the HTTP port takes"
)

log = logging.getLogger("spanreplay.receiver")


@contextmanager
def grpc_server(intake: Intake, access: Access) -> Iterator[grpc.Server]:
    """A server with no port yet. Stop it before leaving the block."""
    reader = _MessageReader(intake.limits)
    options = [
        ("grpc.max_receive_message_length", intake.limits.request_bytes),
        ("grpc.per_message_decompression", 0),  # left to us, so that it counts against the room in memory
        ("grpc.http2.bdp_probe", 0),  # or gRPC would take in megabytes for each call that waits its turn
        ("grpc.server_handshake_timeout_ms", round(intake.limits.slow_seconds * 1000)),
        ("grpc.so_reuseport", 0),  # or a second service would silently take half of the traffic
    ]
    with reader.watching(), ThreadPoolExecutor(WORKERS, "spanreplay-grpc") as workers:
        yield grpc.server(workers, [_Exports(intake, access, reader)], options=options)


class _Exports(grpc.GenericRpcHandler):
    def __init__(self, intake: Intake, access: Access, reader: _MessageReader) -> None:
        self._intake, self._access, self._reader = intake, access, reader

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler[bytes, bytes] | None:
        """Called as the call arrives, before it queues for a worker."""
        if details.method == _METRICS_METHOD:
            return grpc.stream_unary_rpc_method_handler(partial(self._discard_metrics, time.monotonic()))
        if (signal := _METHODS.get(details.method)) is None:
            return None
        # It takes bytes, since a request that gRPC itself cannot parse is answered with INTERNAL and no cause.
        # It takes a stream, which is the same on the wire, so that a message is read only once its sender is let in.
        return grpc.stream_unary_rpc_method_handler(partial(self._export, signal, time.monotonic()))

    def _export(
        self, signal: Signal, arrived_at: float, messages: Iterator[bytes], context: grpc.ServicerContext
    ) -> bytes:
        try:
            return self._accept(signal, self._read(arrived_at, messages, context))
        except grpc.RpcError:
            log.warning("%s: %s", signal.name, _ENDED_EARLY)
            return b""  # nobody is left to read it
        except Exception as error:
            refusal = self._intake.refuse(signal, error, as_otlp=True)
        _abort(context, refusal)

    def _discard_metrics(self, arrived_at: float, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        try:
            self._read(arrived_at, messages, context)
            self._intake.tally.discarded_metrics()
        except grpc.RpcError:
            pass  # nobody is left to answer
        except (SpanreplayError, OtlpError) as error:
            _abort(context, otlp_refusal_for(error))
        return b""

    def _read(self, arrived_at: float, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        self._access.admit(bearer(str(dict(context.invocation_metadata()).get("authorization", ""))), "ingest")
        return self._reader.read(messages, context, arrived_at)

    def _accept(self, signal: Signal, message: bytes) -> bytes:
        with self._intake.room() as hold:
            hold(len(message))
            body = decompress(message, encoding_of(message), hold)
            return self._intake.accept(signal, body, decode_protobuf).SerializeToString()


def _abort(context: grpc.ServicerContext, refusal: Refusal) -> NoReturn:
    trailers = [("grpc-status-details-bin", refusal.status.SerializeToString())]
    if retry_info := refusal.retry_info:
        trailers.append(("google.rpc.retryinfo-bin", retry_info.SerializeToString()))  # the only one Python reads
    context.set_trailing_metadata(tuple(trailers))
    context.abort(_CODES[refusal.grpc], refusal.message)


class _MessageReader:
    """Limits concurrent reads by recent message size, and cancels calls that are too slow.

    A gRPC message is whole in memory before its size is known, and a read has no time limit of its own.
    """

    def __init__(self, limits: Limits) -> None:
        self._slow_seconds, self._room = limits.slow_seconds, limits.bytes_in_flight
        self._expected_bytes = limits.request_bytes
        self._changed = threading.Condition()
        self._started_at: dict[grpc.ServicerContext, float] = {}

    def read(self, messages: Iterator[bytes], context: grpc.ServicerContext, arrived_at: float) -> bytes:
        with self._changed:
            require_in_time(arrived_at)
            while len(self._started_at) - len(self._longer_than(BRISK_SECONDS)) >= self._reads_at_once():
                self._changed.wait(BRISK_SECONDS / 4)
                require_in_time(arrived_at)
            self._started_at[context] = time.monotonic()
        try:
            message = next(messages)
        except StopIteration:
            raise OtlpError("the call held no message, or one over the size limit") from None
        finally:
            with self._changed:
                del self._started_at[context]
                self._changed.notify()
        self._expected_bytes = max(len(message), self._expected_bytes * 3 // 4, 1)
        return message

    @contextmanager
    def watching(self) -> Iterator[None]:
        stopped = threading.Event()
        thread = threading.Thread(target=self._watch, args=(stopped,), name="spanreplay-grpc-watch", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _watch(self, stopped: threading.Event) -> None:
        while not stopped.wait(_CHECK_SECONDS):
            with self._changed:
                late = self._longer_than(self._slow_seconds)
            for context in late:
                log.warning("cancelled a gRPC call whose request did not arrive within %g s", self._slow_seconds)
                context.cancel()

    def _reads_at_once(self) -> int:
        return min(1 + self._room // self._expected_bytes, MOST_READS)

    def _longer_than(self, seconds: float) -> list[grpc.ServicerContext]:
        before = time.monotonic() - seconds
        return [context for context, started_at in self._started_at.items() if started_at < before]
