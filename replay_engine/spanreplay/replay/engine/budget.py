"""Caps on what live model calls may cost and on their number, which any number of concurrent reruns can share."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.messages import Response, Usage
from spanreplay.providers import ProviderError
from spanreplay.providers.client import Backoff
from spanreplay.providers.provider import most_usage
from spanreplay.recording import ModelStep
from spanreplay.recording.cost import price
from spanreplay.text.counting import counted


class BudgetError(SpanreplayError):
    """The next model call could pass a cap."""


class UnknownPriceError(UsageError):
    """There is a cap on cost, and the model has no price."""

    def __init__(self, model: str | None) -> None:
        super().__init__(
            f"The price of {model} is unknown, so no cap can be kept. Replay without --max-cost, "
            f"give the price with --price {model}=IN,OUT, or cap the number of calls with --max-calls."
        )
        self.model = model


def highest_price(call: ModelStep) -> float:
    """Return the most that a call which is about to be sent can cost."""
    request = call.request
    if hosted := next((tool.name for tool in request.tools if tool.hosted is not None), None):
        raise UsageError(f"What {hosted} costs at the provider has no bound, so no cap can be kept. Leave one out.")
    if (cost := price(call.route, request.model, most_usage(request), own=call.price)) is None:
        raise UnknownPriceError(request.model)
    return cost


class Budget:
    """Each call first sets aside the most that it could cost, and afterwards is charged what it did cost."""

    def __init__(
        self,
        limit: float | None = None,
        *,
        max_calls: int | None = None,
        spent: float = 0.0,
        calls: int = 0,
    ) -> None:
        """Work that goes on after a restart passes `spent` and `calls`."""
        self.limit = limit
        self.max_calls = max_calls
        self.spent = spent  # US dollars; kept only under a cap on cost
        self.calls = calls
        self.exhausted = False  # a call has been refused, so a batch need not start more reruns
        self.backoff = Backoff()
        self._under_way: list[float] = []
        self._lock = threading.Lock()

    @property
    def caps_cost(self) -> bool:
        return self.limit is not None

    @asynccontextmanager
    async def paying_for(self, call: ModelStep) -> AsyncIterator[Callable[[Response], None]]:
        """Wait until there is room for the call, and yield a function that takes its response."""
        most = highest_price(call) if self.caps_cost else 0.0
        while not self._set_aside(most):
            await asyncio.sleep(0.02)
        charge = 0.0

        def cost_at(usage: Usage | None) -> float:
            # Every request has tokens, so a server that counts none has not said what the call cost.
            has_usage = self.caps_cost and usage is not None and usage.input_tokens > 0
            cost = price(call.route, call.request.model, usage, own=call.price) if has_usage else None
            return most if cost is None else cost

        def answered(response: Response) -> None:
            nonlocal charge
            charge = cost_at(response.usage)

        try:
            yield answered
        except ProviderError as error:
            charge = cost_at(error.lost_attempts[-1]) if error.may_be_billed else 0.0
            raise
        except asyncio.CancelledError:
            charge = most
            raise
        finally:
            self._settle(most, charge)

    def charge_lost_attempt(self, call: ModelStep) -> None:
        """Charge an attempt that got no answer but may be billed. Raises if there is no room to try again."""
        most = highest_price(call) if self.caps_cost else 0.0
        with self._lock:
            self.spent += most
            if self.limit is not None and self.spent + sum(self._under_way) > self.limit:
                raise self._too_costly("trying again an unanswered model call", most)
            self._require_another_call()
            self.calls += 1

    def _set_aside(self, most: float) -> bool:
        with self._lock:
            self._require_another_call()
            if self.limit is not None:
                if self.spent + most > self.limit:
                    raise self._too_costly("a model call", most)
                if self.spent + sum(self._under_way) + most > self.limit:
                    return False
            self._under_way.append(most)
            self.calls += 1
            return True

    def _settle(self, most: float, charge: float) -> None:
        with self._lock:
            self._under_way.remove(most)
            self.spent += charge

    def _require_another_call(self) -> None:
        if self.max_calls is not None and self.calls >= self.max_calls:
            self.exhausted = True
            raise BudgetError(f"Stopped after {counted(self.calls, 'model call')}. Raise --max-calls to go on.")

    def _too_costly(self, what: str, most: float) -> BudgetError:
        self.exhausted = True
        return BudgetError(
            f"Stopped before {what} that could cost ${most:.4f}: ${self.spent:.4f} of the "
            f"${self.limit:g} allowed is spent. Raise --max-cost to go on."
        )
