"""From what each span says to the steps of a run. Nothing here knows a convention's keys."""

from __future__ import annotations

from collections.abc import Sequence

from spanreplay.otlp.trace import Span
from spanreplay.recording.assembly import (
    histories,
    nesting,
    omissions,
    outcomes,
    placement,
    recovery,
    requests,
    revisions,
    span_tree,
    tool_spans,
)
from spanreplay.recording.assembly.boundaries import find_runs
from spanreplay.recording.assembly.building import build_steps
from spanreplay.recording.assembly.folding import fold_model_spans, fold_tool_spans
from spanreplay.recording.assembly.gap_kinds import gaps_of
from spanreplay.recording.gaps import Gap
from spanreplay.recording.observation import Observation
from spanreplay.recording.steps import Step


def assemble(observed: Sequence[tuple[Span, Observation]]) -> tuple[tuple[Step, ...], tuple[Gap, ...]]:
    """The numbered steps and the gaps of spans that are given in the order they started."""
    nodes = span_tree.build(observed)
    tools = fold_tool_spans(nodes)
    recovery.from_preparations(nodes)
    calls = fold_model_spans(nodes)

    revisions.recover(calls, nodes)
    recovery.from_wrappers(calls)
    runs = find_runs(calls)
    recovery.from_transcripts(runs)
    recovery.from_later_requests(runs)

    calls = sorted((call for run in runs for call in run.calls), key=lambda call: call.order)
    unasked = tool_spans.pair(calls, tools)
    histories.settle(calls)

    runs = placement.place(runs, unasked, nodes)
    outermost = nesting.nest(runs, nodes)
    for run in runs:
        requests.complete(run)
        omissions.note(run)
        outcomes.conclude(run)
    nesting.set_aside(outermost)

    steps, gaps = build_steps(outermost)
    return steps, gaps_of(gaps, bool(steps))
