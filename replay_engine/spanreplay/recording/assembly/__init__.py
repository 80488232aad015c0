"""Assemble the spans' observations into the steps of a run. Nothing here knows a convention's keys."""

from __future__ import annotations

from collections.abc import Sequence

from spanreplay.otlp.trace import Span
from spanreplay.recording.assembly import (
    histories,
    nesting,
    outcomes,
    pauses,
    placement,
    recovery,
    requests,
    routes,
    span_tree,
    tool_spans,
)
from spanreplay.recording.assembly.audit import evidence, messages, omissions, settings, tool_loops
from spanreplay.recording.assembly.boundaries import find_runs
from spanreplay.recording.assembly.building import build_steps, names_its_agent
from spanreplay.recording.assembly.folding import count_calls, fold_model_spans, fold_tool_spans
from spanreplay.recording.assembly.gap_kinds import gaps_of
from spanreplay.recording.identity import run_attributes
from spanreplay.recording.observation import Observation
from spanreplay.recording.recording import Recording


def assemble(trace_id: str, observed: Sequence[tuple[Span, Observation]]) -> Recording:
    """The recording of spans that are given in the order they started."""
    nodes = span_tree.build(observed)
    tools = fold_tool_spans(nodes)
    recovery.from_preparations(nodes)
    calls = tool_loops.split(fold_model_spans(nodes), tools)
    count_calls(calls, nodes)

    routes.recover_revisions(calls, nodes)
    recovery.from_wrappers(calls)
    messages.cut_later_turns(calls)
    runs = find_runs(calls)
    evidence.check_listed_replies(runs)
    for run in runs:
        messages.fill_from_neighbours(run)
        settings.fill_from_neighbours(run)
        evidence.check_answer(run)
    recovery.from_transcripts(runs)
    recovery.from_later_requests(runs)

    calls = sorted((call for run in runs for call in run.calls), key=lambda call: call.order)
    unasked = tool_spans.pair(calls, tools)
    evidence.check_arguments(calls)
    histories.settle(calls)
    for run in runs:
        evidence.check_results(run)
        messages.check_history(run)
    messages.check_lost_calls(runs, unasked)
    evidence.check_other_spans(runs, nodes)

    runs = placement.place(runs, unasked, nodes)
    outermost = nesting.nest(runs, nodes)
    pauses.mark_paused(runs, nodes)
    for run in runs:
        pauses.mark_resumed(run)
        requests.complete(run)
        omissions.note(run)
        evidence.check_totals(run)
        outcomes.conclude(run)
    nesting.set_aside(outermost)

    steps, gaps = build_steps(outermost)
    retrievals, evaluations = placement.attach(nodes, steps)
    outer = [node.span for node in nodes if _speaks_for_a_run(node)]
    return Recording(
        trace_id=trace_id,
        steps=steps,
        gaps=gaps_of(gaps, bool(steps), nodes),
        attributes=run_attributes(outer, [node.span for node in nodes]),
        retrievals=retrievals,
        evaluations=evaluations,
        span_error=outcomes.span_error(nodes, steps),
        agent_known=all(names_its_agent(run) for run in outermost if not run.aside),
    )


def _speaks_for_a_run(node: span_tree.SpanNode) -> bool:
    """Whether the span is a root, an agent's span, or one around all model calls of its tree, such as a graph's."""
    if node.seen.kind == "agent" or node.span.parent_id is None:
        return True
    if node.seen.kind in ("model", "tool") or node.tool:
        return False
    return node.top is None or node.model_calls == node.top.model_calls > 0
