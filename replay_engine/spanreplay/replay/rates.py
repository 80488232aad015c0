"""How often something happened, and whether two such rates can be told apart."""

from __future__ import annotations

from dataclasses import dataclass
from math import comb, sqrt

SIGNIFICANCE = 0.05
_Z = 1.959964  # 95%


@dataclass(frozen=True)
class Rate:
    count: int
    total: int

    @property
    def value(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.count, self.total)


def wilson_interval(count: float, total: int) -> tuple[float, float]:
    """Wilson's 95% interval, which holds up for few runs and for rates of 0 and 1."""
    if not total:
        return 0.0, 1.0
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return (centre - margin if count else 0.0), (centre + margin if count < total else 1.0)


def p_value(one: Rate, other: Rate) -> float:
    """Fisher's exact test, two-sided: how likely luck alone gives rates at least this far apart."""
    hits = one.count + other.count
    ways = [comb(one.total, count) * comb(other.total, hits - count) for count in range(min(hits, one.total) + 1)]
    return sum(way for way in ways if way <= ways[one.count]) / sum(ways)
