from spanreplay.catalog.digests import index_entry
from spanreplay.otlp import Trace
from spanreplay.replay import find_failures
from tests.support.corpus import corpus_trace
from tests.support.exports import hex_id, span, span_request
from tests.support.finding import add_run
from tests.support.recordings import as_rerun, asks, call, fails, run, says


def recovered(error, tool="search"):
    return run(asks(call(tool, error=error)), says("Sorry."))


def test_failed_originals_are_grouped_by_step_name_and_error_less_its_numbers_and_ids(cli, store):
    for n in (1, 2, 3):
        add_run(store, n, recovered(f"index 7 timed out after {n}.5 s for ORD-{n} of u{n}@example.com"))
    for n in (4, 5):
        add_run(store, n, recovered("403 from kb"), user="ann")
    add_run(store, 6, recovered("403 from kb", tool="mail"))
    add_run(store, 7, run(asks(call("search", error="403 from kb")), fails("overloaded")))
    add_run(store, 8, as_rerun(recovered("403 from kb"), parent_trace_id=hex_id(4)))
    add_run(store, 9, run(says("Fine.")))

    groups = cli("failures", "--json").json

    assert [(each["kind"], each["name"], each["error"], each["count"]) for each in groups] == [
        ("tool", "search", "index 7 timed out after <n> s for <id> of <id>", 3),
        ("tool", "search", "403 from kb", 2),
        ("llm", "gpt-4o-mini", "overloaded", 1),
        ("tool", "mail", "403 from kb", 1),
    ]
    times = [store.summary(hex_id(n)).started_at.isoformat().replace("+00:00", "Z") for n in (1, 3)]
    assert [groups[0][key] for key in ("first_at", "last_at", "example", "step")] == [*times, hex_id(3), 2]
    assert [group.count for group in find_failures(store=store, user="ann")] == [2]
    assert "7 failed runs in 4 groups. These are the largest 1" in cli("failures", "--limit", "1").out
    assert cli("failures", "--status", "ok").status == 2


def test_a_run_with_no_answer_is_a_failure_and_one_that_kept_repeating_a_call_is_a_loop(cli, local):
    def polls(times):
        return [asks(call("get_order", id=1)) for _ in range(times)]

    add_run(local, 1, run(*polls(3)))
    add_run(local, 2, run(*polls(2)))
    add_run(local, 3, run(*polls(5), says("It has arrived.")))
    add_run(local, 4, run(*(asks(call("get_order", id=n)) for n in range(4))))
    add_run(local, 5, run(*polls(4), outcome="failed", error="MaxTurnsExceeded"))

    rows = cli("list", "--json").json[::-1]

    assert [row["outcome"] for row in rows] == ["loop", "unfinished", "ok", "unfinished", "loop"]
    assert [cli("show", row["trace_id"]).out.split()[2] for row in rows[:2]] == ["loop", "unfinished"]
    assert len(cli("list", "--json", "--status", "error").json) == 4
    assert len(cli("list", "--json", "--status", "loop").json) == 2
    groups = {(each["kind"], each["name"], each["count"]) for each in cli("failures", "--json").json}
    assert groups == {("loop", "get_order", 2), ("unfinished", "support", 2)}


def test_a_trace_with_no_steps_fails_by_its_spans(cli, local):
    request = span_request(span(1, name="GET /pay"))
    request.resource_spans[0].scope_spans[0].spans[0].status.MergeFrom(type(span(1).status)(code=2, message="down"))
    local.write(request)

    [group] = cli("failures", "--json", "--search", "down").json

    assert (group["kind"], group["name"], group["error"]) == ("span", "GET /pay", "down")


def test_a_model_call_that_is_a_whole_trace_does_not_fail_by_asking_for_a_tool():
    whole = corpus_trace("pydantic-ai/refund")
    first_call = min(
        (each for group in whole.span_data.resource_spans for scope in group.scope_spans for each in scope.spans),
        key=lambda each: (not each.name.startswith("chat"), each.start_time_unix_nano),
    )

    cut_off = index_entry(Trace(whole.trace_id, span_request(first_call))).digest
    first_call.parent_span_id = b""
    alone = index_entry(Trace(whole.trace_id, span_request(first_call))).digest

    assert (cut_off.outcome, alone.outcome) == ("unfinished", "ok")
