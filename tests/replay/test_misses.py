"""Going on past a tool call that was not recorded, with the rebuilt agent and with a program."""

import json

import pytest
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.guard import replayable
from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.regression import rerun_callable
from spanreplay.replay import Replay
from spanreplay.replay.comparison.arguments import FLOOR, closeness
from spanreplay.store import open_store
from tests.gateway.conftest import cheap_clients, only_this_tests_guards
from tests.support.exports import hex_id
from tests.support.finding import add_run
from tests.support.own_code import loop
from tests.support.recordings import agent, asks, call, says
from tests.support.staged import reply, staged
from tests.support.stand_in import Answer

__all__ = ["cheap_clients", "only_this_tests_guards"]

SUBSIDY, COST = "heat pump subsidy germany", "heat pump installation cost"
READS = ["search", "get_*"]


def research(*more):
    searches = (asks(call("search", query=COST, result="doc-2")), asks(call("search", query=SUBSIDY, result="doc-3")))
    return staged(agent(*searches, *more, says("Done.")))


def answers(result):
    return [(step.source, step.result) for step in result.steps if step.kind == "tool"]


def codes(result):
    return [notice.code for notice in result.recording.lineage.notices]


def never_runs(**_):
    raise AssertionError("a tool ran")


@pytest.fixture(params=["rebuilt", "own code"])
def rerun(request, live):
    """Rerun a fork on a model that gives these replies, and then an answer."""

    def run(fork, *replies, **options):
        live.answers = [*replies, reply("Done.")]
        options = {"mode": "live", "read_only": READS, "retries": 0} | options
        if request.param == "rebuilt":
            return fork.rerun(**options)
        tools = {name: replayable(name=name)(never_runs) for name in ("search", "get_order", "cancel_order")}
        return rerun_callable(fork, lambda text: loop(text, **tools), ask_anew=True, **options)

    return run


@pytest.mark.parametrize(
    ("recorded", "asked", "similar"),
    [
        (SUBSIDY, "Heat Pump Subsidy Germany?", True),
        (SUBSIDY, "germany subsidy pump heat", True),
        (SUBSIDY, "heat pump subsidy germany overview", True),
        (SUBSIDY, "what are the German subsidies for heat pumps", True),
        ("login fails", "login fails overview", True),
        ("热泵补贴德国", "德国的热泵补贴", True),
        (SUBSIDY, "how to bake bread", False),
        (SUBSIDY, "heat pump subsidy france", False),
        (SUBSIDY, "heat pump", False),
        (SUBSIDY, f"{SUBSIDY} 2019", False),
        ("status of the order ORD-1042 today", "status of the order ORD-1043 today", False),
        (
            "cheap direct evening flights next weekend to Paris",
            "cheap direct evening flights next weekend to Lyon",
            False,
        ),
        ("trains from berlin to paris", "trains from paris to berlin", False),
        ("hotel rooms with a sea view", "hotel rooms without a sea view", False),
        ("price - 250 + tax", "250 - price + tax", False),
        ("open", "Open", False),
        ("New York", "New Delhi", False),
        (10, 11, False),
    ],
)
def test_only_prose_may_be_reworded(recorded, asked, similar):
    calls = (ToolCall("search", json.dumps({"query": query, "limit": 3})) for query in (recorded, asked))
    assert (closeness(*calls) >= FLOOR) is similar


def test_a_reworded_read_gets_the_closest_result_in_any_order(rerun):
    asked = (reply(search={"query": f"{SUBSIDY} overview"}), reply(search={"query": COST.title()}))
    result = rerun(research().fork(), *asked, on_miss="similar")
    assert answers(result) == [("similar", "doc-3"), ("similar", "doc-2")]
    assert (result.verdict, result.output, len(result.comparison.substitutes)) == ("diverged", "Done.", 2)


def test_an_unrelated_read_gets_nothing(rerun):
    result = rerun(research().fork(), reply(search={"query": "how to bake bread"}), on_miss="similar,borrow")
    assert answers(result) == [("miss", None)]
    assert "--on-miss simulate would have gone on past this call of search." in result.notices


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "--on-miss similar would"),
        ({"on_miss": "similar", "read_only": []}, "--read-only search --on-miss similar"),
    ],
)
def test_a_miss_names_the_nearest_call_and_the_way_past_it(rerun, options, advice):
    asked = (reply(search={"query": COST}), reply(search={"query": f"{SUBSIDY} overview"}))
    result = rerun(research().fork(), *asked, **options)
    assert answers(result) == [("recorded", "doc-2"), ("miss", None)]
    assert f'query "{SUBSIDY}" → "{SUBSIDY} overview"' in result.comparison.reason
    assert advice in " ".join(result.notices)


def test_a_read_is_repeated_only_with_no_effect_in_between(rerun):
    read, cancel = reply(get_order={"id": "A-1"}), reply(cancel_order={"id": "A-1"})
    replay = staged(
        agent(asks(call("get_order", id="A-1", result="open")), asks(call("cancel_order", id="A-1")), says(""))
    )
    result = rerun(replay.fork(), read, read, cancel, read, on_miss="similar")
    assert answers(result) == [("recorded", "open"), ("similar", "open"), ("recorded", "ok"), ("miss", None)]


def test_repeats_say_once_that_a_tool_got_similar_results(live):
    asked = [reply(search={"query": f"{query} overview"}) for query in (SUBSIDY, COST)]
    live.answers = [*asked, reply("Done.")]

    repeated = research().fork().repeat(1, on_miss="similar", read_only=READS)

    assert sum("most similar" in words for words in repeated.changed[0].notices) == 2
    assert [words[:15] for words in repeated.notices if "most similar" in words] == ["Calls of search"]


def test_an_edited_result_does_not_come_back_through_a_similar_call(rerun):
    fork = research().fork_at(1).modify_state(4, result="withheld")
    asked = reply(search={"query": f"{SUBSIDY} overview"})
    result = rerun(fork, asked, asked, on_miss="similar")
    assert answers(result) == [("override", "withheld")] * 2
    assert "edit_unused" not in codes(result)


def test_a_spelled_out_default_is_no_miss(live):
    schema = {"type": "object", "properties": {"query": {"type": "string"}, "top_k": {"default": 3}}}
    nodes = agent(asks(call("search", query=COST, result="doc-2")), says("Done."))
    blueprint = replace(nodes[0].step.blueprint, tools=(ToolDefinition("search", None, schema),))
    nodes[0].step = replace(nodes[0].step, blueprint=blueprint)
    for top_k, source in ((3, "recorded"), (4, "miss")):
        live.answers = [reply(search={"top_k": top_k, "query": COST}), reply("Done.")]
        assert staged(nodes).rerun(mode="live").steps[2].source == source


def test_ignored_values_still_choose_the_result(rerun):
    asked = [reply(search={"query": query}) for query in (f"{SUBSIDY}?", f"{SUBSIDY} overview")]
    result = rerun(research().fork(), *asked, ignore=["search:query"], read_only=[])
    assert answers(result) == [("recorded", "doc-3"), ("miss", None)]
    assert "search got the result of step 4, the closest call; its ignored query differed." in result.notices


def test_polling_with_an_ignored_id_is_served_in_order(rerun):
    polls = [asks(call("get_order", id="A-1", request_id=f"r-{n}", result=f"state {n}")) for n in (1, 2)]
    asked = [reply(get_order={"id": "A-1", "request_id": request_id}) for request_id in ("x-9", "x-8")]
    result = rerun(staged(agent(*polls, says("Done."))).fork(), *asked, ignore=["request_id"])
    assert answers(result) == [("recorded", "state 1"), ("recorded", "state 2")]


def test_reads_after_an_effect_that_the_recording_lacks_are_stale(rerun):
    asked = (reply(cancel_order={"id": "A-1"}), reply(search={"query": COST}), reply(search={"query": f"{SUBSIDY}?"}))
    result = rerun(research().fork(), asked[0], reply("ok"), *asked[1:], on_miss="similar,simulate")
    assert answers(result) == [("simulated", "ok"), ("stale", "doc-2"), ("stale", "doc-3")]


def stored(store, number, *calls, **identity):
    add_run(store, number, staged(agent(*map(asks, calls), says("Done."))).recording, **identity)


def order(result):
    return call("get_order", id="A-1", result=result)


@pytest.mark.parametrize(
    ("others", "lender"),
    [
        pytest.param({2: ("ann", "far"), 9: ("ann", "near"), 11: ("bob", "other")}, 9, id="the same user, nearest"),
        pytest.param({11: ("bob", "near")}, None, id="one other user"),
        pytest.param({11: ("bob", "near"), 14: ("eve", "near")}, 11, id="two who agree"),
        pytest.param({11: ("bob", "near"), 14: ("eve", "near"), 30: ("joe", "other")}, None, id="one disagrees"),
    ],
)
def test_a_read_is_borrowed_from_the_same_user_or_from_runs_that_agree(rerun, others, lender):
    with open_store() as store:
        stored(store, 10, user="ann")
        stored(store, 12, order("another service's"), user="ann", service="other")
        for number, (user, result) in others.items():
            stored(store, number, order(result), user=user)
        result = rerun(Replay.load(hex_id(10), store).fork(), reply(get_order={"id": "A-1"}), on_miss="borrow")
        step = Replay.load(result.trace_id, store).steps()[2]
    expected = ("borrowed", "near", hex_id(lender)) if lender else ("miss", None, None)
    assert (step.source, step.result, result.to_dict()["steps"][2].get("borrowed_from")) == expected
    assert step.borrowed_from == expected[2]


def test_nothing_is_borrowed_from_after_an_effect_on_the_same_thing_or_for_an_effect(rerun):
    with open_store() as store:
        stored(store, 10, user="ann")
        stored(store, 11, call("cancel_order", id="A-1"), order("cancelled"), user="ann")
        stored(store, 20, call("cancel_order", id="B-2"), order("open"), user="ann")
        asked = (reply(get_order={"id": "A-1"}), reply(cancel_order={"id": "A-1"}))
        fork = Replay.load(hex_id(10), store).fork()
        assert answers(rerun(fork, *asked, on_miss="borrow")) == [("borrowed", "open"), ("miss", None)]
        assert "--on-miss borrow would have gone on past this call of get_order." in rerun(fork, *asked).notices


def cancelling():
    return staged(agent(asks(call("cancel_order", id="A-1", result={"cancelled": "A-1"})), says("Done.")))


CANCELS_ANOTHER = reply(cancel_order={"id": "B-2"})


def test_a_model_simulates_an_effect_which_still_counts(rerun, live):
    said, written = [], reply('Here you go:\n```json\n{"cancelled": "B-2"}\n```')
    options = {"on_miss": "similar,simulate", "simulator_model": "gpt-4o", "max_cost": 1}
    result = rerun(
        cancelling().fork(), CANCELS_ANOTHER, written, say=lambda s: said.append((s, len(live.seen))), **options
    )

    assert [(source, json.loads(text)) for source, text in answers(result)] == [("simulated", {"cancelled": "B-2"})]
    assert (result.output, result.comparison.effects) == ("Done.", "changed")
    assert said[0] == (f"Tool results that were not recorded are simulated by {live.url} (gpt-4o).", 0)
    assert [seen.body["model"] for seen in live.seen] == ["gpt-4o-mini", "gpt-4o", "gpt-4o-mini"]
    task = live.seen[1].body["messages"][-1]["content"]
    assert all(part in task for part in ("Help me.", '{"cancelled": "A-1"}', '"B-2"'))
    assert result.to_dict()["comparison"]["spent"]["model_calls"] == 3


@pytest.mark.parametrize(
    "written",
    [
        reply("I cannot do that."),
        reply(""),
        reply('{"cancelled": '),
        CANCELS_ANOTHER,
        reply('{"name": "cancel_order", "arguments": {"id": "B-2"}}'),
        reply('{"id": "B-2"}'),
    ],
)
def test_a_reply_that_is_no_result_is_a_miss(rerun, written):
    result = rerun(cancelling().fork(), CANCELS_ANOTHER, written, on_miss="simulate")
    assert (result.verdict, answers(result)) == ("diverged", [("miss", None)])
    assert "simulation_unusable" in codes(result)


@pytest.mark.parametrize("rerun", ["rebuilt"], indirect=True)  # own code takes no supplied tools
def test_nor_is_the_tools_schema_a_result(rerun):
    def cancel_order(id: str):
        """Cancel an order."""

    schema = {"type": "object", "properties": {"id": {"type": "string", "description": "The order."}}}
    fork = cancelling().fork().with_tools(cancel_order)
    result = rerun(fork, CANCELS_ANOTHER, reply(json.dumps(schema)), on_miss="simulate")
    assert answers(result) == [("miss", None)]
    assert any("the tool's schema" in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("options", "written", "why"),
    [({"max_calls": 1}, reply("{}"), "--max-calls"), ({}, Answer(500, {"error": {"message": "down"}}), "down")],
)
def test_a_simulator_that_cannot_be_called_fails_the_rerun(rerun, options, written, why):
    result = rerun(cancelling().fork(), CANCELS_ANOTHER, written, on_miss="simulate,error", **options)
    assert result.verdict == "failed"
    assert why in result.error


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({"on_miss": "simulate", "mode": "recorded"}, "a recorded replay calls none"),
        ({"on_miss": "simulate", "simulator_model": "my-own", "max_cost": 1}, "The price of my-own is unknown"),
        ({"simulator_model": "gpt-4o"}, "only by --on-miss simulate"),
        ({"on_miss": "similar,borow"}, "Did you mean borrow"),
        ({"on_miss": "error,similar"}, "similar after error would never be"),
    ],
)
def test_ways_that_cannot_work_are_refused_before_any_request(rerun, live, options, refusal):
    with pytest.raises(UsageError, match=refusal):
        rerun(cancelling().fork(), **options)
    assert live.seen == []
