"""What answers a tool call in a rerun. Deciding is apart from doing, so that nothing runs before all is decided."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from spanreplay.agent import Tool
from spanreplay.messages import ToolCall
from spanreplay.replay.changes import ResultEdit
from spanreplay.replay.comparison import nearest
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.recorded_turns import Call, Script
from spanreplay.replay.plan import Plan


@dataclass(frozen=True)
class Serve:
    recorded: Call
    stale: bool = False


@dataclass(frozen=True)
class Enter:
    """The fork is in an agent that this call ran."""

    recorded: Call


@dataclass(frozen=True)
class Replace:
    edit: ResultEdit
    recorded: Call | None


@dataclass(frozen=True)
class Run:
    tool: Tool
    recorded: Call | None
    override: bool = False


@dataclass(frozen=True)
class Miss:
    reason: str
    ends_the_run: bool


Answer: TypeAlias = Serve | Enter | Replace | Run | Miss


class ToolRules:
    """The rules for one agent's run. Each recorded call answers once, in order."""

    def __init__(self, plan: Plan, script: Script, code: Mapping[str, Tool], findings: Findings) -> None:
        self._plan, self._code, self._findings = plan, code, findings
        self._recorded = script.calls
        self._unused: defaultdict[Hashable, list[Call]] = defaultdict(list)
        for call in self._recorded:
            self._unused[plan.ignore.call_key(call.step.call)].append(call)

    def has_result_for(self, call: ToolCall) -> bool:
        return any(other.step.result is not None for other in self._unused[self._plan.ignore.call_key(call)])

    def decide(self, call: ToolCall, *, held_before: float, may_end: bool) -> Answer:
        """`may_end`: the recorded run ended at this turn, so a call that got no result then needs none now."""
        plan = self._plan
        waiting = self._unused[plan.ignore.call_key(call)]
        recorded = waiting.pop(0) if waiting else None
        if recorded:
            if isinstance(edit := plan.changes.edits.get(recorded.step.index), ResultEdit):
                return Replace(edit, recorded)
            if recorded.step.index in plan.fork.path:
                return Enter(recorded)
            # Parallel calls may have finished behind the one that a run broke off at.
            was_done = plan.resume and recorded.step.result is not None and recorded.step.error is None
            if recorded.step.index < held_before or was_done:
                return Serve(recorded)
        return self._by_rule(call, recorded, may_end)

    def _by_rule(self, call: ToolCall, recorded: Call | None, may_end: bool) -> Answer:
        options, override = self._plan.options, self._plan.changes.overrides.get(call.name)
        if isinstance(override, str):
            return Replace(ResultEdit(override), recorded)
        if override is not None:
            return Run(override, recorded, override=True)
        if options.live_tools and (tool := self._permitted(call.name)):
            return Run(tool, recorded)
        if recorded and (recorded.has_outcome or may_end):
            return Serve(recorded)
        if handoff := next((c for c in self._recorded if c.step.handoff and c.step.name == call.name), None):
            return Serve(handoff, stale=handoff is not recorded)  # its arguments are only a note to the next agent
        if options.on_miss == "live" and (tool := self._permitted(call.name)):
            return Run(tool, recorded)
        return Miss(self._why_missed(call, recorded), ends_the_run=options.on_miss != "error")

    def _permitted(self, name: str) -> Tool | None:
        """The supplied code, if it may run. Only the class declared in the code counts, never one in a trace."""
        tool = self._code.get(name)
        if tool and tool.replay_class not in ("read_only", "idempotent") and name not in self._plan.options.allow_tools:
            self._findings.note(f"{name} was not run: it may have side effects. --allow-tool {name} lets it run.")
            return None
        return tool

    def _why_missed(self, call: ToolCall, recorded: Call | None) -> str:
        if recorded and recorded.step.error:
            return recorded.step.error  # the rerun that is being replayed stopped here too
        if recorded:
            return f"The trace holds no result for this call of {call.name}, which may or may not have run."
        found = nearest(call, (other.step.call for other in self._recorded), self._plan.ignore)
        if found is None:
            return f"The recorded run never called {call.name}."
        if not found[1]:
            return f"Every recorded result for this call of {call.name} has been used."
        changes = ", ".join(map(str, found[1]))
        return f"No recorded call of {call.name} has these arguments. From the nearest one: {changes}."
