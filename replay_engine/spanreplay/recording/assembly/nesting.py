"""Relate runs to each other: sub-agents to their tool calls, handoffs, and helper calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from spanreplay.messages.jsontext import as_text, parse_or_text
from spanreplay.recording.assembly.drafts import ModelDraft, RunDraft, ToolDraft
from spanreplay.recording.assembly.fingerprints import gist, is_handoff
from spanreplay.recording.assembly.span_tree import SpanNode

_CANDIDATES = 16  # how many replies back the call that ran a sub-agent is looked for
_WIDEST_REPLY = 64


def nest(runs: Sequence[RunDraft], nodes: Sequence[SpanNode]) -> list[RunDraft]:
    """Put each sub-agent under its tool call, and return the other runs, with a handoff's target after its source."""
    hosts = _hosts_by_span(runs, nodes)
    upcoming = sorted(((c, run) for run in runs for c in run.calls if c.uses), key=lambda pair: -pair[0].order)
    recent: deque[tuple[ModelDraft, RunDraft]] = deque(maxlen=_CANDIDATES)
    for run in runs:
        while upcoming and upcoming[-1][0].order < run.order:
            recent.appendleft(upcoming.pop())
        use, caller = hosts.get(run.node.tool) or (None, None)
        if run.handoff_from is None and (sender := _handoff_source(run, recent, use)):
            run.handoff_from, sender.handoff_to = sender, run
        if run.handoff_from:
            _handoff_use(run.handoff_from, run).handoff = True
        elif use and caller and caller.order < run.order:
            run.host = use
        elif run.calls:
            run.host = _flat_host(run, recent)

    outermost: list[RunDraft] = []
    for first in (run for run in runs if run.handoff_from is None):
        for run in _succession(first):
            run.host = first.host
            (first.host.subagents if first.host else outermost).append(run)
    return outermost


def _succession(first: RunDraft) -> Iterator[RunDraft]:
    run: RunDraft | None = first
    while run:
        yield run
        run = run.handoff_to


def _hosts_by_span(
    runs: Sequence[RunDraft], nodes: Sequence[SpanNode]
) -> dict[SpanNode | None, tuple[ToolDraft, RunDraft]]:
    hosts: dict[SpanNode | None, tuple[ToolDraft, RunDraft]] = {}
    for run in runs:
        uses = (*run.opening, *(use for call in run.calls for use in call.uses))
        hosts.update((use.node, (use, run)) for use in uses if use.node)
    for node in nodes:  # a tool's inner workings stand for that tool
        if node.seen.kind == "tool" and node not in hosts and node.tool in hosts:
            hosts[node] = hosts[node.tool]
    return hosts


def _handoff_source(
    run: RunDraft, recent: Sequence[tuple[ModelDraft, RunDraft]], host: ToolDraft | None
) -> RunDraft | None:
    """The run that ended on a handoff just before, for a target that does not carry on its conversation."""
    if run.node.in_guardrail:
        return None
    for call, sender in recent:
        if call is sender.calls[-1] and sender.handoff_to is None and not call.followers:
            handoffs = [use for use in call.uses if use.asked and is_handoff(use.call.name)]
            if handoffs and (host in handoffs or run.node.tool is call.node.tool):
                return sender
    return None


def _handoff_use(sender: RunDraft, receiver: RunDraft) -> ToolDraft:
    name = gist(receiver.calls[0].agent_name or "") if receiver.calls else ""
    uses = [use for use in sender.calls[-1].uses if use.asked]
    return max(uses, key=lambda use: (is_handoff(use.call.name), name in gist(use.call.name + use.call.arguments)))


def _flat_host(run: RunDraft, recent: Sequence[tuple[ModelDraft, RunDraft]]) -> ToolDraft | None:
    """The tool call that was under way all through the run, if its span, arguments or result point to the run."""
    if not recent:
        return None
    *_, last = _succession(run)
    first_call, reply = run.calls[0], last.calls[-1].seen.reply if last.calls else None
    question = gist(next((turn.text for turn in reversed(first_call.messages) if turn.role == "user"), ""))
    answer = gist(reply.text) if reply else ""
    best, best_evidence = None, (False, False, False, False)
    for call, caller in recent:
        ends = call.followers[0].start_ns if call.followers else last.end_ns
        if caller is run or call.end_ns > run.start_ns or ends < last.end_ns:
            continue
        # A caller that never went on was waiting only if it crashed; otherwise its last call was its answer.
        crashed = not call.followers and (caller.enclosing_span is None or caller.enclosing_span.seen.error is not None)
        for use in call.uses[:_WIDEST_REPLY]:
            span = use.node.span if use.node else None
            during = span is not None and span.start_ns <= run.start_ns and last.end_ns <= span.end_ns
            returned = bool(answer and use.result and answer in gist(use.result.content))
            passed = bool(call.followers or crashed) and any(value in question for value in _long_values(use))
            evidence = (returned, passed, during, not use.subagents)
            if (during or (span is None and (returned or passed))) and evidence > best_evidence:
                best, best_evidence = use, evidence
    return best


def _long_values(use: ToolDraft) -> list[str]:
    """Return the argument values that are too long to appear in a prompt by chance."""
    arguments = parse_or_text(use.call.arguments)
    values = (gist(as_text(value)) for value in (arguments.values() if isinstance(arguments, dict) else [arguments]))
    return [value for value in values if len(value) >= 12]


def set_aside(runs: Sequence[RunDraft]) -> None:
    """Mark helper calls and abandoned attempts among the outermost runs, so that none is taken for the main one."""
    if len(runs) < 2:
        return
    answering = [run for run in runs if _gave_the_output(run)]
    last_answer = answering[-1].order if answering else None
    any_agent = any(run.agent for run in runs)
    busy_until = 0
    for run in runs:
        if run.uses_tools or run.agent or run.handoff_from or not run.calls:
            busy_until = max(busy_until, run.end_ns if not run.node.in_guardrail else 0)
            run.aside = run.node.in_guardrail or run.given_up
        elif run.order != last_answer:
            after_the_answer = last_answer is not None and run.order > last_answer
            run.aside = any_agent or after_the_answer or run.node.in_guardrail or run.end_ns < busy_until
    if all(run.aside for run in runs):
        runs[-1].aside = False


def _gave_the_output(run: RunDraft) -> bool:
    """Whether the outermost span around the run that records an output records this run's."""
    holder = next((node for node in (run.node.top, run.node.agent) if node and node.payload.output), None)
    if holder is None or not run.output or len(holder.payload.output or "") > 8 * len(run.output) + 1000:
        return False
    return gist(run.output) in gist(holder.payload.output or "")
