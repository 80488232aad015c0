"""One run of many turns in the GenAI conventions, each model call of which repeats the conversation."""

from __future__ import annotations

import json
import random
import secrets
import string
from collections.abc import Callable, Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanreplay.otlp.values import encode_attributes

_START_NS = 10**18
_SETTINGS = {
    "provider.name": "openai",
    "request.model": "gpt-4o",
    "response.model": "gpt-4o-2024-08-06",
    "tool.definitions": [
        {"name": "read_page", "parameters": {"type": "object", "properties": {"page": {"type": "integer"}}}}
    ],
}


def spans_of_run(turns: int, result: Callable[[int], str]) -> Iterator[Span]:
    """Yield the spans in the order they end. `result` gives what the tool returns for each page."""
    trace_id, root_id = secrets.token_bytes(16), secrets.token_bytes(8)

    def span(operation: str, place: int, facts: dict[str, object]) -> Span:
        texts = {f"gen_ai.{key}": fact if isinstance(fact, str) else json.dumps(fact) for key, fact in facts.items()}
        return Span(
            trace_id=trace_id,
            span_id=secrets.token_bytes(8) if place else root_id,
            parent_span_id=root_id if place else b"",
            name=operation,
            start_time_unix_nano=_START_NS + 10**6 * place,
            end_time_unix_nano=_START_NS + 10**6 * place + (10**5 if place else 10**12),
            attributes=encode_attributes(texts | {"gen_ai.operation.name": operation}),
        )

    history: list[object] = [{"role": "user", "parts": [{"type": "text", "content": f"Read book {trace_id.hex()}."}]}]
    for page in range(1, turns + 1):
        call = {"type": "tool_call", "id": f"call_{page}", "name": "read_page", "arguments": {"page": page}}
        reply = {"role": "assistant", "parts": [call if page < turns else {"type": "text", "content": "Done."}]}
        yield span("chat", 2 * page, _SETTINGS | {"input.messages": history, "output.messages": [reply]})
        if page < turns:
            text = result(page)
            facts = {"tool.name": "read_page", "tool.call.id": call["id"], "tool.call.result": text}
            yield span("execute_tool", 2 * page + 1, facts)
            answer = {"type": "tool_call_response", "id": call["id"], "response": text}
            history += (reply, {"role": "tool", "parts": [answer]})
    yield span("invoke_agent", 0, {"agent.name": "reader"})


def requests_of_run(turns: int, *, result_bytes: int, request_bytes: int) -> Iterator[ExportTraceServiceRequest]:
    """Yield a run whose tool returns seeded words, in requests of about `request_bytes`."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]

    def result(_: int) -> str:
        lines = (" ".join(rng.choices(words, k=10)) for _ in range(result_bytes // 50))
        return "\n".join(lines)[:result_bytes]

    spans, size = [], 0
    for span in spans_of_run(turns, result):
        spans.append(span)
        size += span.ByteSize()
        if size >= request_bytes or not span.parent_span_id:
            yield request_of(spans)
            spans, size = [], 0


def request_of(spans: list[Span]) -> ExportTraceServiceRequest:
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}])
