"""Any amount of the seeded workload, made quickly enough that the sender does not compete with the server."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import workload

BULK, LIVE = 512, 32  # the most spans in a batch


@dataclass(frozen=True)
class ExportBody:
    body: bytes
    spans: int
    trace_ids: frozenset[bytes]


@dataclass(frozen=True)
class _Template:
    batch: ExportBody
    id_offsets: list[int]


@cache
def _round(shape: str, batch_size: int, personal: bool) -> list[_Template]:
    templates = []
    for body in workload.batches(shape, Load.TRACES_A_ROUND, max_spans=batch_size, personal=personal):
        groups = ExportTraceServiceRequest.FromString(body).resource_spans
        spans = [span for group in groups for scoped in group.scope_spans for span in scoped.spans]
        offsets, at = [], 0
        for span in spans:
            at = body.index(span.trace_id + b"\x12\x08" + span.span_id, at)
            offsets.append(at)
        templates.append(_Template(ExportBody(body, len(spans), frozenset(span.trace_id for span in spans)), offsets))
    return templates


class Load:
    """Rounds of the same runs, each under new trace ids. No store here shares content between traces."""

    TRACES_A_ROUND = 500

    def __init__(self, shape: str = "genai", batch_size: int = BULK, *, personal: bool = False) -> None:
        self._templates = _round(shape, batch_size, personal)
        self._random = random.Random(f"{shape}/{batch_size}")

    def rounds(self, count: int) -> Iterator[ExportBody]:
        for _ in range(count):
            mask = self._random.getrandbits(128)
            yield from (_renamed(template, mask) for template in self._templates)

    def spans(self, at_least: int) -> Iterator[ExportBody]:
        return self.rounds(-(-at_least // sum(template.batch.spans for template in self._templates)))


def one_run() -> ExportBody:
    [body] = workload.batches("genai", 1, seed=1)
    return described(ExportTraceServiceRequest.FromString(body))


def described(request: ExportTraceServiceRequest) -> ExportBody:
    spans = [span for group in request.resource_spans for scoped in group.scope_spans for span in scoped.spans]
    return ExportBody(request.SerializeToString(), len(spans), frozenset(span.trace_id for span in spans))


def _renamed(template: _Template, mask: int) -> ExportBody:
    batch, body = template.batch, bytearray(template.batch.body)
    new_ids = {old: (int.from_bytes(old) ^ mask).to_bytes(16) for old in batch.trace_ids}
    for at in template.id_offsets:
        body[at : at + 16] = new_ids[batch.body[at : at + 16]]
    return ExportBody(bytes(body), batch.spans, frozenset(new_ids.values()))
