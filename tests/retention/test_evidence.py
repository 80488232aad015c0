"""Runs that a sweep must not take for healthy, read by the real readers."""

import pytest

from benchmarks.long_runs import spans_of_run
from spanreplay.catalog.digests import DIGESTER
from spanreplay.otlp.values import encode_attributes
from spanreplay.recording.read import read_trace
from spanreplay.retention import Retention, removal
from spanreplay.store.interface import Digester
from tests.support.exports import hex_id, span_request
from tests.support.retention import Archive


@pytest.fixture
def real(any_store):
    archive = Archive(any_store)
    archive.retention = Retention(any_store, DIGESTER)
    return archive


def run_of(trace, agent="coder", turns=3):
    """Its spans in the order they end: model, tool, model, tool, model, agent. A higher number started later."""
    spans = list(spans_of_run(turns, lambda page: f"Page {page}."))
    spans[-1].name = f"invoke_agent {agent}"
    spans[-1].attributes[0].value.string_value = agent
    for span in spans:
        span.trace_id = trace.to_bytes(16)
        span.start_time_unix_nano += trace * 10**9
        span.end_time_unix_nano += trace * 10**9
    return spans


def send(archive, spans, age=0):
    archive.store.write(span_request(*spans))
    archive.set_age(age, int.from_bytes(spans[0].trace_id))


def failing(span):
    span.status.code, span.status.message = span.status.STATUS_CODE_ERROR, "upstream timed out"


def test_an_error_on_any_span_keeps_the_run_under_the_policy_for_errors(real):
    real.policy(keep="1d")
    real.policy("errors", keep="90d", status="error")
    for trace in range(1, 8):
        spans = run_of(trace)
        if trace <= len(spans):
            failing(spans[trace - 1])
        send(real, spans, age=2)

    real.sweep()
    assert real.stored == {1, 2, 3, 4, 5, 6}


def test_a_run_that_was_killed_counts_as_an_error(real, cli):
    real.policy(keep="1d")
    real.policy("errors", keep="90d", status="error")
    send(real, run_of(1)[:3], age=2)
    send(real, run_of(2), age=2)

    real.sweep()
    assert real.stored == {1}
    assert [row["trace_id"] for row in cli("list", "--status", "error", "--json").json] == [hex_id(1)]


def test_a_killed_run_that_names_no_agent_is_kept_as_long_as_any_agent_might_be(real):
    real.policy(keep="1d")
    real.policy("coder", keep="forever", agent="coder")
    real.policy("shop", keep="1s", agent="shop")  # the service's name, which such a run is filed under
    send(real, run_of(1)[:3], age=400)
    send(real, run_of(2, "support"), age=2)
    named = run_of(3, "support")[:3]
    for span in named:
        span.attributes.extend(encode_attributes({"gen_ai.agent.name": "support"}))
    send(real, named, age=2)

    real.sweep()
    assert real.stored == {1}
    assert "unfinished and does not name its agent" in real.explain(1).reasons[1]


def test_a_pause_for_approval_is_neither_an_error_nor_a_baseline(archive):
    archive.policy(keep="1d", keep_latest=1)
    archive.policy("errors", keep="90d", status="error")
    archive.add(1, age=3)
    archive.add(2, age=2, ending="paused")

    archive.sweep()
    assert archive.stored == {1}


@pytest.mark.parametrize("arrived", [1, 2, 5])
def test_a_run_that_is_long_in_a_step_does_not_replace_the_baseline(real, arrived):
    real.policy(keep="1d", keep_latest=1)
    send(real, run_of(1), age=2)
    spans = run_of(2)
    for span in spans[:-1]:
        span.attributes.extend(encode_attributes({"gen_ai.agent.name": "coder"}))
    send(real, spans[:arrived], age=42 / 86400)

    real.sweep()
    failing(spans[-1])
    send(real, spans[arrived:])
    real.sweep()
    assert real.stored == {1, 2}


def test_a_size_limit_holds_without_reading_the_traces_that_await_indexing(real):
    read = []
    real.retention = Retention(
        real.store, Digester(DIGESTER.version, lambda it: read.append(it) or DIGESTER.digest(it))
    )
    real.policy(keep="30d", keep_latest=2, max_size="100kB")
    real.policy("errors", keep="90d", status="error")
    send(real, run_of(1, "rare"))
    newest = [run_of(trace) for trace in range(2, 202)]
    for spans in newest[-50:-48] + newest[-3:]:
        failing(spans[-1])
    real.store.write(span_request(*(span for spans in newest for span in spans)))
    real.set_age(0, *range(2, 202))

    assert real.retention.sweep().warnings == ()
    assert 90_000 < real.retention.usage().bytes <= 100_000
    assert {1, 197, 198} <= real.stored
    assert len(read) == 8  # three that failed, two baselines and two runners-up, and the rare agent's


def test_an_agent_that_its_span_does_not_name_is_still_found_by_reading(real):
    real.policy(keep_latest=1, max_size="1B")
    for trace, agent in enumerate(["rare", *["agent"] * 5], 1):
        spans = run_of(trace, agent)
        spans[-1].name = "agent run"
        send(real, spans)

    real.sweep()
    assert real.stored == {1, 6}


def test_a_sweep_that_arrivals_outrun_says_so(real):
    real.policy(max_size="1kB", status="ok")
    send(real, run_of(1))
    arriving = [run_of(2)]

    sweep = real.retention.sweep(lambda _: arriving and send(real, arriving.pop()))
    assert "arrived during this sweep, which is more than policy default allows" in sweep.warnings[0]


@pytest.mark.parametrize("taken", range(1, 6))
def test_a_run_whose_first_spans_were_swept_has_a_gap(real, taken):
    real.policy(keep="1d")
    spans = run_of(1)
    send(real, spans[:taken], age=2)
    assert real.sweep().traces == 1

    send(real, spans[taken:])
    assert "missing_span" in {gap.code for gap in read_trace(real.store.load(hex_id(1))).gaps}
    send(real, spans)
    assert [gap.code for gap in read_trace(real.store.load(hex_id(1))).gaps] == ["system_prompt", "temperature"]


@pytest.mark.parametrize("chained", [False, True])
def test_a_cascade_takes_many_reruns_in_few_transactions(archive, monkeypatch, chained):
    archive.add(1)
    if chained:
        for trace in range(2, 102):
            archive.add(trace, rerun_of=trace - 1, size=3000)
    else:
        archive.add(*range(2, 1002), rerun_of=1, size=3000)
    monkeypatch.setattr(removal, "BATCH_BYTES", 2**18)
    transact, transactions = removal.Remover.transact, []
    monkeypatch.setattr(removal.Remover, "transact", lambda *given: transactions.append(1) or transact(*given))

    deleted = archive.retention.delete(hex_id(1), cascade=True)
    assert (deleted.traces, archive.filled_tables) == (101 if chained else 1001, set())
    assert 1 < len(transactions) < deleted.traces / 20
