"""What the comparisons of two runs and of two conversations share: their effects, and how those are reported."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import ModelStep, Recording, Step
from spanreplay.recording.conversation import Conversation
from spanreplay.recording.cost import cost_of
from spanreplay.recording.report import plain
from spanreplay.replay.comparison.effects import EffectChange, EffectComparison, Effects
from spanreplay.replay.comparison.pairs import SUBSTITUTES, Pair

By: TypeAlias = Literal["steps", "effects"]


@dataclass(frozen=True)
class AfterEdit:
    edited_at: int | str  # both in the original's numbering, as TURN.STEP in a conversation
    changed_at: int | str | None  # the first decision that differs after the edit
    summary: str

    def __str__(self) -> str:
        return f"after the edit at step {self.edited_at}, {self.summary}"


class ComparisonBase(ABC):
    """The base of `Comparison` and `ConversationComparison`."""

    rerun: Recording | Conversation
    by: By

    if TYPE_CHECKING:  # a real property would keep `Comparison` from having it as a field

        @property
        def pairs(self) -> tuple[Pair, ...]: ...

    @property
    @abstractmethod
    def effect_comparison(self) -> EffectComparison: ...

    @property
    @abstractmethod
    def after_edit(self) -> AfterEdit | None: ...

    @property
    @abstractmethod
    def paid_calls(self) -> tuple[ModelStep, ...]: ...

    @property
    def effects(self) -> Effects:
        return self.effect_comparison.verdict

    @property
    def effect_changes(self) -> tuple[EffectChange, ...]:
        return self.effect_comparison.changes

    @property
    def substitutes(self) -> tuple[Step, ...]:
        """The rerun's steps whose result was similar, borrowed or simulated."""
        return tuple(step for step in self.rerun.steps if step.source in SUBSTITUTES)

    @property
    def shows_nothing(self) -> bool:
        """Whether it goes by effects, and neither run has one."""
        return self.by == "effects" and self.effect_comparison.empty

    @property
    def spent(self) -> float | None:
        return cost_of(self.paid_calls)


def checked_by(given: object) -> By:
    if given not in get_args(By):
        raise UsageError(f"Runs are compared by steps or by effects, not by {given!r}.")
    return "steps" if given == "steps" else "effects"


def effects_headline(comparison: ComparisonBase) -> str:
    """The effects in a few words. It holds trace text."""
    effects = comparison.effect_comparison
    if effects.verdict == "changed":
        return f"effects changed: {effects.summary}"
    if effects.verdict == "unknown":
        return f"effects unknown: {'the rerun ended early' if effects.stopped_early else effects.why_stale}"
    if effects.empty:
        return "neither run has an effect, so effects show nothing"
    if any(pair.is_decision for pair in comparison.pairs):
        return "took another path to the same effects"
    return "the same effects"


def effects_json(comparison: ComparisonBase) -> JsonObject:
    """The fields about effects, which stand at the top level of both a diff and a replay."""
    effects, after_edit = comparison.effect_comparison, comparison.after_edit
    return {
        "by": comparison.by,
        "effects": effects.verdict,
        "effect_changes": [change.to_dict() for change in effects.changes],
        "effects_summary": effects_headline(comparison),
        "effect_counts": {"original": len(effects.original), "rerun": len(effects.rerun)},
        "effects_reordered": effects.reordered,
        "suggested_ignores": list(effects.suggested_ignores),
        "substitutes": [{"step": s.index, "name": s.name, "source": s.source} for s in comparison.substitutes],
        "after_edit": plain(after_edit),
    }
