"""Reading our own traces exactly, with no inference."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from spanreplay.otlp import Span, Trace
from spanreplay.otlp.lineage import EXPERIMENT_KEY, LINK_KEY, RERUN_OF
from spanreplay.recording.attachments import Retrieval
from spanreplay.recording.gaps import Gap
from spanreplay.recording.native import attributes as keys
from spanreplay.recording.native.attributes import History
from spanreplay.recording.recording import Lineage, Recording
from spanreplay.recording.steps import AgentStep
from spanreplay.recording.transitions import with_transitions
from spanreplay.recording.tree import Node, numbered, walk

_OTHER_CONVENTIONS = ("gen_ai.", "llm.", "openinference.", "ai.", "traceloop.", "langfuse.", "mlflow.")


def read_lineage(trace: Trace) -> Lineage | None:
    """What the trace's marked link says, if it is a rerun."""
    for link in (link for span in trace.spans for link in span.links):
        if link.attributes.get(LINK_KEY) == RERUN_OF and link.trace_id != trace.trace_id:
            ids = {
                "parent_trace_id": link.trace_id,
                "parent_span_id": link.span_id if link.span_id.strip("0") else None,
            }
            facts = {key.removeprefix(keys.LINEAGE_PREFIX): value for key, value in link.attributes.items()}
            experiment = link.attributes.get(EXPERIMENT_KEY)
            return _lineage(facts | ids | {"experiment": experiment if isinstance(experiment, str) else None})
    return None


def _lineage(facts: dict[str, Any]) -> Lineage | None:
    """Read a rerun's link. The parent is kept even if its changes or notices are unreadable."""
    texts = {name: facts.pop(name) for name in keys.LINEAGE_JSON if name in facts}
    try:
        lineage = msgspec.convert(facts, Lineage)
    except msgspec.ValidationError:
        return None
    for name, text in texts.items():
        with suppress(ValueError, RecursionError, msgspec.ValidationError):
            read = msgspec.convert(facts | {name: json.loads(str(text))}, Lineage, str_keys=True)
            lineage = replace(lineage, **{name: getattr(read, name)})
    return lineage


Listed = TypeVar("Listed")


def read_native(trace: Trace) -> Recording | None:
    """The recording, if spanreplay wrote every step and none is lost. Otherwise it must be assembled like any other."""
    ours = [span for span in trace.spans if keys.FORMAT_KEY in span.attributes]
    if not ours or any(map(_speaks_another_convention, trace.spans)):
        return None
    roots = _tree(ours, {span.span_id: span.parent_id for span in trace.spans})
    gaps = _listed(ours, keys.GAPS_KEY, tuple[Gap, ...])
    retrievals = _listed(ours, keys.RETRIEVALS_KEY, tuple[Retrieval, ...])
    if not roots or gaps is None or retrievals is None:
        return None
    service = ours[0].resource.get("service.name")
    return Recording(
        trace_id=trace.trace_id,
        service=service if isinstance(service, str) else None,
        steps=with_transitions(numbered(roots)),
        gaps=gaps,
        retrievals=tuple(replace(retrieval, step=0) for retrieval in retrievals),
        lineage=read_lineage(trace),
    )


def _speaks_another_convention(span: Span) -> bool:
    return keys.FORMAT_KEY not in span.attributes and any(key.startswith(_OTHER_CONVENTIONS) for key in span.attributes)


def _listed(spans: list[Span], key: str, kind: type[Listed]) -> Listed | None:
    """Read a list that the root holds as JSON, or return None if it is damaged."""
    text = next((span.attributes[key] for span in spans if key in span.attributes), "[]")
    try:
        return msgspec.convert(json.loads(str(text)), kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


def _tree(spans: list[Span], parents: dict[str, str | None]) -> list[Node] | None:
    nodes: dict[str, Node] = {}
    histories: defaultdict[str | None, History] = defaultdict(History)
    for span in sorted(spans, key=_position):
        if keys.STEP_KEY in span.attributes:
            if (step := keys.read_step(span, histories[span.parent_id])) is None:
                return None
            nodes[span.span_id] = Node(step)
    roots: list[Node] = []
    for span in sorted((span for span in spans if span.span_id in nodes), key=_position):
        parent, node = _nearest(span.parent_id, nodes, parents), nodes[span.span_id]
        (parent.children if parent else roots).append(node)
        node.handoff_from = nodes.get(str(span.attributes.get(keys.HANDOFF_KEY)))
    placed = list(walk(roots))
    beneath_agents = all(
        isinstance((parent or node).step, AgentStep) or isinstance(node.step, AgentStep) for node, parent in placed
    )
    counted = all(
        span.attributes.get(keys.CHILDREN_KEY, count) == count
        for span in spans
        for count in [len(nodes[span.span_id].children if span.span_id in nodes else roots)]
    )
    return roots if len(placed) == len(nodes) and beneath_agents and counted else None


def _position(span: Span) -> int:
    position = span.attributes.get(keys.POSITION_KEY)
    return position if isinstance(position, int) else 0


def _nearest(span_id: str | None, nodes: dict[str, Node], parents: dict[str, str | None]) -> Node | None:
    """The step at or above a span. The application's own spans may lie in between."""
    passed: set[str] = set()
    while span_id is not None and span_id not in nodes and span_id not in passed:
        passed.add(span_id)
        span_id = parents.get(span_id)
    return nodes.get(span_id or "")
