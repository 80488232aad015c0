import json
import re
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from spanreplay.catalog.digests import DIGESTER, index_entry
from spanreplay.errors import UsageError
from spanreplay.otlp.lineage import EXPERIMENT_KEY
from spanreplay.recording.native import with_new_span_ids, write_trace
from spanreplay.replay import find_traces
from spanreplay.store.interface import TraceFilter
from tests.support.corpus import application_trace, corpus_trace
from tests.support.exports import hex_id
from tests.support.finding import add_run, numbers
from tests.support.recordings import START_NS, agent, as_rerun, asks, call, run, says

DAY = 1440


def found(cli, *options):
    return numbers(row["trace_id"] for row in cli("list", "--json", *options).json)


def at(minute):
    return datetime.fromtimestamp(START_NS // 10**9 + 60 * minute, UTC)


def test_each_filter_alone_and_with_others(cli, store):
    helper = agent(says("Sunny.", model="claude-haiku-4-5"), name="weather")
    nested = run(asks(call("ask_weather", beneath=helper)), says("Sunny.", served="gpt-4o-mini-2024-07-18"))
    add_run(store, 1, nested, user="ann", conversation="c-1", resource={"region": "eu", "beta": True, "shard": 7})
    add_run(store, 2, run(asks(call("refund")), says("Done.")), user="bob", resource={"region": "us", "q": "a=b"})
    add_run(store, 3, run(says("Hello.")), minute=3 * DAY, user="ann", resource={"region": "eu"})

    for options, expected in (
        ("--agent weather", [1]),
        ("--agent support", [3, 2, 1]),
        ("--tool refund", [2]),
        ("--recorded-model claude-haiku-4-5", [1]),
        ("--recorded-model gpt-4o-mini-2024-07-18", [1]),
        ("--attribute region=eu", [3, 1]),
        ("--attribute region=eu --attribute beta=true --attribute shard=7", [1]),
        ("--attribute region=us --attribute beta=true", []),
        ("--attribute q=a=b", [2]),
        ("--user ann", [3, 1]),
        ("--search bob", [2]),
        ("--conversation c-1 --user ann", [1]),
        (f"--until {at(2).isoformat()}", [1]),
        (f"--until {at(2).astimezone().date()}", [2, 1]),
        (f"--since {at(2).isoformat()} --until {at(DAY).isoformat()} --agent support", [2]),
    ):
        assert found(cli, *options.split()) == expected, options
    row = cli("list", "--json").json[-1]
    assert (row["conversation_id"], row["user_id"], row["agents"]) == ("c-1", "ann", ["support", "weather"])
    assert numbers(find_traces(attributes={"beta": True, "shard": 7}, until=at(2), user="ann", store=store)) == [1]


def test_a_search_looks_in_every_text_and_shows_the_passage(cli, store):
    result = json.dumps({"notes": "padding " * 400 + "line\nparcel ORD-77123 left for 東京 " + "padding " * 400})
    steps = asks(call("lookup", order="A-7", result=result), call("mail", error="SMTP refused 550"), text="One moment.")
    add_run(store, 1, run(steps, says("word " * 500 + "finally Refunded"), input="Where is my Straße order?"))
    add_run(store, 2, run(says("ORD-1 costs 77123.")))

    for search, where, step, marked in (
        ("東京 parcel ord-77123", "result", 2, ["parcel", "ORD-77123", "東京"]),
        ("a-7", "arguments", 2, ["A-7"]),
        ("550 smtp", "error", 3, ["SMTP", "550"]),
        ("moment", "reply", 1, ["moment"]),
        ("finally", "reply", 0, ["finally"]),
        ("y STRASSE or", "input", None, ["y Straße or"]),
        ("straße parcel left", "result", 2, ["parcel", "left"]),
    ):
        [row] = cli("list", "--json", "--search", search).json
        passage = row["passage"]
        assert (passage["where"], passage["step"]) == (where, step), search
        assert [passage["text"][start:end] for start, end in passage["marks"]] == marked
        assert len(passage["text"]) <= 202
    assert re.search("lookup result: …padding.* line parcel ORD-77123", cli("list", "--search", "ORD-77123").out)
    assert found(cli, "--search", "You are a support agent") == []


def test_a_near_miss_gets_a_suggestion(cli, store):
    add_run(store, 1, run(asks(call("refund_order")), says("Done.")))

    assert "Did you mean --agent support?" in cli("list", "--agent", "Suport").out
    assert "Did you mean --tool refund_order?" in cli("failures", "--tool", "refund_orders").out
    as_json = cli("list", "--json", "--service", "shops", "--recorded-model", "gpt4o-mini")
    assert (as_json.json, as_json.status) == ([], 0)
    assert "--service shop? Did you mean --recorded-model gpt-4o-mini?" in as_json.err
    assert "Did you mean" not in cli("list", "--agent", "support", "--user", "nobody").out


def test_check_and_suite_add_take_the_filters_too(cli, local, tmp_path):
    add_run(local, 1, run(asks(call("refund")), says("Done.")), user="ann")
    add_run(local, 2, run(says("Hello."), name="greeter"))

    assert [each["agent"] for each in cli("check", "--tool", "refund", "--json").json["agents"]] == ["support"]
    assert cli("suite", "add", tmp_path / "cases", "--user", "ann").status == 0
    assert len(list((tmp_path / "cases").glob("*.yaml"))) == 1
    assert "Did you mean --agent greeter?" in cli("suite", "add", tmp_path / "cases", "--agent", "greter").err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--attribute", "region"], "KEY=VALUE"),
        (["--attribute", "a=" + "x" * 300], "256 characters"),
        (["--until", "soon"], "not a time"),
        (["--since", "1h", "--until", "2h"], "not later than"),
    ],
)
def test_a_filter_that_can_match_nothing_is_refused(cli, options, cause):
    done = cli("list", *options)
    assert (done.status, cause in done.err) == (2, True)


def test_wrong_keywords_are_refused_in_python():
    for wrong in ({"until": "2h"}, {"attributes": ["a=b"]}, {"user": 4711}, {"status": "fine"}):
        with pytest.raises(UsageError):
            find_traces(**wrong)


def test_an_experiments_reruns_are_listed_only_when_asked_for(store):
    original = run(says("Hello."))
    add_run(store, 1, original)
    add_run(store, 2, as_rerun(original, parent_trace_id=hex_id(1)))
    add_run(store, 3, as_rerun(original, parent_trace_id=hex_id(1)), link={EXPERIMENT_KEY: "move"})

    for _ in ("awaiting indexing", "indexed"):
        for wanted, expected in (
            ({}, [2, 1]),
            ({"search": "hello"}, [2, 1]),
            ({"reruns": True}, [2]),
            ({"experiment": "move"}, [3]),
            ({"with_experiments": True}, [3, 2, 1]),
        ):
            assert numbers(store.find(TraceFilter(**wanted), DIGESTER)) == expected, wanted


def test_a_pause_is_no_error(cli, local):
    local.write(application_trace("langgraph-paused").span_data)

    [row] = cli("list", "--json", "--status", "paused").json

    assert (row["status"], row["outcome"]) == ("ok", "paused")
    assert "paused" in cli("list", "--status", "ok").out
    assert cli("failures", "--json").json == []


def test_each_text_is_indexed_once_however_many_requests_repeat_it():
    texts = [each.text for each in index_entry(corpus_trace("pydantic-ai/refund")).texts]
    assert len(texts) == len(set(texts)) > 4
    long = run(*(asks(call("read", page=n, result=f"page {n}")) for n in range(30)), says("Done."))
    assert len(index_entry(write_trace(replace(long, steps=with_new_span_ids(long.steps)))).texts) == 62
