"""The whole search: first when it was decided, and then what caused it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from spanreplay.experiments.blame.causes import CauseSearch, Sighting
from spanreplay.experiments.blame.deciding_step import DecidingStep, find_deciding_step
from spanreplay.experiments.blame.evidence import Arm, Evidence, GradeCounts, MoreReruns


@dataclass(frozen=True)
class SearchState:
    """What is confirmed so far. The search has ended when it wants no more reruns."""

    step: DecidingStep
    causes: tuple[Arm, ...] = ()
    causes_conclusive: bool = False
    wanted: tuple[Arm, ...] = ()


def search(evidence: Evidence, stretches: Sequence[Sequence[int]], candidates: Sequence[Sighting]) -> SearchState:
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
