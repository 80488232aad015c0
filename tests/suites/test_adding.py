from datetime import UTC, datetime, timedelta

import pytest

from spanreplay.cases.making import as_file, stored_case
from spanreplay.checks.expectations import Expectations
from spanreplay.errors import NotReplayableError, UsageError
from spanreplay.replay import Replay
from spanreplay.store import open_store
from tests.support.shop import HALF, POLICY, SYSTEM, from_corpus
from tests.support.stored import store_corpus, store_recording


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def pin_of(trace_id):
    with open_store(None) as store:
        return store.pin_of(trace_id)


def test_a_case_is_named_for_its_run_and_pins_it(cli, cases):
    trace_id = store_corpus("pydantic-ai/refund")

    done = cli("suite", "add", cases, trace_id[:6].upper())

    name = f"support-please-refund-order-{trace_id[:8]}.case.yaml"
    assert (done.status, done.err, names_in(cases)) == (0, "", [name])
    assert done.out.split() == ["added", str(cases / name)]
    assert (pin_of(trace_id).reason, pin_of(trace_id).until) == (f"regression case {name}", None)


def test_a_pin_that_would_end_is_made_lasting_and_keeps_its_reason(cli, cases):
    trace_id = store_corpus("pydantic-ai/refund")
    with open_store(None) as store:
        store.pin(trace_id, "incident 7", until=datetime.now(UTC) + timedelta(days=1))

    cli("suite", "add", cases, trace_id)

    assert (pin_of(trace_id).reason, pin_of(trace_id).until) == ("incident 7", None)


def test_the_case_of_a_fix_holds_the_original_and_the_change(fix, add, read):
    case = read(add(fix, "--note", "Refunded after 45 days."))

    assert [step.name for step in case.run.steps if step.kind == "tool"] == ["lookup_order"]
    assert [step.name for step in case.original.steps if step.kind == "tool"] == ["lookup_order", "refund_order"]
    assert (case.change.what, case.change.mode, case.note) == (("prompt",), "live", "Refunded after 45 days.")
    assert case.change.effect == "the rerun answers where the original calls refund_order"
    assert pin_of(fix.trace_id)


def test_the_case_of_a_fix_asks_as_the_fixed_code_would(fix, add, read):
    """The rerun itself had the old prompt before the fork, and the pinned revision after it."""
    requests = [step.request for step in read(add(fix)).run.model_steps]

    assert [(request.system, request.model) for request in requests] == [(f"{SYSTEM} {POLICY}", "gpt-4o-mini")] * 2


def test_the_command_the_method_and_the_download_give_one_text(fix, add, tmp_path):
    path, saved = add(fix), fix.save_as_test(tmp_path / "other")

    with open_store(None) as store:
        download = as_file(stored_case(store, fix.trace_id))
    assert download == (path.name, path.read_text("utf-8")) == (saved.name, saved.read_text("utf-8"))


def test_save_as_test_takes_expectations_and_pins(fix, cases, read):
    path = fix.save_as_test(cases, contains="cannot", not_called=["refund_order"], note="Too late.")

    assert read(path).expect == Expectations(contains=("cannot",), not_called=("refund_order",))
    assert pin_of(fix.trace_id)


def test_a_plain_replay_is_saved_as_its_original_and_needs_no_store(cases, read, tmp_path):
    replay = from_corpus("pydantic-ai/refund")

    case = read(replay.rerun().save_as_test(cases))

    assert (case.run.trace_id, case.change, case.original) == (replay.trace_id, None, None)
    assert not (tmp_path / "store.db").exists()


def test_a_rerun_that_is_no_whole_run_makes_no_case(shop, cases):
    replay = shop.record()

    with pytest.raises(NotReplayableError, match="stopped before its end"):
        replay.fork().modify_prompt(HALF).rerun().save_as_test(cases)
    with pytest.raises(NotReplayableError, match="step 3 is stale"):
        replay.fork_at(2).modify_state(result="gone").rerun(mode="recorded").save_as_test(cases)
    assert not cases.exists()


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        (["--status", "ok"], ["refund", "parallel"]),
        (["--status", "error"], ["outage"]),
        (["--search", "weather", "--agent", "support", "--service", "support-bot"], ["parallel"]),
        (["--since", "2000-01-01"], ["refund", "parallel", "outage"]),
    ],
)
def test_cases_are_picked_by_the_filters_of_list(cli, cases, filters, wanted):
    ids = {name: store_corpus(f"pydantic-ai/{name}") for name in ("refund", "parallel", "outage")}
    Replay.load(ids["refund"]).rerun()

    done = cli("suite", "add", cases, *filters, "--json")

    assert {case["trace_id"] for case in done.json["cases"]} == {ids[name] for name in wanted}
    assert [name for name in ids if pin_of(ids[name])] == wanted


def test_filters_that_fit_more_than_the_limit_say_so(cli, cases):
    recording = from_corpus("pydantic-ai/refund").recording
    for _ in range(21):
        store_recording(recording)

    assert "--limit takes more" in cli("suite", "add", cases, "--status", "ok").err
    assert len(names_in(cases)) == 20
    assert cli("suite", "add", cases, "--limit", 50).err == ""
    assert len(names_in(cases)) == 21


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either trace ids, or filters"),
        (["ID", "--status", "ok"], "either trace ids, or filters"),
        (["--agent", "nobody"], "No run fits"),
        (["ID", "0123abcd"], "0123abcd"),
        (["ID", "--expect-json", "{total"], "takes JSON"),
        (["ID", "--expect-matches", "(open"], "cannot be checked"),
        (["ID", "--expect-contains", ""], "checks nothing"),
        (["ID", "--expect-not-called", "refund_ordr"], "Did you mean refund_order?"),
        (["ID", "--expect-called", "lookup_order", "--expect-not-called", "lookup_order"], "also under `called`"),
        (["ID", "--ignore", "*"], "nothing to compare"),
        (["ID", "--redact", "(open"], "pattern 1 is not a regular expression"),
    ],
)
def test_a_wrong_call_writes_and_pins_nothing(cli, cases, words, message):
    trace_id = store_corpus("pydantic-ai/refund")

    done = cli("suite", "add", cases, *(trace_id if word == "ID" else word for word in words))

    assert (done.status, cases.exists(), pin_of(trace_id)) == (2, False, None)
    assert message in done.err


def test_an_expectation_of_the_wrong_type_is_refused(fix, cases):
    with pytest.raises(UsageError, match="contains: Expected text"):
        fix.save_as_test(cases, contains=[30])


def test_a_run_that_cannot_be_replayed_is_refused_and_the_others_are_added(cli, cases):
    empty, whole = store_corpus("pydantic-ai/no_content"), store_corpus("pydantic-ai/refund")

    done = cli("suite", "add", cases, empty, whole, "--json")

    assert done.status == 3
    assert [[entry["trace_id"] for entry in done.json[key]] for key in ("refused", "cases")] == [[empty], [whole]]


def test_adding_warns_of_a_case_that_expects_a_failure_or_fails_already(cli, cases):
    outage = cli("suite", "add", cases, store_corpus("pydantic-ai/outage"))
    unmet = cli("suite", "add", cases, store_corpus("pydantic-ai/refund"), "--expect-not-called", "refund_order")

    assert "ends without an answer" in outage.err
    assert "does not meet what is expected (not_called)" in unmet.err


def test_adding_warns_of_a_forbidden_tool_that_the_run_does_not_know(cli, cases):
    done = cli("suite", "add", cases, store_corpus("pydantic-ai/refund"), "--expect-not-called", "refund")

    assert (done.status, "The run has no tool refund," in done.err) == (0, True)


def test_adding_again_finds_a_moved_case_and_keeps_its_edits(cli, fix, add, cases, read):
    path = add(fix)
    moved = cases / "refunds" / "too-late.case.yml"
    moved.parent.mkdir()
    edited = path.read_text("utf-8").replace("\nchange:", "\n# Seen in March.\nnote: Ask Legal.\nchange:")
    moved.write_text(edited, "utf-8")
    path.unlink()

    assert cli("suite", "add", cases, fix.trace_id, "--json").json["cases"][0]["status"] == "kept"
    assert moved.read_text("utf-8") == edited
    assert add(fix, "--expect-contains", "cannot") == moved
    assert (read(moved).note, read(moved).expect.contains) == ("Ask Legal.", ("cannot",))
    assert "# Seen in March." in moved.read_text("utf-8")


def test_a_file_that_has_the_name_is_never_overwritten(fix, add):
    path = add(fix)
    path.write_text("mine")

    assert add(fix).name == path.name.replace(".case", "-2.case")
    assert path.read_text() == "mine"


def test_a_sweep_spares_the_traces_of_a_fix_and_its_case_outlives_them(cli, shop, fix, add, suite):
    other = shop.record().trace_id
    add(fix)
    assert cli("retention", "set", "small", "--max-size", "1B").status == 0

    assert cli("retention", "apply", "--json").json["traces"] == 1
    assert [cli("show", trace_id).status for trace_id in (fix.trace_id, fix.parent_trace_id, other)] == [0, 0, 2]
    assert cli("delete", fix.parent_trace_id, "--force", "--cascade").status == 0
    assert suite("--mode", "live")[0] == 0
