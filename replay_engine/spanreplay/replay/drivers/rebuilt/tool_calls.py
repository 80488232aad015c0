"""Carrying out the tool rules' decisions for the rebuilt agent."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from spanreplay.agent import Agent
from spanreplay.agent.agent import Finished, nested_agents
from spanreplay.agent.loop import Ending
from spanreplay.agent.tools import answered_call, failed_call
from spanreplay.messages import Message, ToolCall
from spanreplay.recording import AgentStep, Source, ToolStep
from spanreplay.recording.tree import Node
from spanreplay.replay.engine.recorded_turns import MISSED, RecordedCall, last_agent
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.engine.spelling import carried_up, spelled_as_recorded
from spanreplay.replay.engine.tool_rules import (
    EnterAgent,
    MissedCall,
    ReplaceResult,
    RunCode,
    ServeResult,
    SubstituteResult,
    ToolDecision,
)


class SiblingsOutcome(NamedTuple):
    """How the agents among some sibling steps ended, compared with the recording."""

    changed: AgentStep | None = None  # the first recorded agent that now ends otherwise
    ending: Ending | None = None  # how the last agent ends, if that is otherwise


class StepPlayer(Protocol):
    """Runs the agents that are nested in a tool call or in another agent."""

    rerun: Rerun

    async def play(self, recorded: Sequence[Node], parent: Node | None, *, stale: bool = False) -> SiblingsOutcome:
        """Rerun the recorded children of one step."""

    async def play_supplied(
        self, agent: Agent, messages: tuple[Message, ...], recorded: Node | None, parent: Node
    ) -> Finished:
        """Run an agent that a tool's code started, in place of the recorded one if there is one."""


async def answer_calls(player: StepPlayer, decided: Sequence[tuple[ToolCall, ToolDecision]], agent: Node) -> list[Node]:
    """Add a step for each call. Code runs last and concurrently, and not at all beside a miss that ends the run."""
    builder, findings = player.rerun.builder, player.rerun.findings
    fatal = next((miss for _, miss in decided if isinstance(miss, MissedCall) and miss.ends_the_run), None)
    nodes: list[Node] = []
    to_run: list[tuple[ToolCall, RunCode, Node]] = []
    try:
        for call, decision in decided:
            nodes.append(node := builder.add(answered_call(call, None), agent))
            if isinstance(decision, RunCode):
                to_run.append((call, decision, node))
            else:
                builder.update(node, await _answer(player, call, decision, node))
        if fatal:
            findings.note("past_a_miss")
            findings.stop(fatal.reason)
    except BaseException:
        for _, _, node in to_run:
            builder.remove(node)
        raise
    if to_run:
        await asyncio.gather(*(_run(player, *each) for each in to_run))
        findings.raise_if_halted()
    return nodes


async def _answer(
    player: StepPlayer,
    call: ToolCall,
    decision: ServeResult | EnterAgent | ReplaceResult | SubstituteResult | MissedCall,
    node: Node,
) -> ToolStep:
    builder, findings = player.rerun.builder, player.rerun.findings
    match decision:
        case ServeResult(recorded, stale):
            findings.tools_served += 1
            builder.update(node, step := decision.step_for(call))
            await player.play(recorded.node.children, node, stale=stale)
            return step
        case EnterAgent(recorded):
            source: Source = "live" if player.rerun.plan.live else "recorded"
            builder.update(node, replace(answered_call(call, None), source=source))
            return await _enter(player, call, recorded, node)
        case ReplaceResult(_, edited):
            findings.tools_served += 1
            findings.edits_used.update([edited.step.index] if edited else [])
            return decision.step_for(call)
        case SubstituteResult():
            findings.tools_served += 1
            return decision.step_for(call)
        case MissedCall(reason, ends_the_run):
            told = None if ends_the_run else f"Error: {call.name} is not available for this call."
            return replace(answered_call(call, told), error=reason, error_type=MISSED, source="miss")


async def _enter(player: StepPlayer, call: ToolCall, recorded: RecordedCall, node: Node) -> ToolStep:
    """Rerun the agents inside the call, and carry their answer up as its result."""
    findings = player.rerun.findings
    changed, ending = await player.play(recorded.node.children, node)
    was = last_agent(recorded.node.children)
    if was and not changed and recorded.step.result is None and was.output is not None:
        ending = Ending(was.outcome, was.output)  # the run broke off before the answer was passed up
    if ending is None or was is None:
        if changed:
            message = f"Agent {changed.name} ended differently. What {call.name} would make of that is not recorded."
            findings.lost_transition(recorded.step.index, message)
        return ServeResult(recorded, stale=changed is not None).step_for(call)
    if ending.output is None:
        return replace(failed_call(call, ending.error or "the agent gave no answer"), source=node.step.source)
    result = carried_up(None if recorded.step.error else recorded.step.result, was.output, ending.output)
    if result is None:
        message = f"The trace does not show how {call.name} reworks its agent's answer, so it was passed up bare."
        findings.lost_transition(recorded.step.index, message)
    return replace(answered_call(call, ending.output if result is None else result), source=node.step.source)


def _starts_a_run(node: Node) -> bool:
    return isinstance(node.step, AgentStep) and node.handoff_from is None


async def _run(player: StepPlayer, call: ToolCall, decision: RunCode, node: Node) -> None:
    builder, recorded = player.rerun.builder, decision.recorded
    source: Source = "override" if decision.override else "live"
    recorded_agents = filter(_starts_a_run, recorded.node.children if recorded else ())

    async def play_inside(agent: Agent, messages: tuple[Message, ...]) -> Finished:
        return await player.play_supplied(agent, messages, next(recorded_agents, None), node)

    player.rerun.findings.tools_run += 1
    builder.update(node, replace(node.step, source=source))
    try:
        with nested_agents.run_by(play_inside):
            step = await decision.tool.run(call)
    except SystemExit as exit:  # it would end the command with a status that is no verdict
        step = failed_call(call, f"the code called sys.exit({exit.code!r})", "SystemExit")
    if recorded:
        step = replace(spelled_as_recorded(step, recorded.step), handoff=recorded.step.handoff)
    builder.update(node, replace(step, source=source))
