"""What the code does between a model's call and the guard, and between the guard and the next request."""

import json

import pytest

from spanreplay.guard import replayable
from spanreplay.replay.drivers.gateway import rerun_callable
from tests.support.own_code import loop
from tests.support.recordings import agent, asks, call, says
from tests.support.staged import staged


@pytest.mark.parametrize(("key", "verdict"), [("result", "identical"), ("output", "diverged")])
def test_text_that_the_trace_holds_only_in_its_envelope_may_come_back_in_that_one_again(key, verdict):
    replay = staged(agent(asks(call("find", result={"result": "found"})), says("Done.")))

    @replayable
    def find() -> str: ...

    result = rerun_callable(replay.fork(), lambda text: loop(text, find=lambda: json.dumps({key: find()})))
    assert result.verdict == verdict


def test_a_list_that_is_put_into_another_is_a_change():
    replay = staged(agent(asks(call("find", result=[1, 2])), says("Done.")))

    @replayable
    def find() -> list: ...

    result = rerun_callable(replay.fork(), lambda text: loop(text, find=lambda: json.dumps([find()])))
    assert (result.verdict, result.diverged_at) == ("diverged", 2)


@pytest.mark.parametrize("live_tools", [False, True])
@pytest.mark.parametrize(("passed_as", "diverged_at"), [(tuple, None), (set, None), (sorted, 2), (lambda s: s[:1], 2)])
def test_other_arguments_are_caught_also_where_the_result_is_the_same(passed_as, diverged_at, live_tools):
    replay = staged(agent(asks(call("plan", stops=[3, 1, 2])), says("Done.")))
    plan = replayable(name="plan", replay_class="read_only")(lambda stops: "ok")

    def program(text):
        return loop(text, plan=lambda stops: plan(passed_as(stops)))

    result = rerun_callable(replay.fork(), program, live_tools=live_tools)
    assert (result.verdict, result.diverged_at) == ("diverged" if diverged_at else "identical", diverged_at)


@pytest.mark.parametrize(("words", "verdict"), [("not found", "identical"), ("missing", "diverged")])
def test_a_key_error_that_the_trace_holds_only_in_the_codes_words(words, verdict):
    replay = staged(agent(asks(call("find", result="not found: 'A-1'")), says("Done.")))

    @replayable(raises=KeyError)
    def find() -> dict: ...

    def caught():
        try:
            return find()
        except KeyError as error:
            return f"{words}: {error}"

    assert rerun_callable(replay.fork(), lambda text: loop(text, find=caught)).verdict == verdict
