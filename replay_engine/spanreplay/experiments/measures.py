"""An experiment's measures, and the conclusion that they allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from msgspec.structs import replace

from spanreplay.experiments.records import ArmName, Definition, ItemRecord, RerunFacts
from spanreplay.experiments.report import ArmRate, Conclusion, ItemCounts, Measure
from spanreplay.experiments.statistics import (
    PairedRates,
    detectable_difference,
    difference_interval,
    holm_adjusted,
    paired_p_value,
)
from spanreplay.replay.rates import SIGNIFICANCE, Rate, wilson_interval
from spanreplay.text.counting import counted

LARGEST_MISS = 0.10  # that `no_difference` allows
_EARLY_SIGNIFICANCE = 0.001  # for a look before the end, so that looking often does not find a difference


@dataclass(frozen=True)
class Question:
    """The yes-or-no question that a measure asks of each run. None means that the run has no answer."""

    of_rerun: Callable[[RerunFacts], bool | None]
    of_original: Callable[[ItemRecord], bool | None]

    def rate(self, item: ItemRecord, arm: ArmName) -> Rate:
        return _rate([self.of_rerun(rerun.facts) for rerun in item.of_arm(arm)])

    def baseline(self, item: ItemRecord) -> Rate:
        """The control's rate, or the original's where there is no control."""
        return self.rate(item, "control") if item.facts.control else _rate([self.of_original(item)])

    def paired(self, item: ItemRecord) -> PairedRates | None:
        pair = PairedRates(self.rate(item, "change"), self.baseline(item))
        return pair if pair.change.total and pair.control.total else None


CHANGED = Question(lambda rerun: rerun.changed, lambda _: False)


def passes(place: int) -> Question:
    """The question whether the check in this place passed."""

    def value(checks: Sequence[bool | None] | None) -> bool | None:
        return checks[place] if checks and place < len(checks) else None

    return Question(lambda rerun: value(rerun.checks), lambda item: value(item.original_checks))


def _rate(answers: Sequence[bool | None]) -> Rate:
    return Rate(answers.count(True), len(answers) - answers.count(None))


def measure_all(items: Sequence[ItemRecord], definition: Definition, *, finished: bool) -> list[Measure]:
    """Measure the changed effects, and then each check. `items` are those that have been run."""
    specs = definition.checks.specs()
    tests = 1 + len(specs)
    changed = _measure(CHANGED, items, tests, blind=sum(map(is_drowned_out, items)))
    label = "effects changed" if definition.by == "effects" else "decided otherwise"
    measures = [replace(changed, label=label, name=definition.by, original=None)]
    if definition.by == "effects" and not specs:  # a refusal shows only in a run that has effects to lose
        with_effects = [pair for item in items if not has_no_effects(item) and (pair := CHANGED.paired(item))]
        missed = max(changed.could_have_missed, detectable_difference(with_effects, tests))
        measures[0] = replace(measures[0], could_have_missed=missed)
    for place, spec in enumerate(specs):
        named = {"label": str(spec), "name": spec.name, "arguments": spec.arguments}
        measures.append(replace(_measure(passes(place), items, tests), model_labelled=spec.model_labelled, **named))
    bar = SIGNIFICANCE if finished else _EARLY_SIGNIFICANCE
    adjusted = holm_adjusted([1.0 if each.p_value is None else each.p_value for each in measures])
    return [_tested(each, p_value, bar) for each, p_value in zip(measures, adjusted, strict=True)]


def _measure(question: Question, items: Sequence[ItemRecord], tests: int, *, blind: int = 0) -> Measure:
    """Measure one question over the items.

    Items without an answer, and `blind` ones, could all have gone one way, so they add to what could be missed.
    """
    pairs = [question.paired(item) for item in items]
    known = [pair for pair in pairs if pair]
    controlled = [pair for item, pair in zip(items, pairs, strict=True) if pair and item.facts.control]
    undecided = len(items) - len(known)
    low, high = difference_interval(known)
    detectable = detectable_difference(known, tests)
    return Measure(
        label="",
        name="",
        original=_arm_rate([_rate([question.of_original(item)]) for item in items]),
        control=_arm_rate([question.rate(item, "control") for item in items]),
        change=_arm_rate([question.rate(item, "change") for item in items]),
        items=len(known),
        undecided=undecided,
        difference=fmean(pair.difference for pair in controlled or known) if known else None,
        interval=(low, high),
        p_value=paired_p_value(controlled) if controlled else None,
        direction=None,
        detectable=detectable,
        could_have_missed=min(1.0, max(detectable, -low, high) + (undecided + blind) / max(len(items), 1)),
    )


def _arm_rate(rates: Sequence[Rate]) -> ArmRate | None:
    if not (shares := [rate.count / rate.total for rate in rates if rate.total]):
        return None
    return ArmRate(
        count=sum(rate.count for rate in rates),
        total=sum(rate.total for rate in rates),
        rate=fmean(shares),
        interval=wilson_interval(sum(shares), len(shares)),
    )


def _tested(measure: Measure, p_value: float, bar: float) -> Measure:
    if measure.p_value is None:
        return measure
    if p_value >= bar or not measure.difference:
        return replace(measure, p_value=p_value)
    return replace(measure, p_value=p_value, direction="more" if measure.difference > 0 else "less")


def has_no_effects(item: ItemRecord) -> bool:
    return all(rerun.facts.no_effects for rerun in item.reruns.values() if rerun.facts.changed is not None)


def is_drowned_out(item: ItemRecord) -> bool:
    """Whether both arms always differ from the original and from each other, which leaves their rates equal."""
    arms = [[rerun.facts for rerun in item.of_arm(arm) if rerun.facts.changed is not None] for arm in item.arms]
    if len(arms) < 2 or not all(arm and all(rerun.changed for rerun in arm) for arm in arms):
        return False
    change, control = ({(rerun.labels, rerun.effects_checksum) for rerun in arm} for arm in arms)
    return change.isdisjoint(control)


def conclude(
    measures: Sequence[Measure], items: Sequence[ItemRecord], counts: ItemCounts
) -> tuple[Conclusion, tuple[str, ...]]:
    """Return the conclusion, and the reasons for it in words."""
    missed = max(measure.could_have_missed for measure in measures)
    unfinished = [f"{counted(counts.pending, 'item')} still to run."] if counts.pending else []
    if moved := [measure for measure in measures if measure.direction]:
        others = [each.could_have_missed for each in measures if not each.direction]
        rest = [f"Elsewhere, a difference of up to {points(max(others))} could have been missed."] if others else []
        return "differs", (*map(_in_words, moved), *rest, *unfinished)
    if not any(measure.items for measure in measures):
        return "inconclusive", ("No item could be compared.", *unfinished)
    reasons = [*_obstacles(measures, items)] if missed > LARGEST_MISS else []
    reasons.append(f"{counted(len(items), 'item')} could have missed a difference of up to {points(missed)}.")
    if counts.flagged and any(item.facts.control for item in items):
        reasons.append(f"Luck could explain the {counted(counts.flagged, 'flagged item')}. Have a look all the same.")
    return "inconclusive" if missed > LARGEST_MISS or unfinished else "no_difference", (*unfinished, *reasons)


def _obstacles(measures: Sequence[Measure], items: Sequence[ItemRecord]) -> Iterator[str]:
    """Say what keeps the conclusion from being `no_difference`, and what would help."""
    changed, *checks = measures
    if changed.name == "effects" and not checks and 2 * sum(map(has_no_effects, items)) > len(items):
        which = "No run has" if all(map(has_no_effects, items)) else "Few runs have"
        yield f"{which} an effect, and there is no check to go by. Add one, such as --expect-contains."
    if changed.undecided:
        yield f"{changed.undecided:,} of {counted(len(items), 'item')} failed, or have unknown effects."
    for check in checks:
        if check.undecided > changed.undecided:
            yield f"`{check.label}` is unchecked in {check.undecided:,} of {counted(len(items), 'item')}."
    if drowned := sum(map(is_drowned_out, items)):
        yield (
            f"In {counted(drowned, 'item')} the control differs from the original too, which hides the change. "
            "--read-only and --ignore leave out what does not matter."
        )
    if not any(item.facts.control for item in items):
        yield "Without a control, a difference cannot be told from the model's own variation."
    if any(each.items and each.detectable > LARGEST_MISS for each in measures):
        yield f"There are too few items to tell apart rates that differ by {points(LARGEST_MISS)}."


def _in_words(measure: Measure) -> str:
    change, control = (arm.rate if arm else 0.0 for arm in (measure.change, measure.control))
    what = {"effects": "Effects change", "steps": "The agent decides otherwise"}.get(measure.name)
    labelled = " (model-labelled)" if measure.model_labelled else ""
    low, high = measure.interval
    return (
        f"{what or f'`{measure.label}`{labelled} passes'} {measure.direction} often with the change: "
        f"{change:.1%} against {control:.1%} in the control "
        f"({signed(measure.difference or 0.0)} points, 95% interval {signed(low)} to {signed(high)}, "
        f"p = {measure.p_value:.2g})."
    )


def points(difference: float) -> str:
    return f"{difference * 100:.1f}".removesuffix(".0") + " percentage points"


def signed(difference: float) -> str:
    """Format a difference in percentage points, with its sign."""
    return f"{difference * 100:+.1f}"
