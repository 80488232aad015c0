"""The one way into a store: a batch passes a short list of steps, and what is left of it is committed.

The receiver, the API, `import`, the direct exporter and a rerun's write-back all call `ingest`, so a step in `STEPS`
holds for everything that is stored.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TypeAlias

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanreplay.errors import UsageError
from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.store import Store
from spanreplay.store.interface import Written
from spanreplay.store.sql.store import SqlStore

# A step changes the batch in place, noting on it what it leaves out, or raises so that nothing is stored.
IngestStep: TypeAlias = Callable[[Store, Batch], None]

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)


def ingest(store: Store, batch: Batch, *more_steps: IngestStep, whole: bool = False) -> Written:
    """Run the common steps and then the caller's own, and return only after the commit.

    A `whole` batch is stored entirely or not at all, and the store judges its ids, as in `Store.write`.
    """
    steps = (*STEPS, *more_steps, _require_whole) if whole else (*STEPS, reject_invalid_spans, *more_steps)
    for step in steps:
        step(store, batch)
    if not any(batch.signal.record_lists(batch.request)):
        return Written(trace_ids=(), stored=0, duplicates=0)
    return store.write(batch.request)


def _require_whole(_: Store, batch: Batch) -> None:
    if batch.rejected:
        raise UsageError(f"nothing was stored, since the service {batch.rejection}")


def mask(store: Store, batch: Batch) -> None:
    """Apply the masking rules first, so that no later step quotes a raw value. A remote store masks for itself."""
    if isinstance(store, SqlStore) and (masker := store.masker()):
        masker.mask_batch(batch)


def reject_invalid_spans(_: Store, batch: Batch) -> None:
    if batch.signal is not TRACES:
        return
    for spans in TRACES.record_lists(batch.request):
        faults = {index: fault for index, span in enumerate(spans) if (fault := _fault(span))}
        for index, fault in faults.items():
            batch.reject(f"{json.dumps(spans[index].name[:60], ensure_ascii=False)}: {fault}")
        for index in reversed(faults):
            del spans[index]


def _fault(span: Span) -> str | None:
    trace_id, span_id = span.trace_id, span.span_id
    if len(trace_id) != 16:
        return f"its trace id has {len(trace_id)} bytes, not 16"
    if len(span_id) != 8:
        return f"its span id has {len(span_id)} bytes, not 8"
    if trace_id == _NO_TRACE or span_id == _NO_SPAN:
        return f"its {'trace' if trace_id == _NO_TRACE else 'span'} id is all zeros"
    if len(span.parent_span_id) not in (0, 8):
        return f"its parent span id has {len(span.parent_span_id)} bytes, not 8"
    return None


STEPS: tuple[IngestStep, ...] = (mask,)
