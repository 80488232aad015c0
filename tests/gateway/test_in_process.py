"""A function's replay borrows the whole process, and gives it back."""

import asyncio
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import openai
import pytest
from anthropic import Anthropic
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.guard import ReplayStopped, replayable
from spanreplay.recording import Route
from spanreplay.replay import Replay
from spanreplay.replay.drivers.gateway import arerun_callable, rerun_callable
from tests.support.own_code import PROGRAMS, load, why
from tests.support.recordings import MODEL, PROMPT, agent, says
from tests.support.shop import from_corpus
from tests.support.staged import staged

FORK = staged(agent(says("Hello."))).fork()
TURNS = [{"role": "system", "content": PROMPT}, {"role": "user", "content": "Help me."}]


def chat(client):
    return client.chat.completions.create(model=MODEL, messages=TURNS).choices[0].message.content


def messages(client):
    return client.messages.create(model=MODEL, system=PROMPT, messages=TURNS[1:], max_tokens=9).content[0].text


@pytest.mark.parametrize(("make", "ask"), [(openai.OpenAI, chat), (lambda: openai, chat), (Anthropic, messages)])
def test_a_client_made_earlier_reaches_only_the_gateway_and_then_its_provider_again(model, monkeypatch, make, ask):
    monkeypatch.setattr(openai, "_client", None)
    monkeypatch.setattr(openai, "api_key", None)
    client = make()
    assert ask(client) == "You said: Help me."
    result = rerun_callable(FORK, lambda _: ask(client))
    assert (result.verdict, result.returned, len(model.requests)) == ("identical", "Hello.", 1), why(result)
    assert ask(client) == "You said: Help me."


def test_a_client_is_found_also_after_the_heap_was_frozen(model):
    client = openai.OpenAI()
    gc.freeze()
    try:
        assert (rerun_callable(FORK, lambda _: chat(client)).returned, model.requests) == ("Hello.", [])
        assert not any(held is client for held in gc.get_objects())  # it is frozen again
    finally:
        gc.unfreeze()


def test_a_heap_that_was_not_frozen_stays_so(model):
    client = openai.OpenAI()
    rerun_callable(FORK, lambda _: chat(client))
    assert any(held is client for held in gc.get_objects())


def test_an_agent_built_on_import_can_be_replayed_again_and_again(own, model):
    built = load(PROGRAMS["pydantic-ai"]).build_agent("refund")
    results = [rerun_callable(from_corpus("pydantic-ai/refund").fork(), built.run) for _ in range(2)]
    assert ([result.verdict for result in results], model.requests) == (["identical"] * 2, [])


def test_no_real_key_is_in_the_environment_and_all_of_it_comes_back(monkeypatch):
    key = "sk-the-real-key-0123456789"
    for name in ("OPENAI_API_KEY", "MY_COPY_OF_IT", "GROQ_API_KEY"):
        monkeypatch.setenv(name, key)
    monkeypatch.setenv("LLM_KEY", "sk-ant-api03-under-a-name-of-the-apps-own")
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-lf-no-key-of-a-model-provider")
    before = dict(os.environ)
    inside = rerun_callable(FORK, lambda _: dict(os.environ)).returned
    assert key not in str(inside)
    assert (inside["LLM_KEY"], inside["LANGFUSE_SECRET_KEY"]) == ("spanreplay-dummy", before["LANGFUSE_SECRET_KEY"])
    assert (inside["SPANREPLAY_INPUT"], inside["OTEL_SDK_DISABLED"]) == ("Help me.", "true")
    assert dict(os.environ) == before


@pytest.mark.parametrize(("provider", "variable"), [("gcp.gemini", "GOOGLE_API_KEY"), ("groq", "GROQ_API_KEY")])
def test_the_recorded_providers_key_is_set_so_that_no_dotenv_file_supplies_it(provider, variable):
    first, call = FORK.recording.steps
    fork = Replay(replace(FORK.recording, steps=(first, replace(call, route=Route(provider=provider))))).fork()
    assert rerun_callable(fork, lambda _: os.environ[variable]).returned == "spanreplay-dummy"


def test_a_function_that_calls_no_model_or_raises_fails():
    assert "called no model" in rerun_callable(FORK, str).error
    result = rerun_callable(FORK, lambda _: chat(openai.OpenAI()) + 1)
    assert (result.verdict, "TypeError" in result.command_output) == ("failed", True)


def test_an_endpoint_that_the_gateway_lacks_is_refused_and_named(model):
    result = rerun_callable(FORK, lambda text: openai.OpenAI().moderations.create(input=text))
    assert (result.verdict, model.requests) == ("failed", [])
    assert any("/v1/moderations was refused" in notice for notice in result.notices)


def test_an_async_function_runs_on_the_callers_loop():
    async def main():
        async def program(_):
            await openai.AsyncOpenAI().chat.completions.create(model=MODEL, messages=TURNS)
            return asyncio.get_running_loop()

        result = await arerun_callable(FORK, program)
        return result.verdict, result.returned is asyncio.get_running_loop()

    assert asyncio.run(main()) == ("identical", True)


def test_one_function_at_a_time():
    assert isinstance(rerun_callable(FORK, lambda _: rerun_callable(FORK, str)).raised, UsageError)


@pytest.mark.parametrize("kind", ["thread", "task"])
def test_work_that_outlives_the_replay_runs_no_tool(kind):
    over, outcomes = threading.Event(), []
    pay = replayable(name="pay")(lambda: "paid")

    def later():
        over.wait()
        try:
            outcomes.append(pay())
        except ReplayStopped:
            outcomes.append("stopped")

    with ThreadPoolExecutor(1) as pool:
        thread = threading.Thread(target=later)
        rerun_callable(FORK, lambda _: thread.start() if kind == "thread" else pool.submit(copy_context().run, later))
        over.set()
        assert pool.submit(pay).result() == pay() == "paid"
    if kind == "thread":
        thread.join()
    assert outcomes == ["stopped"]


def test_an_interrupt_passes_through_and_leaves_nothing_changed():
    def interrupted(_):
        raise KeyboardInterrupt

    before = dict(os.environ)
    with pytest.raises(KeyboardInterrupt):
        rerun_callable(FORK, interrupted)
    assert dict(os.environ) == before
