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


def _step_cost(step: ModelStep) -> float | None:
    if step.response is None:
        return 0.0 if step.error is not None else None
    for model in (step.response.model, step.request.model):
        cost = price(step.route, model, step.response.usage, at_ns=step.start_ns, own=step.price)
        if cost is not None:
            return cost
    return None


def cost_of(steps: Iterable[Step]) -> float | None:
    """Return the sum over the model calls, or None if the cost of any is unknown. A refused call is not billed."""
    total = 0.0
    for step in steps:
        if isinstance(step, ModelStep):
            if (cost := _step_cost(step)) is None:
                return None
            total += cost
    return round(total, 12)
