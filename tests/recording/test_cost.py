from datetime import UTC, datetime
from itertools import product

import genai_prices
import pytest
from genai_prices.data import providers
from msgspec.structs import asdict

from spanreplay.errors import UsageError
from spanreplay.messages import Usage
from spanreplay.recording import Route
from spanreplay.recording.cost import cost_of, price
from spanreplay.recording.price_list import Price, own_price, parse_prices
from tests.support.recordings import asks, call, fails, run, says

OPENAI = Route(provider="openai")
USAGE = Usage(1000, 100)
MINI = 1000 * 0.15e-6 + 100 * 0.6e-6


@pytest.mark.parametrize("usage", [USAGE, Usage(9000, 50, 4000, 2000), Usage(400_000, 900, 100_000)])
@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "gpt-4o-mini"),
        ("openai", "o3"),
        ("azure.ai.openai", "gpt-4o"),
        ("anthropic", "claude-sonnet-4-5"),
        ("gcp.gemini", "gemini-2.5-pro"),
        ("gcp.vertex_ai", "gemini-2.5-flash"),
        ("aws.bedrock", "amazon.nova-pro-v1:0"),
        (None, "claude-haiku-4-5"),
    ],
)
def test_prices_agree_with_the_library(provider, model, usage):
    counts = {name: count for name, count in asdict(usage).items() if count}
    expected = genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=provider).total_price
    assert price(Route(provider=provider), model, usage) == pytest.approx(float(expected))


def test_every_kind_of_entry_in_the_list_costs_exactly_what_the_library_says():
    kinds = {}
    for provider in providers:
        for model in provider.models:
            rates = vars(model.get_prices(datetime.now(UTC)))
            kinds[frozenset((name, type(rate)) for name, rate in rates.items())] = provider.id, model.id
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "output_reasoning_tokens")
    for (provider, model), numbers in product(
        kinds.values(), product((0, 50, 300_001), [777], (0, 40), (0, 31), (0, 70))
    ):
        counts = {name: count for name, count in zip(names, numbers, strict=True) if count}
        try:
            found = genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=provider)
        except (LookupError, ValueError):
            found = None
        assert price(Route(provider=provider), model, Usage(*numbers)) == (found and float(found.total_price))


def test_a_revision_newer_than_the_list_costs_what_its_model_does():
    assert price(OPENAI, "gpt-4o-mini-2031-01-01", USAGE) == pytest.approx(MINI)


def test_the_host_names_the_provider_behind_an_openai_client():
    model = "llama-3.3-70b-versatile"
    assert price(OPENAI, model, USAGE) is None
    assert price(Route(provider="openai", host="api.groq.com"), model, USAGE) > 0
    assert price(Route(provider="openai", host="127.0.0.1:8900"), "gpt-4o-mini", USAGE) == pytest.approx(MINI)


@pytest.mark.parametrize(
    ("route", "model", "usage"),
    [
        (OPENAI, "my-fine-model", USAGE),
        (Route(provider="nobody"), "gpt-4o-mini", USAGE),
        (OPENAI, None, USAGE),
        (OPENAI, "gpt-4o-mini", None),
        (OPENAI, "gpt-4o-mini", Usage(-5, 1)),
        (OPENAI, "gpt-4o-mini", Usage(10, 1, cache_read_tokens=50)),
        (Route(provider="\ud83e", host="\0"), "\ud83e", USAGE),
    ],
)
def test_unknown_is_none(route, model, usage):
    assert price(route, model, usage) is None


def test_a_run_costs_the_sum_of_its_answered_calls():
    steps = run(fails(), asks(call("a"), tokens=(1000, 100)), says("Done.", tokens=(1000, 100), served="x-1")).steps
    assert cost_of(steps) == pytest.approx(2 * MINI)


@pytest.mark.parametrize("unknown", [{"model": "my-fine-model"}, {"tokens": None}])
def test_one_unknown_call_makes_the_sum_unknown(unknown):
    assert cost_of(run(asks(call("a")), says("Done.", **unknown)).steps) is None


@pytest.mark.parametrize(
    ("model", "expected"),
    [("llama3", Price(1, 2)), ("gpt-4o-mini", None), ("gpt-4o", Price(3, 4)), ("gpt-4o-2024-08-06", Price(3, 4))],
)
def test_a_bare_price_is_for_unlisted_models_and_a_named_one_wins(model, expected):
    assert own_price(parse_prices(["1,2", "gpt-4o=3,4"]), OPENAI, model) == expected


def test_an_own_price_is_in_dollars_a_million_tokens():
    assert price(OPENAI, "llama3", USAGE, own=Price(0.15, 0.6)) == pytest.approx(MINI)


@pytest.mark.parametrize("value", ["", "1", "1,2,3", "a,b", "m=-1,2", "nan,1", "inf,1"])
def test_what_is_no_price_is_refused(value):
    with pytest.raises(UsageError, match="is not a price"):
        parse_prices([value])
