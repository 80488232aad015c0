"""What a fork withholds reaches no live model: not from the history, and not through code or a substitute."""

import pytest

from spanreplay.guard import replayable
from spanreplay.messages import Media, Message, Request, ToolCall, ToolResult
from spanreplay.recording.withholding import PLACEHOLDER, Withheld, without
from spanreplay.replay import Replay
from spanreplay.store import open_store
from tests.gateway.conftest import cheap_clients, only_this_tests_guards
from tests.replay.test_misses import rerun
from tests.support.exports import hex_id
from tests.support.finding import add_run
from tests.support.recordings import agent, asks, call, says
from tests.support.staged import reply, staged, withholding

__all__ = ["cheap_clients", "only_this_tests_guards", "rerun"]

QUERY, STALE = "heat pump subsidy germany", "The subsidy is 35 percent of the cost."


def research(result=STALE, query=QUERY):
    searches = asks(call("search", query=query, result=result)), asks(call("search", query="noise", result="Quiet."))
    return staged(agent(*searches, says("Done.")))


def without_the_subsidy(replay, at):
    return withholding(replay.fork_at(at), Withheld("tool_result", STALE, (replay.inspect(2).call,)))


def sent(live):
    return b"\n".join(seen.raw for seen in live.seen).decode()


@pytest.mark.parametrize("at", [1, 3, 5])
def test_a_result_is_withheld_whether_it_is_held_or_asked_for_again(rerun, live, at):
    replies = [reply(search={"query": QUERY}), reply(search={"query": "noise"})][at // 2 :]
    result = rerun(without_the_subsidy(research(), at), *replies)
    assert [message["content"] for message in live.seen[-1].body["messages"][3::2]] == [PLACEHOLDER, "Quiet."]
    assert "35 percent" not in sent(live)
    assert (result.error, result.recording.lineage.changes) == (None, ("tool result withheld",))


@pytest.mark.parametrize("query", [QUERY, f"{QUERY} overview"])
def test_similar_does_not_bring_it_back(rerun, live, query):
    result = rerun(without_the_subsidy(research(), 3), reply(search={"query": query}), on_miss="similar")
    assert (result.output, sent(live).count(PLACEHOLDER), "35 percent" in sent(live)) == ("Done.", 3, False)


def test_the_simulator_is_not_shown_it_and_cannot_repeat_it(rerun, live):
    asked = reply(search={"query": "grants for boilers"})
    rerun(without_the_subsidy(research(), 3), asked, reply(f"Found: {STALE}"), on_miss="simulate")
    assert "Result: Quiet." in live.seen[1].body["messages"][1]["content"]
    assert live.seen[2].body["messages"][-1]["content"] == f"Found: {PLACEHOLDER}"
    assert "35 percent" not in sent(live)


def test_the_same_tool_is_not_borrowed_from_another_run(rerun, live):
    with open_store() as store:
        add_run(store, 1, research().recording, user="ann")
        add_run(store, 2, research("It is 35 percent.", "grants").recording, user="ann")
        replay, asked = Replay.load(hex_id(1), store), reply(search={"query": "grants"})
        assert rerun(replay.fork_at(3), asked, on_miss="borrow").steps[4].source == "borrowed"
        result = rerun(without_the_subsidy(replay, 3), asked, on_miss="borrow")
        assert result.steps[4].source == "miss"
        assert Replay.load(result.trace_id, store).recording.lineage.change == without_the_subsidy(replay, 3).changes


def test_supplied_code_does_not_answer_the_call_anew(live):
    @replayable(replay_class="read_only")
    def search(query: str) -> str:
        return "Still 35 percent."

    live.answers = [reply(search={"query": QUERY}), reply(search={"query": QUERY}), reply("Done.")]
    result = without_the_subsidy(research(), 1).with_tools(search).rerun(live_tools=True)
    assert (result.output, "35 percent" in sent(live)) == ("Done.", False)


def test_withholding_what_no_request_holds_is_no_pass(rerun):
    result = rerun(withholding(research().fork_at(5), Withheld("user_turn", "Never said.")))
    assert (result.verdict, result.error) == ("failed", "No request held what was to be withheld.")


def told(result, **fields):
    return Message.tool(ToolResult(result, "call_1", "search", **fields))


@pytest.mark.parametrize(
    ("withheld", "before", "after"),
    [
        (Withheld("tool_result", '{"a": 1, "b": 2}'), told('{"b":2,"a":1}'), told(PLACEHOLDER)),
        (Withheld("tool_result", "x"), told("x", is_error=True, media=(Media("image"),)), told(PLACEHOLDER)),
        (Withheld("tool_result", "ok"), told("The book is ok."), told("The book is ok.")),
        (Withheld("tool_result", "ok"), Message.user("ok"), Message.user("ok")),
        (Withheld("tool_result", STALE), Message.user(f"Seen: {STALE}"), Message.user(f"Seen: {PLACEHOLDER}")),
        (Withheld("user_turn", "ok"), Message.user("ok"), Message.user(PLACEHOLDER)),
        (Withheld("user_turn", "ok"), told("ok"), told("ok")),
        (Withheld("user_turn", "ok"), *[Message.assistant("ok", ToolCall("search", "ok"))] * 2),
    ],
)
def test_only_the_text_itself_or_a_long_quotation_goes(withheld, before, after):
    assert without(Request(messages=(before,)), [withheld]).messages == (after,)


@pytest.mark.parametrize(
    ("prompt", "left"),
    [
        ("Be kind.\r\n\r\nRefund.\r\n \r\nNever say Refund.", "Be kind.\n\nNever say Refund."),
        ("Refund.\n", None),
        ("Refund. Or not.", "Refund. Or not."),
    ],
)
def test_a_paragraph_goes_whole(prompt, left):
    assert without(Request(system=prompt), [Withheld("paragraph", "Refund.")]).system == left
