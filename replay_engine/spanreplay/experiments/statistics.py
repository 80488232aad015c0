"""Paired comparison of how often something happens with a change and without it."""

from __future__ import annotations

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from spanreplay.replay.rates import SIGNIFICANCE, Rate

_POWER = 0.8
_LARGEST_EXACT_VARIANCE = 250  # beyond it the normal curve is as good, and the exact sum takes seconds
_NORMAL = NormalDist()


class PairedRates(NamedTuple):
    """How often it happened among one item's reruns. Each rate has at least one."""

    change: Rate
    control: Rate

    @property
    def difference(self) -> float:
        return self.change.count / self.change.total - self.control.count / self.control.total


def paired_p_value(items: Sequence[PairedRates]) -> float:
    """The exact Cochran-Mantel-Haenszel test, two-sided. With one rerun of each it is McNemar's.

    If the change does nothing, it is luck which of an item's reruns had it.
    """
    chances = [_hypergeometric(item) for item in items]
    observed = sum(item.change.count - least for item, (least, _) in zip(items, chances, strict=True))
    open_items = [each for _, each in chances if len(each) > 1]
    means = [sum(count * chance for count, chance in enumerate(each)) for each in open_items]
    squares = sum(count**2 * chance for each in open_items for count, chance in enumerate(each))
    variance = squares - sum(mean**2 for mean in means)
    if variance > _LARGEST_EXACT_VARIANCE:
        return min(1.0, 2 * _NORMAL.cdf((0.5 - abs(observed - sum(means))) / sqrt(variance)))
    total = [1.0]
    for each in open_items:
        total = _convolved(total, each)
    return min(1.0, 2 * sum(total[: observed + 1]), 2 * sum(total[observed:]))


def _hypergeometric(item: PairedRates) -> tuple[int, list[float]]:
    """Return the fewest of the item's hits that the change could have got, and the chance of each number from there."""
    change, control = item
    hits = change.count + control.count
    counts = range(max(0, hits - control.total), min(hits, change.total) + 1)
    ways = comb(change.total + control.total, hits)
    return counts.start, [comb(change.total, count) * comb(control.total, hits - count) / ways for count in counts]


def _convolved(one: Sequence[float], other: Sequence[float]) -> list[float]:
    sums = [0.0] * (len(one) + len(other) - 1)
    for shift, factor in enumerate(other):
        for place, chance in enumerate(one, shift):
            sums[place] += factor * chance
    return sums


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Allow for the number of tests, so that luck gets any of them under a bar no more often than it would one."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[place] * (len(p_values) - rank))
        adjusted[place] = min(1.0, highest)
    return adjusted


def difference_interval(items: Sequence[PairedRates]) -> tuple[float, float]:
    """Bonett and Price's 95% interval. It adds an item that went each way, so it is not empty when none differs."""
    differences = [*(item.difference for item in items), 1.0, -1.0]
    mean = fmean(differences)
    margin = _NORMAL.inv_cdf(1 - SIGNIFICANCE / 2) * sqrt(_variance(differences) / len(differences))
    return max(-1.0, mean - margin), min(1.0, mean + margin)


def detectable_difference(items: Sequence[PairedRates], tests: int) -> float:
    """Return the smallest difference that one of so many tests finds four times in five, in items as noisy as these."""
    if not items:
        return 1.0
    # A difference d adds about d to the variance, so it solves d² = scale * (noise + d).
    scale = (_NORMAL.inv_cdf(1 - SIGNIFICANCE / 2 / tests) + _NORMAL.inv_cdf(_POWER)) ** 2 / len(items)
    noise = _variance([item.difference for item in items])
    return min(1.0, scale / 2 + sqrt(scale**2 / 4 + scale * noise))


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return fmean((value - mean) ** 2 for value in values)
