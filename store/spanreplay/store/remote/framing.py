"""A trace in an API reply: a request of spans and one of log records, each behind its length as four bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreplay.otlp import wire
from spanreplay.otlp.signals import OtlpError
from spanreplay.otlp.trace import RequestType, Trace, TracePart

_ORDER: tuple[RequestType, ...] = (ExportTraceServiceRequest, ExportLogsServiceRequest)
_LONGEST_HEAD = 11  # a field's tag and length


def framed(trace: Trace) -> list[bytes]:
    """Return the reply's body in pieces."""
    body: list[bytes] = []
    for kind in _ORDER:
        pieces = trace.serialized(kind)
        body += (sum(map(len, pieces)).to_bytes(4), *pieces)
    return body


def parts(body: Iterable[bytes]) -> Iterator[TracePart]:
    """Read a reply one resource's records at a time, since a request is nothing but a run of those."""
    arriving, held = iter(body), bytearray()

    def hold(size: int) -> None:
        while len(held) < size:
            if (more := next(arriving, None)) is None:
                raise OtlpError("it is cut short")
            held.extend(more)

    def take(size: int) -> bytes:
        hold(size)
        taken = bytes(memoryview(held)[:size])
        del held[:size]
        return taken

    for kind in _ORDER:
        left = int.from_bytes(take(4))
        while left:
            hold(min(left, _LONGEST_HEAD))
            length, length_bytes = wire.read_varint(held[1:_LONGEST_HEAD])
            if (size := 1 + length_bytes + length) > left:
                raise OtlpError("it is damaged")
            yield kind, take(size)
            left -= size
