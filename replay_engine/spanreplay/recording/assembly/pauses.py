"""Runs that stop to wait for approval, and runs that begin in the middle of a turn."""

from __future__ import annotations

from collections.abc import Sequence

from spanreplay.messages import Message
from spanreplay.recording.assembly.drafts import PendingGap, RunDraft
from spanreplay.recording.assembly.pairing import pair_calls
from spanreplay.recording.assembly.span_tree import SpanNode


def mark_paused(runs: Sequence[RunDraft], nodes: Sequence[SpanNode]) -> None:
    """A run is paused if a span beside or around its last model call signals a pause, and no other run follows."""
    signalled_until: dict[SpanNode | None, int] = {}  # by the tool span that the signal lies in
    for node in nodes:
        if node.seen.pauses:
            signalled_until[node.tool] = max(signalled_until.get(node.tool, 0), node.span.end_ns)
    latest = {run.node.tool: run for run in sorted(runs, key=lambda run: run.end_ns) if run.calls}
    for run in runs:
        if not run.calls or run.handoff_to or run.calls[-1].failed:
            continue
        waiting = [use for use in run.calls[-1].uses if use.asked and use.result is None]
        is_latest = latest[run.node.tool] is run
        signalled = is_latest and signalled_until.get(run.node.tool, -1) >= run.end_ns
        in_a_tool = any(use.node and use.node.seen.pauses for use in waiting)
        if signalled or in_a_tool or (waiting and _returned_a_pause(run)):
            run.outcome = "paused"
            for use in waiting:
                use.waiting = use.node is None or bool(use.node.seen.pauses)


def _returned_a_pause(run: RunDraft) -> bool:
    return any(node.payload.pauses for node in run.node.ancestors())


def mark_resumed(run: RunDraft) -> None:
    """A first request that ends in tool results resumes a paused run, or else follows steps that the trace lost."""
    messages = run.calls[0].messages if run.calls else ()
    if not messages or messages[-1].role != "tool" or run.handoff_from or run.calls[0].previous:
        return
    asked = next((message.tool_calls for message in reversed(messages) if message.role == "assistant"), ())
    if not asked:
        return
    if not _began_there(run):
        run.calls[0].gaps.append(PendingGap("earlier_steps"))
        return
    run.resumed = True
    for place, asked_at in pair_calls(asked, [use.call for use in run.opening]).items():
        run.opening[place].resumes, run.opening[place].gaps = asked[asked_at].id, []


def _began_there(run: RunDraft) -> bool:
    around = list(run.node.ancestors())
    if any(node.payload.resumes or _ends_in_mid_turn(node.payload.given) for node in around if _encloses(node, run)):
        return True
    outer = run.enclosing_span
    if outer is None or not _encloses(outer, run) or outer.payload.given:
        return False
    # With no other sign, the run began there if its span leaves no time for an earlier model call.
    first_start = min([run.start_ns, *(use.node.span.start_ns for use in run.opening if use.node)])
    return first_start - outer.span.start_ns < min(call.end_ns - call.start_ns for call in run.calls)


def _encloses(node: SpanNode, run: RunDraft) -> bool:
    """Whether it is the run's span, and no graph node around one call."""
    whole = node.seen.kind == "agent" or node.span.parent_id is None or node.payload.resumes
    return whole or node.model_calls > 1 or any(use.node and node in use.node.ancestors() for use in run.opening)


def _ends_in_mid_turn(messages: Sequence[Message]) -> bool:
    return bool(messages) and (messages[-1].role == "tool" or bool(messages[-1].tool_calls))
