"""Writing stored traces to one file that imports again exactly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from spanreplay.otlp import Trace
from spanreplay.otlp.json_codec import encode_json
from spanreplay.receiver.files.binary import length_prefixed
from spanreplay.store import Store


def select_traces(store: Store, references: Sequence[str], *, with_reruns: bool = False) -> list[Trace]:
    trace_ids = list(dict.fromkeys(map(store.resolve, references)))
    if with_reruns:
        for trace_id in trace_ids:  # grows on the way, to reach reruns of reruns
            trace_ids += [child for child in store.children(trace_id) if child not in trace_ids]
    return [store.load(trace_id) for trace_id in trace_ids]


def encode_traces(traces: Sequence[Trace], form: Literal["json", "proto"]) -> bytes:
    merged = Trace("")
    for trace in traces:
        merged.span_data.MergeFrom(trace.span_data)
        merged.log_data.MergeFrom(trace.log_data)
    if form == "json":
        return encode_json(merged.span_data, merged.log_data) + b"\n"
    spans, logs = merged.span_data.SerializeToString(), merged.log_data.SerializeToString()
    # No one message holds both, so they go as the Collector writes several messages to one file.
    return length_prefixed(spans) + length_prefixed(logs) if spans and logs else spans or logs
