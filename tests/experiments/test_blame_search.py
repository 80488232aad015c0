"""The search alone, on outcomes that are drawn from known rates.

There are 12 model steps. The candidates are a paragraph, the input, and the result that each later step first sees.
"""

import random

import pytest

from spanreplay.experiments.blame.causes import CandidateInfo
from spanreplay.experiments.blame.evidence import Evidence, Sample
from spanreplay.experiments.blame.search import search
from spanreplay.experiments.blame.statistics import interval

STEPS = 12
PARAGRAPH, INPUT = 0, 1
SEEDS = range(8)


def result(seen_at):
    return seen_at + 1


def searched(rate, seed=0, *, steps=STEPS, stretches=None, talks=False, met=lambda arm: range(999)):
    """`rate` gives an arm's chance to be good, or a grade. Returns the end state, and the model calls that it took."""
    rng, evidence = random.Random(seed), Evidence()
    seen = [("paragraph", 0), ("user_turn", 0), *(("tool_result", step) for step in range(1, steps))]
    candidates = [CandidateInfo(kind, step, step if talks else steps - 1) for kind, step in seen]
    while (state := search(evidence, stretches or [range(steps)], candidates)).wanted:
        for arm in state.wanted:
            chance = rate(arm.start, set(arm.withheld))
            grade = chance if isinstance(chance, str) else "good" if rng.random() < chance else "bad"
            evidence.add(Sample(arm=arm, grade=grade, met=tuple(met(arm))))
    return state, sum(steps - sample.arm.start for sample in evidence.samples)


def answer(rate, seed=0, **world):
    state, _ = searched(rate, seed, **world)
    if not (state.step.conclusive and state.causes_conclusive):
        return "inconclusive"
    return state.step.position, sorted(arm.withheld for arm in state.causes)


A, B = result(4), result(7)
WORLDS = {
    "nothing to find": (lambda start, gone: 0.01, (None, [])),
    "unlucky at the first step": (lambda start, gone: 0.5 * (start == 0), (0, [])),
    "unlucky in the middle": (lambda start, gone: 0.4 if start <= 6 else 0.01, (6, [])),
    "unlucky at the last step": (lambda start, gone: 0.5, (STEPS - 1, [])),
    "a fluke": (lambda start, gone: 0.97 * (start <= 3), (3, [])),
    "two decisions": (lambda start, gone: 0.9 if start <= 2 else 0.45 * (start <= 8), (8, [])),
    "good only from the middle": (lambda start, gone: 0.9 * (4 <= start <= 8), (8, [])),
    "a bad result": (lambda start, gone: 0.95 * (B in gone), (None, [(B,)])),
    "a result that misleads half the time": (lambda start, gone: 1 if B in gone else 0.4 * (start <= 9), (9, [(B,)])),
    "a paragraph": (lambda start, gone: PARAGRAPH in gone, (None, [(PARAGRAPH,)])),
    "a user turn": (lambda start, gone: INPUT in gone, (None, [(INPUT,)])),
    "a chain": (lambda start, gone: B in gone or (A in gone and start < 7), (None, [(B,)])),
    "harmful only together": (lambda start, gone: A in gone or B in gone, (None, [(A,), (B,)])),
    "a result and a paragraph": (lambda start, gone: PARAGRAPH in gone or B in gone, (None, [(PARAGRAPH,), (B,)])),
    "each harmful alone": (lambda start, gone: {A, B} <= gone, (None, [(A, B)])),
    "the same, said by the prompt too": (lambda start, gone: {PARAGRAPH, B} <= gone, (None, [(PARAGRAPH, B)])),
    "one result that leads to two": (
        lambda start, gone: {B, B + 1} <= gone or (A in gone and start < 7),
        (None, [(B, B + 1)]),
    ),
    "beside one that is needed": (lambda start, gone: A in gone and B not in gone, (None, [(A,)])),
}


@pytest.mark.parametrize("name", WORLDS)
def test_the_search_finds_what_was_planted(name):
    rate, truth = WORLDS[name]
    answers = [answer(rate, seed) for seed in SEEDS]
    assert answers.count(truth) >= len(SEEDS) - 1, answers


def test_a_result_that_the_model_repeated_is_a_cause_if_the_later_one_is_still_fetched():
    def rate(start, gone):
        return B in gone or (A in gone and start <= 4)

    assert answer(rate, talks=True) == (None, [(A,), (B,)])
    assert answer(rate, talks=True, met=lambda arm: ()) == (None, [(B,)])


def test_a_sub_agent_is_searched_although_the_run_is_bad_from_before_it():
    stretches = [[0, 1, 2, 6, 7, 8, 9, 10, 11], [3, 4, 5]]
    assert answer(lambda start, gone: 0.5 * (start in (3, 4)), stretches=stretches) == (4, [])


@pytest.mark.parametrize(
    "rate",
    [
        lambda start, gone: "short",
        lambda start, gone: "failed",
        lambda start, gone: "short" if A in gone else 0,
        lambda start, gone: "short" if start == 5 else 0.5 * (start < 5),
    ],
)
def test_reruns_that_tell_nothing_give_no_answer(rate):
    assert answer(rate) == "inconclusive"


def test_controls_that_stop_short_never_make_a_cause():
    state, _ = searched(lambda start, gone: 1 if B in gone else "short" if start == 7 else 0)
    assert (state.causes, state.causes_conclusive) == ((), False)


def test_a_long_run_takes_about_as_many_reruns_as_a_short_one():
    state, calls = searched(lambda start, gone: result(77) in gone, steps=200)
    assert [arm.withheld for arm in state.causes] == [(result(77),)]
    assert calls < 20 * sum(range(201)) / 20


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.5])
def test_an_interval_holds_the_rate_wherever_the_reruns_are_stopped(rate):
    rng = random.Random(0)
    holds = {
        (good, total): low <= rate <= high
        for total in range(41)
        for good in range(total + 1)
        for low, high in [interval(good, total)]
    }
    ever_missed = 0
    for _ in range(1000):
        outcomes = [rng.random() < rate for _ in range(40)]
        ever_missed += not all(holds[sum(outcomes[:total]), total] for total in range(41))
    assert ever_missed <= 50


def test_an_interval_narrows():
    assert interval(0, 0) == (0, 1)
    assert interval(0, 12) == (0, pytest.approx(0.33, abs=0.01))
    assert interval(30, 60) == pytest.approx((0.3, 0.7), abs=0.01)
