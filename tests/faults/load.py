"""Load from the SDK's own OTLP exporters, and the count of what they were told is stored against what is."""

import itertools
import random
import threading
from collections import Counter

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import SpanContext

from spanreplay.store import open_store
from spanreplay.store.admin.verify import verify
from tests.support.service import wait_until
from tests.support.stores import PLAIN, listed

KEPT, EXPIRING = "kept", "expiring"  # names of services
RESOURCES = {name: Resource({"service.name": name}) for name in (KEPT, EXPIRING)}
QUICK_SECONDS, PATIENT_SECONDS = 0.7, 20  # within the first, a stock exporter has no time for a pause of its own


def grpc_client(receiver, seconds):
    own_connection = (("grpc.use_local_subchannel_pool", 1),)
    return GrpcExporter(receiver.grpc_endpoint, timeout=seconds, channel_options=own_connection)


def http_client(receiver, seconds):
    return HttpExporter(f"{receiver.http_endpoint}/v1/traces", timeout=seconds)


class Load:
    """Four senders, two on each transport, until the block ends.

    A batch is sent until it is acknowledged, to each receiver in turn, and never again after that. So a span that is
    missing in the end was lost after its acknowledgement, and one that is there twice was doubled by a retry.
    """

    def __init__(self, *receivers, seed=0, span_bytes=300, services=(KEPT,)):
        self._receivers, self._span_bytes, self._services = receivers, span_bytes, services
        self._stopping, self._abandoned = threading.Event(), threading.Event()
        self._senders = [
            threading.Thread(target=self._send, args=(number, client, random.Random(f"{seed} {number}")))
            for number, client in enumerate((grpc_client, http_client) * 2)
        ]
        self.acknowledged = [[] for _ in self._senders]  # each sender's batches
        self.failures = [0 for _ in self._senders]
        self._finished = []

    def __enter__(self):
        for sender in self._senders:
            sender.start()
        return self

    def __exit__(self, fault, *_):
        self._stopping.set()
        try:
            wait_until(lambda: fault or len(self._finished) == len(self._senders))
        finally:
            self._abandoned.set()
            for sender in self._senders:
                sender.join()

    def wait_for_progress(self, batches=3):
        """Until every sender has had that many more acknowledged."""
        before = list(map(len, self.acknowledged))
        wait_until(lambda: all(len(now) >= then + batches for now, then in zip(self.acknowledged, before, strict=True)))

    def wait_for_failures(self):
        """Until every sender has been turned away once more."""
        before = list(self.failures)
        wait_until(lambda: all(now > then for now, then in zip(self.failures, before, strict=True)))

    def spans(self, service):
        batches = itertools.chain.from_iterable(self.acknowledged)
        return [span for batch in batches for span in batch if span.resource is RESOURCES[service]]

    def _send(self, number, client, chance):
        receivers = itertools.islice(itertools.cycle(self._receivers), number // 2, None)
        receiver = next(receivers)
        exporter = client(receiver, QUICK_SECONDS)
        while not self._stopping.wait(0.004):
            batch, attempts = self._batch(len(self.acknowledged[number]), chance), 0
            while exporter.export(batch) != SpanExportResult.SUCCESS:
                self.failures[number] += 1
                exporter.shutdown()
                if self._abandoned.wait(0.05):
                    return
                attempts += 1
                exporter = client(next(receivers), PATIENT_SECONDS if attempts % 20 == 0 else QUICK_SECONDS)
            self.acknowledged[number].append(batch)
        exporter.shutdown()
        self._finished.append(number)

    def _batch(self, position, chance):
        """Kept traces grow over many batches and from all senders. An expiring one comes whole."""
        spans = []
        for service in self._services:
            own_trace = chance.getrandbits(128)
            for _ in range(chance.randint(2, 8)):
                trace_id = 1 + position // 4 + chance.randrange(3) if service == KEPT else own_trace
                context = SpanContext(trace_id, chance.getrandbits(64), is_remote=False)
                content = {"content": chance.randbytes(self._span_bytes)}
                spans.append(ReadableSpan("step", context, None, RESOURCES[service], content, start_time=1, end_time=2))
        return spans


def facts_of(spans):
    return Counter((span.context.trace_id, span.context.span_id, span.attributes["content"]) for span in spans)


def stored_facts(location, service):
    with open_store(location) as store:
        return Counter(
            (trace_id, int(span.span_id, 16), span.attributes["content"])
            for trace_id in listed(store, PLAIN, service=service, limit=10**6)
            for span in store.load(f"{trace_id:032x}").spans
        )


def audit(location, spans):
    """The store is sound, and holds each of these spans once, as it was sent, and no other of their service."""
    acknowledged, stored = facts_of(spans), stored_facts(location, KEPT)
    lost, extra = (acknowledged - stored).total(), (stored - acknowledged).total()
    print(
        f"{acknowledged.total():,} spans acknowledged, {stored.total():,} stored: {lost} lost, {extra} doubled or stray"
    )
    assert acknowledged
    assert (lost, extra) == (0, 0)
    assert verify(location).problems == []


def partly_deleted(location, spans):
    """The expiring traces that are neither whole nor gone."""
    acknowledged, stored = facts_of(spans), stored_facts(location, EXPIRING)
    present = {trace_id for trace_id, _, _ in stored}
    return {trace_id for trace_id, _, _ in acknowledged - stored if trace_id in present}
