"""Sequential tests and intervals. All rest on likelihood ratios, which may be looked at after every rerun."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import exp, lgamma, log

from spanreplay.experiments.blame.evidence import GradeCounts

_REAL_RATE = 0.3
_NOISE_RATE = 0.05  # a model that is as good as decided still slips now and then
_CONFIDENCE = 0.95

# Priors, as rates of good runs with their weights.
_UNCHANGED = {0.005: 0.3, 0.04: 0.15, 0.12: 0.1, 0.25: 0.1, 0.4: 0.1, 0.55: 0.1, 0.7: 0.05, 0.85: 0.05, 0.98: 0.05}
_MOSTLY_GOOD = {0.5: 0.15, 0.8: 0.25, 0.97: 0.6}
_LEAST_GAIN = 0.35
_NO_HELP = {1.0: 0.7, 0.5: 0.1, 0.02: 0.2}  # shares of the unchanged rate: what is withheld may have been needed
_UNLIKE_NEIGHBOUR = 0.05  # the chance that a step's rate has nothing to do with that of the step it is taken to share


def real_rate_ratio(tally: GradeCounts) -> float:
    """Return how much likelier the tally is at a real rate of good runs than at noise: Wald's probability ratio."""
    return _likelihood(tally, _REAL_RATE) / _likelihood(tally, _NOISE_RATE)


@lru_cache(maxsize=4096)
def help_factor(withheld: GradeCounts, unchanged: GradeCounts, neighbour: GradeCounts) -> float:
    """Return the Bayes factor for "withholding turns the run good" against "it does not".

    `neighbour` holds other unchanged reruns, from a step that most likely has the same rate.
    """
    by_neighbour = {rate: weight * _likelihood(neighbour, rate) for rate, weight in _UNCHANGED.items()}
    scale = sum(by_neighbour.values())
    helps = does_not = 0.0
    for rate, weight in _UNCHANGED.items():
        prior = (1 - _UNLIKE_NEIGHBOUR) * by_neighbour[rate] / scale + _UNLIKE_NEIGHBOUR * weight
        posterior = prior * _likelihood(unchanged, rate)
        helps += posterior * sum(w * _likelihood(withheld, good) for good, w in _turned_good(rate).items())
        does_not += posterior * sum(w * _likelihood(withheld, rate * share) for share, w in _NO_HELP.items())
    return helps / does_not


def _turned_good(unchanged: float) -> dict[float, float]:
    """Return the rates that count as turned good. Telling one middling rate from another takes hundreds of reruns."""
    return {rate: weight for rate, weight in _MOSTLY_GOOD.items() if rate >= unchanged + _LEAST_GAIN}


def _likelihood(tally: GradeCounts, rate: float) -> float:
    """Return the tally's likelihood at a rate. Over 100 reruns are scaled down to 100, to avoid underflow."""
    weight = min(1.0, 100 / max(tally.total, 1))
    return exp(weight * (tally.good * log(rate) + (tally.total - tally.good) * log(1 - rate)))


def interval(good: int, total: int) -> tuple[float, float]:
    """Return a 95% confidence sequence: it holds the true rate however the number of reruns came to be chosen.

    These are the rates that Robbins' beta-binomial mixture, with Jeffreys' prior, does not reject.
    """
    if not total:
        return 0.0, 1.0
    others = total - good
    mixture = lgamma(good + 0.5) + lgamma(others + 0.5) - lgamma(total + 1) - 2 * lgamma(0.5)

    def plausible(rate: float) -> bool:
        return good * log(rate) + others * log(1 - rate) > mixture + log(1 - _CONFIDENCE)

    observed = good / total
    return (_edge(observed, 0.0, plausible) if good else 0.0), (_edge(observed, 1.0, plausible) if others else 1.0)


def _edge(inside: float, outside: float, plausible: Callable[[float], bool]) -> float:
    for _ in range(30):
        middle = (inside + outside) / 2
        if plausible(middle):
            inside = middle
        else:
            outside = middle
    return outside
