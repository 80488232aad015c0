import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from spanreplay.errors import NotReplayableError
from spanreplay.recording import Gap
from spanreplay.replay.comparison import compare
from tests.support.recordings import agent, answers_with, as_rerun, asks, call, fails, guardrail, recording, run, says


def look(**fields):
    return asks(call("lookup_order", order_id="A-1", **{"result": {"status": "delivered"}} | fields))


def refund(amount=129.5, text="", **fields):
    return asks(call("refund_order", order_id="A-1", amount=amount, **fields), text=text)


def polls(count):
    return [asks(call("job_status", job="J-7", result="pending")) for _ in range(count)]


def outcome(original, rerun, **options):
    comparison = compare(original, rerun, **options)
    return comparison.verdict, comparison.diverged_at


def statuses(original, rerun):
    return [pair.status for pair in compare(original, rerun).pairs]


REFUND = run(look(), refund(), says("Refunded."))


@pytest.mark.parametrize(
    ("rerun", "expected"),
    [
        (run(look(), refund(), says("Refunded.")), ("identical", None)),
        (run(look(), refund(), says("Refunded.", prompt="Other", model="o3"), input="Hi"), ("identical", None)),
        (run(look(), fails("429"), fails("429"), refund(), says("Refunded.")), ("identical", None)),
        (run(look(), refund(), says("Done.")), ("answer_changed", 5)),
        (run(look(), refund(text="One moment."), says("Refunded.")), ("answer_changed", 3)),
        (run(look(), refund(), says("Refunded."), output="REFUNDED."), ("answer_changed", 0)),
        (run(look(), refund(64.75), says("Half.")), ("diverged", 3)),
        (run(look(), says("No.")), ("diverged", 3)),
        (run(look(), look(), refund(), says("Refunded.")), ("diverged", 3)),
        (run(refund(), look(), says("Refunded.")), ("diverged", 1)),
        (run(look(result={"status": "lost"}), refund(), says("Refunded.")), ("diverged", 2)),
        (run(look(error="Timeout"), refund(), says("Refunded.")), ("diverged", 2)),
        (run(look(), refund(source="miss"), says("Refunded.")), ("diverged", 4)),
        (run(look(), refund(), fails()), ("diverged", 5)),
        (run(look(), refund()), ("diverged", 5)),
        (run(look(), refund(), says("Refunded."), outcome="failed", error="KeyError"), ("diverged", 0)),
    ],
)
def test_verdicts(rerun, expected):
    assert outcome(REFUND, rerun) == expected


def test_a_decision_outranks_earlier_rewording():
    original = run(refund(text="Sure."), look(), says("Done."))
    assert outcome(original, run(refund(text="Of course."), says("Done."))) == ("diverged", 3)


def test_a_failed_rerun_tested_nothing_even_if_the_original_failed_alike():
    outage = run(look(), fails())
    assert outcome(outage, as_rerun(outage, mode="recorded")) == ("identical", None)
    assert outcome(outage, as_rerun(outage, failure="HTTP 500")) == ("failed", None)


def test_a_stopped_rerun_is_never_identical():
    assert outcome(REFUND, as_rerun(REFUND, stopped="A request was not recorded."))[0] == "diverged"


def test_only_the_last_try_of_a_failed_call_counts():
    outage = run(look(), fails("503"), fails("500"), error="ModelHTTPError: 500")
    assert outcome(outage, run(look(), fails("500"))) == ("identical", None)
    assert outcome(outage, run(look(), fails("401"))) == ("diverged", 4)


def test_two_crashes_of_the_program_differ_by_their_errors():
    one, other = (run(look(), outcome="failed", error=error) for error in ("KeyError", "ValueError"))
    assert outcome(one, other) == ("diverged", 0)


def test_one_added_call_does_not_shift_the_rest():
    rerun = run(look(), asks(call("check_policy")), refund(), says("Refunded."))
    assert statuses(REFUND, rerun) == ["same"] * 3 + ["added"] * 2 + ["same"] * 3
    assert statuses(rerun, REFUND) == ["same"] * 3 + ["dropped"] * 2 + ["same"] * 3


def test_repeated_calls_part_where_the_shorter_run_stops():
    assert outcome(run(*polls(3), says("Done.")), run(*polls(2), says("Done."))) == ("diverged", 5)
    assert outcome(run(*polls(2), says("Done.")), run(*polls(3), says("Done."))) == ("diverged", 5)


def weather(*cities, results=None):
    calls = (
        call("get_weather", city=city, result=result) for city, result in zip(cities, results or cities, strict=True)
    )
    return run(asks(*calls), says("Mild."))


def test_the_order_of_parallel_calls_does_not_count():
    assert outcome(weather("Zürich", "東京", "Lima"), weather("Lima", "Zürich", "東京")) == ("identical", None)
    assert outcome(weather("A", "A", results="12"), weather("A", "A", results="21")) == ("identical", None)


def test_parallel_calls_keep_their_own_results_and_their_number():
    assert outcome(weather("A", "B", results="12"), weather("A", "B", results="21")) == ("diverged", 2)
    assert outcome(weather("A", "A"), weather("A")) == ("diverged", 1)


@pytest.mark.parametrize(
    ("left", "right", "verdict"),
    [
        ('{"a": 1, "b": [2]}', '{"b":[2.0],"a":1}', "identical"),
        ("", "{}", "identical"),
        ('{"a": 1}', '{"a": true}', "diverged"),
        ('{"a": 1}', '{"a": "1"}', "diverged"),
        ('{"a": null}', "{}", "diverged"),
        ('{"a": 9007199254740993}', '{"a": 9007199254740992}', "diverged"),
        ('{"a": 1e998}', '{"a": 1e999}', "diverged"),
        ('{"a": ', '{"a":', "diverged"),
        pytest.param("[" * 900 + "1" + "]" * 900, "[" * 900 + "2" + "]" * 900, "diverged", id="deep"),
    ],
)
def test_arguments_are_compared_as_json(left, right, verdict):
    assert compare(run(asks(call("f", left)), says("x")), run(asks(call("f", right)), says("x"))).verdict == verdict


def test_an_output_tools_arguments_are_the_answer():
    original, rerun = (run(look(), answers_with("final", {"total": n}), output_tools=("final",)) for n in (1, 2))
    comparison = compare(original, rerun)
    assert (comparison.verdict, comparison.diverged_at, comparison.calls) == ("answer_changed", 3, ())
    assert comparison.headline == "total 1 → 2"
    assert outcome(original, run(look(), says('{"total":1.0}'))) == ("identical", None)


def delegating(*inner, result="Paid.", **fields):
    beneath = agent(*inner, name="billing") if inner else ()
    return run(asks(call("ask_billing", result=result, beneath=beneath, **fields)), says("It is paid."))


DELEGATED = delegating(look(), says("Paid."))


def test_a_sub_agents_change_is_found_inside_it():
    assert outcome(DELEGATED, delegating(refund(), says("Refunded."), result="Refunded.")) == ("diverged", 4)
    reworded = compare(DELEGATED, delegating(look(), says("Settled."), result="Settled."))
    assert (reworded.verdict, reworded.diverged_at) == ("diverged", 6)
    assert "sub-agent answers in other words" in reworded.headline
    assert outcome(DELEGATED, delegating(look(), says("Settled."))) == ("answer_changed", 6)


@pytest.mark.parametrize("source", ["override", "live", "recorded"])
def test_steps_beneath_a_tool_that_was_not_entered_are_unchecked(source):
    comparison = compare(DELEGATED, delegating(source=source))
    assert (comparison.verdict, [pair.at for pair in comparison.unchecked]) == ("identical", [3, 4, 5, 6])
    assert outcome(DELEGATED, delegating(source=source, result="Unpaid.")) == ("diverged", 2)


def test_a_sub_agent_that_just_vanished_is_a_difference():
    assert outcome(DELEGATED, delegating()) == ("diverged", 3)


def test_handoffs():
    def handing(target):
        triage = agent(asks(call("transfer", handoff=True)), name="triage", outcome="handed_off")
        return recording(triage, agent(says("Paid."), name=target, handoff_from=2))

    assert outcome(handing("billing"), handing("billing")) == ("identical", None)
    assert outcome(handing("billing"), handing("sales")) == ("diverged", 3)
    assert outcome(handing("billing"), run(says("Paid."), name="triage")) == ("diverged", 1)


def test_where_an_aside_falls_does_not_count():
    title, main = agent(says("Refund"), name="title", aside=True), agent(look(), says("Done."))
    assert outcome(recording(title, main), recording(main, title)) == ("identical", None)
    assert outcome(recording(main, title), recording(main)) == ("diverged", 4)


@pytest.mark.parametrize(
    ("checks", "expected", "unchecked"),
    [
        (guardrail("no_pii", True), ("identical", None), 0),
        (guardrail("no_pii", None), ("identical", None), 1),
        ([], ("identical", None), 1),
        (guardrail("no_pii", False), ("diverged", 2), 0),
        (guardrail("no_pii", True) + guardrail("new", False), ("diverged", 3), 0),
    ],
)
def test_guardrails(checks, expected, unchecked):
    comparison = compare(run(says("Hi."), guardrail("no_pii", True)), run(says("Hi."), checks))
    assert ((comparison.verdict, comparison.diverged_at), len(comparison.unchecked)) == (expected, unchecked)


def test_a_guardrails_verdict_stays_with_the_call_it_checked():
    def checked(*cities):
        parts = (guardrail("region", passed, "tool_call") + call("get_weather", city=city) for city, passed in cities)
        return run(asks(*parts), says("Mild."))

    original = checked(("A", True), ("B", False))
    assert outcome(original, checked(("B", False), ("A", True))) == ("identical", None)
    assert outcome(original, checked(("A", False), ("B", True))) == ("diverged", 2)


def test_traces_without_content_cannot_be_compared():
    gap = Gap(code="content", step=1, message="No messages were traced.", fix="Set CAPTURE=true.", blocks="all")
    empty = replace(REFUND, gaps=(gap,))
    for original, rerun in ((empty, empty), (REFUND, empty), (empty, REFUND)):
        with pytest.raises(NotReplayableError, match="Set CAPTURE=true"):
            compare(original, rerun)
    with pytest.raises(NotReplayableError, match="no steps"):
        compare(recording(), recording())
    assert compare(REFUND, as_rerun(recording(), failure="No key.")).verdict == "failed"


def test_a_long_run_is_lined_up_around_its_one_change():
    original = run(*polls(400), says("Done."))
    comparison = compare(original, run(*polls(150), look(), *polls(250), says("Done.")))
    assert (comparison.diverged_at, sum(pair.differs for pair in comparison.pairs)) == (301, 2)


def test_agents_nested_a_thousand_deep():
    def nested(answer):
        inner = agent(says(answer))
        for _ in range(1000):
            inner = agent(asks(call("ask", beneath=inner)), says("Done."))
        return recording(inner)

    assert outcome(nested("Yes."), nested("No.")) == ("answer_changed", 3001)


TURNS = st.lists(st.lists(st.tuples(st.sampled_from("fg"), st.integers(0, 1)), min_size=1, max_size=3), max_size=5)


@given(TURNS, TURNS)
def test_any_two_runs_part_at_their_first_unequal_turn(ours, theirs):
    original, rerun = (
        run(*(asks(*(call(name, n=n) for name, n in turn)) for turn in turns), says("Done."))
        for turns in (ours, theirs)
    )
    comparison = compare(original, rerun)

    decisions = zip([*map(sorted, ours), "answer"], [*map(sorted, theirs), "answer"], strict=False)
    parted = next((number for number, (one, other) in enumerate(decisions) if one != other), None)
    assert comparison.diverged_at == (None if parted is None else original.model_steps[parted].index)
    assert comparison.verdict == ("identical" if parted is None else "diverged")
    assert [pair.original for pair in comparison.pairs if pair.original] == list(original.steps)
    assert sorted(pair.rerun.index for pair in comparison.pairs if pair.rerun) == list(range(len(rerun.steps)))
