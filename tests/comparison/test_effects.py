import pytest
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import ToolDefinition
from spanreplay.recording.conversation import why_stale
from spanreplay.replay.comparison import compare, effects_headline
from tests.support.recordings import agent, as_rerun, asks, call, fails, guardrail, run, says
from tests.support.stored import store_recording

LOOK = asks(call("get_order", order_id="A-1"))
SEARCH = asks(call("search_policy", query="refund rules"))
MAIL = asks(call("send_mail", to="ann"))
DONE = says("Done.")
READS = ["get_*", "search_policy"]


def refund(amount=129.5, **fields):
    return asks(call("refund", {"amount": amount}, **fields))


def effects(original, rerun, **options):
    return compare(original, rerun, **{"read_only": READS} | options)


def changes(comparison):
    return [(change.change, change.call.name) for change in comparison.effect_changes]


def test_another_path_to_the_same_effects():
    comparison = effects(run(LOOK, refund(), MAIL, DONE), run(SEARCH, MAIL, LOOK, refund(), says("All done.")))

    assert (comparison.verdict, comparison.effects, changes(comparison)) == ("diverged", "same", [])
    assert effects_headline(comparison) == "took another path to the same effects"
    assert comparison.to_dict()["effects_reordered"] is True


def test_a_tool_that_nobody_declared_has_effects_whatever_the_trace_claims():
    claimed = run(LOOK, DONE)
    claimed = replace(
        claimed, steps=tuple(replace(s, replay_class="read_only") if s.kind == "tool" else s for s in claimed.steps)
    )

    assert changes(compare(claimed, run(DONE))) == [("dropped", "get_order")]


@pytest.mark.parametrize(
    ("rerun", "found", "summary"),
    [
        ([refund(64.75)], [("changed", "refund")], "refund: amount 129.5 → 64.75"),
        ([refund(), refund()], [("added", "refund")], "adds a call of refund"),
        ([LOOK], [("dropped", "refund")], "drops a call of refund"),
        ([MAIL], [("added", "send_mail"), ("dropped", "refund")], "calls send_mail where the original called refund"),
    ],
)
def test_name_arguments_and_number_count(rerun, found, summary):
    comparison = effects(run(refund(), DONE), run(*rerun, DONE))

    assert (comparison.effects, changes(comparison)) == ("changed", found)
    assert effects_headline(comparison) == f"effects changed: {summary}"
    assert not comparison.effect_comparison.reordered


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        *((source, "same") for source in (None, "recorded", "stale", "live")),
        *((source, "changed") for source in ("miss", "override", "simulated")),
    ],
)
def test_only_a_recorded_or_real_failure_excuses_a_call(source, expected):
    rerun = run(refund(999, error="Declined.", source=source), refund(), DONE)

    assert effects(run(refund(), DONE), rerun).effects == expected


def test_a_made_up_error_still_counts_when_its_run_is_replayed():
    stubbed, replayed = (run(refund(error="No.", source=source), DONE) for source in ("override", "recorded"))

    assert (effects(stubbed, replayed).effects, effects(stubbed, replayed).effect_comparison.empty) == ("same", False)


@pytest.mark.parametrize("why", [{"stopped": "Not recorded."}, {"failure": "HTTP 500"}])
def test_a_rerun_that_stopped_early_is_changed_only_by_what_it_attempted(why):
    original = run(refund(), MAIL, DONE)
    so_far_alike = effects(original, as_rerun(run(refund(), fails()), **why))
    halved = effects(original, as_rerun(run(refund(64.75, source="miss", error="?", result=None)), **why))

    assert (so_far_alike.effects, changes(so_far_alike)) == ("unknown", [])
    assert (halved.effects, changes(halved)) == ("changed", [("changed", "refund")])
    assert effects(run(DONE), as_rerun(run(fails()), **why)).effects == "unknown"


def test_stale_replies_leave_the_effects_unknown_unless_a_live_one_follows_them():
    def served(*sources):
        turn, given = as_rerun(run(refund(), DONE)), iter(sources)
        return replace(turn, steps=tuple(replace(s, source=next(given)) if s.kind == "llm" else s for s in turn.steps))

    stale = effects(run(refund(), DONE), served("recorded", "stale"))

    assert (stale.effects, "the recorded ones" in effects_headline(stale)) == ("unknown", True)
    assert effects(run(refund(1), DONE), served("live", "stale")).effects == "changed"
    assert effects(run(refund(), DONE), served("stale", "live")).effects == "same"
    assert why_stale([served("stale", "stale"), served("live", "live")]) is None  # turns that a fork held


def test_a_call_that_the_run_ended_at_was_attempted_unless_a_guardrail_blocked_it():
    asked = MAIL[:1]

    assert effects(run(DONE), as_rerun(run(asked), stopped="Too many steps.")).effects == "changed"
    assert effects(run(DONE), run(asked, guardrail("no mail", False, "tool_call"), outcome="failed")).effects == "same"


def test_steps_beneath_a_served_tool_are_not_missing_effects():
    original = run(asks(call("delegate", beneath=agent(refund(), DONE, name="billing"))), DONE)

    assert effects(original, run(asks(call("delegate", source="recorded")), DONE)).effects == "same"
    assert changes(effects(original, run(asks(call("delegate", beneath=agent(DONE, name="billing"))), DONE))) == [
        ("dropped", "refund")
    ]


def test_spelling_out_a_default_is_the_same_step_unless_the_default_has_changed():
    def searched(default, **more):
        tool = ToolDefinition("search", parameters={"properties": {"top_k": {"default": default}}})
        first, *rest = (whole := run(asks(call("search", query="a", **more)), DONE)).steps
        return replace(whole, steps=(replace(first, blueprint=replace(first.blueprint, tools=(tool,))), *rest))

    reruns = searched(3, top_k=3), searched(3, top_k=5), searched(5, top_k=5)

    assert [compare(searched(3), rerun).verdict for rerun in reruns] == ["identical", "diverged", "diverged"]


def test_spelling_out_a_default_is_the_same_effect():
    tool = ToolDefinition("refund", parameters={"properties": {"currency": {"default": "USD"}}})

    def paid(**more):
        return run(asks(call("refund", amount=5, **more), request={"tools": (tool,)}), DONE)

    assert [effects(paid(), paid(currency=currency)).effects for currency in ("USD", "EUR")] == ["same", "changed"]


@pytest.mark.parametrize(
    ("note", "suggested"),
    [("Order A-1 arrived broken, says Ann.", ("route:note",)), ("Ann says order A-2 is broken", ()), ("broken", ())],
)
def test_an_ignore_is_suggested_where_only_prose_is_reworded(note, suggested):
    original, rerun = (run(asks(call("route", team="a", note=n)), DONE) for n in ("Ann says order A-1 is broken", note))

    assert effects(original, rerun).effect_comparison.suggested_ignores == suggested
    assert effects(original, rerun, ignore=["ro*:note"]).effects == "same"


def test_a_rerun_with_a_substitute_is_never_identical():
    comparison = effects(run(LOOK, DONE), run(asks(call("get_order", order_id="A-1", source="borrowed")), DONE))

    assert (comparison.verdict, comparison.effects) == ("diverged", "same")
    assert comparison.to_dict()["substitutes"] == [{"step": 2, "name": "get_order", "source": "borrowed"}]
    assert not any(pair.is_decision for pair in comparison.pairs)


@pytest.mark.parametrize(
    ("rest", "changed_at", "summary"),
    [
        ([SEARCH, MAIL, DONE], 5, "at step 5: the rerun calls send_mail where the original calls refund"),
        ([SEARCH, refund(), DONE], None, "no decision changed"),
        ([SEARCH, refund(), says("Refunded.")], None, "no decision changed, but the answer did"),
        ([SEARCH, refund(), says("Done.", source="stale")], None, "no decision could change"),
    ],
)
def test_the_first_changed_decision_after_an_edit(rest, changed_at, summary):
    edited = asks(call("get_order", order_id="A-1", result="lost", source="override"))
    comparison = effects(run(LOOK, SEARCH, refund(), DONE), run(edited, *rest))

    assert (comparison.diverged_at, comparison.after_edit.edited_at) == (2, 2)
    assert comparison.after_edit.changed_at == changed_at
    assert summary in comparison.to_dict()["after_edit"]["summary"]


def test_an_edit_that_follows_a_changed_decision_does_not_deny_it():
    stubbed = asks(call("get_order", order_id="B-2", result="lost", source="override"))

    assert effects(run(LOOK, DONE), run(stubbed, DONE)).after_edit.summary == "no further decision changed"


@pytest.mark.parametrize("wrong", [{"by": "vibes"}, {"read_only": [""]}, {"ignore": ["*:*"]}])
def test_wrong_arguments(wrong):
    with pytest.raises(UsageError):
        compare(run(DONE), run(DONE), **wrong)


@pytest.mark.parametrize(
    ("original", "rerun", "status", "headline"),
    [
        (run(LOOK, refund(), DONE), run(refund(), DONE), 0, "took another path to the same effects"),
        (run(refund(), DONE), run(refund(1), DONE), 1, "effects changed: refund: amount 129.5 → 1"),
        (run(refund(), DONE), as_rerun(run(fails()), failure="HTTP 500"), 4, "effects unknown"),
        (run(LOOK, DONE), run(says("I cannot help.")), 4, "neither run has an effect"),
    ],
)
def test_diff_by_effects(cli, original, rerun, status, headline):
    ids = store_recording(original), store_recording(rerun)
    done = cli("diff", *ids, "--by", "effects", "--read-only", "get_*")

    assert done.status == status
    assert headline in done.out.splitlines()[0]


def test_strict_fails_a_changed_answer_beside_the_same_effects(cli):
    ids = store_recording(run(refund(), DONE)), store_recording(run(refund(), says("Refunded.")))

    assert [cli("diff", *ids, "--by", "effects", *more).status for more in ([], ["--strict"])] == [0, 1]


@pytest.mark.parametrize(("pattern", "named"), [("get_ordr", True), ("get_user", False)])
def test_a_mistyped_read_only_pattern_is_named_beside_the_effect_that_it_missed(cli, pattern, named):
    ids = store_recording(run(LOOK, DONE)), store_recording(run(DONE))

    assert ("Did you mean get_order?" in " ".join(cli("diff", *ids, "--read-only", pattern).out.split())) == named
