import pytest

from tests.support.shop import HALF, from_corpus
from tests.support.staged import reply
from tests.support.stored import store_corpus

REFUND = {"order_id": "A-1042", "amount": 129.5}
BY_EFFECTS = ("--by", "effects", "--read-only", "lookup_*")


@pytest.fixture
def case(cli, cases):
    def add(*options):
        done = cli("suite", "add", cases, store_corpus("pydantic-ai/refund"), *options)
        assert done.status == 0, done.err
        return next(cases.iterdir())

    return add


@pytest.mark.parametrize(
    ("answers", "status", "effects", "reasons"),
    [
        ([reply(refund_order=REFUND), reply("Done.")], 0, "same", []),
        ([reply("No.")], 1, "changed", ["effects changed: drops a call of refund_order"]),
        ([reply(lookup_order={"order_id": "B-7"})], 4, "unknown", ["effects unknown: the rerun ended early"]),
    ],
)
def test_a_case_is_judged_by_its_effects(case, suite, live, answers, status, effects, reasons):
    case(*BY_EFFECTS)
    live.answers = answers

    exited, report = suite("--mode", "live")

    (outcome,) = report["cases"]
    assert (exited, outcome["verdict"], outcome["effects"]) == (status, "diverged", effects)
    assert outcome["reasons"][:1] == reasons


@pytest.mark.parametrize(("options", "status"), [(["--by", "steps"], 1), (["--strict"], 1), (["--update"], 0)])
def test_another_path_fails_only_when_asked_and_is_no_reason_to_update(case, suite, live, options, status):
    before = (path := case(*BY_EFFECTS)).read_text()
    live.answers = [reply(refund_order=REFUND), reply("Done.")]

    assert (suite("--mode", "live", *options)[0], path.read_text()) == (status, before)


def test_no_effect_on_either_side_is_unchecked_unless_something_is_expected(case, suite, live):
    case("--by", "effects", "--read-only", "*")
    live.answers = [reply("I cannot help.")]

    status, report = suite("--mode", "live")

    assert (status, report["unchecked"]) == (4, 1)
    assert [suite("--mode", "live", "--expect-contains", text)[0] for text in ("cannot", "refunded")] == [0, 1]


def test_recorded_replies_cannot_show_that_a_new_result_leaves_the_effects_alone(case, suite, tmp_path):
    case(*BY_EFFECTS)
    (tools := tmp_path / "lost.py").write_text("def lookup_order(order_id):\n    return 'lost'\n")

    (outcome,) = suite("--tools", tools, "--live-tools", "--allow-tool", "lookup_order")[1]["cases"]

    assert (outcome["effects"], outcome["status"]) == ("unknown", "unchecked")


def test_a_case_copies_the_stores_settings(cli, case, read):
    cli("tools", "set", "lookup_*", "--read-only", "--ignore", "at")

    saved = read(case("--read-only", "get_weather"))

    assert (saved.read_only, saved.ignore, saved.by) == (("lookup_*", "get_weather"), ("lookup_*:at",), None)


def test_a_case_without_the_text_to_replace_is_not_changed(case, suite):
    case()

    (outcome,) = suite("--prompt-replace", "no such words", "others")[1]["cases"]

    assert (outcome["status"], outcome["reasons"][0].startswith("Not changed.")) == ("unchecked", True)


def test_a_substitute_passes_by_effects_unless_strict(case, suite, live):
    case(*BY_EFFECTS)

    def run(*options):
        live.answers = [reply(lookup_order={"order_id": "B-7"}), reply('{"total": 1}'), reply(refund_order=REFUND)]
        live.answers.append(reply("Done."))
        return suite("--mode", "live", "--on-miss", "simulate", *options)

    (status, report), (strict_status, strict) = run(), run("--strict")

    assert (status, report["cases"][0]["substitutes"]) == (0, 1)
    assert (strict_status, strict["cases"][0]["reasons"][0]) == (1, "step 2: the result of lookup_order is simulated")


def test_a_rerun_with_a_substitute_makes_a_case_that_says_so_for_good(cases, suite, read, live):
    half = reply(refund_order=REFUND | {"amount": 64.75})
    live.answers = [half, reply("refunded 64.75 EUR"), reply("Done.")]
    rerun = from_corpus("pydantic-ai/refund").fork_at(3).modify_prompt(HALF).rerun(on_miss="simulate")
    with pytest.warns(UserWarning, match=r"substitutes: 4 \(simulated\)"):
        path = rerun.save_as_test(cases)

    live.answers = [reply("Half of it is refunded.")]
    assert suite("--fork-at", 5, "--update")[1]["updated"] == 1

    assert [step.source for step in read(path).run.steps] == [None, None, None, None, "simulated", None]
