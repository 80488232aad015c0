"""The tool rules for code that is not ours: which calls are handed out, and what each guard is told."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from spanreplay.agent import Tool
from spanreplay.agent.tools import answered_call
from spanreplay.messages import Message, Request, ToolCall
from spanreplay.messages.jsontext import as_text, dump_json, parse_or_text
from spanreplay.recording import ModelStep, ToolStep
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.invocations import Use, disagreements
from spanreplay.replay.drivers.gateway.permissions import Permissions, how_to_allow, is_handoff
from spanreplay.replay.drivers.gateway.protocol import Declaration, GuardCall, GuardInstruction, Raised, Ran, Unfit
from spanreplay.replay.engine.builder import Played
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.recorded_turns import MISSED, Call, Script, Turn
from spanreplay.replay.engine.spelling import spelled_as_recorded
from spanreplay.replay.engine.tool_rules import Answer, Enter, Miss, Replace, Run, Serve, ToolRules
from spanreplay.replay.plan import Plan


def _runs_elsewhere() -> None:
    """Stands for a guarded function in the tool rules, which only read its class."""


@dataclass(frozen=True)
class Asker:
    """The model call whose reply is being handed out."""

    script: Script
    rules: ToolRules
    node: Node
    request: Request
    may_end: bool


class Tools:
    def __init__(self, plan: Plan, played: Played, findings: Findings) -> None:
        self._plan, self._played, self._findings = plan, played, findings
        self._held_before = plan.fork.at if plan.forked else 0
        self.guarded: dict[str, Tool] = {}
        self.permissions = Permissions(plan, self.guarded, findings)
        self.uses: list[Use] = []
        steps = ((node.step, node) for node in played.recorded)
        self._unasked = [Call(step, node) for step, node in steps if isinstance(step, ToolStep) and not step.call_id]
        program = Script(plan.fork.holder, [])
        program.turns.append(Turn(ModelStep(name="", request=Request()), [], list(self._unasked)))
        self._program_rules = self.rules_for(program)

    def rules_for(self, script: Script) -> ToolRules:
        return ToolRules(self._plan, script, self.guarded, self._findings)

    def declare(self, guard: Declaration) -> None:
        """Of two guards with one name, the more careful class counts."""
        if guard.name not in self.guarded or guard.replay_class == "side_effecting":
            tool = Tool.from_function(_runs_elsewhere, name=guard.name or "tool", replay_class=guard.replay_class)
            self.guarded[guard.name] = tool

    def hand_out(self, reply: Message, asker: Asker) -> list[Use]:
        """Decide on every call of a reply. If one must not be made, the run ends and the code gets none."""
        self.permissions.require_for_other_calls(reply)
        uses = [self._use(call, asker) for call in reply.tool_calls]
        for use in uses:
            if use.kind != "output" or use.recorded:
                step = answered_call(use.call, None)
                step = replace(step, source="recorded", handoff=use.kind == "handoff")
                use.node = self._played.add(step, self._played.parent_of(asker.node), use.recorded, after=asker.node)
        self.uses += uses
        for use in uses:
            if use.kind == "guarded" and isinstance(use.answer, Miss) and use.answer.ends_the_run:
                self._miss(use, use.answer)
        for use in uses:
            use.running = use.ran = use.kind == "allowed"
        return uses

    def _use(self, call: ToolCall, asker: Asker) -> Use:
        definition = next((tool for tool in asker.request.tools if tool.name == call.name), None)
        answer = asker.rules.decide(call, held_before=self._held_before, may_end=asker.may_end)
        recorded = None if isinstance(answer, Miss) or answer.recorded is None else answer.recorded.step
        use = Use(call, "guarded", answer, recorded, asker.rules, definition)
        if (recorded and recorded.handoff) or (call.name not in self.guarded and is_handoff(definition)):
            if call.name not in self.guarded:
                self.permissions.require_for_handoff(call, definition, recorded)
            use.kind = "handoff"
        elif call.name in self.guarded:
            if isinstance(answer, Enter) and not self.permissions.may_run(call.name):
                self._findings.fail(
                    f"The fork is inside {call.name}, which may have side effects. {how_to_allow(call.name)}"
                )
        elif self.permissions.is_output_tool(call.name, definition, asker.script.agent):
            use.kind = "output"
        else:
            self.permissions.require_allowed(call.name)
            use.kind = "allowed"
        if isinstance(answer, Replace) and use.kind != "guarded":
            self._findings.fail(f"{call.name} has no guard, so its result cannot be replaced. Mark it @replayable.")
        return use

    def order(self, asked: GuardCall) -> GuardInstruction:
        """What a guard is to do about a call of its function."""
        self.declare(asked)
        use = self._called(asked)
        use.reported, number, answer = True, self.uses.index(use), use.answer
        if isinstance(answer, Run | Enter):
            if not self.permissions.may_run(asked.name):  # another function of that name declared a harmless class
                self._findings.fail(f"{asked.name} was not run: it may have side effects. {how_to_allow(asked.name)}")
            use.running = use.ran = True
            self._update(use, replace(use.step, source="live"))
            return GuardInstruction("run", number)
        if isinstance(answer, Replace):
            edit = answer.edit
            self._findings.edited.update([use.recorded.index] if use.recorded else [])
            step = replace(use.step, result=edit.result, error=edit.result if edit.failed else None, source="override")
            self._update(use, step)
            return GuardInstruction("raise" if edit.failed else "substitute", number, edit.result)
        if isinstance(answer, Serve) and (order := self._serve(use, answer.recorded.step, number)):
            return order
        miss = answer if isinstance(answer, Miss) else Miss(f"The trace holds no result for {asked.name}.", True)
        self._miss(use, miss)
        return GuardInstruction("raise", number, f"{asked.name} is not available for this call.")

    def _serve(self, use: Use, recorded: ToolStep, number: int) -> GuardInstruction | None:
        use.served = recorded.result if recorded.error is None else recorded.error
        if use.served is None:
            return None
        self._update(use, replace(recorded, call_id=use.call.id, arguments=use.call.arguments, source="recorded"))
        if recorded.error is not None:
            return GuardInstruction("raise", number, recorded.error, error_type=recorded.error_type)
        return GuardInstruction(
            "return", number, use.served, recorded.raw_result, may_be_error=recorded.raw_result is None
        )

    def _miss(self, use: Use, miss: Miss) -> None:
        use.reported = True
        self._update(use, replace(use.step, error=miss.reason, error_type=MISSED, source="miss"))
        if miss.ends_the_run:
            self._findings.stop(miss.reason)

    def _called(self, asked: GuardCall) -> Use:
        """The model's call that the function is being called for, or a new one if it is the program's own idea."""
        named = [use for use in self.uses if use.call.name == asked.name and use.call.id and use.seen is None]
        named = [use for use in named if use.kind != "output" and self._is_within(use, asked.within)]
        waiting = [use for use in named if not use.reported]
        tried_again = [use for use in named if isinstance(use.answer, Serve) and use.step.error is not None]
        for use in (*waiting, *tried_again):
            if not disagreements(use.call, asked):
                if use.kind == "allowed":  # its guard was made only now
                    use.kind, use.running, use.ran = "guarded", False, False
                return use
        recorded = next((call for call in self._unasked if _is_call(call.step, asked)), None)
        if recorded or not waiting:
            return self._programs_own(asked, recorded)
        use = min(waiting, key=lambda use: len(disagreements(use.call, asked)))
        if use.recorded:
            self._note_other_arguments(use, asked)
        return use

    def _note_other_arguments(self, use: Use, asked: GuardCall) -> None:
        """The step shows what the function was given, which differs from the recording whatever comes of the call."""
        written = parse_or_text(use.call.arguments)
        assert isinstance(written, dict)
        given = dump_json(written | disagreements(use.call, asked))
        if not (changes := self._plan.ignore.changes(asked.name, use.call.arguments, given)):
            return
        use.call = replace(use.call, arguments=given)
        self._update(use, replace(use.step, arguments=given))
        if isinstance(use.answer, Serve):
            reason = f"{asked.name} was not given the model's arguments: {', '.join(map(str, changes))}."
            use.answer = use.rules.decide(use.call, held_before=0, may_end=False)
            use.answer = Miss(reason, use.answer.ends_the_run) if isinstance(use.answer, Miss) else use.answer

    def _is_within(self, use: Use, outer: int | None) -> bool:
        node = use.node
        while node and outer is not None and node is not self.uses[outer].node:
            node = self._played.parent_of(node)
        return node is not None

    def _programs_own(self, asked: GuardCall, recorded: Call | None) -> Use:
        call = recorded.step.call if recorded else ToolCall(asked.name, dump_json(asked.arguments))
        answer: Answer = self._program_rules.decide(call, held_before=self._held_before, may_end=False)
        if recorded:
            self._unasked.remove(recorded)
        elif isinstance(answer, Miss):
            how = "--live-tools" if self.permissions.may_run(call.name) else f"--live-tools --allow-tool {call.name}"
            reason = f"Your code called {call.name} unasked, and the trace holds no such call. {how} lets it run."
            answer = Miss(reason, answer.ends_the_run)
        use = Use(call, "guarded", answer, recorded.step if recorded else None, self._program_rules)
        if recorded:
            parent = self._played.enclosing(recorded.step.parent)
        elif asked.within is not None:
            parent = self.uses[asked.within].node
        else:
            parent = self._played.roots[-1] if self._played.roots else self._played.enclosing(0)
        use.node = self._played.add(answered_call(call, None), parent, use.recorded)
        self.uses.append(use)
        return use

    def ran(self, report: Ran) -> None:
        use = self.uses[report.call]
        use.running = False
        result = as_text(report.value) if report.error is None else None
        step = replace(use.step, result=result, error=report.error, error_type=report.error_type)
        self._update(use, spelled_as_recorded(step, use.recorded) if use.recorded else step)
        if use.node and not (use.call.id or use.recorded) and self.guarded[step.name].replay_class != "side_effecting":
            if not use.node.children:  # few traces record what no model asked for, so this is no new decision
                self._played.remove(use.node)
            self._findings.note(f"{step.name} ran without a model asking for it, and the trace holds no such call.")

    def raised(self, report: Raised) -> None:
        use = self.uses[report.call]
        use.raised_unnamed = not report.class_named
        use.served = use.served and report.message

    def unfit(self, report: Unfit) -> None:
        name = self.uses[report.call].call.name
        self._findings.fail(f"The recorded result of {name} does not fit its return type. {report.reason}")

    def _update(self, use: Use, step: ToolStep) -> None:
        assert use.node is not None
        self._played.update(use.node, step)


def _is_call(recorded: ToolStep, asked: GuardCall) -> bool:
    if not isinstance(parse_or_text(recorded.arguments or "{}"), dict):  # some traces hold a lone argument bare
        return recorded.name == asked.name and recorded.arguments in map(as_text, asked.arguments.values())
    return recorded.name == asked.name and not disagreements(recorded.call, asked)
