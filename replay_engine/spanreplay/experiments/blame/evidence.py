"""What the reruns so far have shown, counted for each way of rerunning."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from spanreplay.messages.parts import Frozen

# A `short` rerun ended before the checks could pass it. A `failed` one tested nothing, as when the provider was down.
Grade: TypeAlias = Literal["good", "bad", "short", "failed"]

_MOST_RERUNS = 60
_MOST_SHORT = 6  # an arm is given up once this many of its reruns, and too large a share, were neither good nor bad
_TOLERATED_SHARE = 0.2


class Arm(NamedTuple):
    """One way of rerunning. Model steps and candidates are given by their positions, counted from 0."""

    start: int
    withheld: tuple[int, ...] = ()


class Sample(Frozen, frozen=True, kw_only=True):
    """One rerun."""

    arm: Arm
    grade: Grade
    # Later model steps at which an unchanged rerun sent the recorded request, and so was a rerun from there too.
    passed_through: tuple[int, ...] = ()
    met: tuple[int, ...] = ()  # the tool results among the candidates that a good rerun still asked for
    rerun: str = ""  # its reference
    trace_ids: tuple[str, ...] = ()
    substitutes: int = 0


@dataclass(frozen=True)
class GradeCounts:
    good: int = 0
    bad: int = 0
    short: int = 0
    failed: int = 0

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> GradeCounts:
        return cls(**Counter[str](sample.grade for sample in samples))

    @property
    def total(self) -> int:
        return self.good + self.bad + self.short

    @property
    def often_short(self) -> bool:
        """Whether the reruns that stopped short could hide a real rate of good ones."""
        return self.short > _TOLERATED_SHARE * self.total

    @property
    def exhausted(self) -> bool:
        """Whether more reruns are not worth their price."""
        hopeless = self.often_short and self.short >= _MOST_SHORT and not self.good
        return hopeless or self.total >= _MOST_RERUNS or self.failed >= max(_MOST_SHORT, self.total)


class Evidence:
    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        self.samples: list[Sample] = []
        self._by_arm: defaultdict[Arm, list[Sample]] = defaultdict(list)
        self._tallies: dict[Arm, GradeCounts] = {}
        for sample in samples:
            self.add(sample)

    def add(self, sample: Sample) -> None:
        self.samples.append(sample)
        for arm in (sample.arm, *map(Arm, sample.passed_through)):
            self._by_arm[arm].append(sample)
            self._tallies[arm] = GradeCounts.of(self._by_arm[arm])

    def of(self, arm: Arm) -> list[Sample]:
        return self._by_arm.get(arm, [])

    def tally(self, arm: Arm) -> GradeCounts:
        return self._tallies.get(arm, GradeCounts())


class MoreReruns(Exception):  # noqa: N818 (it is no error)
    """The search cannot go on without these reruns. Once they are in the evidence, it is run again from its start."""

    def __init__(self, arms: Iterable[Arm]) -> None:
        self.arms = tuple(arms)
