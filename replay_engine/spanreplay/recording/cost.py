"""What model calls cost, in US dollars. An unknown cost is None, never 0."""

from __future__ import annotations

from collections.abc import Iterable

from spanreplay.messages import Usage
from spanreplay.recording.blueprint import Route
from spanreplay.recording.price_list import Price, list_price
from spanreplay.recording.steps import ModelStep, Step


def price(
    route: Route, model: str | None, usage: Usage | None, *, at_ns: int = 0, own: Price | None = None
) -> float | None:
    """Return the price of one call: at the user's `own` price, or at the list price now or at the time `at_ns`."""
    if usage is None:
        return None
    if own is not None:
        return own.of(usage)
    return list_price(route, model, usage, at_ns) if model else None


def _price_in(step: ModelStep, usage: Usage | None) -> float | None:
    for model in (step.response.model if step.response else None, step.request.model):
        cost = price(step.route, model, usage, at_ns=step.start_ns, own=step.price)
        if cost is not None:
            return cost
    return None


def _billed(step: ModelStep) -> list[Usage | None]:
    """Return the usage of each attempt that was or may have been billed, with None where it is unknown."""
    if step.response is None and step.error is not None:
        return [*step.lost_attempts]
    return [*step.lost_attempts, step.response.usage if step.response else None]


def known_cost(steps: Iterable[Step]) -> float:
    """Return the sum over the attempts whose cost is known, which is the least that the model calls cost."""
    calls = (step for step in steps if isinstance(step, ModelStep))
    return round(sum(_price_in(call, usage) or 0.0 for call in calls for usage in _billed(call)), 12)


def cost_of(steps: Iterable[Step]) -> float | None:
    """Return the sum over the model calls, or None if the cost of any is unknown. A rejected call is free."""
    total = 0.0
    for step in steps:
        if isinstance(step, ModelStep):
            for usage in _billed(step):
                if (cost := _price_in(step, usage)) is None:
                    return None
                total += cost
    return round(total, 12)
