"""The rules that decide what answers a tool call. They only decide: a driver carries the decision out.

Each rule is a resolver that returns a decision, or None to pass the call to the next one. A call that none
answers is a miss, which `misses.MissHandler` may still go past.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from msgspec.structs import replace

from spanreplay.agent import Tool
from spanreplay.agent.tools import answered_call, failed_call
from spanreplay.messages import ToolCall
from spanreplay.recording import ToolStep
from spanreplay.recording.changes import ResultEdit
from spanreplay.recording.withholding import PLACEHOLDER
from spanreplay.replay.comparison import nearest
from spanreplay.replay.comparison.arguments import FLOOR, closeness
from spanreplay.replay.comparison.fields import arguments_of, call_distance, json_changes
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.recorded_turns import RecordedCall
from spanreplay.replay.engine.tool_history import ToolHistory
from spanreplay.replay.plan import Plan


@dataclass(frozen=True)
class ServeResult:
    recorded: RecordedCall
    stale: bool = False

    def step_for(self, call: ToolCall) -> ToolStep:
        source = "stale" if self.stale else "recorded"
        return replace(self.recorded.step, call_id=call.id, arguments=call.arguments, source=source)


@dataclass(frozen=True)
class EnterAgent:
    """The fork is inside an agent that this call ran, so that agent is rerun."""

    recorded: RecordedCall


@dataclass(frozen=True)
class ReplaceResult:
    edit: ResultEdit
    recorded: RecordedCall | None

    def step_for(self, call: ToolCall) -> ToolStep:
        step = failed_call(call, self.edit.result) if self.edit.failed else answered_call(call, self.edit.result)
        return replace(step, source="override", handoff=bool(self.recorded and self.recorded.step.handoff))


@dataclass(frozen=True)
class SubstituteResult:
    """A result that this run did not record: another turn's, a similar, borrowed or simulated one, or a pause."""

    step: ToolStep
    moved: ToolStep | None = None  # the step of another turn that recorded this very call
    recorded: None = None

    def step_for(self, call: ToolCall) -> ToolStep:
        return replace(self.step, call_id=call.id, arguments=call.arguments)


@dataclass(frozen=True)
class RunCode:
    tool: Tool
    recorded: RecordedCall | None
    override: bool = False


@dataclass(frozen=True)
class MissedCall:
    reason: str
    ends_the_run: bool  # otherwise the model is told that the tool is not available
    dropped: bool = False
    asked: OpenCall | None = None  # set where the ways of `--on-miss` are still to be tried
    recorded: None = None


ToolDecision: TypeAlias = ServeResult | EnterAgent | ReplaceResult | SubstituteResult | RunCode | MissedCall


def waits_for_approval(decision: ToolDecision) -> bool:
    if isinstance(decision, ServeResult):
        return decision.recorded.step.waiting
    return isinstance(decision, SubstituteResult) and decision.step.waiting


@dataclass(frozen=True, kw_only=True)
class CallPosition:
    """Where in its run a call is made, as far as the rules need to know."""

    held_before: float = 0  # recorded steps with a lower number are served as recorded
    may_end: bool = False  # the recorded run ended at this turn, so a call that got no result then needs none now
    stale: bool = False  # the call comes from a stale reply
    approved: bool = False  # it has waited already
    dropped_tools: frozenset[str] = frozenset()  # not on offer to the model that made the call


@dataclass(frozen=True)
class OpenCall:
    """A call that is being decided."""

    call: ToolCall
    recorded: RecordedCall | None  # the unused recorded call with the same name and arguments
    position: CallPosition


class ToolRules:
    """The rules for the calls of one agent. Each recorded call answers once, in order."""

    def __init__(
        self,
        plan: Plan,
        recorded: Sequence[RecordedCall],
        code: Mapping[str, Tool],
        history: ToolHistory,
        findings: Findings,
    ) -> None:
        self.plan = plan
        self.recorded = recorded
        self.code = code
        self.history = history
        self.findings = findings
        self._unused: defaultdict[Hashable, list[RecordedCall]] = defaultdict(list)
        self._used: defaultdict[Hashable, list[RecordedCall]] = defaultdict(list)
        for call in recorded:
            self._unused[plan.call_key(call.step.call)].append(call)

    def has_result_for(self, call: ToolCall) -> bool:
        return any(other.step.result is not None for other in self._unused[self.plan.call_key(call)])

    def decide(self, call: ToolCall, position: CallPosition) -> ToolDecision:
        asked = OpenCall(call, self._take(call), position)
        for resolver in RESOLVERS:
            if decision := resolver(self, asked):
                return decision
        return MissedCall(_why_missed(self, asked), ends_the_run="stop" in self.plan.options.miss_ways, asked=asked)

    def _take(self, call: ToolCall) -> RecordedCall | None:
        """Use up the next recorded call with the same key. Where ignored values tell several apart, the closest."""
        key = self.plan.call_key(call)
        waiting, used = self._unused[key], self._used[key]
        if not self.history.is_read_only(call.name):  # an earlier turn may have had the effect already
            waiting[:] = (other for other in waiting if not self.history.was_moved(other.step))
        if not waiting:
            return None
        chosen = waiting[0]
        if self.plan.ignore.patterns and chosen.step.arguments != call.arguments:
            chosen = min(waiting, key=lambda other: call_distance(other.step.call, call))
            if (
                closeness(chosen.step.call, call)
                < FLOOR
                <= max((closeness(o.step.call, call) for o in used), default=0)
            ):
                return None  # it repeats a call that has been answered, and must not get another one's result
        waiting.remove(chosen)
        used.append(chosen)
        return chosen


Resolver: TypeAlias = Callable[[ToolRules, OpenCall], ToolDecision | None]


def _dropped(rules: ToolRules, asked: OpenCall) -> MissedCall | None:
    if asked.call.name not in asked.position.dropped_tools:
        return None
    reason = f"The model called {asked.call.name}, which it was no longer offered."
    return MissedCall(reason, ends_the_run="stop" in rules.plan.options.miss_ways, dropped=True)


def _edited(rules: ToolRules, asked: OpenCall) -> ReplaceResult | None:
    edit = rules.plan.changes.results.get(asked.recorded.step.index) if asked.recorded else None
    return ReplaceResult(edit, asked.recorded) if edit else None


def _holds_the_fork(rules: ToolRules, asked: OpenCall) -> EnterAgent | None:
    if asked.recorded and asked.recorded.step.index in rules.plan.fork.path:
        return EnterAgent(asked.recorded)
    return None


def _held(rules: ToolRules, asked: OpenCall) -> ServeResult | None:
    if asked.recorded is None:
        return None
    step = asked.recorded.step
    # Parallel calls may have finished behind the one that a resumed run broke off at.
    finished = rules.plan.resume and step.result is not None and step.error is None
    if step.index < asked.position.held_before or finished:
        return ServeResult(asked.recorded, asked.position.stale)
    return None


def _waits(rules: ToolRules, asked: OpenCall) -> ServeResult | SubstituteResult | None:
    """A tool that waited for approval waits again, unless this very call is known to have gone through."""
    plan, call, recorded, history = rules.plan, asked.call, asked.recorded, rules.history
    if plan.resume or asked.position.approved or call.name not in history.waiting:
        return None
    if call.name in plan.changes.replaced_tools and not (plan.own_code or history.has_turns):
        return None  # with no resumption to answer in, the stub stands for the approval too
    if recorded:
        return ServeResult(recorded, asked.position.stale) if recorded.step.waiting else None
    if not plan.own_code:
        rules.findings.note("pause_assumed", tool=call.name)
    return SubstituteResult(replace(answered_call(call, None), waiting=True))


def _replaced(rules: ToolRules, asked: OpenCall) -> ReplaceResult | RunCode | None:
    name, changes = asked.call.name, rules.plan.changes
    if name in changes.stubs:
        return ReplaceResult(ResultEdit(changes.stubs[name]), asked.recorded)
    if name in changes.overrides:
        return RunCode(rules.plan.override_code[name], asked.recorded, override=True)
    return None


def _withheld(rules: ToolRules, asked: OpenCall) -> ServeResult | ReplaceResult | None:
    """Answer a call whose result is withheld, so that no code or substitute brings that result back in other words."""
    plan, recorded = rules.plan, asked.recorded
    for withheld in plan.changes.withheld:
        if plan.call_key(asked.call) in map(plan.call_key, withheld.calls):
            if recorded is None:
                return ReplaceResult(ResultEdit(PLACEHOLDER), None)
            if withheld.is_in(recorded.step.result or ""):
                return ServeResult(recorded, asked.position.stale)
    return None


def _live_tools(rules: ToolRules, asked: OpenCall) -> RunCode | None:
    return run_if_permitted(rules, asked) if rules.plan.options.live_tools else None


def _recorded(rules: ToolRules, asked: OpenCall) -> ServeResult | None:
    call, recorded = asked.call, asked.recorded
    if recorded is None or not (recorded.has_outcome or asked.position.may_end):
        return None
    if rules.plan.ignore.patterns:
        before, after = (arguments_of(rules.plan.without_defaults(each)) for each in (recorded.step.call, call))
        if changes := json_changes(before, after):
            fields = tuple(change.path or "arguments" for change in changes)
            rules.findings.note("ignored_values_differ", tool=call.name, step=recorded.step.index, fields=fields)
    return ServeResult(recorded, _is_read_after_new_effect(rules, call) or asked.position.stale)


def _recorded_in_another_turn(rules: ToolRules, asked: OpenCall) -> ReplaceResult | SubstituteResult | None:
    call, history = asked.call, rules.history
    if asked.recorded or (step := history.take_from_another_turn(call, rules.plan.recording)) is None:
        return None
    if edit := history.use_edit_of(step):
        return ReplaceResult(edit, None)
    stale = asked.position.stale or _is_read_after_new_effect(rules, call)
    return SubstituteResult(replace(step, source="stale" if stale else "recorded"), moved=step)


def _is_read_after_new_effect(rules: ToolRules, call: ToolCall) -> bool:
    outdated = rules.history.has_new_effect and rules.history.is_read_only(call.name)
    if outdated:
        rules.findings.note("read_after_new_effect", tool=call.name)
    return outdated


def _handoff(rules: ToolRules, asked: OpenCall) -> ServeResult | None:
    """Serve a handoff whatever its arguments, which are only a note to the next agent."""
    for other in rules.recorded:
        if other.step.handoff and other.step.name == asked.call.name:
            return ServeResult(other, asked.position.stale or other is not asked.recorded)
    return None


def run_if_permitted(rules: ToolRules, asked: OpenCall) -> RunCode | None:
    """Run supplied code if it may run. Only the class declared in the code counts, never one in a trace."""
    name = asked.call.name
    if (tool := rules.code.get(name)) is None:
        return None
    if tool.replay_class not in ("read_only", "idempotent") and name not in rules.plan.options.allow_tools:
        rules.findings.note("tool_not_allowed", tool=name)
        return None
    return RunCode(tool, asked.recorded)


def _why_missed(rules: ToolRules, asked: OpenCall) -> str:
    call, recorded = asked.call, asked.recorded
    if recorded and recorded.step.error:
        return recorded.step.error  # the rerun that is being replayed stopped here too
    if recorded and recorded.step.waiting:
        return f"The run paused for approval of {call.name}, so the trace holds no result for it."
    if recorded:
        return f"The trace holds no result for this call of {call.name}, which may or may not have run."
    plan = rules.plan
    steps = [*(other.step for other in rules.recorded), *rules.history.of_other_turns(plan.recording)]
    unused_first = sorted(steps, key=rules.history.was_served)
    candidates = (plan.without_defaults(step.call) for step in unused_first if step.name == call.name)
    found = nearest(plan.without_defaults(call), candidates, plan.ignore)
    if found is None:
        return f"The recorded run never called {call.name}."
    if not found[1]:
        return f"Every recorded result for this call of {call.name} has been used."
    changes = ", ".join(map(str, found[1]))
    return f"No recorded call of {call.name} has these arguments. From the nearest one: {changes}."


RESOLVERS: tuple[Resolver, ...] = (
    _dropped,
    _edited,
    _holds_the_fork,
    _held,
    _waits,
    _replaced,
    _withheld,
    _live_tools,
    _recorded,
    _handoff,
    _recorded_in_another_turn,
)
