"""Closing a rerun once the user's program has ended: how each agent ended, and what the program left undone."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from spanreplay.agent.loop import Ending
from spanreplay.recording import GuardrailStep, ModelStep, Step, ToolStep
from spanreplay.recording.conversation import is_resumption
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.agents import ProgramAgent
from spanreplay.replay.drivers.gateway.invocations import ToolInvocation
from spanreplay.replay.drivers.gateway.programs import ProgramExit
from spanreplay.replay.drivers.gateway.session import Session
from spanreplay.replay.engine.tool_rules import ServeResult

_QUOTED_ERROR = 200
_UNFINISHED = Ending("unfinished")


class SessionCloser:
    def __init__(self, session: Session, ended: ProgramExit) -> None:
        self._session = session
        self._ended = ended
        self._plan = session.plan
        self._builder = session.rerun.builder
        self._findings = session.findings
        self._invocations = session.tools.invocations
        self._untested = self._beneath_served_tools()
        self._crash_is_recorded = False

    def close(self) -> None:
        """Complete the steps, and add to the findings what only the program's end shows."""
        halted = self._findings.halted
        never_called = [invocation for invocation in self._invocations if not self._complete(invocation)]
        if not halted:
            self._copy_unseen_tools()
        for agent in reversed(self._session.agents.all):  # a group ends as what is beneath it did
            if node := agent.node or self._builder.counterparts.get(agent.recorded.index):
                node.step = self._ending(agent, node, halted=halted).applied_to(node.step)
        if not halted:
            self._check_exit(never_called)
        self._add_notices()
        self._count()

    def _beneath_served_tools(self) -> set[int]:
        served = {call.recorded.index for call in self._invocations if call.recorded and call.reported and not call.ran}
        beneath: set[int] = set()
        for step in self._plan.recording.steps:
            if step.parent in served or step.parent in beneath:
                beneath.add(step.index)
        return beneath

    def _complete(self, invocation: ToolInvocation) -> bool:
        """Complete the step of a call whose result no model was shown. False if the program never made the call."""
        if invocation.node is None or invocation.seen is not None or invocation.reported:
            return True
        recorded = invocation.recorded
        if invocation.kind == "guarded":
            if invocation.should_wait or self._session.turn_ended:
                invocation.node.step = replace(invocation.step, waiting=True)
                return True
            if recorded and recorded.result is None and recorded.error is None:
                return True  # nor did the original
            self._builder.remove(invocation.node)
            return False
        if recorded and not recorded.result_seen and isinstance(invocation.decision, ServeResult):
            step = replace(invocation.step, result=recorded.result, error=recorded.error, result_seen=False)
            invocation.node.step = step
            if invocation.kind == "allowed":
                self._untested.add(recorded.index)
        return True

    def _copy_unseen_tools(self) -> None:
        """Copy the steps of tools that the program runs unasked and unguarded, which pass the gateway by."""
        for step in self._plan.recording.steps:
            unseen = isinstance(step, ToolStep) and not step.call_id and step.name not in self._session.tools.guarded
            if unseen and step.parent in self._builder.counterparts:
                self._builder.counterpart(step.index)
                self._untested.add(step.index)

    def _ending(self, agent: ProgramAgent, node: Node, *, halted: bool) -> Ending:
        cursor, last = agent.cursor, agent.last
        if last is None:
            return _UNFINISHED if cursor.agent.turns else cursor.agent.ending_as_group(node)
        if last.source == "miss" or (halted and any(call.seen is None for call in agent.invocations)):
            return _UNFINISHED
        if any(call.node and call.step.waiting for call in agent.invocations):
            return Ending("paused")
        followed_to_the_end = not cursor.replies_differ and cursor.upcoming is None
        if followed_to_the_end and self._ends_as_recorded(agent, last, node):
            return Ending.of(agent.recorded)
        return _own_ending(agent, last)

    def _ends_as_recorded(self, agent: ProgramAgent, last: ModelStep, node: Node) -> bool:
        """Decide this after the last recorded reply. The program's own failure counts only if it shows again."""
        recorded = agent.cursor.agent
        results = [(call.step, call.recorded) for call in agent.invocations if call.node]
        if any(was is None or step.result != was.result for step, was in results):
            return False
        if recorded.step.outcome != "failed":
            return True
        explained = last.error is not None or any(step.error is not None for step, _ in results)
        words = (recorded.step.error or "").strip().partition("\n")[0][:_QUOTED_ERROR]
        if not explained and not (words and words in self._ended.output):
            return False
        self._crash_is_recorded |= self._plan.recording.error is not None
        if recorded.blocked:
            self._builder.add(replace(recorded.verdicts[-1], source="recorded"), node, recorded.verdicts[-1])
        return True

    def _check_exit(self, never_called: list[ToolInvocation]) -> None:
        findings, ended, agents = self._findings, self._ended, self._session.agents
        left_the_recording = findings.went_live or any(agent.cursor.replies_differ for agent in agents)
        if ended.failure or (ended.crash and not self._crash_is_recorded):
            findings.failure = ended.failure or ended.crash
        elif not any(agent.started for agent in agents):
            findings.failure = (
                "Your code called no model through the gateway. "
                "Its client must take the address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or their like."
            )
        elif unguarded := sorted(self._plan.changes.stubs.keys() - self._session.tools.guarded.keys()):
            findings.failure = f"Your code has no guarded tool {unguarded[0]}, so its stub replaced nothing."
        elif never_called:
            findings.stopped = (
                f"Your code ended without calling {never_called[0].call.name}, as the model had asked. "
                f"If it waits for approval there, say so with {self._session.tools.permissions.advice.end_turn}."
            )
        elif not left_the_recording and (unused := next(self._unused(), None)):
            findings.stopped = f"Your code ended without making the recorded call of step {unused.index}."
            if isinstance(unused, ModelStep) and self._plan.recording.agent_of(unused).parent is not None:
                self._builder.counterpart(unused.parent)  # so that the comparison finds where

    def _unused(self) -> Iterator[Step]:
        for step in self._plan.recording.steps:
            counted = step.index in self._builder.counterparts or step.index in self._untested
            if not counted and isinstance(step, ModelStep | ToolStep):
                yield step

    def _add_notices(self) -> None:
        session, note = self._session, self._findings.note
        if session.unrecorded:
            note("not_compared", settings=tuple(session.unrecorded))
        if session.ignored:
            note("parts_ignored", parts=session.ignored)
        if self._untested:
            note("steps_untested", steps=_ranges(self._untested))
        if self._findings.halted and is_resumption(self._plan.recording) and not self._invocations:
            note("resumes_a_pause")
        if self._crash_is_recorded and self._ended.crash:
            note("crash_recorded", crash=self._ended.crash)
        for invocation in self._invocations:
            if self._findings.halted and invocation.raised_unnamed and invocation.seen is None:
                option = session.tools.permissions.advice.error_class_option
                note("error_class_unnamed", tool=invocation.call.name, option=option)
        if session.proxied.guessed and self._ended.crash and not any(agent.started for agent in session.agents):
            note("mcp_tools_guessed", tools=tuple(session.proxied.guessed))  # most clients refuse a name given twice

    def _count(self) -> None:
        findings, calls = self._findings, self._invocations
        guardrails = {step.index for step in self._plan.recording.steps if isinstance(step, GuardrailStep)}
        findings.tools_served += sum(call.reported and not call.ran and call.step.source != "miss" for call in calls)
        findings.tools_run = sum(call.ran for call in calls)
        findings.untested_steps = self._untested | guardrails


def _own_ending(agent: ProgramAgent, last: ModelStep) -> Ending:
    if last.response is None:
        return Ending("failed", error=last.error)
    if agent.handoff:
        return Ending("handed_off")
    answers = [invocation.call.arguments for invocation in agent.invocations if invocation.kind == "output"]
    if answers or not last.response.message.tool_calls:
        return Ending("answered", answers[0] if answers else last.response.message.text)
    return _UNFINISHED


def _ranges(indexes: set[int]) -> tuple[str, ...]:
    starts = sorted(index for index in indexes if index - 1 not in indexes)
    ends = sorted(index for index in indexes if index + 1 not in indexes)
    return tuple(str(start) if start == end else f"{start} to {end}" for start, end in zip(starts, ends, strict=True))
