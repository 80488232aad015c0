"""Operations on traces. The readers are imported on first use, so that they do not delay the service's start."""

from __future__ import annotations

from typing import Any

from starlette.responses import Response

from spanreplay.otlp.json_codec import encode_json
from spanreplay.otlp.signals import LOGS, TRACES
from spanreplay.receiver.routes import JSON, PROTOBUF
from spanreplay.service.api.operation import Operation, PiecesResponse, Upload
from spanreplay.store import Pin, Store, TraceSummary
from spanreplay.store.remote import contract
from spanreplay.store.remote.contract import Links, PinRequest, PinState, SpansQuery


def get_trace(store: Store, id: str) -> TraceSummary:
    """Summarise a trace without reading it. `digest` is null until the trace has been listed or gone quiet."""
    return store.summary(id)


def get_spans(store: Store, id: str, query: SpansQuery) -> Response:
    """Fetch a trace's spans and log records exactly as they were sent."""
    trace = store.load(id)
    headers = {contract.TRACE_ID_HEADER: trace.trace_id}
    if query.format == "json":
        return Response(encode_json(trace.span_data, trace.log_data), 200, headers, JSON)
    return PiecesResponse(contract.encode_trace(trace), headers, PROTOBUF)


def get_run(store: Store, id: str) -> dict[str, Any]:
    """Read a trace as an agent's run, with its steps and gaps, as `spanreplay show --json` does."""
    from spanreplay.catalog.reports import stored_run_json
    from spanreplay.recording.read import read_trace

    return stored_run_json(store, read_trace(store.load(id)))


def get_links(store: Store, id: str) -> Links:
    """Name a trace's original and its reruns. A link is made by storing a rerun, whose root span carries it."""
    summary = store.summary(id)
    return Links(summary.trace_id, summary.parent_trace_id, store.children(summary.trace_id))


def get_pin(store: Store, id: str) -> PinState:
    """Show a trace's pin, if one is in force."""
    return PinState(store.pin_of(id))


def pin(store: Store, id: str, body: PinRequest) -> Pin:
    """Keep a trace from every sweep. This replaces any earlier pin."""
    return store.pin(id, body.reason, body.until)


def unpin(store: Store, id: str) -> PinState:
    """Remove a trace's pin. The reply holds the pin that it had."""
    return PinState(store.unpin(id))


OPERATIONS = (
    Operation("GET", "/traces/{id}", "read", get_trace),
    Operation("GET", "/traces/{id}/spans", "read", get_spans),
    Operation("GET", "/traces/{id}/run", "read", get_run),
    Operation("GET", "/traces/{id}/links", "read", get_links),
    Operation("GET", "/traces/{id}/pin", "read", get_pin),
    Operation("PUT", "/traces/{id}/pin", "write", pin),
    Operation("DELETE", "/traces/{id}/pin", "write", unpin),
)
UPLOADS = (Upload("/spans", TRACES), Upload("/logs", LOGS))
