import os
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults

from spanreplay.checks import Checks
from spanreplay.guard import replayable
from spanreplay.messages import Message, ToolDefinition
from spanreplay.recording.transitions import extended, with_transitions
from spanreplay.regression import rerun_callable, rerun_command
from spanreplay.replay import Replay
from tests.support.chats import (
    CHAT,
    QUESTIONS,
    TOOLS,
    answer,
    from_the_file,
    given,
    recorded_turns,
    store_approval,
    store_chat,
)
from tests.support.recordings import PROMPT, says
from tests.support.staged import reply, run_with_tools

ALL_TURNS = """
from tests.support.chats import answer, given
history = []
for turn in given("SPANREPLAY_RUN_FILE")["turns"]:
    history.append({"role": "user", "content": turn["input"]})
    answer(history)
"""
IMPROVES_ITS_DRAFTS = """
from tests.support.chats import answer, given
history = []
for turn in given("SPANREPLAY_RUN_FILE")["turns"]:
    history.append({"role": "user", "content": turn["input"]})
    if "Rough" in (draft := answer(history)):
        history.append({"role": "user", "content": f"Improve: {draft}"})
        answer(history)
"""
WAITING = {"langgraph": "pay_expense", "pydantic-ai": "pay_expense", "openai-agents": "refund_order"}


def test_a_function_gets_each_turn_with_its_history_and_ids(chat):
    seen = []

    def program(text):
        seen.append((text, os.environ["SPANREPLAY_USER_ID"], given("SPANREPLAY_MESSAGES_FILE")))
        assert given("SPANREPLAY_RUN_FILE")["attributes"]["session.id"] == "chat-1"
        return from_the_file(text)

    result = rerun_callable(Replay.load(CHAT).fork(), program)

    asked, told = seen[2][2][3:5]
    assert (result.verdict, result.turns[-1].returned, chat.seen) == ("identical", "That is too late.", [])
    assert [(text, user) for text, user, _ in seen] == [(question, "ann") for question in QUESTIONS]
    assert (asked["content"], asked["tool_calls"][0]["function"]["name"]) == ("", "shipment")
    assert told == {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "in October"}


def test_a_program_that_forgets_the_history_diverges_where_it_does(chat):
    result = rerun_callable(Replay.load(CHAT).fork(), lambda text: answer([{"role": "user", "content": text}]))

    assert (result.verdict, result.diverged_turn, len(result.turns)) == ("diverged", 2, 2)


def test_a_part_of_the_prompt_can_be_ignored(chat):
    def rerun(**options):
        return rerun_callable(
            Replay.load(CHAT).fork(), lambda _: from_the_file(_, PROMPT.replace("support", "sales")), **options
        )

    assert (rerun().verdict, rerun(ignore=[r"request:/a \w+ agent/"]).verdict) == ("diverged", "identical")


@pytest.fixture
def run_once(monkeypatch):
    """Rerun a fork through a program that is started once for all turns."""
    monkeypatch.chdir(Path(__file__).parents[2])

    def run(fork, program=ALL_TURNS):
        return rerun_command(fork, [sys.executable, "-c", program], command_once=True)

    return run


@pytest.mark.subprocess
def test_a_command_can_be_started_once_for_all_turns(chat, run_once):
    fork = Replay.load(CHAT).fork().modify_state("2.2", result="in December").with_tool_stub("book_return", "booked")

    result = run_once(fork)

    assert [turn.output for turn in result.turns] == ["Hello, how can I help?", "It came in December.", "It is booked."]


@pytest.mark.subprocess
@pytest.mark.parametrize("questions", [QUESTIONS, ("Hello.", "Yes.", "Yes.")])
def test_a_turn_that_needs_fewer_calls_than_recorded_does_not_swallow_the_next(live, run_once, questions):
    store_chat(recorded_turns(questions=questions))
    live.answers = [reply("I do not know."), reply("No.")]

    result = run_once(Replay.load(CHAT).fork_at("2.1"))

    assert [turn.output for turn in result.turns] == ["Hello, how can I help?", "I do not know.", "No."]


@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("replies", "outputs"),
    [(["Good.", "Bye."], ["Good.", "Bye."]), (["Rough, not ok.", "Better.", "Bye."], ["Better.", "Bye."])],
)
def test_a_follow_up_of_the_programs_own_is_told_from_the_next_turn(live, run_once, replies, outputs):
    tools = tuple(ToolDefinition(**tool) for tool in TOOLS)
    draft = run_with_tools(tools, says("Rough."), says("Fine."), input="Write.")
    root, first, second = draft.steps
    second = replace(second, request=extended(second.request, Message.user("Improve: Rough.")))
    draft = replace(draft, steps=with_transitions((root, first, second)))
    store_chat([draft, run_with_tools(tools, says("Bye."), input="ok", after=draft)])
    live.answers = [reply(text) for text in replies]

    result = run_once(Replay.load(CHAT).fork_at("1.1"), IMPROVES_ITS_DRAFTS)

    assert [turn.output for turn in result.turns] == outputs


@pytest.mark.parametrize("framework", WAITING)
def test_the_rebuilt_agent_pauses_and_goes_on_as_recorded(cli, framework):
    reference = store_approval(framework)
    paused = Replay.load(reference).turns[0].trace_id

    assert cli("replay", reference, "--expect-paused", WAITING[framework]).status == 0
    assert cli("replay", paused, "--expect-paused", WAITING[framework]).status == 0
    assert cli("replay", reference, "--expect-turn", 2, "--expect-paused", WAITING[framework]).status == 1


def test_an_approval_does_not_cover_other_arguments(live):
    reference = store_approval("pydantic-ai")
    live.answers = [reply(pay_expense={"expense_id": "EXP-8", "amount": 9000})]

    result = Replay.load(reference).fork_at("1.3").rerun()

    assert (result.verdict, result.effects, len(result.turns)) == ("diverged", "unknown", 1)
    assert "holds no decision" in result.comparison.reason


def test_an_expectation_stays_with_its_turn_when_the_rerun_does_not_pause(live):
    reference = store_approval("pydantic-ai")
    live.answers = [reply("I may not pay that.")]

    result = Replay.load(reference).fork_at("1.3").rerun(checks=Checks(contains="may not", turn=2))

    assert (len(result.turns), [check.value for check in result.checks]) == (1, [True])


def expenses(replay, *, gate):
    """The application that the pydantic-ai traces came from, as a function of each turn."""
    turn = replay.turns[0] if hasattr(replay, "turns") else replay.recording
    blueprint, last = turn.agents[0].blueprint, []
    agent = Agent("openai-chat:gpt-4o-mini", instructions=blueprint.system, output_type=[str, DeferredToolRequests])

    @agent.tool_plain
    @replayable(replay_class="read_only")
    def get_expense(expense_id: str) -> dict:
        """Look up an expense."""
        raise SystemExit("a replay ran the tool")

    @agent.tool_plain(requires_approval=gate)
    @replayable
    def pay_expense(expense_id: str, amount: float) -> str:
        """Pay an expense out."""
        raise SystemExit("a replay ran the tool")

    async def run(text):
        if text:
            last.append(await agent.run(text))
        else:
            approved = DeferredToolResults(approvals={call.tool_call_id: True for call in last[0].output.approvals})
            await agent.run(message_history=last[0].all_messages(), deferred_tool_results=approved)

    return run


@pytest.mark.parametrize("whole", [False, True], ids=["pause", "with-resumption"])
def test_own_code_passes_with_its_gate_and_fails_without(monkeypatch, whole):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    replay = Replay.load(store_approval("pydantic-ai"))
    replay = replay if whole else Replay.load(replay.turns[0].trace_id)

    gated, open_to_all = (
        rerun_callable(replay.fork(), expenses(replay, gate=gate), checks=Checks(paused="pay_expense"))
        for gate in (True, False)
    )

    assert (gated.verdict, gated.checks[0].value) == ("identical", True)
    assert (open_to_all.verdict, open_to_all.checks[0].value) == ("diverged", False)
    assert "approval" in open_to_all.comparison.reason


def test_code_that_starts_anew_at_a_resumption_is_told_what_it_lacks(monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    replay, decisions = Replay.load(store_approval("pydantic-ai")), []
    program = expenses(replay, gate=True)

    async def forgetful(text):
        decisions.extend(given("SPANREPLAY_RUN_FILE")["decisions"])
        await program(text or "Hello?")

    result = rerun_callable(replay.fork(), forgetful)

    assert [(each["name"], each["approved"]) for each in decisions] == [("pay_expense", True)]
    assert (result.diverged_turn, "must go on from the pause" in str(result.notices)) == (2, True)


def test_resuming_a_pause_stops_at_the_waiting_call(live):
    paused = Replay.load(store_approval("langgraph")).turns[0]

    result = Replay(paused).resume().rerun()

    assert ("paused for approval of pay_expense" in result.comparison.reason, live.seen) == (True, [])
