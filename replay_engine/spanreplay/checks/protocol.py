"""The input and the result of a check."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from spanreplay.recording import Recording, Step
from spanreplay.recording.conversation import is_resumption, why_stale
from spanreplay.replay.comparison import Ignore


@dataclass(frozen=True)
class Transcript:
    """The turns of a conversation, in order, with the members that a single run has. A run is one turn."""

    turns: tuple[Recording, ...]

    @property
    def input(self) -> str:
        return self.turns[0].input

    @property
    def output(self) -> str | None:
        return self.turns[-1].output

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for turn in self.turns for step in turn.steps)

    @property
    def why_uncheckable(self) -> str | None:
        """Say why the run did not reach its own end. Such a run can fail a check, but cannot pass one."""
        for turn in self.turns:
            if turn.lineage and (turn.lineage.failure or turn.lineage.stopped):
                return "the run ended early"
        return why_stale(self.turns)


@dataclass(frozen=True)
class CheckContext:
    run: Transcript
    original: Transcript
    ignore: Ignore

    def place_of(self, number: int) -> int | None:
        """Find a turn of the original in the run, counting from 1.

        A rerun that did not pause has no resumption. The turn that ran on stands for it, and later ones move up.
        """
        parents = [turn.lineage and turn.lineage.parent_trace_id for turn in self.run.turns]
        if self.original.turns[0].trace_id not in parents:
            return number if number <= len(parents) else None
        for turn in reversed(self.original.turns[:number] if number <= len(self.original.turns) else ()):
            if turn.trace_id in parents:
                place = parents.index(turn.trace_id) + 1
                went_on = turn is self.original.turns[number - 1] or not self.run.turns[place - 1].waiting_calls
                return place if went_on else None
            if not is_resumption(turn):
                break
        return None

    def of_turn(self, number: int) -> CheckContext:
        """Narrow it to one turn. Where a side has no such turn, its last one stands in."""
        run, original = self.run.turns[: self.place_of(number)], self.original.turns[:number]
        return CheckContext(Transcript(run[-1:]), Transcript(original[-1:]), self.ignore)


class CheckAnswer(NamedTuple):
    value: bool | None  # None: unchecked
    reason: str
    cost: float | None = 0.0


Check: TypeAlias = Callable[[CheckContext], CheckAnswer | Awaitable[CheckAnswer]]
