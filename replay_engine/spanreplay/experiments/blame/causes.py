"""The search for causes: the inputs whose removal turns the run good."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple, get_args

from spanreplay.experiments.blame.evidence import Arm, Evidence, GradeCounts, MoreReruns
from spanreplay.experiments.blame.statistics import help_factor, real_rate_ratio
from spanreplay.recording.withholding import WithheldKind

Group = tuple[int, ...]  # candidates, in the order that the model first saw them

# Bounds on the Bayes factor. A name needs strong evidence, and ruling out is stricter where a cause is likelier.
_HELPS = 50  # times the number of candidates, any of which could be lucky
_NO_CAUSE = 1 / 12
_NO_FURTHER_CAUSE = 1 / 25
_NO_CAUSE_IN_GROUP = 1 / 50

_NEVER_GOOD = 1 / 4  # a bound on the ratio of a real rate to noise
_GOOD_ANYWAY = 0.75  # at this rate of unchanged reruns there is nothing left to turn good
_LEAST_CONTROLS = 12  # at the deciding step
_AT_A_TIME = 2
_MOST_GROUPS = 16  # past this many candidates, neighbours are withheld together


class CandidateInfo(NamedTuple):
    """What the search knows of a candidate. Steps are positions among the model steps."""

    kind: WithheldKind
    first_seen: int
    first_retold: int  # the first step from then on whose reply has words, which may repeat the candidate


class CauseSearch:
    """One pass over the evidence. `candidates` are in the order that the model first saw them."""

    def __init__(self, evidence: Evidence, candidates: Sequence[CandidateInfo], deciding_step: int | None) -> None:
        self._evidence = evidence
        self._candidates = candidates
        self._deciding_step = deciding_step
        self.found: list[Arm] = []  # each turns the run good, and withholds no more than that takes
        self._unsettled = False  # a test was given up, or a group helps and nothing within it could be pinned down

    def run(self) -> bool:
        """Fill `found`, and return whether that is conclusive. Raises `MoreReruns` until it can say."""
        cleared = self._cleared()
        suspects = tuple(each for each in range(len(self._candidates)) if each not in cleared)
        self._find_last(self._of_kind("tool_result", suspects))
        for kind in get_args(WithheldKind):
            for group in _from_last_to_first(self._of_kind(kind, suspects)):
                self._examine(group)
        if not self.found:
            self._try_together(self._without_user_turns(suspects))
        return not self._unsettled

    def _of_kind(self, kind: WithheldKind, group: Iterable[int]) -> Group:
        return tuple(each for each in group if self._candidates[each].kind == kind)

    def _without_user_turns(self, group: Iterable[int]) -> Group:
        """Remove the user's turns from a group.

        An agent that is asked nothing does nothing, which would hide what the rest of a group does.
        """
        return tuple(each for each in group if self._candidates[each].kind != "user_turn")

    def _cleared(self) -> Group:
        """Rule out the candidates seen up to the deciding step.

        They are tested in groups, since their reruns cost most.
        """
        if (step := self._deciding_step) is None:
            return ()
        early = tuple(each for each, candidate in enumerate(self._candidates) if candidate.first_seen <= step)
        unchanged = self._evidence.tally(Arm(step))
        if early and unchanged.total < _LEAST_CONTROLS and not unchanged.exhausted:
            raise MoreReruns([Arm(step)] * (_LEAST_CONTROLS - unchanged.total))
        if unchanged.good >= _GOOD_ANYWAY * unchanged.total:
            return early
        return self._harmless(self._without_user_turns(early))

    def _harmless(self, group: Group) -> Group:
        """Return the group's members that are no cause, by bisecting it.

        A group without which the run is never good may hold both a cause and something that a good run needs.
        """
        if len(group) < 2:
            return ()
        arm = self._arm(group)
        if not self._helps(arm):
            tally = self._evidence.tally(arm)
            if (ratio := real_rate_ratio(tally)) > 1:
                return group
            if ratio > _NEVER_GOOD and not tally.exhausted:
                raise MoreReruns([arm] * _AT_A_TIME)
        middle = len(group) // 2
        return self._harmless(group[:middle]) + self._harmless(group[middle:])

    def _find_last(self, results: Group) -> None:
        """Find the last tool result that is a cause. Later reruns are the cheaper, so it starts from the end."""
        last = next((group for group in _from_last_to_first(results) if self._helps(self._arm(group))), ())
        if not last:
            self._try_together(results)
            return
        # It may only lead to a weaker cause that the sweep passed over, or to results that each do the damage alone.
        later = tuple(each for each in results if each > last[-1])
        if not (self._try_together(later[:1]) or self._try_together(later)):
            self._add(self._narrowed(last))

    def _try_together(self, group: Group) -> bool:
        helps = bool(group) and self._helps(self._arm(group), _NO_CAUSE_IN_GROUP)
        if helps:
            self._add(self._narrowed(group))
        return helps

    def _examine(self, group: Group) -> None:
        """Add what is a cause in its own right, and does not only lead to one that is found already."""
        named = {each for arm in self.found for each in arm.withheld}
        if not (group := tuple(each for each in group if each not in named)):
            return
        if not (results := self._of_kind("tool_result", named)):
            if self._helps(self._arm(group)):
                self._add(self._narrowed(group))
            return
        # A rerun from here has fetched the known causes, whatever is withheld. But it holds the replies up to here,
        # and one that repeats the group would hide its effect.
        fetched = max(self._candidates[each].first_seen for each in results)
        start = min(fetched, *(self._candidates[each].first_retold for each in group))
        if not self._helps(self._arm(group, start), _NO_FURTHER_CAUSE):
            return
        group = self._narrowed(group, start)
        good = [sample for sample in self._evidence.of(self._arm(group, start)) if sample.grade == "good"]
        if 2 * sum(set(results) <= set(sample.met) for sample in good) >= len(good):
            self._add(group, start)
        elif self._helps(self._arm(group, fetched), _NO_FURTHER_CAUSE):
            self._add(group, fetched)

    def _narrowed(self, group: Group, start: int = 0, beside: Group = ()) -> Group:
        """Bisect a group that helps when withheld `beside` another, down to what cannot be left out of it."""
        if len(group) == 1:
            return group
        middle = len(group) // 2
        earlier, later = group[:middle], group[middle:]
        for half in (later, earlier):
            if self._helps(self._arm(half + beside, start), _NO_CAUSE_IN_GROUP):
                return self._narrowed(half, start, beside)
        of_later = self._narrowed(later, start, beside + earlier)
        return self._narrowed(earlier, start, beside + of_later) + of_later

    def _add(self, group: Group, start: int = 0) -> None:
        arm = self._arm(group, start)
        may_be_too_many = len(group) > 1 and self._unsettled
        if not may_be_too_many and self._helps(arm, _NO_CAUSE_IN_GROUP):
            self.found.append(arm)
        else:
            self._unsettled = True

    def _arm(self, group: Group, start: int = 0) -> Arm:
        """Rerun from where the model first saw any of them, or from `start` if that is later."""
        first_seen = min(self._candidates[each].first_seen for each in group)
        return Arm(max(first_seen, start), tuple(sorted(group)))

    def _helps(self, arm: Arm, ruled_out_at: float = _NO_CAUSE) -> bool:
        control = Arm(arm.start)
        withheld, unchanged = self._evidence.tally(arm), self._evidence.tally(control)
        # A control that stopped short might have turned out good, so it never speaks for a cause.
        at_best = GradeCounts(good=unchanged.good + unchanged.short, bad=unchanged.bad)
        factor = help_factor(withheld, at_best, self._neighbour(arm.start))
        if factor >= _HELPS * len(self._candidates) and unchanged.total:
            return True
        if (factor <= ruled_out_at and not withheld.often_short) or withheld.exhausted:
            self._unsettled |= withheld.exhausted or (unchanged.often_short and withheld.good > 0)
            return False
        if unchanged.total < withheld.good and not unchanged.exhausted:
            raise MoreReruns([control] * _AT_A_TIME)
        nearly_ruled_out = withheld.total and factor < 3 * ruled_out_at
        raise MoreReruns([arm] * (1 if nearly_ruled_out else _AT_A_TIME))

    def _neighbour(self, start: int) -> GradeCounts:
        """Return the other unchanged reruns of the step that was confirmed on the same side of the decision."""
        step = self._deciding_step
        confirmed = 0 if step is None else step if start <= step else step + 1
        samples = self._evidence.of(Arm(confirmed))
        return GradeCounts.of(each for each in samples if start != each.arm.start and start not in each.passed_through)


def _from_last_to_first(candidates: Group) -> Iterator[Group]:
    size = max(1, ceil(len(candidates) / _MOST_GROUPS))
    for end in range(len(candidates), 0, -size):
        yield candidates[max(0, end - size) : end]
