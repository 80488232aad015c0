"""Carrying out what the tool rules decided."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.agent import Agent
from spanreplay.agent.agent import Finished, nested_agents
from spanreplay.agent.loop import Ending
from spanreplay.agent.tools import answered_call, failed_call
from spanreplay.messages import Message, ToolCall
from spanreplay.recording import AgentStep, Source, ToolStep
from spanreplay.recording.tree import Node, timed
from spanreplay.replay.drivers.rebuilt.stage import Stage
from spanreplay.replay.engine.recorded_turns import MISSED, Call
from spanreplay.replay.engine.spelling import carried_up, spelled_as_recorded
from spanreplay.replay.engine.tool_rules import Answer, Enter, Miss, Replace, Run, Serve

_PAST_A_MISS = (
    "To go on past a call with no result, give one with --stub TOOL=TEXT, tell the model with --on-miss error, "
    "or run your code with --tools MODULE --on-miss live."
)


async def answer_calls(
    stage: Stage, decided: Sequence[tuple[ToolCall, Answer]], into: list[Node], *, stale: bool
) -> list[Node]:
    """One node a call. Code runs last and concurrently, and not at all beside a miss that ends the run."""
    fatal = next((answer for _, answer in decided if isinstance(answer, Miss) and answer.ends_the_run), None)
    slots: list[list[Node]] = [[] for _ in decided]
    try:
        for (call, answer), slot in zip(decided, slots, strict=True):
            if not isinstance(answer, Run):
                await _answer(stage, call, answer, slot, stale)
        if fatal:
            stage.findings.note(_PAST_A_MISS)
            stage.findings.stop(fatal.reason)
        runs = [
            _run(stage, call, a, slot) for (call, a), slot in zip(decided, slots, strict=True) if isinstance(a, Run)
        ]
        if runs:
            await asyncio.gather(*runs)
            stage.findings.raise_if_halted()
    finally:
        into += (nodes := [node for slot in slots for node in slot])
    return nodes


async def _answer(
    stage: Stage, call: ToolCall, answer: Serve | Enter | Replace | Miss, into: list[Node], stale: bool
) -> None:
    with timed(answered_call(call, None), into) as node:
        match answer:
            case Serve(recorded):
                stale = stale or answer.stale
                node.step = replace(_as_called(recorded, call), source="stale" if stale else "recorded")
                await stage.play(recorded.node.children, node.children, stale=stale)
            case Enter(recorded):
                node.step = replace(answered_call(call, None), source="live" if stage.plan.live else "recorded")
                node.step = await _enter(stage, call, recorded, node)
            case Replace(edit, recorded):
                stage.findings.edited.update([recorded.step.index] if recorded else [])
                step = failed_call(call, edit.result) if edit.failed else answered_call(call, edit.result)
                node.step = replace(step, source="override", handoff=bool(recorded and recorded.step.handoff))
            case Miss(reason, ends_the_run):
                told = None if ends_the_run else f"Error: {call.name} is not available for this call."
                node.step = replace(answered_call(call, told), error=reason, error_type=MISSED, source="miss")


def _as_called(recorded: Call, call: ToolCall) -> ToolStep:
    return replace(recorded.step, call_id=call.id, arguments=call.arguments)


async def _enter(stage: Stage, call: ToolCall, recorded: Call, node: Node) -> ToolStep:
    """Play the agents inside the call, and carry their answer up."""
    changed, ending = await stage.play(recorded.node.children, node.children)
    was = next((c.step for c in reversed(recorded.node.children) if isinstance(c.step, AgentStep)), None)
    if was and not changed and recorded.step.result is None and was.output is not None:
        ending = Ending(was.outcome, was.output)  # the run broke off before the answer was passed up
    if ending is None or was is None:
        if changed:
            message = f"Agent {changed.name} ended differently. What {call.name} would make of that is not recorded."
            stage.findings.lost_transition(recorded.step.index, message)
        return replace(_as_called(recorded, call), source="stale" if changed else "recorded")
    if ending.output is None:
        return replace(failed_call(call, ending.error or "the agent gave no answer"), source=node.step.source)
    result = carried_up(None if recorded.step.error else recorded.step.result, was.output, ending.output)
    if result is None:
        message = f"The trace does not show how {call.name} reworks its agent's answer, so it was passed up bare."
        stage.findings.lost_transition(recorded.step.index, message)
    return replace(answered_call(call, ending.output if result is None else result), source=node.step.source)


def _starts_a_run(node: Node) -> bool:
    return isinstance(node.step, AgentStep) and node.handoff_from is None


async def _run(stage: Stage, call: ToolCall, answer: Run, into: list[Node]) -> None:
    source: Source = "override" if answer.override else "live"
    recorded_agents = (n for n in (answer.recorded.node.children if answer.recorded else ()) if _starts_a_run(n))
    with timed(replace(answered_call(call, None), source=source), into) as node:

        async def play_inside(agent: Agent, messages: tuple[Message, ...]) -> Finished:
            return await stage.play_supplied(agent, messages, next(recorded_agents, None), node.children)

        try:
            with nested_agents.run_by(play_inside):
                step = await answer.tool.run(call)
        except SystemExit as exit:  # it would end the command with a status that is no verdict
            step = failed_call(call, f"the code called sys.exit({exit.code!r})", "SystemExit")
        if answer.recorded:
            step = replace(spelled_as_recorded(step, answer.recorded.step), handoff=answer.recorded.step.handoff)
        node.step = replace(step, source=source)
