"""A set of checks, and evaluating it on a run."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from msgspec import UNSET

from spanreplay.checks.expectations import BUILT_IN, Expectations, expectations_from
from spanreplay.checks.functions import CheckFunction, SuppliedFunctions
from spanreplay.checks.judge import JudgeModel
from spanreplay.checks.masked import COULD_BE_HIDDEN, StandIns, may_be_masked
from spanreplay.checks.protocol import Check, CheckAnswer, CheckContext, Transcript
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.recording import ModelStep, Recording
from spanreplay.replay.check_results import CheckResult, CheckSpec
from spanreplay.replay.comparison import Ignore
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.options import Options, Runs
from spanreplay.replay.plan import tool_names
from spanreplay.store import Store
from spanreplay.text.counting import counted

OneOrMore = str | Sequence[str]

_BROKEN_BY_ANY_PART = ("not_called", "paused")  # a run that was cut short can already have failed these


class Checks:
    """What must hold of a run. Each keyword is an `--expect-*` option, `--check`, `--judge` or `--judge-model`.

    `check` takes functions or MODULE:FUNCTION. A module alone only supplies the functions that cases name.
    With `turn`, all are about that turn of a conversation.
    """

    def __init__(
        self,
        *,
        output: str | None = None,
        contains: OneOrMore = (),
        not_contains: OneOrMore = (),
        matches: OneOrMore = (),
        json: Any = UNSET,
        called: OneOrMore = (),
        not_called: OneOrMore = (),
        paused: OneOrMore = (),
        check: str | CheckFunction | Sequence[str | CheckFunction] = (),
        judge: OneOrMore = (),
        judge_model: str | None = None,
        turn: int | None = None,
    ) -> None:
        self._functions = SuppliedFunctions([check] if isinstance(check, str) or callable(check) else check)
        self.judge_model = judge_model
        self._judge = JudgeModel(judge_model) if judge_model else None
        self.expect = expectations_from(
            output=output,
            contains=contains,
            not_contains=not_contains,
            matches=matches,
            json=json,
            called=called,
            not_called=not_called,
            paused=paused,
            check=self._functions.references,
            judge=judge,
        )
        if self.expect.judge and self._judge is None:
            raise UsageError("--judge asks a model, which costs money. Name the model with --judge-model.")
        self.expect = self.expect.of_turn(turn)
        self._of_case = Expectations()
        self._other_tools: frozenset[str] = frozenset()
        self._stand_ins = StandIns()  # copies share it

    @property
    def specs(self) -> tuple[CheckSpec, ...]:
        """The checks by name and arguments, in the order of their results."""
        specs: list[CheckSpec] = []
        for spec in (*self._of_case.specs(), *self.expect.specs()):
            if spec not in specs:
                specs.append(spec)
        return tuple(specs)

    def with_expectations(self, stored: Expectations, tools: Iterable[str] = ()) -> Checks:
        """Add the checks that a case names. They import nothing, and their judge needs this set's model.

        `tools` are names that a check may use although the run lacks them, such as those of other cases.
        """
        both = copy.copy(self)
        both._of_case = self._of_case | stored
        both._other_tools = self._other_tools.union(tools)
        return both

    def prepare(self, original: Runs, budget: Budget, options: Options, store: Store | None) -> None:
        """Raise now, before anything is spent, what is wrong with a check or would keep the judge from answering."""
        transcript = _transcript(original)
        self.expect.require_sound(tool_names(transcript.steps) | self._other_tools)
        if (last := max(map(int, self.expect.turns), default=0)) > len(transcript.turns):
            turns = counted(len(transcript.turns), "turn")
            raise UsageError(f"Something is expected of turn {last}, and the original has only {turns}.")
        if self._judge and any(spec.model_labelled for spec in self.specs):
            self._judge.require_callable(budget, options)
        if store and may_be_masked(transcript.turns):
            self._stand_ins.look_up(store, self.specs)

    def judge_calls(self, run: Runs, budget: Budget, options: Options) -> list[ModelStep]:
        """Return the calls that judging this run would make, for an estimate."""
        if self._judge is None:
            return []
        statements = (spec.arguments[0] for spec in self.specs if spec.model_labelled)
        return [self._judge.call_for(statement, _transcript(run), budget, options) for statement in statements]

    async def evaluate(
        self,
        run: Runs,
        original: Runs | None = None,
        *,
        budget: Budget | None = None,
        options: Options | None = None,
        ignore: Ignore | None = None,
    ) -> tuple[CheckResult, ...]:
        """Evaluate each check on a run, or on a conversation's turns. Without an original, the run serves as one."""
        options = options or Options()
        budget = budget or Budget(options.max_cost, max_calls=options.max_calls)
        whole = CheckContext(_transcript(run), _transcript(original or run), ignore or Ignore(options.ignore))
        return tuple([await _result(spec, self._check(spec, whole, budget, options), whole) for spec in self.specs])

    def _check(self, spec: CheckSpec, whole: CheckContext, budget: Budget, options: Options) -> Check:
        if spec.name == "not_contains" and self._stand_ins.could_hide(spec, whole.run):
            return lambda _: CheckAnswer(None, COULD_BE_HIDDEN)
        spec = self._stand_ins.as_in(spec, [*whole.run.turns, *whole.original.turns])
        if spec.name == "check":
            return partial(self._functions.evaluate, *spec.arguments)
        if spec.name != "judge":
            return partial(BUILT_IN[spec.name], *spec.arguments)
        if self._judge is None:
            return lambda _: CheckAnswer(
                None, "the judge was not asked: --judge-model names the model that may be paid"
            )
        return partial(self._judge.evaluate, *spec.arguments, budget=budget, options=options)


def _transcript(runs: Runs) -> Transcript:
    return Transcript((runs,) if isinstance(runs, Recording) else tuple(runs))


async def _result(spec: CheckSpec, check: Check, context: CheckContext) -> CheckResult:
    turn = "" if spec.turn is None else f"turn {spec.turn}: "
    place = None if spec.turn is None else context.place_of(spec.turn)
    why_not = Transcript(context.run.turns[:place]).why_uncheckable
    if spec.turn is not None:
        if place is None:
            return CheckResult(spec, None if why_not else False, turn + (why_not or "the run has no such turn"))
        context = context.of_turn(spec.turn)
    if why_not and spec.name not in _BROKEN_BY_ANY_PART:
        return CheckResult(spec, None, turn + why_not)
    try:
        found = check(context)
        value, reason, cost = await found if inspect.isawaitable(found) else found
    except (Exception, SystemExit) as error:  # the user's function, or the judge's provider: the other checks go on
        what = str(error) if isinstance(error, SpanreplayError) else f"{type(error).__name__}: {error}"
        return CheckResult(spec, None, f"{spec} could not be run. {what}", error=True)
    if why_not and value:
        return CheckResult(spec, None, turn + why_not)
    return CheckResult(spec, value, turn + reason, cost=cost)
