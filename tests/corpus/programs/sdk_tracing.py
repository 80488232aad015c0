"""Runs a plain loop on a provider's SDK under one of the three families of instrumentation."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import support
from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def main(run: Callable[[str], Any], instrumentor: str, capture: str, *packages: str) -> None:
    """`instrumentor` is `module:Class`, and `capture` the value that turns OpenTelemetry's content on."""
    scenario = sys.argv[-1]
    content = scenario != "no_content"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = capture if content else "NO_CONTENT"
    os.environ["TRACELOOP_TRACE_CONTENT"] = str(content).lower()
    os.environ["OPENINFERENCE_HIDE_INPUTS"] = os.environ["OPENINFERENCE_HIDE_OUTPUTS"] = str(not content).lower()
    spans, logs = TracerProvider(), LoggerProvider()
    spans.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    trace.set_tracer_provider(spans)
    _logs.set_logger_provider(logs)
    module, _, name = instrumentor.partition(":")
    getattr(import_module(module), name)().instrument(skip_dep_check=True)  # some lag behind their SDK
    output = failure = None
    try:
        with trace.get_tracer("support-bot").start_as_current_span("handle_request"):
            output = run(scenario)
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    spans.shutdown()
    logs.shutdown()
    support.report(output, failure, *packages, "opentelemetry-sdk")
