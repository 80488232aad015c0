"""The comparison of two conversations: their steps turn by turn, and their effects as a whole."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias, get_args

from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import ModelStep, Recording, ToolStep
from spanreplay.recording.conversation import Conversation, TurnStep, has_stale_input, why_stale
from spanreplay.recording.report import usage_json, usage_of
from spanreplay.replay.comparison.base import AfterEdit, By, ComparisonBase, checked_by, effects_json
from spanreplay.replay.comparison.comparison import Comparison, Verdict, after_first_edit, compare
from spanreplay.replay.comparison.declarations import ToolDeclarations
from spanreplay.replay.comparison.effects import Effect, EffectComparison, effects_of
from spanreplay.replay.comparison.fields import Ignore
from spanreplay.replay.comparison.pairs import Pair


@dataclass(frozen=True, kw_only=True)
class ConversationComparison(ComparisonBase):
    """The comparison of two conversations. It has the members of a `Comparison` that apply to several turns."""

    original: Conversation = field(repr=False)
    rerun: Conversation = field(repr=False)
    turns: Mapping[int, Comparison] = field(repr=False)  # by the original's turn; one that the rerun lacks has none
    declarations: ToolDeclarations = field(repr=False)
    by: By = "steps"
    failure: str | None = None  # of the whole: a change never took effect in any turn
    stopped: str | None = None  # between two turns

    @cached_property
    def ignore(self) -> Ignore:
        return Ignore(self.declarations.ignore)

    @cached_property
    def added_turns(self) -> dict[int, Recording]:
        """The rerun's turns that the original lacks, by their number in the rerun."""
        paired = {turn.rerun.trace_id for turn in self.turns.values()}
        return {number: turn for number, turn in enumerate(self.rerun.turns, 1) if turn.trace_id not in paired}

    @property
    def verdict(self) -> Verdict:
        if self.failure:
            return "failed"
        verdicts = [turn.verdict for turn in self.turns.values()]
        if self.added_turns or len(self.turns) < len(self.original.turns):
            verdicts.append("diverged")
        return max(verdicts, key=get_args(Verdict).index)

    @cached_property
    def diverged_turn(self) -> int | None:
        """The first turn that differs; if some turn's decisions do, the first of those."""
        passable = ("identical",) if self.verdict == "answer_changed" else ("identical", "answer_changed")
        for number in range(1, len(self.original.turns) + 1):
            if number not in self.turns or self.turns[number].verdict not in passable:
                return number
        return min(self.added_turns, default=None)

    @property
    def first(self) -> Comparison | None:
        """The comparison of `diverged_turn`, if both sides have that turn."""
        return self.turns.get(self.diverged_turn or 0)

    @property
    def diverged_at(self) -> int | None:
        """The step within `diverged_turn`."""
        return self.first.diverged_at if self.first else None

    @property
    def where(self) -> str | None:
        """The place of the first difference, in words."""
        turn, step = self.diverged_turn, self.diverged_at
        if turn is None:
            return None
        return f"turn {turn}" if step is None else f"step {TurnStep(turn, step)}"

    @property
    def reason(self) -> str | None:
        """Why the rerun failed or was stopped, with the turn if that is later than the first difference."""
        if self.failure:
            return self.failure
        for number, turn in self.turns.items():
            if turn.reason:
                return turn.reason if number == self.diverged_turn else f"Turn {number}: {turn.reason}"
        return self.stopped

    @property
    def headline(self) -> str | None:
        """The first difference in a few words. It holds trace text."""
        if self.first:
            return self.first.headline
        if self.diverged_turn is None:
            return self.reason
        return (
            "the original has no such turn" if self.diverged_turn in self.added_turns else "the rerun lacks this turn"
        )

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return tuple(pair for turn in self.turns.values() for pair in turn.pairs)

    @cached_property
    def effect_comparison(self) -> EffectComparison:
        """The effects of all turns, compared. One that only moves to another turn is no change."""
        before: list[Effect] = []
        for number, turn in enumerate(self.original.turns, 1):
            paired = self.turns.get(number)
            before += _in_turn(number, paired.effect_comparison.original if paired else self._effects_of(turn))
        by_rerun = {turn.rerun.trace_id: turn for turn in self.turns.values()}
        after: list[Effect] = []
        for number, turn in enumerate(self.rerun.turns, 1):
            paired = by_rerun.get(turn.trace_id)
            after += _in_turn(number, paired.effect_comparison.rerun if paired else self._effects_of(turn))
        broke_off = _broke_off(self.rerun.turns[-1]) and not _broke_off(self.original.turns[-1])
        return EffectComparison(
            before,
            after,
            self.ignore,
            stopped_early=self.reason is not None or broke_off,
            why_stale=why_stale(self.rerun.turns),
        )

    def _effects_of(self, turn: Recording) -> list[Effect]:
        return effects_of(turn, self.declarations)

    @cached_property
    def after_edit(self) -> AfterEdit | None:
        return after_first_edit(list(self.turns.items()))

    @property
    def strict_failures(self) -> list[str]:
        return [f"turn {number}, {why}" for number, turn in self.turns.items() for why in turn.strict_failures]

    @property
    def answer_changed(self) -> bool:
        return any(turn.answer_changed for turn in self.turns.values())

    @property
    def live_calls(self) -> tuple[ModelStep, ...]:
        return tuple(call for turn in self.turns.values() for call in turn.live_calls)

    @property
    def paid_calls(self) -> tuple[ModelStep, ...]:
        return tuple(call for turn in self.turns.values() for call in turn.paid_calls)

    def turn_json(self, number: int) -> JsonObject:
        return {"turn": number, "stale_input": has_stale_input(self.turns[number].rerun)}

    def summary_json(self) -> JsonObject:
        """The fields that a diff and a replay share."""
        paid = self.paid_calls
        substitutes: list[JsonObject] = [
            {"turn": number, "step": step.index, "name": step.name, "source": step.source}
            for number, turn in self.turns.items()
            for step in turn.substitutes
        ]
        return {
            "conversation_id": self.rerun.conversation_id,
            "parent_conversation_id": self.original.conversation_id,
            "user_id": self.rerun.user_id,
            "verdict": self.verdict,
            "diverged_turn": self.diverged_turn,
            "diverged_at": self.diverged_at,
            "first_difference": self.headline,
            "reason": self.reason,
            **effects_json(self),
            "substitutes": [*substitutes],
            "missing_turns": [n for n in range(1, len(self.original.turns) + 1) if n not in self.turns],
            "added_turns": list(self.added_turns),
            "spent": {"model_calls": len(paid), "usage": usage_json(usage_of(paid)), "cost": self.spent},
        }

    def to_dict(self) -> JsonObject:
        """What `spanreplay diff --json` prints."""
        return self.summary_json() | {"turns": [self.turn_json(n) | turn.to_dict() for n, turn in self.turns.items()]}


AnyComparison: TypeAlias = Comparison | ConversationComparison


def compare_conversations(
    original: Conversation,
    rerun: Conversation,
    *,
    ignore: Iterable[str] = (),
    read_only: Iterable[str] = (),
    by: By = "steps",
) -> ConversationComparison:
    """Pair the turns by their lineage if one conversation is a rerun of the other, and otherwise by position."""
    declarations = ToolDeclarations.of(read_only, ignore)
    children = {turn.lineage.parent_trace_id: turn for turn in rerun.turns if turn.lineage}
    partners = [children.get(turn.trace_id) for turn in original.turns]
    turns = {
        number: compare(ours, theirs, ignore=declarations.ignore, read_only=declarations.read_only, by=by)
        for number, (ours, theirs) in enumerate(
            zip(original.turns, partners if any(partners) else rerun.turns, strict=False), 1
        )
        if theirs
    }
    return ConversationComparison(
        original=original, rerun=rerun, turns=turns, declarations=declarations, by=checked_by(by)
    )


def compare_any(
    original: Recording | Conversation, rerun: Recording | Conversation, declared: ToolDeclarations, by: By = "steps"
) -> AnyComparison:
    if isinstance(original, Conversation) and isinstance(rerun, Conversation):
        return compare_conversations(original, rerun, ignore=declared.ignore, read_only=declared.read_only, by=by)
    if isinstance(original, Conversation) or isinstance(rerun, Conversation):
        raise UsageError("A conversation can be compared only with another. `spanreplay show` lists its turns' ids.")
    return compare(original, rerun, ignore=declared.ignore, read_only=declared.read_only, by=by)


def _in_turn(number: int, effects: Iterable[Effect]) -> Iterator[Effect]:
    return (dataclasses.replace(effect, turn=number) for effect in effects)


def _broke_off(turn: Recording) -> bool:
    """Whether a turn was cut short or paused. One that ends on a tool's result, as when a person takes over, wasn't."""
    if turn.outcome == "paused":
        return True
    last = turn.steps[-1] if turn.steps else None
    return turn.outcome == "unfinished" and not (isinstance(last, ToolStep) and last.result is not None)
