"""Prices of model calls: the list that genai-prices ships with, or the user's own.

The library's updater is never started, so nothing is fetched. It is imported late because it is slow to load.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from spanreplay.errors import UsageError
from spanreplay.messages import Usage
from spanreplay.messages.parts import Frozen
from spanreplay.messages.revisions import is_revision, without_revision
from spanreplay.recording.blueprint import Route

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, PriceCalculation

ANY_MODEL = "*"
_LONGEST_NAME = 300
_LIBRARY_NAMES = {"reasoning_tokens": "output_reasoning_tokens", "file_searches": "storage_searches"}
# The library's names for counts of text tokens and their rates, and the counts that are included in another.
_TEXT_RATES = {
    "input_tokens": "input_mtok",
    "output_tokens": "output_mtok",
    "cache_read_tokens": "cache_read_mtok",
    "cache_write_tokens": "cache_write_mtok",
    "output_reasoning_tokens": "output_reasoning_mtok",
}
_PARTS = {
    "cache_read_tokens": "input_tokens",
    "cache_write_tokens": "input_tokens",
    "output_reasoning_tokens": "output_tokens",
}


class Price(Frozen, frozen=True):
    """A user's own price, in US dollars a million tokens. Cached tokens count as input."""

    input: float
    output: float

    def of(self, usage: Usage) -> float:
        return round((usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6, 12)


def parse_prices(values: Iterable[str]) -> dict[str, Price]:
    """Read `--price` values, each `MODEL=IN,OUT`, or `IN,OUT` for every model that has no list price."""
    prices: dict[str, Price] = {}
    for value in values:
        model, _, rates = value.rpartition("=")
        try:
            numbers = [float(rate) for rate in rates.split(",")]
        except ValueError:
            numbers = []
        if len(numbers) != 2 or not all(0 <= number < math.inf for number in numbers):
            raise UsageError(
                f"{value!r:.80} is not a price. Give US dollars a million input and output tokens, "
                "such as 0.15,0.60, or llama3=0,0 for one model."
            )
        prices[model.strip() or ANY_MODEL] = Price(*numbers)
    return prices


def own_price(prices: Mapping[str, Price], route: Route, model: str | None) -> Price | None:
    """Return the user's price that applies to a model, if any."""
    if not prices or not model:
        return None
    if model in prices:
        return prices[model]
    for alias, price in prices.items():
        if is_revision(model, of=alias):
            return price
    return prices.get(ANY_MODEL) if list_price(route, model, Usage()) is None else None


@lru_cache(maxsize=256)  # a report asks for the same call's price several times
def list_price(route: Route, model: str, usage: Usage, at_ns: int = 0) -> float | None:
    """Return what genai-prices makes of one call, now or at the time `at_ns`, or None if it does not know the model."""
    if len(model) > _LONGEST_NAME:
        return None
    counts = {_LIBRARY_NAMES.get(name, name): count for name, count in asdict(usage).items() if count}
    if usage.reasoning_tokens > usage.output_tokens:  # some servers count them apart from the output
        del counts["output_reasoning_tokens"]
    at = datetime.fromtimestamp(at_ns / 1e9, UTC) if at_ns > 0 else datetime.now(UTC)
    for listed in _listings(route, model):
        total = _at_flat_rates(listed.model.get_prices(at), counts)
        if total is not None:
            return float(total)
        with suppress(ValueError):
            return float(_by_the_library(listed, counts, at))
    return None


@lru_cache(maxsize=256)
def _listings(route: Route, model: str) -> list[PriceCalculation]:
    """Find the list's entries that may be this model, likeliest first. The library gives one only with a price."""
    import genai_prices

    listings, nothing = [], genai_prices.Usage()
    for name in dict.fromkeys((model, without_revision(model))):
        # The host comes first: many providers are called through OpenAI's client, and traced under its name.
        if route.host:
            with suppress(LookupError, ValueError):
                url = f"https://{route.host[:_LONGEST_NAME]}/"
                listings.append(genai_prices.calc_price(nothing, name, provider_api_url=url))
        with suppress(LookupError, ValueError):
            listings.append(genai_prices.calc_price(nothing, name, provider_id=route.provider))
    return listings


def _by_the_library(listed: PriceCalculation, counts: Mapping[str, int], at: datetime) -> Decimal:
    import genai_prices

    usage = genai_prices.Usage(**counts)
    return listed.model.calc_price(usage, listed.provider, genai_request_timestamp=at).total_price


def _at_flat_rates(prices: ModelPrice, counts: Mapping[str, int]) -> Decimal | None:
    """Price the usual call: text tokens, each kind at one rate. Return None for any other.

    The library checks its own list anew for every call, which would be a fifth of the time that indexing takes.
    """
    rates = vars(prices)
    if rates.get("requests_kcount") or not counts.keys() <= _TEXT_RATES.keys():
        return None
    billed = {"input_tokens": 0, "output_tokens": 0, **counts}
    for part, whole in _PARTS.items():
        count = billed.pop(part, 0)
        if count > billed[whole]:
            return None
        if count and rates.get(_TEXT_RATES[part]) is not None:  # or it costs what the rest of its whole does
            billed[part] = count
            billed[whole] -= count
    total = Decimal(0)
    for name, count in billed.items():
        rate = rates.get(_TEXT_RATES[name])
        if count < 0 or not isinstance(rate, Decimal):
            return None
        total += rate * count
    return total / 1_000_000
