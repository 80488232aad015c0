import pytest

from tests.support.recordings import as_rerun, asks, call, fails, run, says
from tests.support.stored import store_corpus, store_recording


def refund(amount=129.5, answer="Refunded.", at="noon"):
    return run(asks(call("refund_order", amount=amount, result={"at": at})), says(answer))


@pytest.mark.parametrize(
    ("other", "status", "verdict", "diverged_at"),
    [
        (refund(), 0, "identical", None),
        (refund(answer="Done."), 1, "answer_changed", 3),
        (refund(64.75), 1, "diverged", 1),
        (as_rerun(run(fails()), failure="HTTP 500"), 4, "failed", 1),
    ],
)
def test_verdict_and_exit_status(cli, other, status, verdict, diverged_at):
    ids = store_recording(refund()), store_recording(other)
    as_json, as_text = cli("diff", *ids, "--json"), cli("diff", *ids)
    assert (as_json.status, as_json.json["verdict"], as_json.json["diverged_at"]) == (status, verdict, diverged_at)
    assert as_text.status == status
    assert verdict.replace("_", " ") in as_text.out.splitlines()[0]


def test_ignore(cli):
    ids = store_recording(refund()), store_recording(refund(64.75, at="dusk"))
    assert cli("diff", *ids, "--ignore", "at").status == 1
    done = cli("diff", *ids, "--ignore", "at", "--ignore", "refund_order:amount")
    assert done.status == 0
    assert "at, refund_order:amount" in done.out
    assert cli("diff", *ids, "--ignore", "*").status == 2


def test_two_frameworks_made_the_same_calls(cli):
    ids = store_corpus("pydantic-ai/parallel"), store_corpus("fastaiagent/parallel")
    found = cli("diff", *ids, "--json").json
    assert found["calls"] == []
    assert [pair["status"] for pair in found["pairs"] if pair["kind"] == "tool"] == ["same"] * 3


def test_a_trace_without_content_is_not_identical_to_itself(cli):
    trace_id = store_corpus("pydantic-ai/no_content")
    done = cli("diff", trace_id, trace_id, "--json")
    assert (done.status, done.json["code"]) == (3, "not_replayable")
    assert "cannot be compared" in done.err
