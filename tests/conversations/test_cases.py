from pathlib import Path

import pytest

from spanreplay.cases.files import CaseFile
from spanreplay.regression import run_suite
from spanreplay.replay import Replay
from tests.support.chats import CHAT, RIGHT_DATE, from_the_file, recorded_turns, store_approval, store_chat
from tests.support.exports import hex_id
from tests.support.recordings import PROMPT
from tests.support.staged import reply


@pytest.fixture
def add(cli, tmp_path):
    def run(*arguments):
        done = cli("suite", "add", tmp_path / "cases", *arguments, "--json")
        assert done.status == 0, done.err
        return Path(done.json["cases"][0]["file"])

    return run


def test_a_fixed_conversation_is_one_case_that_tests_the_program(cli, chat, add):
    rerun = cli("replay", CHAT, *RIGHT_DATE, "--prompt-append", "Be kind.", "--json").json["conversation_id"]
    path = add(f"conversation:{rerun}", "--expect-turn", 3, "--expect-called", "book_return")
    case, paid = CaseFile.open(path).case(), len(chat.seen)

    fixed = run_suite(path, function=lambda text: from_the_file(text, f"{PROMPT}\n\nBe kind."))
    unfixed = run_suite(path, function=from_the_file).to_dict()["cases"][0]

    assert fixed.ok, fixed.outcomes[0].explanation  # so the held turn has the new prompt too
    assert (unfixed["status"], unfixed["conversation_id"], unfixed["diverged_turn"]) == ("failed", "chat-1", 1)
    assert unfixed["reasons"][0].startswith("step 1.1: ")
    assert (case.change.stale_inputs, case.original.output, len(chat.seen)) == ((3,), "That is too late.", paid)
    assert all(turn["pin"] for turn in cli("show", f"conversation:{rerun}", "--json").json["turns"])


def test_adding_again_amends_the_case_and_a_turns_own_case_is_another(cli, chat, add):
    path = add(CHAT, "--expect-turn", 2, "--expect-called", "shipment")

    assert add(CHAT, "--expect-turn", 1, "--expect-not-called", "shipment", "--redact", r"A-\d|\b2\b") == path
    assert add(hex_id(1)) != path == add("--conversations", "--tool", "shipment")
    text = path.read_text()
    assert (text.count(PROMPT), text.count("result: in October"), "A-1" in text) == (1, 1, False)
    assert [check.value for check in run_suite(path, function=from_the_file).outcomes[0].result.checks] == [True, True]
    beyond = cli("suite", "add", path.parent, CHAT, "--expect-turn", 4, "--expect-contains", "x")
    assert (beyond.status, "the case has 3 turns" in beyond.err) == (2, True)


def test_a_case_says_that_its_conversation_has_grown(cli, tmp_path):
    turns = recorded_turns()
    store_chat(turns[:2])
    cli("suite", "add", tmp_path / "cases", CHAT)
    store_chat(turns[2:], first=3)

    assert "holds 2 of the conversation's turns" in cli("suite", "add", tmp_path / "cases", CHAT).err


def test_a_file_that_has_lost_a_turn_cannot_pass(chat, add):
    path = add(CHAT)
    path.write_text(path.read_text().rpartition("  - trace_id:")[0])

    assert "This says 3 turns, and there are 2" in run_suite(path, function=from_the_file).outcomes[0].explanation


def test_update_accepts_a_later_turns_new_answer_unless_a_turn_expects_otherwise(cli, chat, add):
    path = add(CHAT, "--expect-turn", 2, "--expect-contains", "October")
    before = path.read_text()
    chat.answers = [
        reply("Hello, how can I help?"),
        reply(shipment={"order": "A-1"}),
        reply("Who knows."),
        reply("No."),
    ]

    refused = cli("suite", "run", path, "--mode", "live", "--update")
    assert (refused.status, "turn 2: the answer does not contain" in refused.out, path.read_text()) == (1, True, before)

    chat.answers = [reply("Hello, how can I help?"), reply(shipment={"order": "A-1"}), reply("October."), reply("No.")]
    accepted = cli("suite", "run", path, "--mode", "live", "--update")

    case = CaseFile.open(path).case()
    assert (accepted.status, "turn 3: " in accepted.out, "call_shipment" in path.read_text()) == (0, True, False)
    assert (case.run.trace_ids, case.conversation_id) == ((hex_id(1), hex_id(2), hex_id(3)), "chat-1")
    assert [turn.output for turn in case.run.turns][1:] == ["October.", "No."]
    assert run_suite(path, function=from_the_file, strict=True).ok


@pytest.mark.parametrize(("framework", "ending"), [("langgraph", "resumed"), ("openai-agents", "rejected")])
def test_the_case_of_a_pause_and_its_ending_replays(add, framework, ending):
    reference = store_approval(framework, ending)
    [waiting] = Replay.load(reference).turns[0].waiting_calls

    result = run_suite(add(reference, "--expect-paused", waiting.name)).outcomes[0].result

    assert (result.verdict, len(result.turns), result.checks[0].value) == ("identical", 2, True)


def test_a_rerun_saved_from_python_runs_under_pytest(chat, tmp_path, replay_case):
    fork = Replay.load(CHAT).fork().modify_state("2.2", result="in December").with_tool_stub("book_return", "booked")
    with pytest.warns(UserWarning, match="From turn 3 on"):
        path = fork.rerun().save_as_test(tmp_path, called="book_return", turn=3)

    assert replay_case(path, from_the_file).turns[2].returned == "It is booked."
