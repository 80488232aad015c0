import pytest
from msgspec.structs import replace

from spanreplay.messages import Message
from spanreplay.regression import rerun_callable
from spanreplay.replay import Replay
from tests.support.chats import CHAT, QUESTIONS, RIGHT_DATE, decide, from_the_file, recorded_turns, store_chat
from tests.support.exports import hex_id
from tests.support.staged import reply


def texts(seen):
    return [message["content"] for message in seen.body["messages"][1:]]


def test_a_plain_replay_is_a_new_conversation_of_children(cli, chat):
    done = cli("replay", CHAT, "--json")

    rerun = cli("show", f"conversation:{done.json['conversation_id']}", "--json").json
    assert (done.status, done.json["verdict"], done.json["output"]) == (0, "identical", "That is too late.")
    assert [turn["parent_trace_id"] for turn in rerun["turns"]] == [hex_id(1), hex_id(2), hex_id(3)]
    assert (rerun["user_id"], rerun["parent_conversation_id"], chat.seen) == ("ann", "chat-1", [])
    single = cli("show", cli("replay", hex_id(2), "--json").json["trace_id"], "--json").json
    assert (single["user_id"], single["conversation_id"] == "chat-1") == ("ann", False)
    assert len(cli("show", CHAT, "--json").json["turns"]) == 3


def test_an_edit_reaches_a_later_turn(cli, chat):
    done = cli("replay", CHAT, *RIGHT_DATE, "--expect-turn", 3, "--expect-called", "book_return", "--json")

    result = done.json
    assert (done.status, result["diverged_turn"], result["diverged_at"], result["effects"]) == (1, 2, 2, "changed")
    assert (result["output"], result["after_edit"]["changed_at"]) == ("It is booked.", "3.1")
    assert [turn["stale_input"] for turn in result["turns"]] == [False, False, True]
    assert [(check["turn"], check["value"]) for check in result["checks"]] == [(3, True)]
    assert texts(chat.seen[1])[-3:] == ["in December", "It came in December.", "Take it back."]
    assert len(chat.seen) == 3  # nothing before the edit was paid for
    report = cli("diff", CHAT, f"conversation:{result['conversation_id']}")
    assert report.status == 1
    for words in ("diverged at step 2.2", "turn 3  book_return(", "answers the old reply"):
        assert words in report.out


def test_a_stop_after_the_first_difference_names_its_turn(cli, chat):
    assert cli("replay", CHAT, "--result", "2.2=in December", "--json").json["stopped"].startswith("Turn 3: ")


def test_a_call_that_moves_to_another_turn_is_served_and_is_the_same_effect(cli, chat):
    chat.answers = [reply("Hi."), reply("Which order?"), reply(shipment={"order": "A-1"}), reply("Too late.")]

    done = cli("replay", CHAT, "--mode", "live", "--by", "effects", "--json")

    moved = done.json["turns"][2]["steps"][2]
    assert (done.status, done.json["verdict"], done.json["effects"]) == (0, "diverged", "same")
    assert (moved["source"], moved["result"]) == ("recorded", "in October")


def test_a_change_that_no_turn_used_fails_and_is_stored_so(cli, chat):
    result = rerun_callable(Replay.load(CHAT).fork().replace_in_prompt("no such words", "x"), from_the_file)

    assert (result.verdict, "no such words" in result.error) == ("failed", True)
    assert cli("diff", CHAT, result.reference).status == 4


@pytest.mark.parametrize(
    ("kept", "sent", "gaps"),
    [
        (lambda history: history[-1:], ["It came in October."], ["history_rewritten"]),
        (
            lambda history: history[-4:],
            [QUESTIONS[1], None, "in December", "It came in December."],
            ["history_rewritten"],
        ),
        (
            lambda history: [message for message in history if message.text and message.role != "tool"],
            [QUESTIONS[0], "Hello, how can I help?", QUESTIONS[1], "It came in December."],
            [],
        ),
    ],
    ids=["summary", "window", "answers-only"],
)
def test_the_applications_way_with_its_history_is_kept_or_named(live, kept, sent, gaps):
    store_chat(recorded_turns(kept))
    live.answers = [decide]
    replay = Replay.load(CHAT)

    result = replay.fork().modify_state("2.2", result="in December").with_tool_stub("book_return", "booked").rerun()

    assert [gap.code for _, gap in replay.conversation.gaps] == gaps
    assert texts(live.seen[1]) == [*sent, QUESTIONS[2]]
    noted = [notice.code for notice in result.turns[2].recording.lineage.notices]
    assert ("history_not_rebuilt" in noted) == ("It came in October." in sent)


def test_what_is_odd_between_turns_is_a_gap(cli):
    first, second, third = recorded_turns()
    store_chat([first, third], conversation="swept")
    store_chat([first, second], first=3, conversation="overlapping", minute=1)
    asked = replace(first.steps[1].request, messages=second.steps[0].messages)
    again = replace(
        first.steps[1],
        index=2,
        request=asked,
        response=replace(first.steps[1].response, message=Message.assistant("Soon.")),
    )
    store_chat([replace(first, steps=(*first.steps, again))], first=5, conversation="one-trace")

    def gaps(name):
        return [(gap["turn"], gap["code"]) for gap in cli("check", f"conversation:{name}", "--json").json["gaps"]]

    assert gaps("swept") == [(2, "missing_turn")]
    assert gaps("overlapping") == [(2, "turns_overlap")]
    assert gaps("one-trace") == [(1, "several_turns")]
    assert "A turn is missing before turn 2" in cli("replay", "conversation:swept").out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--fork-at", "4"), "turns 1 to 3"),
        (("--fork-at", "2.9"), "In turn 2"),
        (("--fork-at", "1.2.3"), "TURN.STEP"),
        (("--result", "2=x"), "names a whole turn"),
        (("--fork-at", "3", "--result", "2.2=x"), "comes before the fork"),
        (("--expect-turn", "2"), "nothing is expected"),
    ],
)
def test_a_wrong_address_is_refused_before_anything_is_sent(cli, chat, options, words):
    done = cli("replay", CHAT, *options)

    assert (done.status, words in done.err, chat.seen) == (2, True, [])


def test_an_id_of_several_conversations_is_refused_until_it_is_settled(cli, chat, tmp_path):
    store_chat(first=4, user="bob")
    commands = (
        ["show"],
        ["check"],
        ["replay"],
        ["diff", CHAT],
        ["export"],
        ["pin"],
        ["retention", "explain"],
        ["suite", "add", tmp_path / "c"],
    )

    for command in commands:
        refused = cli(*command, CHAT)
        assert (refused.status, "Say which with --user" in refused.err) == (2, True), command
        assert cli(*command, CHAT, "--user", "bob").status == 0, command

    assert [bool(cli("show", hex_id(n), "--json").json["pin"]) for n in (3, 4, 6)] == [False, True, True]
    assert cli("delete", CHAT).status == cli("delete", CHAT, "--user", "bob").status == 2
    assert cli("delete", CHAT, "--user", "ann").status == 0
    assert Replay.load(CHAT).conversation.trace_ids == (hex_id(4), hex_id(5), hex_id(6))
