"""Lines the steps of two runs up, agent by agent and turn by turn, and finds where they first part."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeAlias

from msgspec.structs import replace

from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Recording, Step, ToolStep
from spanreplay.replay.comparison.differences import StepDiffer
from spanreplay.replay.comparison.fields import Ignore
from spanreplay.replay.comparison.pairs import SUBSTITUTES, Difference, Pair, PairStatus
from spanreplay.replay.comparison.sequences import Match, in_any_order, in_order
from spanreplay.replay.comparison.turns import Decision, Tree

# A walk yields the walks that must be finished before it goes on, so that no nesting of agents overflows the stack.
Walk: TypeAlias = "Iterator[Walk]"


class Alignment:
    """`pairs` holds every step of both runs once, in the original's order."""

    def __init__(self, original: Recording, rerun: Recording, ignore: Ignore) -> None:
        self._left, self._right, self._ignore = Tree(original), Tree(rerun), ignore
        self._next_place = 0
        self._latest_rewording: int | None = None
        self._first_rewording: int | None = None
        self._first_decision: int | None = None
        self.pairs: list[Pair] = []

        _finish(self._bodies(None, None, 0))
        if _cut_short(rerun):
            self._mark_unused()
        # Asides run beside the main run, so where they fall among its steps is chance.
        asides = in_any_order(self._left.asides, self._right.asides, lambda agent: agent.name, lambda _: None)
        _finish(self._steps(StepDiffer(ignore), asides, 0))

        self.decisions_differ = self._first_decision is not None
        first = self._first_decision if self.decisions_differ else self._first_rewording
        self.first = None if first is None else self.pairs[first]
        self.pairs.sort(key=lambda pair: (pair.at, pair.original is not None))

    def _bodies(self, left: Step | None, right: Step | None, depth: int) -> Walk:
        differ = StepDiffer.for_agents(self._ignore, left, right)
        ours, theirs = self._left.body(left), self._right.body(right)

        def decision(turn: Decision) -> Hashable:
            return tools(turn), tuple(sorted(map(differ.call_key, differ.calls(turn.lead))))

        def tools(turn: Decision) -> Hashable:
            lead = turn.lead
            failed = isinstance(lead, ModelStep) and lead.error is not None
            names = frozenset([lead.name] if isinstance(lead, AgentStep) else [c.name for c in differ.calls(lead)])
            return lead.kind, failed, names

        def kind(turn: Decision) -> Hashable:
            return turn.lead.kind, turn.lead.name if isinstance(turn.lead, ToolStep) else None

        yield self._steps(differ, in_any_order(ours.opening, theirs.opening, _guardrail_name), depth)
        for our_turn, their_turn in in_order(ours.turns, theirs.turns, decision, tools, kind):
            yield self._turns(differ, our_turn, their_turn, depth)
        yield self._steps(differ, in_any_order(ours.closing, theirs.closing, _guardrail_name), depth)

    def _turns(self, differ: StepDiffer, left: Decision | None, right: Decision | None, depth: int) -> Walk:
        for ours, theirs in zip_longest(left.retried if left else (), right.retried if right else ()):
            self._add(ours, theirs, depth, "retried")
            for our_child, their_child in self._children_apart(ours, theirs):
                self._alone(differ, our_child, their_child, depth + 1, excused=True)
        yield self._steps(differ, [(left.lead if left else None, right.lead if right else None)], depth)

        subjects = {id(check): turn.checked_by(check) for turn in (left, right) if turn for check in turn.checks}

        def subject(check: GuardrailStep) -> Hashable:
            tool = subjects[id(check)]
            return _guardrail_name(check), differ.tool_key(tool) if tool else None

        checks = in_any_order(left.checks if left else (), right.checks if right else (), subject, _guardrail_name)
        tools = self._pair_tools(differ, left.tools if left else (), right.tools if right else ())
        matches: list[Match[Step]] = [*tools, *checks]
        matches.sort(key=lambda match: (0, match[0].index) if match[0] else (1, match[1].index if match[1] else 0))
        yield self._steps(differ, matches, depth)

    def _pair_tools(
        self, differ: StepDiffer, left: Sequence[ToolStep], right: Sequence[ToolStep]
    ) -> list[Match[ToolStep]]:
        def with_result(step: ToolStep) -> Hashable:
            return differ.tool_key(step), step.error is None, self._ignore.key(step.name, step.result or "")

        if len(left) == len(right) == 1 and left[0].name == right[0].name:
            return [(left[0], right[0])]
        matches = in_any_order(left, right, with_result, differ.tool_key)
        pairs: list[Match[ToolStep]] = [(ours, theirs) for ours, theirs in matches if ours and theirs]
        dropped = [(ours.call, ours) for ours, theirs in matches if ours and not theirs]
        added = [(theirs.call, theirs) for ours, theirs in matches if theirs and not ours]
        steps = {id(call): step for call, step in dropped + added}
        rest = differ.pair_calls([call for call, _ in dropped], [call for call, _ in added])
        return pairs + [(steps.get(id(ours)), steps.get(id(theirs))) for ours, theirs in rest]

    def _steps(self, differ: StepDiffer, matches: Iterable[Match[Step]], depth: int) -> Walk:
        for left, right in matches:
            if left is None or right is None:
                self._alone(differ, left, right, depth)
                continue
            differences = (*self._differences(differ, left, right), *_unrecorded(right))
            position = self._add(left, right, depth, _status(left, right, differences), differences)
            # How an agent or a tool ended follows from the steps beneath it, so those are looked at first.
            if isinstance(left, ModelStep) or any(found.kind in ("arguments", "handoff") for found in differences):
                self._note(position)
            ours, theirs = self._left.children(left), self._right.children(right)
            if bool(ours) != bool(theirs) and _not_entered(left, right, right if ours else left):
                for our_child, their_child in self._children_apart(left, right):
                    self._alone(differ, our_child, their_child, depth + 1, excused=True)
            elif ours or theirs:
                yield self._bodies(left, right, depth + 1)
            self._note(position)

    def _differences(self, differ: StepDiffer, left: Step, right: Step) -> Iterable[Difference]:
        match left, right:
            case ModelStep(), ModelStep():
                return differ.of_models(left, right)
            case ToolStep(), ToolStep():
                return differ.of_tools(left, right)
            case GuardrailStep(), GuardrailStep():
                return differ.of_guardrails(left, right)
        assert isinstance(left, AgentStep)
        assert isinstance(right, AgentStep)
        explained = _ends_badly(self._left.children(left)) and _ends_badly(self._right.children(right))
        return differ.of_agents(left, right, error_explained=explained)

    def _children_apart(self, left: Step | None, right: Step | None) -> Iterator[Match[Step]]:
        return in_order(self._left.children(left) if left else (), self._right.children(right) if right else ())

    def _alone(
        self, differ: StepDiffer, left: Step | None, right: Step | None, depth: int, *, excused: bool = False
    ) -> None:
        """Add a step that only one run has, with all beneath it."""
        tree, top = (self._left, left) if left else (self._right, right)
        assert top is not None
        differ_of = {top.parent: differ}
        for step, below in tree.subtree(top):
            if isinstance(step, AgentStep):
                differ_of[step.index] = StepDiffer.for_agents(self._ignore, step)
            ours, theirs = (step, None) if left else (None, step)
            no_verdict = isinstance(step, GuardrailStep) and step.passed is not False
            if (excused or no_verdict) and not _unrecorded(theirs):
                self._add(ours, theirs, depth + below, "unchecked")
            else:
                differences = (*differ_of.get(step.parent, differ).of_calls(ours, theirs), *_unrecorded(theirs))
                self._note(self._add(ours, theirs, depth + below, "dropped" if left else "added", differences))

    def _add(
        self, left: Step | None, right: Step | None, depth: int, status: PairStatus, found: tuple[Difference, ...] = ()
    ) -> int:
        at = left.index if left else self._next_place
        if left:
            self._next_place = left.index + 1
        self.pairs.append(Pair(at=at, depth=depth, original=left, rerun=right, status=status, differences=found))
        return len(self.pairs) - 1

    def _note(self, position: int) -> None:
        """Remember the first pair that differs. Pairs are passed in the order of cause and effect."""
        pair = self.pairs[position]
        if pair.status == "reworded":
            if self._first_rewording is None:
                self._first_rewording = position
            if isinstance(pair.step, ModelStep):
                self._latest_rewording = position
        elif pair.differs and self._first_decision is None:
            # A sub-agent's other words are why the tool that ran it has another result.
            beneath = self._latest_rewording is not None and self._latest_rewording > position
            carried_up = beneath and all(found.kind == "result" for found in pair.differences)
            self._first_decision = self._latest_rewording if carried_up else position

    def _mark_unused(self) -> None:
        """Mark the original's steps after the rerun's last one as not reached, in place of dropped."""
        for position in reversed(range(len(self.pairs))):
            pair = self.pairs[position]
            if pair.status == "dropped":
                self.pairs[position] = replace(pair, status="unused")
            elif pair.rerun:
                return


def _finish(walk: Walk) -> None:
    walks = [walk]
    while walks:
        if (inner := next(walks[-1], None)) is None:
            walks.pop()
        else:
            walks.append(inner)


def _guardrail_name(step: GuardrailStep) -> Hashable:
    return step.name, step.stage


def _unrecorded(step: Step | None) -> tuple[Difference, ...]:
    if step and step.source in SUBSTITUTES:
        return (Difference("substitute", step.name, after=step.source),)
    if step is None or step.source != "miss":
        return ()
    return (Difference("miss", step.name if isinstance(step, ToolStep) else None),)


def _status(left: Step, right: Step, differences: tuple[Difference, ...]) -> PairStatus:
    if differences:
        return "reworded" if all(found.kind == "text" for found in differences) else "changed"
    return "unchecked" if any(isinstance(s, GuardrailStep) and s.passed is None for s in (left, right)) else "same"


def _not_entered(left: Step, right: Step, childless: Step) -> bool:
    """Whether a tool's result came from somewhere that leaves no steps to compare."""
    replaced = not {left.source, right.source}.isdisjoint(("override", "live"))
    return isinstance(left, ToolStep) and (replaced or childless.source in ("recorded", "stale"))


def _ends_badly(steps: Sequence[Step]) -> bool:
    last = steps[-1] if steps else None
    return last is not None and (last.error is not None or (isinstance(last, GuardrailStep) and last.passed is False))


def _cut_short(run: Recording) -> bool:
    if run.lineage and (run.lineage.stopped is not None or run.lineage.failure is not None):
        return True
    return any(agent.outcome in ("failed", "unfinished") for agent in run.agents[-1:])
