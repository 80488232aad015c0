"""Blame's search: first for the last model step from which an unchanged rerun is often good, then for the causes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from spanreplay.experiments.blame.causes import CandidateInfo, CauseSearch
from spanreplay.experiments.blame.evidence import Arm, Evidence, GradeCounts, MoreReruns
from spanreplay.experiments.blame.statistics import real_rate_ratio

# Bounds on the probability ratio. Bisecting can be hasty, since where it ends is confirmed.
_SEEMS_REAL, _IS_REAL = 15, 300
_SEEMS_NOISE = 1 / 3
_BARELY_REAL = 0.35  # a rate
_AT_A_TIME = 3
_MOST_UNCLEAR = 3  # steps that may be given up before the search is
_MOST_SURVEYED = 16


@dataclass(frozen=True)
class SearchState:
    """What is confirmed so far. The search has ended when it wants no more reruns."""

    step: DecidingStep
    causes: tuple[Arm, ...] = ()
    causes_conclusive: bool = False
    wanted: tuple[Arm, ...] = ()


def search(evidence: Evidence, stretches: Sequence[Sequence[int]], candidates: Sequence[CandidateInfo]) -> SearchState:
    try:
        step = find_deciding_step(evidence, stretches)
    except MoreReruns as more:
        return SearchState(DecidingStep(None, conclusive=False), wanted=more.arms)
    unchanged = GradeCounts.of(sample for sample in evidence.samples if not sample.arm.withheld)
    if not step.conclusive and unchanged.good + unchanged.bad <= unchanged.short:
        return SearchState(step)  # there would be nothing to compare with
    causes = CauseSearch(evidence, candidates, step.position)
    try:
        conclusive = causes.run()
    except MoreReruns as more:
        return SearchState(step, tuple(causes.found), wanted=more.arms)
    return SearchState(step, tuple(causes.found), conclusive)


@dataclass(frozen=True)
class DecidingStep:
    position: int | None  # None: bad from every step, or not known
    conclusive: bool


def find_deciding_step(evidence: Evidence, stretches: Sequence[Sequence[int]]) -> DecidingStep:
    """Find the deciding step. Raises `MoreReruns` until the evidence is enough.

    A rerun from one step of a stretch asks the model anew at the later ones, so along it the rate tends to fall.
    A sub-agent is a stretch of its own, since a rerun from before it serves it as recorded.
    """
    found: int | None = None
    for stretch in sorted(stretches, key=max, reverse=True):
        if later := [position for position in stretch if found is None or position > found]:
            result = _bisect(evidence, later)
            if not result.conclusive:
                return result
            found = found if result.position is None else result.position
    return DecidingStep(found, conclusive=True)


def _bisect(evidence: Evidence, steps: Sequence[int]) -> DecidingStep:
    tallies = [evidence.tally(Arm(step)) for step in steps]
    ratios = [real_rate_ratio(tally) for tally in tallies]
    low = max((place for place, ratio in enumerate(ratios) if ratio >= _SEEMS_REAL), default=-1)
    later = range(low + 1, len(steps))
    high = next((p for p in later if ratios[p] <= _SEEMS_NOISE and not tallies[p].often_short), len(steps))
    if between := range(low + 1, high):
        open_places = [place for place in between if not tallies[place].exhausted]
        if not open_places or len(between) - len(open_places) >= _MOST_UNCLEAR:
            return DecidingStep(None, conclusive=False)
        # The first step comes first: if the run is bad from there, there is nothing to bisect.
        place = 0 if open_places[0] == 0 else open_places[len(open_places) // 2]
        raise MoreReruns([Arm(steps[place])] * _AT_A_TIME)
    if low >= 0 and not _confirm(evidence, steps[low], "real", _IS_REAL):
        return DecidingStep(None, conclusive=False)
    bound = _noise_bound(tallies[low] if low >= 0 else None)
    if high < len(steps) and not _confirm(evidence, steps[high], "noise", bound):
        return DecidingStep(None, conclusive=False)
    if not _survey(evidence, steps[high + 1 :]):
        return DecidingStep(None, conclusive=False)
    return DecidingStep(steps[low] if low >= 0 else None, conclusive=True)


def _noise_bound(before: GradeCounts | None) -> float:
    if before is None:
        return 1 / 30  # reruns from the start cost the most, and those from later steps back them up
    if before.good < _BARELY_REAL * before.total:
        return 1 / 1000  # luck alone can make one low rate look real at one step and like noise at the next
    return 1 / 80


def _confirm(evidence: Evidence, step: int, rate: Literal["real", "noise"], bound: float) -> bool:
    tally = evidence.tally(Arm(step))
    ratio = real_rate_ratio(tally)
    if ratio >= bound if rate == "real" else ratio <= bound and not tally.often_short:
        return True
    if tally.exhausted:
        return False
    raise MoreReruns([Arm(step)] * _AT_A_TIME)


def _survey(evidence: Evidence, steps: Sequence[int]) -> bool:
    """Look at the steps that bisecting skipped, in case the rate rises again, and follow up any good rerun."""
    spread = steps[::-1][:: len(steps) // _MOST_SURVEYED + 1]
    tallies = {step: evidence.tally(Arm(step)) for step in steps}
    if untried := [step for step in spread if not (tallies[step].total or tallies[step].failed)]:
        raise MoreReruns(map(Arm, untried))
    return all(_confirm(evidence, step, "noise", 1) for step in reversed(steps) if tallies[step].good)
