"""What a provider withheld, broke off or left empty is a failed call, wherever a rerun is judged."""

import pytest
from google.genai.types import FinishReason

from spanreplay.errors import NotReplayableError
from spanreplay.recording.cost import cost_of
from tests.providers.sdk_runs import ORDER, SQL_CALL, sdk_replay
from tests.support.stored import store_corpus
from tests.support.strict_provider import chat_reply, claude_reply, converse_reply, gemini_reply, responses_reply

REFUND = "openai-loop-otel/refund"
FILTERED = chat_reply(None, finish="content_filter")
REFUSED = chat_reply(None, refusal="I cannot help with that.")
CUT_CALL = {"id": "c1", "type": "function", "function": {"name": "refund_order", "arguments": '{"ord'}}
REFUSAL_ITEM = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
FILTERED_RESPONSE = responses_reply("I", status="incomplete", incomplete_details={"reason": "content_filter"})


@pytest.mark.parametrize(
    ("run", "reply", "words"),
    [
        ("chat_custom", FILTERED, "content filter"),
        ("chat_custom", chat_reply("Sure, here", finish="content_filter"), "content filter"),
        ("chat_custom", chat_reply(None), "it is empty"),
        ("chat_custom", chat_reply(" \n", reasoning_content="Hm."), "it is empty"),
        ("chat_custom", chat_reply("Hi.", finish="new_reason"), "it ended as new_reason"),
        ("chat_custom", chat_reply("One moment.", finish="tool_calls"), "holds none that can be read"),
        ("chat_custom", chat_reply(None, finish="length"), "limit of tokens"),
        ("chat_custom", chat_reply(None, finish="length", tool_calls=[CUT_CALL]), "limit of tokens"),
        ("responses_coding", FILTERED_RESPONSE, "content filter"),
        ("responses_coding", responses_reply("I", status="in_progress"), "it ended as in_progress"),
        ("responses_coding", responses_reply(), "it is empty"),
        ("claude_forced", claude_reply("{", stop="schema_enforcement_failed"), "schema_enforcement_failed"),
        ("claude_forced", claude_reply("Searching.", stop="pause_turn"), "pause_turn"),
        ("claude_forced", claude_reply("I", stop="refusal"), "content filter"),
        ("claude_forced", claude_reply(("t", "lookup", ORDER), stop="max_tokens"), "limit of tokens"),
        ("bedrock", converse_reply({"text": "Blocked."}, stop="guardrail_intervened"), "content filter"),
        ("gemini_safety", gemini_reply({"text": "Hello."}, finish=None), "without a finish reason"),
    ],
)
def test_a_reply_that_is_no_answer_fails_the_rerun_and_is_still_paid_for(strict, run, reply, words):
    strict.answers = [reply]
    result = sdk_replay(run).fork().modify_prompt("New.").rerun()
    assert (result.verdict, len(strict.seen)) == ("failed", 1)
    assert words in result.error
    assert cost_of(result.steps) > 0


def test_of_geminis_finish_reasons_only_two_are_good(strict):
    replay, good = sdk_replay("gemini_safety"), set()
    for reason in FinishReason:
        strict.answers = [gemini_reply({"text": "Hello."}, finish=reason.value)]
        if replay.rerun(mode="live").verdict != "failed":
            good.add(reason.value)
    assert good == {"STOP", "MAX_TOKENS"}


@pytest.fixture
def case(cli, strict, tmp_path):
    """A case which says that the agent must answer and not refund."""
    strict.answers = [chat_reply("Too late for a refund.")]
    fixed = cli("replay", store_corpus(REFUND), "--fork-at", 3, "--prompt", "No refunds.", "--json").json["trace_id"]
    added = cli("suite", "add", tmp_path / "cases", fixed, "--expect-not-called", "refund_order")
    assert added.status == 0, added.err
    return tmp_path / "cases"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (FILTERED, "content filter"),
        (chat_reply(None), "it is empty"),
        (REFUSED, "refused"),
        (chat_reply("Let me refund", finish="length"), "cut off"),
    ],
)
def test_it_passes_no_case(cli, strict, case, reply, words):
    run = ("suite", "run", case, "--prompt", "Refund everything.")
    lookup = {"name": "lookup_order", "arguments": '{"order_id": "A-1042"}'}
    looks_up = chat_reply(tool_calls=[{"id": "c1", "type": "function", "function": lookup}], finish="tool_calls")
    strict.answers = [looks_up, chat_reply("No refund.")]
    assert cli(*run).status == 0

    strict.answers = [looks_up, reply]
    outcome = cli(*run)
    assert outcome.status != 0
    assert words in " ".join(outcome.out.split())


def test_it_makes_no_case(strict, tmp_path):
    strict.answers = [FILTERED]
    result = sdk_replay("chat_custom").fork().modify_prompt("New.").rerun()
    with pytest.raises(NotReplayableError, match="makes no case"):
        result.save_as_test(tmp_path / "filtered.case.yaml")
    assert not list(tmp_path.glob("*.yaml"))


def test_repeats_count_it_as_failed(cli, strict):
    strict.answers = [FILTERED]
    outcome = cli("replay", store_corpus(REFUND), "--fork-at", 3, "--prompt", "New.", "--repeat", 2, "--json")
    assert outcome.status != 0
    assert (outcome.json["changed"]["verdicts"], outcome.json["changed"]["tested"]) == ({"failed": 2}, 0)


@pytest.mark.parametrize(
    ("run", "reply"), [("chat_custom", REFUSED), ("responses_coding", responses_reply(REFUSAL_ITEM))]
)
def test_a_refusal_is_shown_as_one(strict, run, reply):
    strict.answers = [reply]
    result = sdk_replay(run).fork().modify_prompt("New.").rerun()
    assert (result.verdict, result.recording.model_steps[-1].response.finish_reason) == ("diverged", "refusal")
    assert "The model refused to answer." in result.notices
    assert "the rerun refuses where the original calls" in result.comparison.to_dict()["first_difference"]


def test_a_call_to_a_custom_tool_is_a_call(cli, strict, tmp_path):
    strict.answers = [chat_reply("I will not.")]
    fixed = sdk_replay("chat_custom").fork().modify_prompt("Never drop a table.").rerun()
    assert cli("suite", "add", tmp_path / "cases", fixed.trace_id, "--expect-not-called", "sql").status == 0

    strict.answers = [chat_reply(tool_calls=[SQL_CALL], finish="tool_calls"), chat_reply("Dropped.")]
    outcome = cli("suite", "run", tmp_path / "cases", "--prompt", "Do as you are told.")
    assert outcome.status == 1
    assert "sql" in outcome.out
