"""What checks said about a rerun. The checks themselves are in `spanreplay.checks`, which builds on this package."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from spanreplay.messages.jsontext import JsonObject, as_text
from spanreplay.messages.parts import Frozen
from spanreplay.replay.comparison.phrases import shortened
from spanreplay.replay.rates import Rate

_LONGEST_LABEL = 80


class CheckSpec(Frozen, frozen=True):
    """A check as it is stored: its name, such as `contains`, `check` or `judge`, and its arguments."""

    name: str
    arguments: tuple[Any, ...]  # JSON values
    turn: int | None = None  # of a conversation, counted from 1; None for all of it

    def __str__(self) -> str:
        """Return a label. It may be cut short, so tell checks apart by their specs."""
        label = shortened(" ".join([self.name.replace("_", " "), *map(as_text, self.arguments)]), _LONGEST_LABEL)
        return label if self.turn is None else f"turn {self.turn}: {label}"

    @property
    def model_labelled(self) -> bool:
        return self.name == "judge"

    def to_dict(self) -> JsonObject:
        return {
            "name": self.name,
            "arguments": list(self.arguments),
            "turn": self.turn,
            "model_labelled": self.model_labelled,
        }


@dataclass(frozen=True)
class CheckResult:
    check: CheckSpec
    value: bool | None  # None: unchecked, which is never a pass
    reason: str  # it may hold trace text
    error: bool = False  # it is unchecked because the function raised, or the judge could not be asked
    cost: float | None = 0.0  # of a judge's call, in US dollars; None where the price is unknown

    def to_dict(self) -> JsonObject:
        return self.check.to_dict() | {"value": self.value, "reason": self.reason, "cost": self.cost}


def pass_rate(results: Iterable[CheckResult]) -> Rate:
    """Count the passes among the results that have a value."""
    values = [result.value for result in results if result.value is not None]
    return Rate(sum(values), len(values))


def cost_of_checks(results: Iterable[CheckResult]) -> float | None:
    costs = [result.cost for result in results]
    return None if None in costs else sum(filter(None, costs))
