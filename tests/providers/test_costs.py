"""Live calls cost what genai-prices makes of them, and attempts that may have been billed are counted."""

import asyncio

import genai_prices
import pytest

from spanreplay.errors import UsageError
from spanreplay.messages import Request
from spanreplay.messages.shapes import SHAPES
from spanreplay.providers import choose_provider, client
from spanreplay.recording import Route
from spanreplay.recording.cost import cost_of, price
from spanreplay.recording.read import read_trace
from spanreplay.replay import Replay
from tests.providers.sdk_runs import BEDROCK_MODEL, sdk_replay, sdk_trace
from tests.support.stand_in import HANG_UP, Answer
from tests.support.strict_provider import chat_reply, claude_reply, converse_reply, responses_reply

CLAUDE_REPLY = claude_reply(
    "Found it.",
    cache_creation_input_tokens=100_000,
    cache_creation={"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 100_000},
    server_tool_use={"web_search_requests": 5},
)({"model": "claude-sonnet-4-5"})
CONVERSE_REPLY = converse_reply(
    {"text": "Hi."}, cacheWriteInputTokens=9000, cacheDetails=[{"ttl": "1h", "inputTokens": 9000}]
)


@pytest.mark.parametrize(
    ("api", "provider", "model", "body"),
    [
        ("anthropic_messages", "anthropic", "claude-sonnet-4-5", CLAUDE_REPLY),
        ("bedrock_converse", "aws", BEDROCK_MODEL, CONVERSE_REPLY),
    ],
)
def test_one_hour_cache_writes_and_searches_cost_what_the_library_says(api, provider, model, body):
    usage = genai_prices.extract_usage(body, provider_id=provider).usage
    expected = genai_prices.calc_price(usage, model, provider_id=provider).total_price
    ours = SHAPES[api].read_response(body).usage
    assert ours.cache_write_1h_tokens > 0
    assert price(Route(provider=provider), model, ours) == pytest.approx(float(expected))


def test_each_search_on_responses_has_its_fee():
    def cost(*actions):
        searches = [{"type": "web_search_call", "id": "ws", "action": {"type": action}} for action in actions]
        usage = SHAPES["openai_responses"].read_response(responses_reply(*searches, "Found it.")).usage
        return price(Route(provider="openai"), "gpt-5", usage)

    assert cost("search", "open_page", "search") - cost() == pytest.approx(0.02)


def test_a_count_of_input_without_the_cached_tokens_is_corrected():
    (step,) = read_trace(sdk_trace("bedrock_openllmetry")).model_steps
    assert (step.response.usage.input_tokens, step.response.usage.cache_read_tokens) == (160, 60)
    assert cost_of([step]) > 0


@pytest.mark.parametrize("given", ["2,10", "support-model=2,10"])
def test_a_model_without_a_list_price_can_be_given_one(strict, given):
    strict.answers = [chat_reply("Hello.", model="support-model")]
    replay = sdk_replay("chat_gateway_alias")
    with pytest.raises(UsageError, match="--price"):
        replay.rerun(mode="live", max_cost=1)
    result = replay.rerun(mode="live", max_cost=1, prices=[given])
    assert result.comparison.spent == cost_of(Replay.load(result.trace_id).recording.steps) == pytest.approx(0.0003)


@pytest.mark.parametrize(("first", "counted"), [(HANG_UP, True), (Answer(500, {}), False)])
def test_an_attempt_that_may_have_been_billed_is_in_the_cost(server, pauses, first, counted):
    server.answers = [first, Answer(200, chat_reply("Dropped."))]
    result = sdk_replay("chat_custom").fork_at(3).rerun(base_url=server.url)
    answered = price(Route(provider="openai"), "gpt-4o", result.comparison.live_calls[0].response.usage)
    assert (result.comparison.spent > 10 * answered) == counted
    assert any("may still be billed" in notice for notice in result.notices) == counted
    assert cost_of(Replay.load(result.trace_id).recording.model_steps[-1:]) == result.comparison.spent


def test_a_429_holds_back_every_call_that_shares_the_backoff(server, pauses):
    server.answers = [Answer(429, {}, {"retry-after": "30"}), Answer(200, chat_reply("Hi."))]
    provider, backoff = (
        choose_provider(provider=None, api=None, host=None, model=None, base_url=server.url),
        client.Backoff(),
    )
    asyncio.run(provider.complete(Request(model="m"), backoff=backoff))
    pauses.clear()
    asyncio.run(provider.complete(Request(model="m"), backoff=backoff))
    assert len(pauses) == 1
    assert pauses[0] > 0
