import time

import pytest
from rich.cells import cell_len

from tests.support.recordings import as_rerun, asks, call, run, says
from tests.support.stored import at_width, store_corpus, store_recording, store_spans

HOUR_NS = 3600 * 10**9


@pytest.fixture
def ids():
    now = time.time_ns()
    refund = run(says("Refunded."), input="Refund order A-1")
    old = store_recording(refund, started_ns=now - 50 * HOUR_NS)
    recovered = run(asks(call("lookup", error="Timeout")), says("Sunny in Zürich"), name="weather")
    return {
        "rerun": store_recording(as_rerun(refund, parent_trace_id=old), started_ns=now - HOUR_NS),
        "weather": store_recording(recovered, started_ns=now - 3 * HOUR_NS, service="forecast"),
        "old": old,
    }


def test_an_empty_store_says_how_to_get_a_trace(cli):
    done = cli("list")
    assert done.status == 0
    assert all(way in done.out for way in ("spanreplay demo", "spanreplay import", "spanreplay serve"))
    assert cli("list", "--json").json == []


def test_json_is_newest_first_with_lineage(cli, ids):
    rows = cli("list", "--json").json
    assert [(row["trace_id"], row["span_count"], row["parent_trace_id"]) for row in rows] == [
        (ids["rerun"], 2, ids["old"]),
        (ids["weather"], 4, None),
        (ids["old"], 2, None),
    ]
    assert (rows[1]["usage"], rows[1]["cost"]) == ({"input_tokens": 200, "output_tokens": 40}, pytest.approx(54e-6))


def test_filters(cli, ids):
    for options, expected in (
        (["--agent", "weather"], ["weather"]),
        (["--service", "shop"], ["rerun", "old"]),
        (["--status", "error"], ["weather"]),
        (["--status", "OK", "--originals"], ["old"]),
        (["--reruns", "--limit", "9" * 30], ["rerun"]),
        (["--since", "2 days"], ["rerun", "weather"]),
        (["--since", "2000-01-01", "--limit", "1"], ["rerun"]),
        (["--search", "ZÜRICH"], ["weather"]),
        (["--search", "%"], []),
    ):
        assert [row["trace_id"] for row in cli("list", "--json", *options).json] == [ids[n] for n in expected], options


def test_the_table_says_what_it_leaves_out(cli, ids):
    out = cli("list", "--limit", "1").out
    assert f"rerun of {ids['old'][:8]}" in out
    assert "raise --limit" in out
    assert "raise --limit" not in cli("list", "--limit", "3").out
    assert "matches" in cli("list", "--agent", "nobody").out


@pytest.mark.parametrize(
    ("option", "value", "cause"), [("--since", "7", "no unit"), ("--limit", "0", "--limit"), ("--status", "fine", "ok")]
)
def test_a_wrong_option_is_a_wrong_call(cli, option, value, cause):
    done = cli("list", "--json", option, value)
    assert (done.status, done.json["code"]) == (2, "invalid_request")
    assert cause in done.err


def test_ids_that_begin_alike_are_shown_long_enough_to_use(cli):
    wanted = [store_recording(run(says("Hi.")), trace_id=f"0199aabbccdd{end * 20}") for end in "12"]
    shown = [row.split()[0] for row in cli("list").out.splitlines()[1:]]
    assert sorted(cli("show", prefix, "--json").json["trace_id"] for prefix in shown) == wanted


@pytest.mark.parametrize("width", [80, 160])
def test_one_inert_line_a_trace(cli, monkeypatch, width):
    text = "\x1b[2J[red]東京\n" * 500
    store_recording(run(says(text), name=text, input=text), service=text)
    store_corpus("pydantic-ai/no_content")
    store_spans(("GET /health", None))
    out = at_width(width, cli, monkeypatch, "list")
    assert len(out.splitlines()) == 4
    assert max(map(cell_len, out.splitlines())) <= width
    assert "\x1b" not in out
    assert all(word in out for word in ("[red]", "partial", "no agent"))


def test_previews_are_bounded(cli):
    store_recording(run(says("y" * 100_000), input="x " * 100_000))
    (row,) = cli("list", "--json").json
    assert (len(row["input_preview"]), len(row["output_preview"])) == (1000, 1000)
