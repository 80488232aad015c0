"""What every check is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from spanreplay.recording import ModelStep, Recording, Step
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
        """Why its end is not the agent's own. Such a run can break a rule, but cannot be said to have kept one."""
        for turn in self.turns:
            if turn.lineage and (turn.lineage.failure or turn.lineage.stopped):
                return "the run ended early"
            if stale := next((agent for agent in turn.agents if agent.source == "stale"), None):
                return f"agent {stale.name} was served as recorded after an earlier one changed"
            outermost = {agent.index for agent in turn.agents}
            if any(isinstance(s, ModelStep) and s.source == "stale" and s.parent in outermost for s in turn.steps):
                return "the model's replies are the recorded ones, which know nothing of the change"
        return None


@dataclass(frozen=True)
class CheckContext:
    run: Transcript
    original: Transcript
    ignore: Ignore

    def of_turn(self, number: int) -> CheckContext:
        """Narrow it to one turn. Where the original had fewer turns, its last one stands in."""
        run, original = (Transcript(side.turns[:number][-1:]) for side in (self.run, self.original))
        return CheckContext(run, original, self.ignore)


class CheckAnswer(NamedTuple):
    value: bool | None  # None: unchecked
    reason: str
    cost: float | None = 0.0


Check: TypeAlias = Callable[[CheckContext], CheckAnswer | Awaitable[CheckAnswer]]
