"""How many model calls reruns are expected to make, and what those may cost, going by the recorded calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from spanreplay.agent.live import route_of
from spanreplay.checks import Checks
from spanreplay.errors import UsageError
from spanreplay.messages import Usage
from spanreplay.messages.jsontext import dump_json
from spanreplay.messages.parts import Frozen
from spanreplay.recording import ModelStep, Recording
from spanreplay.recording.cost import price
from spanreplay.recording.price_list import own_price
from spanreplay.replay.conversations.runner import ConversationRunner
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.options import Options

AnyRunner: TypeAlias = Runner | ConversationRunner

_REPLY_TOKENS = 200  # where no recorded call says how long the reply is
_CHARACTERS_A_TOKEN = 4


class Estimate(Frozen, frozen=True):
    """Expected model calls and their cost, without a simulator's. Estimates can be added, and multiplied by a count."""

    calls: int = 0
    cost: float = 0.0  # US dollars, of the calls whose price is known
    unpriced: frozenset[str] = frozenset()  # the models of the others

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(self.calls + other.calls, self.cost + other.cost, self.unpriced | other.unpriced)

    def __mul__(self, times: int) -> Estimate:
        return Estimate(self.calls * times, self.cost * times, self.unpriced) if times else Estimate()


def estimate_rerun(runner: AnyRunner) -> Estimate:
    """Expect one rerun to make the calls that the original made from the fork on, and then to be judged."""
    turns = runner.turns if isinstance(runner, ConversationRunner) else [runner]
    judging = estimate_checks(runner.plan.options, [plan.recording for plan in runner.plans], runner.budget)
    return sum(map(_estimate_turn, turns), judging)


def _estimate_turn(runner: Runner) -> Estimate:
    plan = runner.plan
    ahead = [step for step in plan.steps_ahead if isinstance(step, ModelStep) and step.response]
    total = Estimate()
    for step in ahead if plan.live else ():
        if step.index not in plan.changes.replies:
            destination = runner.model.destination(plan.recording.agent_of(step), step)
            route = route_of(destination.provider)
            own = own_price(plan.options.own_prices, route, destination.model)
            total += _one_call(destination.model, price(route, destination.model, _likely_usage(step), own=own))
    return total


def estimate_checks(options: Options, turns: Iterable[Recording], budget: Budget) -> Estimate:
    """Expect a call for each statement that a judge is asked about a run like this one."""
    checks = options.checks
    total = Estimate()
    for call in checks.judge_calls(tuple(turns), budget, options) if isinstance(checks, Checks) else ():
        total += _one_call(call.name, price(call.route, call.name, _likely_usage(call), own=call.price))
    return total


def _one_call(model: str | None, cost: float | None) -> Estimate:
    return Estimate(1, unpriced=frozenset([model or "the model"])) if cost is None else Estimate(1, cost)


def _likely_usage(step: ModelStep) -> Usage:
    """Estimate a call's tokens with none cached, since a changed prompt or model begins with an empty cache."""
    recorded = step.response.usage if step.response else None
    if recorded and recorded.input_tokens:
        return Usage(input_tokens=recorded.input_tokens, output_tokens=recorded.output_tokens)
    size = len(dump_json(msgspec.to_builtins(step.request)))
    return Usage(input_tokens=size // _CHARACTERS_A_TOKEN, output_tokens=_REPLY_TOKENS)


@dataclass(frozen=True)
class Consent:
    """The user's permission to spend money: a cap, `yes`, or the answer to a question."""

    yes: bool = False
    ask: Callable[[], None] | None = None  # raises if the user does not agree

    def require(self, estimate: Estimate, budget: Budget) -> None:
        if self.yes or not estimate.calls or budget.caps_cost or budget.max_calls is not None:
            return
        if self.ask is None:
            raise UsageError(
                f"This would make about {estimate.calls:,} model calls with no cap. "
                "Give max_cost or max_calls, or else yes=True."
            )
        self.ask()
