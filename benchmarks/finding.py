"""Searches and filters in a store of many short runs, through the API."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator, Sequence
from statistics import median
from urllib.parse import urlencode

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.ingest import Figures
from benchmarks.load import ExportBody, described
from benchmarks.sending import send
from benchmarks.servers import MeasuredServer, wait_for
from benchmarks.workload import Language
from spanreplay.otlp.values import encode_attributes

REPEATS = 5
_PAGE = 20
_RUNS_A_BATCH = 125
_START_NS = 1_700_000_000 * 10**9  # 2023-11-14 22:13:20 UTC; a run starts every second from then
_KINDS = 5  # of agent, tool, model and service. The oldest run alone has the kind `rare`, and it alone failed

# By name, a query and how many runs its first page must have.
QUERIES: dict[str, tuple[dict[str, str], int]] = {
    "no filter": ({}, _PAGE),
    "search, in every run": ({"search": "refund"}, _PAGE),
    "search, an order number": ({"search": "ORD-1000077"}, 1),
    "search, a common and a rare word": ({"search": "ORD-1000077 refund"}, 1),
    "search, no match": ({"search": "xylophone"}, 0),
    "search, common words never together": ({"search": "kind1 kind2"}, 0),
    **{
        f"{name}, {rarity}": ({name: prefix + kind}, count)
        for name, prefix in {"agent": "", "service": "", "tool": "", "recorded_model": "", "attribute": "plan="}.items()
        for rarity, kind, count in (("common", "kind1", _PAGE), ("rare", "rare", 1), ("no match", "xylophone", 0))
    },
    "status, common": ({"status": "ok"}, _PAGE),
    "status, rare": ({"status": "error"}, 1),
    "until, rare": ({"until": "2023-11-14T22:13:20.5Z"}, 1),
    "since, no match": ({"since": "2100-01-01"}, 0),
    "reruns, no match": ({"reruns": "true"}, 0),
    "common filters never together": ({"agent": "kind1", "tool": "kind2"}, 0),
}


def measure_finding(server: MeasuredServer, sizes: Sequence[int]) -> Iterator[tuple[str, Figures]]:
    """Grow the store to each number of traces, and time every query there."""
    language, stored = Language(random.Random(0)), 0
    for size in sorted(sizes):
        send(server.target("grpc"), _batches(language, range(stored, size)))
        wait_for(server.is_indexed, every=0.5, most=10**5)
        stored = size
        times, cpu_times = {}, []
        for name, (query, count) in QUERIES.items():
            cpu, _ = server.cpu_seconds()
            times[f"{name} ms"] = _median_ms(server, query, count)
            cpu_times.append((server.cpu_seconds()[0] - cpu) / REPEATS * 1000)
        overall = {"slowest ms": max(times.values()), "median ms": median(times.values())}
        yield f"{size:,} traces", overall | {"most server CPU ms": max(cpu_times)} | times


def _median_ms(server: MeasuredServer, query: dict[str, str], count: int) -> float:
    replies = list(server.get([f"/api/v1/traces?{urlencode(query | {'limit': str(_PAGE)})}"] * REPEATS))
    if (found := len(json.loads(replies[0][0])["traces"])) != count:
        raise RuntimeError(f"{query} found {found} runs, and not {count}")
    return median(milliseconds for _, milliseconds in replies)


def _batches(language: Language, numbers: range) -> Iterator[ExportBody]:
    for start in range(0, len(numbers), _RUNS_A_BATCH):
        by_kind: dict[str, list[Span]] = {}
        for number in numbers[start : start + _RUNS_A_BATCH]:
            kind = f"kind{number % _KINDS}" if number else "rare"
            by_kind.setdefault(kind, []).extend(_run(language, number, kind))
        groups = [
            {"resource": {"attributes": encode_attributes({"service.name": kind})}, "scope_spans": [{"spans": spans}]}
            for kind, spans in by_kind.items()
        ]
        yield described(ExportTraceServiceRequest(resource_spans=groups))


def _run(language: Language, number: int, kind: str) -> list[Span]:
    """A model calls one tool and answers. The texts are this run's own."""
    rng, order = random.Random(number), f"ORD-{1_000_000 + number}"
    question, result, answer = (language.prose(rng, size) for size in (80, 200, 150))
    asked = {"role": "user", "parts": [{"type": "text", "content": f"I want a refund of {order}, {kind}. {question}"}]}
    called = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "1", "name": kind, "arguments": {"id": order}}],
    }
    returned = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "response": result}]}
    answered = {"role": "assistant", "parts": [{"type": "text", "content": answer}]}

    def chat(given: list[object], reply: object) -> dict[str, str]:
        texts = {"gen_ai.input.messages": json.dumps(given), "gen_ai.output.messages": json.dumps([reply])}
        return texts | {"gen_ai.provider.name": "openai", "gen_ai.request.model": kind}

    steps = (
        ("invoke_agent", {"gen_ai.agent.name": kind, "plan": kind, "user.id": f"user-{number}"}),
        ("chat", chat([asked], called)),
        ("execute_tool", {"gen_ai.tool.name": kind, "gen_ai.tool.call.id": "1", "gen_ai.tool.call.result": result}),
        ("chat", chat([asked, called, returned], answered)),
    )
    trace_id, root_id, start_ns = rng.randbytes(16), rng.randbytes(8), _START_NS + number * 10**9
    return [
        Span(
            trace_id=trace_id,
            span_id=rng.randbytes(8) if place else root_id,
            parent_span_id=root_id if place else b"",
            name=f"{operation} {kind}",
            start_time_unix_nano=start_ns + place * 10**8,
            end_time_unix_nano=start_ns + (place + 1 if place else len(steps)) * 10**8,
            attributes=encode_attributes(attributes | {"gen_ai.operation.name": operation}),
            status=Status(code=Status.STATUS_CODE_UNSET if number or place else Status.STATUS_CODE_ERROR),
        )
        for place, (operation, attributes) in enumerate(steps)
    ]
