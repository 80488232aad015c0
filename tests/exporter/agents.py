"""What the exporter's tests trace, and the receiver that they send to."""

import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack, contextmanager

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, TraceState, set_span_in_context

from spanreplay.exporter.config import endpoint_at
from spanreplay.exporter.transport import transport_to
from spanreplay.otlp.signals import TRACES
from spanreplay.service import Limits, Network, Service
from tests.receiver.samples import TRACE

REMOTE = SpanContext(int(TRACE, 16), 7, True, TraceFlags(1), TraceState([("vendor", "1")]))
IN_TRACE = set_span_in_context(NonRecordingSpan(REMOTE))
_TRACER = TracerProvider(shutdown_on_exit=False).get_tracer("test")

_PRELUDE = f"""
import os, sys
from opentelemetry import context, propagate, trace
from spanreplay.exporter import setup_tracing

context.attach(propagate.extract({{"traceparent": "00-{TRACE}-0000000000000007-01"}}))
tracer = trace.get_tracer("test")
"""


def ended(name, **options):
    span = _TRACER.start_span(name, IN_TRACE, **options)
    span.end()
    return span


def run_agent(source, *args, status=0):
    """Run a program that has `setup_tracing`, and a `tracer` whose spans are in TRACE."""
    program = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", _PRELUDE + textwrap.dedent(source), *args]
    done = subprocess.run(program, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def answer_of(url, protocol=None, token=None):
    transport = transport_to(endpoint_at(TRACES, url, token, protocol))
    answer = transport.send(b"")
    transport.close()
    return answer


@contextmanager
def reserved_port():
    """Refuses connections until a service listens on it, and is given to nobody else meanwhile."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        if sys.platform != "linux":  # elsewhere the service could not have it either
            held.close()
        yield port


class Receiver:
    """A real service that keeps its ports while it is down."""

    def __init__(self, store, grpc_port, http_port):
        self.store, self._ports = store, {"grpc_port": grpc_port, "http_port": http_port}
        self._running = ExitStack()

    def url(self, protocol="http/protobuf", scheme="http"):
        return f"{scheme}://127.0.0.1:{self._ports['grpc_port' if protocol == 'grpc' else 'http_port']}"

    def start(self, limits=None, **network):
        self._running.enter_context(Service(self.store, Network(**self._ports, **network), limits or Limits()))

    def stop(self):
        self._running.close()
