"""A cap on spending, which any number of concurrent reruns can share."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.messages import Request, Response, Usage
from spanreplay.messages.jsontext import dump_json
from spanreplay.providers import ProviderError
from spanreplay.recording import Route
from spanreplay.recording.cost import price

OUTPUT_CAP = 4096  # tokens, for a request that sets none: without a cap no call has a highest price
_BYTES_A_TOKEN = 2  # prose has about four; digits and most other scripts come near two
_FRAMING_TOKENS = 500


class BudgetError(SpanreplayError):
    """The next model call could pass the cap."""


def highest_price(route: Route, request: Request) -> float:
    for tool in (tool for tool in request.tools if tool.hosted is not None):
        raise UsageError(f"What {tool.name} costs at the provider has no bound, so no cap can be kept. Leave one out.")
    size = len(dump_json(msgspec.to_builtins(request)).encode())
    usage = Usage(size // _BYTES_A_TOKEN + _FRAMING_TOKENS, request.parameters.max_tokens or OUTPUT_CAP)
    if (cost := price(route, request.model, usage)) is None:
        raise UsageError(f"The price of {request.model} is unknown, so no cap can be kept. Replay without --max-cost.")
    return cost


class Budget:
    """Each call first sets aside the most that it could cost, and afterwards is charged what it did cost."""

    def __init__(self, limit: float, option: str = "--max-cost") -> None:
        self.limit, self._option = limit, option
        self.spent = 0.0
        self._under_way: list[float] = []
        self._lock = threading.Lock()

    @asynccontextmanager
    async def call(self, route: Route, request: Request) -> AsyncIterator[Callable[[Response], None]]:
        """Wait for room for the call, and yield a function to tell its response to."""
        most = highest_price(route, request)
        while not self._set_aside(most):
            await asyncio.sleep(0.02)
        charge = 0.0

        def answered(response: Response) -> None:
            nonlocal charge
            # Every request has tokens, so a server that counts none has not said what the call cost.
            counted = response.usage is not None and response.usage.input_tokens > 0
            cost = price(route, request.model, response.usage) if counted else None
            charge = most if cost is None else cost

        try:
            yield answered
        except (ProviderError, asyncio.CancelledError) as error:
            charge = most if not isinstance(error, ProviderError) or error.may_be_billed else 0.0
            raise
        finally:
            with self._lock:
                self._under_way.remove(most)
                self.spent += charge

    def charge_lost_attempt(self, route: Route, request: Request) -> None:
        """Within `call`: an attempt got no answer, but may be billed. Raises if there is no room for another."""
        most = highest_price(route, request)
        with self._lock:
            self.spent += most
            if self.spent + sum(self._under_way) > self.limit:
                raise self._refusal("trying again an unanswered model call", most)

    def _refusal(self, what: str, most: float) -> BudgetError:
        return BudgetError(
            f"Stopped before {what} that could cost ${most:.4f}: ${self.spent:.4f} of the "
            f"${self.limit:g} allowed is spent. Raise {self._option} to go on."
        )

    def _set_aside(self, most: float) -> bool:
        with self._lock:
            if self.spent + most > self.limit:
                raise self._refusal("a model call", most)
            if fits := self.spent + sum(self._under_way) + most <= self.limit:
                self._under_way.append(most)
            return fits
