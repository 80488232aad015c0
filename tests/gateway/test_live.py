"""Live modes through the user's code: only what changed is paid for."""

import asyncio
import sys
from pathlib import Path

import pytest
from openai import OpenAI

from spanreplay.errors import UsageError
from spanreplay.replay.drivers.gateway import arerun_command, rerun_callable
from tests.support.own_code import PROGRAMS, load, why
from tests.support.shop import HALF, POLICY, from_corpus, sources
from tests.support.staged import reply
from tests.support.stand_in import HANG, Answer

PYDANTIC, OPENAI, ANTHROPIC = PROGRAMS
REFUNDS = [f"{source}/{scenario}" for source in PROGRAMS for scenario in ("refund", "streamed")]


def test_unchanged_code_pays_for_nothing(own, model):
    result = own.rerun(f"{OPENAI}/refund", mode="live")
    assert (result.verdict, model.requests) == ("identical", [])
    assert any("no model was called" in notice for notice in result.notices)


@pytest.mark.parametrize("run", REFUNDS)
def test_a_prompt_changed_in_the_code_goes_live_and_no_tool_runs(own, model, run):
    own.support.SYSTEM += POLICY
    said = []
    result = own.rerun(run, mode="live", say=said.append)
    assert (result.verdict, result.diverged_at, own.ran) == ("diverged", 3, [])
    assert result.returned == result.output == "Order A-1042 is outside the refund window, so I cannot refund it."
    assert (sources(result, "llm"), sources(result, "tool")) == (["live", "live"], ["recorded"])
    assert model.url in said[0]
    assert {request["model"] for request in model.requests} == {result.comparison.original.steps[1].response.model}


def test_live_starts_at_the_first_request_that_differs(own, model):
    edit = ('"content": content}', '"content": content.replace("refunded", "paid back")}')
    result = own.rerun(f"{OPENAI}/refund", edit=edit, mode="live")
    assert sources(result, "llm") == ["recorded", "recorded", "live"]
    assert (len(model.requests), result.tested.live_calls) == (1, 1)
    assert "paid back" in result.returned


@pytest.mark.parametrize("run", REFUNDS)
def test_a_fork_holds_the_steps_before_it(own, model, run):
    result = own.rerun(run, lambda replay: replay.fork_at(3).modify_prompt(POLICY))
    assert (result.verdict, result.diverged_at, sources(result, "llm")) == ("diverged", 3, ["recorded", "live"])
    assert [POLICY in str(request) for request in model.requests] == [True]


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_fork_inside_a_sub_agent_changes_only_that_agent(own, model, source):
    steps = from_corpus(f"{source}/subagent").recording.model_steps
    at = next(step.index for step in steps if "billing specialist" in step.request.system)
    result = own.rerun(f"{source}/subagent", lambda replay: replay.fork_at(at).modify_prompt("Be terse."))
    assert (sources(result, "llm"), own.ran) == (["recorded", "live", "live", "live", "live"], [])
    assert ["Be terse." in str(request) for request in model.requests] == [True, True, False, False]


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_failed_run_is_resumed_at_the_call_that_failed(own, model, source):
    result = own.rerun(f"{source}/outage", lambda replay: replay.resume(), retries=0)
    assert (result.verdict, sources(result, "llm"), len(model.requests)) == ("failed", ["recorded", "live"], 1)


def test_a_resumed_run_goes_on_to_its_answer(own, live):
    live.answers = [reply("All is well again.")]
    result = own.rerun(f"{OPENAI}/outage", lambda replay: replay.resume())
    assert (result.returned, result.output, result.error) == ("All is well again.", "All is well again.", None)
    assert (sources(result, "llm"), own.ran) == (["recorded", "live"], [])


def test_a_new_call_of_a_tool_is_a_miss_and_never_reaches_the_code(own, model):
    result = own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork().modify_prompt(HALF))
    assert (result.verdict, sources(result, "tool"), own.ran) == ("diverged", ["recorded", "miss"], [])
    assert "129.5 → 64.75" in why(result)


@pytest.mark.parametrize(
    ("options", "ran"),
    [
        ({"on_miss": "error"}, []),
        ({"on_miss": "live"}, []),
        ({"on_miss": "live", "allow_tools": ["refund_order"]}, ["refund_order"]),
        ({"live_tools": True}, ["lookup_order"]),
        ({"live_tools": True, "allow_tools": ["refund_order"]}, ["lookup_order", "refund_order"]),
        ({"allow_tools": ["refund_order"]}, []),
    ],
)
def test_a_side_effect_needs_its_name_and_a_reason_to_run(own, model, options, ran):
    own.guard("refund_order", raises=LookupError)
    result = own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork().modify_prompt(HALF), **options)
    assert (result.verdict, own.ran, result.tested.tools_run) == ("diverged", ran, len(ran))


def test_a_stub_answers_and_the_model_is_asked_from_there(own, model):
    result = own.rerun(f"{PYDANTIC}/refund", lambda replay: replay.fork().with_tool_stub("refund_order", "declined"))
    assert (sources(result, "llm"), own.ran) == (["recorded", "recorded", "live"], [])
    assert "declined" in result.returned


def test_an_edited_result_makes_later_recorded_steps_stale(own, model):
    result = own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork().modify_step_text(2, "{}"), mode="recorded")
    assert (result.verdict, result.diverged_at, model.requests) == ("diverged", 2, [])
    assert sources(result, "llm") == ["recorded", "stale", "stale"]


def test_an_edited_reply_is_handed_to_the_code(own, model):
    result = own.rerun(f"{ANTHROPIC}/refund", lambda replay: replay.fork().modify_step_text(3, "No."))
    assert (result.verdict, result.returned, model.requests) == ("diverged", "No.", [])


def test_a_stub_for_a_tool_that_the_code_does_not_guard_fails(own):
    own.unguard("get_weather")
    result = own.rerun(f"{OPENAI}/refund", lambda r: r.fork().with_tool_stub("get_weather", "x"), mode="recorded")
    assert result.verdict == "failed"
    assert "no guarded tool get_weather" in result.error


def test_a_new_input_reaches_the_code(own, model):
    fork, program = from_corpus(f"{OPENAI}/refund").fork().modify_input("Hello"), load(PROGRAMS[OPENAI])
    result = rerun_callable(fork, lambda text: program.build_agent("refund")([("user", text)]))
    assert result.returned == "You said: Hello"


def test_code_that_does_not_read_the_new_input_fails_before_paying(own, model):
    result = own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork().modify_input("Hello"))
    assert (result.verdict, model.requests) == ("failed", [])
    assert "SPANREPLAY_INPUT" in result.error


@pytest.mark.parametrize("scenario", ["refund", "streamed"])
def test_the_code_can_be_given_another_providers_model(own, model, scenario):
    result = own.rerun(f"{OPENAI}/{scenario}", lambda replay: replay.fork().modify_config(model="claude-haiku-4-5"))
    assert (result.verdict, {sent["api"] for sent in model.exchanges}) == ("identical", {"messages"})


def test_settings_and_determinism_are_applied_to_the_codes_request(own, model):
    own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork().modify_config(max_tokens=77), mode="deterministic")
    sent = model.requests[0]
    assert (sent["temperature"], sent["seed"], sent["max_completion_tokens"]) == (0, 42, 77)


def test_recorded_answers_cannot_test_a_changed_prompt(own):
    with pytest.raises(UsageError, match="Recorded answers cannot"):
        own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork().modify_prompt(POLICY), mode="recorded")


@pytest.mark.parametrize("source", PROGRAMS)
def test_the_cap_on_cost_holds(own, model, source):
    result = own.rerun(f"{source}/refund", lambda replay: replay.fork_at(3), max_cost=0.00001)
    assert (result.verdict, model.requests) == ("failed", [])
    assert "--max-cost" in result.error


def test_a_failed_live_call_is_not_paid_for_again_by_the_clients_retries(own, live):
    live.answers = [Answer(500, {"error": {"message": "down"}})]
    result = own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork_at(1), retries=0)
    assert (result.verdict, len(live.seen)) == ("failed", 1)


@pytest.mark.subprocess
def test_cancelling_a_run_ends_its_live_call(live):
    live.answers = [HANG]
    command = [sys.executable, str(Path(__file__).with_name("small_agent.py"))]

    async def cancelled():
        rerun = asyncio.create_task(arerun_command(from_corpus(f"{OPENAI}/parallel").fork_at(1), command))
        while not (live.seen or rerun.done()):
            await asyncio.sleep(0.01)
        rerun.cancel()
        await rerun

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    assert live.client_left.wait(60)


def test_a_model_that_never_answers_is_stopped(own, live):
    live.answers = [reply(job_status={"job_id": "J-7"})]
    result = own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork_at(1), live_tools=True, max_steps=3)
    assert (result.verdict, len(live.seen)) == ("diverged", 3)


def test_the_provider_gets_the_real_key_and_the_codes_own_fields_but_no_hosted_tool(live, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-real-key-0123456789")
    live.answers = [reply("Hello.")]

    def ask(text):
        client, turns = OpenAI(), [{"role": "user", "content": text}]
        client.chat.completions.create(model="gpt-4o-mini", messages=turns, user="u-1", web_search_options={})
        return client.api_key

    result = rerun_callable(from_corpus(f"{OPENAI}/refund").fork(), ask, mode="live")
    [seen] = live.seen
    assert (seen.headers["authorization"], result.returned) == ("Bearer sk-the-real-key-0123456789", "spanreplay-dummy")
    assert (seen.body["user"], "web_search_options" in seen.body) == ("u-1", False)
