"""What a run did to the world, and whether two runs did the same.

An effect is a call of a tool that is not declared read-only. Effects are compared by name, arguments and number.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import GuardrailStep, ModelStep, Recording, ToolStep
from spanreplay.recording.report import parse_for_report, plain
from spanreplay.replay.comparison.arguments import only_reworded, without_defaults
from spanreplay.replay.comparison.declarations import ToolDeclarations
from spanreplay.replay.comparison.differences import StepDiffer
from spanreplay.replay.comparison.fields import FieldChange, Ignore, arguments_of
from spanreplay.replay.comparison.phrases import changed_fields, counted_names

Effects: TypeAlias = Literal["same", "changed", "unknown"]

_REAL_SOURCES = (None, "recorded", "stale", "live")
_MOST_NAMED = 3


@dataclass(frozen=True)
class Effect:
    step: int  # its tool step, or the model call that asked for it if the run ended first
    call: ToolCall
    turn: int | None = None  # in a conversation


@dataclass(frozen=True)
class EffectChange:
    """An effect that only one run has, or that has other arguments in the two."""

    original: Effect | None
    rerun: Effect | None
    fields: tuple[FieldChange, ...] = ()

    @property
    def change(self) -> Literal["added", "dropped", "changed"]:
        if self.original and self.rerun:
            return "changed"
        return "added" if self.rerun else "dropped"

    @property
    def call(self) -> ToolCall:
        """The rerun's call, or the original's if it was dropped."""
        effect = self.rerun or self.original
        assert effect is not None
        return effect.call

    def to_dict(self) -> JsonObject:
        sides = {"original_turn": self.original, "rerun_turn": self.rerun}
        turns: JsonObject = {key: effect.turn if effect else None for key, effect in sides.items()}
        return (turns if any(turns.values()) else {}) | {
            "change": self.change,
            "name": self.call.name,
            "arguments": parse_for_report(self.call.arguments),
            "fields": [plain(field) for field in self.fields],
            "original": self.original.step if self.original else None,
            "rerun": self.rerun.step if self.rerun else None,
        }


def really_failed(step: ToolStep) -> bool:
    """Whether a call is known to have failed. An error that a miss, a stub or a simulator made up shows nothing."""
    return step.error is not None and step.source in _REAL_SOURCES


def effects_of(run: Recording, declarations: ToolDeclarations) -> list[Effect]:
    """The run's effects, in order."""
    offered: dict[int | None, tuple[ToolDefinition, ...]] = {}  # by agent, at its latest model call
    effects = []
    for step, call in _attempts(run):
        agent = run.agent_of(step)
        if isinstance(step, ModelStep):
            offered[step.parent] = step.request.tools
        if call and not declarations.is_read_only(call.name) and call.name not in agent.blueprint.output_tools:
            tools = (*offered.get(agent.index, ()), *agent.blueprint.tools)
            effects.append(Effect(step.index, without_defaults(call, tools)))
    return effects


def _attempts(run: Recording) -> Iterator[tuple[ModelStep | ToolStep, ToolCall | None]]:
    """Yield each model step, and each call that did not fail, get blocked or wait for approval, with its step."""
    made = Counter((step.parent, step.name, step.call_id) for step in run.steps if isinstance(step, ToolStep))
    blocked = {
        step.parent
        for step in run.steps
        if isinstance(step, GuardrailStep) and step.stage == "tool_call" and step.passed is False
    }
    for step in run.steps:
        if isinstance(step, ToolStep) and not (really_failed(step) or step.waiting):
            yield step, step.call
        elif isinstance(step, ModelStep):
            yield step, None
            for call in step.response.message.tool_calls if step.response else ():
                if made[key := (step.parent, call.name, call.id)]:
                    made[key] -= 1
                elif step.parent not in blocked:
                    yield step, call


@dataclass(frozen=True)
class EffectComparison:
    """The effects of two runs, or of two whole conversations."""

    original: Sequence[Effect]
    rerun: Sequence[Effect]
    ignore: Ignore
    stopped_early: bool = False  # then an effect that the rerun lacks may only not have been reached
    why_stale: str | None = None  # then the rerun only repeats recorded decisions

    @property
    def verdict(self) -> Effects:
        if self.changes:
            return "changed"
        return "unknown" if self.stopped_early or self.why_stale else "same"

    @property
    def empty(self) -> bool:
        """Whether both runs ended with no effect. That shows nothing: a refusal writes as little as a right answer."""
        return not (self.original or self.rerun or self.stopped_early or self.why_stale)

    @cached_property
    def changes(self) -> tuple[EffectChange, ...]:
        changes = []
        for ours, theirs in self._matches:
            if ours and theirs:
                before, after = arguments_of(ours.call), arguments_of(theirs.call)
                if fields := self.ignore.changes(ours.call.name, before, after):
                    changes.append(EffectChange(ours, theirs, fields))
            elif theirs or not self.stopped_early:
                changes.append(EffectChange(ours, theirs))
        return tuple(changes)

    @cached_property
    def reordered(self) -> bool:
        """Whether the effects that both runs have came in another order. It is reported, and does not count."""
        before, after = ([self.ignore.call_key(e.call) for e in side] for side in (self.original, self.rerun))
        times_before, times_after = Counter(before), Counter(after)
        shared = {key for key in times_before if times_before[key] == times_after[key]}
        return [key for key in before if key in shared] != [key for key in after if key in shared]

    @property
    def suggested_ignores(self) -> tuple[str, ...]:
        """Patterns for the arguments of effects in which only the wording of prose differs."""
        reworded = (change for change in self.changes if all(map(_ignorable_wording, change.fields)))
        return tuple(dict.fromkeys(f"{c.call.name}:{field.path}" for c in reworded for field in c.fields))

    @property
    def summary(self) -> str | None:
        """The changes in a few words, such as `calls refund where the original called route`. It holds trace text."""
        added, dropped = (
            counted_names(change.call.name for change in self.changes if change.change == kind)
            for kind in ("added", "dropped")
        )
        parts = [
            f"{change.call.name}: {changed_fields(change.fields) or 'other arguments'}"
            for change in self.changes
            if change.change == "changed"
        ]
        if added and dropped:
            parts.insert(0, f"calls {added} where the original called {dropped}")
        elif added or dropped:
            parts.insert(0, f"adds a call of {added}" if added else f"drops a call of {dropped}")
        more = f" (and {len(parts) - _MOST_NAMED} more)" if len(parts) > _MOST_NAMED else ""
        return "; ".join(parts[:_MOST_NAMED]) + more or None

    @cached_property
    def _matches(self) -> list[tuple[Effect | None, Effect | None]]:
        # Copies, so that each call can be traced back to its effect even if both sides are one recording.
        sides = [[(ToolCall(e.call.name, e.call.arguments), e) for e in side] for side in (self.original, self.rerun)]
        effect_of = {id(call): effect for side in sides for call, effect in side}
        left, right = ([call for call, _ in side] for side in sides)
        matches = StepDiffer(self.ignore).pair_calls(left, right)
        return [(effect_of.get(id(ours)), effect_of.get(id(theirs))) for ours, theirs in matches]


def _ignorable_wording(field: FieldChange) -> bool:
    nameable = field.path != "" and '["' not in field.path  # no pattern can name a key that needs quotes
    return nameable and only_reworded(field.before, field.after)
