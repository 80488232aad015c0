"""Tool calls in the user's program: which calls of a reply it is handed, and what each guard is told to do."""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace

from spanreplay.agent import Tool
from spanreplay.agent.tools import answered_call
from spanreplay.messages import Message, Request, ToolCall
from spanreplay.messages.jsontext import as_text, dump_json, parse_or_text
from spanreplay.recording import ToolStep
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.invocations import ToolInvocation, disagreements
from spanreplay.replay.drivers.gateway.permissions import Permissions, how_to_allow, is_handoff
from spanreplay.replay.drivers.gateway.protocol import Declaration, GuardCall, GuardInstruction, Raised, Ran, Unfit
from spanreplay.replay.engine.cursor import Cursor
from spanreplay.replay.engine.recorded_turns import MISSED, RecordedCall
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.engine.spelling import spelled_as_recorded
from spanreplay.replay.engine.tool_rules import (
    CallPosition,
    EnterAgent,
    MissedCall,
    ReplaceResult,
    RunCode,
    ServeResult,
    SubstituteResult,
)

_NO_PAUSE = (
    "Your code called {tool} without stopping for approval, where the recorded run stopped. It was not run. "
    "If your code does pause there, outside the guarded function, let it return or call {end_turn}."
)


def _runs_elsewhere() -> None:
    """Stands for a guarded function in the tool rules, which only read its class."""


class ProgramTools:
    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun
        self._plan = rerun.plan
        self._builder = rerun.builder
        self._findings = rerun.findings
        self.guarded = rerun.code
        self.permissions = Permissions(rerun.plan, self.guarded, rerun.findings)
        self.invocations: list[ToolInvocation] = []
        # The recorded calls that the program made without a model asking.
        self._unasked = [
            RecordedCall(node.step, node)
            for node in rerun.builder.recorded
            if isinstance(node.step, ToolStep) and not node.step.call_id
        ]
        self._unasked_rules = rerun.rules_for(list(self._unasked))

    def declare(self, guard: Declaration) -> None:
        """Register a guard. Of two with one name, the more careful class counts."""
        if guard.name not in self.guarded or guard.replay_class == "side_effecting":
            tool = Tool.from_function(_runs_elsewhere, name=guard.name or "tool", replay_class=guard.replay_class)
            self.guarded[guard.name] = tool

    async def hand_out(
        self, reply: Message, cursor: Cursor, request: Request, model_step: Node
    ) -> list[ToolInvocation]:
        """Decide on every call of a reply. If one must not be made, the run ends and the program gets none."""
        self.permissions.require_for_other_calls(reply)
        invocations = [await self._invocation(call, cursor, request) for call in reply.tool_calls]
        agent = self._builder.parent_of(model_step)
        for invocation in invocations:
            if invocation.kind != "output" or invocation.recorded:
                step = answered_call(invocation.call, None)
                step = replace(step, source=invocation.served_source, handoff=invocation.kind == "handoff")
                invocation.node = self._builder.add(step, agent, invocation.recorded, after=model_step)
        self.invocations += invocations
        for invocation in invocations:
            decision = invocation.decision
            if invocation.kind == "guarded" and isinstance(decision, MissedCall) and decision.ends_the_run:
                self._miss(invocation, decision)
        for invocation in invocations:
            invocation.running = invocation.ran = invocation.kind == "allowed"
        return invocations

    async def _invocation(self, call: ToolCall, cursor: Cursor, request: Request) -> ToolInvocation:
        definition = next((tool for tool in request.tools if tool.name == call.name), None)
        decision = cursor.decide_call(call)
        recorded = decision.recorded.step if decision.recorded else None
        invocation = ToolInvocation(call, "guarded", decision, recorded, cursor, definition)
        if isinstance(decision, MissedCall) and decision.dropped:
            if call.name not in self.guarded:  # nothing could keep its code from running, and tell the model
                invocation.decision = dataclasses.replace(decision, ends_the_run=True)
        elif (recorded and recorded.handoff) or (call.name not in self.guarded and is_handoff(definition)):
            if call.name not in self.guarded:
                self.permissions.require_for_handoff(call, definition, recorded)
            invocation.kind = "handoff"
        elif call.name in self.guarded:
            if isinstance(decision, EnterAgent) and not self.permissions.may_run(call.name):
                self._findings.fail(
                    f"The fork is inside {call.name}, which may have side effects. {how_to_allow(call.name)}"
                )
        elif self.permissions.is_output_tool(call.name, definition, cursor.agent.step):
            invocation.kind = "output"
        else:
            self.permissions.require_allowed(call.name)
            invocation.kind = "allowed"
        if isinstance(decision, ReplaceResult) and invocation.kind != "guarded":
            advice = self.permissions.advice.guard_tool(call.name)
            self._findings.fail(f"{call.name} has no guard, so its result cannot be replaced. {advice}")
        if invocation.kind == "guarded":
            invocation.decision = await self._rerun.settle(call, invocation.decision, cursor.rules, request)
            invocation.recorded = invocation.decision.recorded.step if invocation.decision.recorded else None
        elif invocation.kind == "allowed":
            self._rerun.history.add(call, None, recorded)
        return invocation

    def expects_a_call_of(self, name: str) -> bool:
        """Whether a model has an open call of the tool, or the recorded program went on to call it unasked."""
        open_calls = (other.call for other in self.invocations if other.call.id and other.seen is None)
        return any(call.name == name for call in (*open_calls, *(call.step.call for call in self._unasked)))

    async def instruct(self, asked: GuardCall) -> GuardInstruction:
        """Tell a guard what to do about a call of its function."""
        self.declare(asked)
        invocation = await self._invocation_for(asked)
        invocation.reported = True
        number = self.invocations.index(invocation)
        if invocation.should_wait:
            reason = _NO_PAUSE.format(tool=asked.name, end_turn=self.permissions.advice.end_turn)
            self._miss(invocation, MissedCall(reason, ends_the_run=True))
        match invocation.decision:
            case RunCode() | EnterAgent():
                if not self.permissions.may_run(asked.name):  # another function of that name has a harmless class
                    self._findings.fail(
                        f"{asked.name} was not run: it may have side effects. {how_to_allow(asked.name)}"
                    )
                invocation.running = invocation.ran = True
                self._update(invocation, replace(invocation.step, source="live"))
                return GuardInstruction("run", number)
            case ReplaceResult(edit):
                self._findings.edits_used.update([invocation.recorded.index] if invocation.recorded else [])
                error = edit.result if edit.failed else None
                self._update(invocation, replace(invocation.step, result=edit.result, error=error, source="override"))
                return GuardInstruction("raise" if edit.failed else "substitute", number, edit.result)
            case ServeResult() as serve:
                if instruction := self._serve(invocation, serve.step_for(invocation.call), number):
                    return instruction
                self._miss(invocation, MissedCall(f"The trace holds no result for {asked.name}.", ends_the_run=True))
            case SubstituteResult() as substitute:
                if instruction := self._serve(invocation, substitute.step_for(invocation.call), number):
                    return instruction
            case MissedCall() as miss:
                self._miss(invocation, miss)
        return GuardInstruction("raise", number, f"{asked.name} is not available for this call.")

    def _serve(self, invocation: ToolInvocation, step: ToolStep, number: int) -> GuardInstruction | None:
        served = invocation.served = step.result if step.error is None else step.error
        if served is None:
            return None
        self._update(invocation, step)
        if step.error is not None:
            return GuardInstruction("raise", number, step.error, error_type=step.error_type, seen=step.result)
        if step.source in ("simulated", "override"):  # nobody vouches that it fits the function's return type
            return GuardInstruction("substitute", number, served)
        raw = step.raw_result
        return GuardInstruction("return", number, served, raw, may_be_error=raw is None, media=step.result_media)

    def _miss(self, invocation: ToolInvocation, miss: MissedCall) -> None:
        invocation.reported = True
        self._update(invocation, replace(invocation.step, error=miss.reason, error_type=MISSED, source="miss"))
        if miss.ends_the_run:
            self._findings.stop(miss.reason)

    async def _invocation_for(self, asked: GuardCall) -> ToolInvocation:
        """Find the model's call that a function is being called for, or make one if no model asked."""
        named = [
            other
            for other in self.invocations
            if other.call.name == asked.name and other.call.id and other.seen is None and other.kind != "output"
            if self._is_within(other, asked.within)
        ]
        waiting = [other for other in named if not other.reported]
        tried_again = [other for other in named if other.was_served_an_error]
        for invocation in (*waiting, *tried_again):
            if not disagreements(invocation.call, asked):
                if invocation.kind == "allowed":  # its guard was made only now
                    invocation.kind = "guarded"
                    invocation.running = invocation.ran = False
                return invocation
        recorded = next((call for call in self._unasked if self._is_unasked_call(call.step, asked)), None)
        if recorded or not waiting:
            return await self._unasked_invocation(asked, recorded)
        invocation = min(waiting, key=lambda other: len(disagreements(other.call, asked)))
        if invocation.recorded:
            await self._take_other_arguments(invocation, asked)
        return invocation

    def _is_unasked_call(self, recorded: ToolStep, asked: GuardCall) -> bool:
        if _is_call(recorded, asked):
            return True
        written = parse_or_text(recorded.arguments)
        if not (recorded.resumes and recorded.name == asked.name and isinstance(written, dict)):
            return False
        given = dump_json(written | disagreements(recorded.call, asked))  # a live model may have worded it anew
        return self._plan.ignore.same(asked.name, recorded.arguments, given)

    async def _take_other_arguments(self, invocation: ToolInvocation, asked: GuardCall) -> None:
        """Show in the step what the function was given, which differs from the recording whatever comes of the call."""
        written = parse_or_text(invocation.call.arguments)
        assert isinstance(written, dict)
        given = dump_json(written | disagreements(invocation.call, asked))
        if not (changes := self._plan.ignore.changes(asked.name, invocation.call.arguments, given)):
            return
        invocation.call = replace(invocation.call, arguments=given)
        self._update(invocation, replace(invocation.step, arguments=given))
        if isinstance(invocation.decision, ServeResult) and invocation.cursor:
            rules, reply = invocation.cursor.rules, invocation.cursor.reply
            decision = rules.decide(invocation.call, CallPosition())
            decision = await self._rerun.settle(invocation.call, decision, rules, reply.request if reply else None)
            if isinstance(decision, MissedCall):
                reason = f"{asked.name} was not given the model's arguments: {', '.join(map(str, changes))}."
                decision = dataclasses.replace(decision, reason=reason)
            invocation.decision = decision

    def _is_within(self, invocation: ToolInvocation, outer: int | None) -> bool:
        node = invocation.node
        while node and outer is not None and node is not self.invocations[outer].node:
            node = self._builder.parent_of(node)
        return node is not None

    async def _unasked_invocation(self, asked: GuardCall, recorded: RecordedCall | None) -> ToolInvocation:
        call = recorded.step.call if recorded else ToolCall(asked.name, dump_json(asked.arguments))
        if recorded:
            self._unasked.remove(recorded)
        position = CallPosition(
            held_before=self._plan.fork.at,
            approved=recorded is not None and recorded.step.resumes is not None,
            stale=not self._plan.live and any(other.result_changed for other in self.invocations),
            # A program that tries a refused call again must not get to run it that way.
            dropped_tools=frozenset(other.call.name for other in self.invocations if other.dropped and not recorded),
        )
        decision = await self._rerun.settle(call, self._unasked_rules.decide(call, position), self._unasked_rules, None)
        if isinstance(decision, MissedCall) and not (recorded or decision.dropped):
            how = "--live-tools" if self.permissions.may_run(call.name) else f"--live-tools --allow-tool {call.name}"
            reason = f"Your code called {call.name} unasked, and the trace holds no such call. {how} lets it run."
            decision = dataclasses.replace(decision, reason=reason)
        invocation = ToolInvocation(call, "guarded", decision, recorded.step if recorded else None)
        if recorded:
            parent = self._builder.counterpart(recorded.step.parent)
        elif asked.within is not None:
            parent = self.invocations[asked.within].node
        else:
            parent = self._builder.roots[-1] if self._builder.roots else self._builder.counterpart(0)
        step = replace(answered_call(call, None), resumes=recorded.step.resumes if recorded else None)
        invocation.node = self._builder.add(step, parent, invocation.recorded)
        self.invocations.append(invocation)
        return invocation

    def ran(self, report: Ran) -> None:
        invocation = self.invocations[report.call]
        invocation.running = False
        result = as_text(report.value) if report.error is None else None
        step = replace(invocation.step, result=result, error=report.error, error_type=report.error_type)
        self._update(invocation, spelled_as_recorded(step, invocation.recorded) if invocation.recorded else step)
        unasked = not (invocation.call.id or invocation.recorded)
        if invocation.node and unasked and self.guarded[step.name].replay_class != "side_effecting":
            if not invocation.node.children:  # few traces record what no model asked for, so this is no new decision
                self._builder.remove(invocation.node)
            self._findings.note("ran_unasked", tool=step.name)

    def raised(self, report: Raised) -> None:
        invocation = self.invocations[report.call]
        invocation.raised_unnamed = not report.class_named
        invocation.served = invocation.served and report.message

    def unfit(self, report: Unfit) -> None:
        name = self.invocations[report.call].call.name
        self._findings.fail(f"The recorded result of {name} does not fit its return type. {report.reason}")

    def _update(self, invocation: ToolInvocation, step: ToolStep) -> None:
        assert invocation.node is not None
        self._builder.update(invocation.node, step)


def _is_call(recorded: ToolStep, asked: GuardCall) -> bool:
    if not isinstance(parse_or_text(recorded.arguments or "{}"), dict):  # some traces hold a lone argument bare
        return recorded.name == asked.name and recorded.arguments in map(as_text, asked.arguments.values())
    return recorded.name == asked.name and not disagreements(recorded.call, asked)
