"""Tracing into spanreplay, in one call."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import cast

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from spanreplay.exporter import sdk_logs
from spanreplay.exporter.config import OtlpProtocol, endpoint_at, named_location, setting
from spanreplay.exporter.exporters import (
    DirectLogProcessor,
    DirectSpanProcessor,
    SpanreplayLogExporter,
    SpanreplaySpanExporter,
)
from spanreplay.exporter.limits import lift_on
from spanreplay.otlp.signals import TRACES

_lock = threading.RLock()
_set_up: dict[str, tuple[TracerProvider, DirectSpanProcessor]] = {}  # by destination


def setup_tracing(
    store: str | Path | None = None,
    *,
    service_name: str | None = None,
    token: str | None = None,
    protocol: OtlpProtocol | None = None,
) -> TracerProvider:
    """Keep this process's spans, and the log records within them, in a service or a store. Call it at the start.

    `store`, `token` and `protocol` are those of `SpanreplaySpanExporter`. It joins the global tracer and logger
    providers, or installs them if there are none yet; `service_name` names the service only then. Each span is on disk
    when it has ended, so none is lost to a crash, a kill or a forked worker's exit. A second call for the same
    destination changes nothing.
    """
    if setting("OTEL_SDK_DISABLED").lower() == "true":
        return TracerProvider(shutdown_on_exit=False)  # it reads the variable too, and records nothing
    endpoint = endpoint_at(TRACES, store, token, protocol)
    destination = endpoint.identity if endpoint else named_location(store)
    with _lock:
        if destination in _set_up and not _set_up[destination][1].is_shut_down:
            return _set_up[destination][0]
        span_exporter = SpanreplaySpanExporter(store, token=token, protocol=protocol)
        log_exporter = SpanreplayLogExporter(store, token=token, protocol=protocol)
        tracers = _tracer_provider(service_name)
        loggers = _logger_provider(getattr(tracers, "resource", None))
        lift_on(tracers, loggers)
        tracers.add_span_processor(processor := DirectSpanProcessor(span_exporter, log_exporter))
        loggers.add_log_record_processor(DirectLogProcessor(log_exporter))
        _set_up[destination] = tracers, processor
    return tracers


def _tracer_provider(service_name: str | None) -> TracerProvider:
    # Some vendors install a wrapper around the SDK's provider, so ask what it can do rather than what it is.
    if hasattr(present := trace.get_tracer_provider(), "add_span_processor"):
        return cast(TracerProvider, present)
    # The SDK's default would record nothing of a run whose caller was not sampled.
    sampler = None if setting("OTEL_TRACES_SAMPLER") else ALWAYS_ON
    tracers = TracerProvider(sampler, Resource.create({SERVICE_NAME: service_name} if service_name else None))
    trace.set_tracer_provider(tracers)
    return tracers


def _logger_provider(resource: Resource | None) -> sdk_logs.LoggerProvider:
    if hasattr(present := sdk_logs.get_logger_provider(), "add_log_record_processor"):
        return cast(sdk_logs.LoggerProvider, present)
    loggers = sdk_logs.LoggerProvider(resource)
    sdk_logs.set_logger_provider(loggers)
    return loggers
