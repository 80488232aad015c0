"""The conclusion alone, on outcomes that are made up or drawn from known rates."""

import random
from collections import Counter

import pytest

from spanreplay.checks import Checks
from spanreplay.experiments.measures import conclude, measure_all
from spanreplay.experiments.records import Definition, ItemFacts, ItemRecord, RerunFacts, RerunRecord
from spanreplay.experiments.report import ItemCounts
from spanreplay.experiments.statistics import PairedRates, holm_adjusted, paired_p_value
from spanreplay.replay.rates import Rate


def rerun(changed=False, checks=(), **facts):
    effects = {True: "changed", False: "same", None: "unknown"}[changed]
    facts = RerunFacts(
        reference="", trace_ids=(), verdict="diverged", effects=effects, changed=changed, checks=checks, **facts
    )
    return RerunRecord(facts, {})


def item(change, control=()):
    record = ItemRecord(ItemFacts(place=0, trace_ids=("a",), control="unchanged" if control else None))
    for arm, reruns in (("change", change), ("control", control)):
        record.reruns |= {(arm, number): each for number, each in enumerate(reruns)}
    return record


def concluded(items, *, pending=0):
    checks = Checks(contains=list("abcd"[: len(items[0].reruns["change", 0].facts.checks)]))
    measures = measure_all(items, Definition(runs=0, checks=checks.expect), finished=not pending)
    return conclude(measures, items, ItemCounts(items=len(items) + pending, pending=pending))


def drawn(chance, *, items, repeat=1, checks=0, noise=0.5, shift=0.0):
    """Each item has rates of its own, and one rerun in fifty tells nothing. The change adds `shift` to the first."""

    def reruns(rates):
        for _ in range(repeat):
            changed, *passed = (chance.random() < rate for rate in rates)
            yield rerun(None, (None,) * checks) if chance.random() < 0.02 else rerun(changed, tuple(passed))

    all_rates = ([noise * chance.random() for _ in range(1 + checks)] for _ in range(items))
    return [item(list(reruns([rates[0] + shift, *rates[1:]])), list(reruns(rates))) for rates in all_rates]


def shares(times, **world):
    chance = random.Random(0)
    counts = Counter(concluded(drawn(chance, **world))[0] for _ in range(times))
    return Counter({conclusion: count / times for conclusion, count in counts.items()})


@pytest.mark.parametrize(
    "world", [{"items": 100}, {"items": 40, "checks": 3, "noise": 1}, {"items": 20, "repeat": 3, "checks": 1}], ids=str
)
def test_a_change_with_no_effect_differs_at_most_one_time_in_twenty(world):
    assert 0 < shares(300, **world)["differs"] <= 0.05


def test_a_change_of_ten_points_is_mostly_found_and_never_called_no_difference():
    found = shares(60, items=200, noise=0.04, shift=0.1)

    assert found["differs"] >= 0.8
    assert found["no_difference"] == 0


SAME = item([rerun()], [rerun()])
WORSE = item([rerun(True)], [rerun()])
IDLE = item([rerun(no_effects=True)], [rerun(no_effects=True)])
FIXED = item([rerun(checks=(True,))], [rerun(checks=(False,))])
UNCHECKED = item([rerun(checks=(None,))], [rerun(checks=(True,))])
DROWNED = item([rerun(True, effects_checksum=1)], [rerun(True, effects_checksum=2)])


@pytest.mark.parametrize(
    ("items", "conclusion", "said"),
    [
        ([SAME] * 100, "no_difference", "could have missed a difference of up to 7.8 percentage points"),
        ([SAME] * 50, "inconclusive", "too few items to tell apart rates that differ by 10 percentage points"),
        ([IDLE] * 200, "inconclusive", "No run has an effect, and there is no check"),
        ([SAME] * 170 + [item([rerun(None)], [rerun()])] * 30, "inconclusive", "30 of 200 items failed"),
        ([UNCHECKED] * 200, "inconclusive", "`contains a` is unchecked in 200"),
        ([DROWNED] * 200, "inconclusive", "the control differs from the original too"),
        ([item([rerun(True)])] * 200, "inconclusive", "Without a control"),
        ([WORSE] * 6, "differs", "Effects change more often"),
        ([WORSE] * 5, "inconclusive", "too few items"),
        ([FIXED] * 7, "differs", "`contains a` passes more often"),
        ([FIXED] * 6, "inconclusive", "too few items"),  # a second measure raises the bar
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_be_concluded(items, conclusion, said):
    found, reasons = concluded(items)

    assert found == conclusion
    assert said in " ".join(reasons)


def test_a_look_before_the_end_needs_stronger_evidence_and_clears_nothing():
    assert concluded([WORSE] * 8, pending=1)[0] == concluded([SAME] * 200, pending=1)[0] == "inconclusive"
    assert concluded([WORSE] * 12, pending=1)[0] == "differs"


def test_the_tests_give_the_textbook_values():
    up, down = PairedRates(Rate(1, 1), Rate(0, 1)), PairedRates(Rate(0, 1), Rate(1, 1))

    assert paired_p_value([up] * 8 + [down] * 2) == pytest.approx(2 * (1 + 10 + 45) / 1024)  # McNemar's
    assert paired_p_value([PairedRates(Rate(3, 4), Rate(1, 4))]) == pytest.approx(34 / 70)  # Fisher's tea
    assert holm_adjusted([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
