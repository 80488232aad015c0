"""A program's own requests, forwarded live to a stand-in with the real services' refusals."""

import os

from spanreplay.replay.drivers.gateway import rerun_callable
from tests.providers import sdk_runs
from tests.providers.sdk_runs import REPLIES, sdk_replay
from tests.support.strict_provider import claude_reply, responses_reply


def test_a_new_prompt_goes_on_without_bound_thinking_and_keeps_the_programs_settings(strict):
    strict.answers = [claude_reply("No.")]
    fork = sdk_replay("claude_thinking").fork_at(3).modify_prompt("No refunds.")
    result = rerun_callable(
        fork, lambda _: sdk_runs.claude_thinking(os.environ["ANTHROPIC_BASE_URL"]), allow_tools=["lookup", "refund"]
    )
    (body,) = strict.bodies
    assert (result.output, strict.refusals) == ("No.", [])
    assert body["system"] == [{"type": "text", "text": "No refunds.", "cache_control": sdk_runs.CACHED}]
    assert body["metadata"] == {"user_id": "ann@example.com"}
    assert not any("were not sent" in notice for notice in result.notices)


def test_a_coding_agent_replays_through_its_own_code(strict):
    strict.answers = list(REPLIES["responses_coding"])
    fork = sdk_replay("responses_coding").fork()

    tools = ["shell", "apply_patch", "sql", "find"]

    def program(_):
        sdk_runs.responses_coding(os.environ["OPENAI_BASE_URL"].removesuffix("/v1"))

    result = rerun_callable(fork, program, allow_tools=tools)
    assert (result.verdict, result.comparison.reason) == ("identical", None)
    result = rerun_callable(fork, program, allow_tools=tools, mode="deterministic")
    assert (result.verdict, result.comparison.reason) == ("identical", None)
    assert [body["store"] for body in strict.bodies] == [False, False]


def test_a_conversation_at_the_provider_is_never_added_to(strict):
    strict.answers = [responses_reply("Done.")]
    fork = sdk_replay("chat_gateway_alias").fork().modify_prompt("New.")
    result = rerun_callable(
        fork, lambda _: sdk_runs.responses_conversation(os.environ["OPENAI_BASE_URL"].removesuffix("/v1"))
    )
    assert (result.verdict, strict.seen) == ("failed", [])
    assert "`conversation`" in result.error
