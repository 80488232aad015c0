"""A rerun is not identical where a change never took effect, and says what it left untested."""

import sys

import pytest

from spanreplay.agent.tools import answered_call, failed_call
from spanreplay.errors import UsageError
from spanreplay.guard import replayable
from spanreplay.messages import ToolCall
from spanreplay.replay.engine.spelling import carried_up, spelled_as_recorded
from tests.support.recordings import agent, asks, call, guardrail, says
from tests.support.shop import POLICY, from_corpus, sources
from tests.support.staged import by_program, reply, staged
from tests.support.stand_in import Answer

CALL = ToolCall("look", "{}", "call_1")


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda f: f.with_tool_stub("get_weather", "x").rerun(), "never called it"),
        (lambda f: f.modify_config(top_k=5).rerun(), "top_k cannot be set to 5: .* does not take it"),
        (lambda f: f.modify_config(temperature=1).rerun(mode="deterministic"), "the mode deterministic sets it"),
        (lambda f: f.modify_config(tool_choice="refund").rerun(), "the tools on offer are lookup_order"),
        (lambda f: f.modify_config(model=""), "model's name is empty"),
    ],
)
def test_a_change_that_would_not_be_sent_is_refused(model, attempt, words):
    with pytest.raises(UsageError, match=words):
        attempt(from_corpus("pydantic-ai/refund").fork())
    assert model.requests == []


def test_a_stub_beside_another_change_may_go_unused_and_that_is_said(model):
    fork = from_corpus("pydantic-ai/refund").fork_at(3).modify_prompt(POLICY).with_tool_stub("get_weather", "x")
    assert fork.rerun().notices == ("No call of get_weather came up, so what replaces it was not used.",)


def test_a_parameter_that_the_provider_refuses_was_not_tested(live):
    live.answers = [Answer(400, {"error": {"message": "Unsupported parameter: 'seed'"}}), reply("Done.")]
    result = staged(agent(says("Done."))).fork().modify_config(seed=1).rerun()
    assert (result.verdict, result.error) == ("failed", "The model did not take seed 1.")


def test_a_prompt_that_no_model_saw_was_not_tested(live):
    replay = staged(agent(asks(call("search", result="it")), outcome="answered", output="it"))

    result = replay.fork_at(2).modify_prompt("New.").with_tool_stub("search", "it").rerun()

    assert (result.verdict, live.seen) == ("failed", [])
    assert "No model saw the change (prompt)" in result.error


def test_an_edit_that_is_never_reached_is_named(live):
    live.answers = [reply("No.")]
    result = staged(agent(asks(call("look")), says("Done."))).fork_at(1).modify_state(2, result="x").rerun()
    assert result.notices == ("The rerun never came to step 2, so its edit was not used.",)


def test_a_resumed_run_that_gets_no_further_is_not_identical(live):
    blocked = staged(agent(says("Rude."), guardrail("polite", False), outcome="failed", output=None, error="Blocked."))
    assert blocked.resume().rerun().verdict == "failed"


def test_a_tool_that_was_taken_away_is_not_served(model):
    result = from_corpus("pydantic-ai/refund").fork_at(3).without_tools("refund_order").rerun()
    assert (result.verdict, sources(result, "tool")) == ("diverged", ["recorded", "miss"])


def test_a_tool_that_the_program_ran_is_not_changed_or_tested_in_silence():
    @replayable(replay_class="read_only")
    def retrieve() -> str:
        return "other"

    fork = staged(agent(by_program(call("retrieve")), says("Done."))).fork().with_determinism("recorded")

    for changed in (fork.modify_state(1, result="x"), fork.with_tool_stub("retrieve", "x")):
        with pytest.raises(UsageError, match="The program ran retrieve"):
            changed.rerun()
    assert "retrieve was served as recorded" in fork.with_tools(retrieve).rerun(live_tools=True).notices[0]


def test_code_that_a_served_sub_agent_did_not_run_is_named(shop):
    result = from_corpus("pydantic-ai/subagent").fork().with_tools(shop.lookup_order).rerun(live_tools=True)
    assert result.notices == ("lookup_order was served as recorded in billing, which a fork at step 3 reruns.",)


def test_code_that_exits_is_a_failed_tool():
    fork = staged(agent(asks(call("look")), says("Done."))).fork().with_tool_override("look", lambda: sys.exit(0))
    result = fork.rerun(mode="recorded")
    assert (result.verdict, result.steps[2].error) == ("diverged", "the code called sys.exit(0)")


@pytest.mark.parametrize(
    ("fresh", "recorded", "same"),
    [
        (answered_call(CALL, "1.10"), "1.1", False),
        (answered_call(CALL, "1e3"), "1000", False),
        (answered_call(CALL, '"on"'), "on", False),
        (answered_call(CALL, "on"), '"on"', True),
        (answered_call(CALL, "true"), "True", True),
        (answered_call(CALL, '{"a":null}'), "{'a': None}", True),
        (failed_call(CALL, "timeout"), "Status: timeout", False),
        (failed_call(CALL, "timeout"), "ToolError: timeout", True),
    ],
)
def test_only_another_spelling_of_the_same_outcome_gets_the_recorded_text(fresh, recorded, same):
    assert (spelled_as_recorded(fresh, answered_call(CALL, recorded)).result == recorded) == same


def test_an_answer_is_not_carried_up_into_a_guessed_place():
    assert carried_up('{"note": "no"}', "no", "yes") is None


def test_a_changed_setting_of_an_agent_that_tool_code_starts_is_noticed(shop):
    settings = {"model": "claude-haiku-4-5", "temperature": 0.2}  # its requests are given a max_tokens

    @replayable(replay_class="read_only")
    def ask_billing(input: str) -> str:
        return shop.agent("billing", **settings).run("Hello.").output

    fork = shop.record("Delegate this.", tools=[ask_billing]).fork().with_tools(ask_billing)
    same = fork.rerun(live_tools=True)
    settings["temperature"] = 0.9

    assert (same.verdict, fork.rerun(live_tools=True).verdict) == ("identical", "diverged")


@pytest.mark.parametrize(
    ("reason", "verdict", "words"),
    [
        ("error", "failed", "did not finish its reply"),
        ("MALFORMED_FUNCTION_CALL", "failed", "it ended as malformed_function_call"),
        ("content_filter", "failed", "content filter"),
        ("length", "failed", "limit of tokens"),
    ],
)
def test_a_reply_that_the_model_did_not_end_is_not_taken_silently(live, reason, verdict, words):
    live.answers = [Answer(200, {"choices": [{"message": {"role": "assistant"}, "finish_reason": reason}]})]

    result = staged(agent(says("Done."))).rerun(mode="live")

    assert result.verdict == verdict
    assert words in (result.error or result.notices[0])


@pytest.mark.parametrize(("pin", "advised"), [(True, True), (False, False)])
def test_a_retired_revision_points_to_the_alias(live, pin, advised):
    live.answers = [Answer(404, {"error": {"message": "The model does not exist."}})]

    result = from_corpus("pydantic-ai/refund").fork_at(5).rerun(pin=pin)

    assert (result.verdict, any("--no-pin" in notice for notice in result.notices)) == ("failed", advised)


def test_a_server_that_counts_no_tokens_cannot_slip_past_the_cap(live):
    asking = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]}
    body = {"choices": [{"message": asking}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    live.answers = [Answer(200, body)] * 30

    result = from_corpus("pydantic-ai/refund").fork_at(5).rerun(on_miss="error", max_cost=0.001)

    assert "Raise --max-cost" in result.error
