"""How a run ended, and with what answer."""

from __future__ import annotations

import re
from collections.abc import Sequence

from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft, ToolDraft
from spanreplay.recording.assembly.fingerprints import canonical, gist
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.steps import AgentStep, Step

_OUTPUT_NAME = re.compile(
    r"final_?(result|answer|output|response)|set_model_response|structured_?output", re.IGNORECASE
)
ANSWER_IN_CODE = re.compile(r"^[ \t]*(final_answer|SUBMIT)\(", re.MULTILINE)
_OUTPUT_DESCRIPTION = re.compile(r"\bfinal (response|answer|result|output|tool)s?\b", re.IGNORECASE)


def conclude(run: RunDraft) -> None:
    enclosing_span = run.enclosing_span
    failure = enclosing_span.seen.error if enclosing_span else None
    if not run.calls:
        run.outcome, run.error = "unfinished" if failure is None else "failed", failure
        if failure is None:
            run.gaps.append(PendingGap("no_model_spans"))
        return

    last = run.calls[-1]
    told = [*(call.seen for call in run.calls), *([run.agent.seen] if run.agent else [])]
    run.output_tools = next((seen.output_tools for seen in told if seen.output_tools), ())
    asked = [use for use in last.uses if use.asked]
    if run.outcome == "paused":
        return
    if run.handoff_to:
        run.outcome = "handed_off"
    elif last.failed:
        run.outcome, run.error = "failed", last.seen.error
    elif not asked:
        run.output = last.seen.reply.text if last.seen.reply and last.seen.holds("reply") else None
        run.output = _answer_given_in_code(run, last) or run.output
        # Only the agent's own span speaks against an answer: any other may have failed for reasons of its own.
        if failure is not None and run.agent and _ends_agent_span(run):
            run.outcome, run.error, run.output = "failed", failure, None
    elif failure is not None:
        run.outcome, run.error = "failed", failure
    else:
        _conclude_on_calls(run, last, asked)


def _answer_given_in_code(run: RunDraft, last: ModelDraft) -> str | None:
    """Return the answer that a code agent's last program passed to its output tool, or that its span returned."""
    answers = (use for use in reversed(last.uses) if _OUTPUT_NAME.search(use.call.name) and use.error is None)
    given = next((use.result.content for use in answers if use.result), None)
    if given is None and run.agent and not run.shares_agent and ANSWER_IN_CODE.search(run.output or ""):
        return run.agent.payload.output
    return given


def _ends_agent_span(run: RunDraft) -> bool:
    return not run.shares_agent and run.agent is not None and run.agent.model_calls <= len(run.calls) + 1


def _conclude_on_calls(run: RunDraft, last: ModelDraft, asked: list[ToolDraft]) -> None:
    """Set the outcome of a run whose last reply called tools."""
    told = _recorded_output(run)
    answer = next((use for use in asked if _is_output_tool(run, last, use, told)), None)
    if answer is None and _may_be_output_tool(run, last, asked):
        answer = asked[0]
        last.gaps.append(PendingGap("output_tool", subject=answer.call.name))
    if answer:
        last.uses.remove(answer)
        run.output = answer.call.arguments
        run.output_tools = tuple(dict.fromkeys((*run.output_tools, answer.call.name)))
        return
    results = [use.result.content for use in asked if use.result and use.error is None]
    run.output = next((result for result in results if told and result and gist(result) == gist(told)), None)
    if run.output is None:
        run.outcome = "unfinished"
        # A last model call whose span was lost would have left its time, or its answer, on the span around the run.
        ended_there = run.enclosing_span is not None and _ends_soon_after(run.enclosing_span, last)
        last.gaps.append(PendingGap("stopped" if ended_there else "unfinished"))


def _ends_soon_after(span: SpanNode, last: ModelDraft) -> bool:
    done = max([last.end_ns, *(use.node.span.end_ns for use in last.uses if use.node)])
    return span.span.end_ns - done <= last.end_ns - last.start_ns


def _recorded_output(run: RunDraft) -> str | None:
    if run.enclosing_span and run.enclosing_span.payload.output:
        return run.enclosing_span.payload.output
    return run.host.result.content if run.host and run.host.result else None


def _is_output_tool(run: RunDraft, last: ModelDraft, use: ToolDraft, told: str | None) -> bool:
    name = use.call.name
    if use.error is not None:
        return False
    if name in run.output_tools or _OUTPUT_NAME.search(name):
        return True
    offered = [tool for tool in last.seen.tools or () if tool.name == name]
    offered += [use.node.seen.definition] if use.node and use.node.seen.definition else []
    if any(_OUTPUT_DESCRIPTION.search(tool.description or "") for tool in offered):
        return True
    return told is not None and canonical(told) == canonical(use.call.arguments)


def _may_be_output_tool(run: RunDraft, last: ModelDraft, asked: list[ToolDraft]) -> bool:
    """Whether a run that ended without error stopped on a single call, to a tool that never ran."""
    name = asked[0].call.name
    if len(asked) > 1 or asked[0].node or run.enclosing_span is None or not last.seen.holds("reply"):
        return False
    if last.seen.tools and all(tool.name != name for tool in last.seen.tools):
        return False
    return not any(use.call.name == name for call in run.calls[:-1] for use in call.uses)


def span_error(nodes: Sequence[SpanNode], steps: Sequence[Step]) -> str | None:
    """The error of a root span or a model span that no step has, in a run that did not end in an error of its own."""
    outermost = [step for step in steps if isinstance(step, AgentStep) and step.parent is None and not step.aside]
    if outermost and outermost[-1].error is not None:
        return None
    taken = {step.error for step in steps if step.error}
    failed_steps = {step.span_id for step in steps if step.error is not None}
    for node in nodes:
        if node.error is None or node.span.span_id in failed_steps:
            continue
        if node.span.parent_id is None and node.seen.kind != "guardrail":
            return node.error
        # A wrapper repeats the error of the call or the tool inside it, at times in more words.
        if (node.is_model_span or node.parent is None) and not any(error in node.error for error in taken):
            return node.error
    return None
