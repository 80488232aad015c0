import json
import random
from datetime import timedelta

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from stdnum import luhn

from spanreplay.exporter import SpanreplaySpanExporter
from spanreplay.otlp.signals import LOGS, TRACES, Batch
from spanreplay.otlp.values import encode_attributes
from spanreplay.privacy import applying
from spanreplay.receiver.ingest import ingest
from spanreplay.redaction import records
from spanreplay.replay import Replay
from spanreplay.service import Service
from spanreplay.store import open_store
from tests.support.corpus import EVERY_REPLAYABLE, corpus_trace
from tests.support.exports import hex_id, log_record, log_request, span, span_request
from tests.support.finding import add_run, numbers
from tests.support.recordings import agent, asks, call, says
from tests.support.service import new_token
from tests.support.staged import staged
from tests.support.stored import store_corpus

EMAIL, CARD = "dana.k@acme.test", "4111 1111 1111 1111"
RULE = ("mask", "set", "personal", "--detect", "email,card")


def everywhere(trace=1):
    made = span(trace, name=f"mail {EMAIL}", attributes={"to": [EMAIL], "pan": 4111111111111111, "by": {EMAIL: CARD}})
    made.status.message = f"{CARD} was declined"
    made.events.add(name="exception", attributes=encode_attributes({"exception.message": EMAIL.encode()}))
    made.links.add(trace_id=bytes(15) + b"\7", span_id=bytes(7) + b"\1", attributes=encode_attributes({"to": EMAIL}))
    request = span_request(made)
    request.resource_spans[0].resource.attributes.extend(encode_attributes({"owner": EMAIL}))
    return request


def a_run():
    account = call("account", email=EMAIL, result={"card": CARD})
    return staged(agent(asks(account), says(f"I wrote to {EMAIL}."), input=f"I am {EMAIL}")).recording


def stored_text(location, trace=1):
    with open_store(location) as store:
        loaded = store.load(hex_id(trace))
        return f"{loaded.span_data}{loaded.log_data}"


def by_receiver(request, cli, tmp_path, path="/v1/traces"):
    with Service(None) as service:
        headers = {"content-type": "application/x-protobuf"}
        return httpx2.post(service.http_endpoint + path, content=request.SerializeToString(), headers=headers)


def by_api(request, cli, tmp_path):
    return by_receiver(request, cli, tmp_path, "/api/v1/spans")


def by_import(request, cli, tmp_path):
    (tmp_path / "sent.pb").write_bytes(request.SerializeToString())
    done = cli("import", tmp_path / "sent.pb")
    (tmp_path / "sent.pb").unlink()
    return done


@pytest.mark.parametrize("send", [by_receiver, by_api, by_import])
def test_no_way_in_stores_a_raw_value(cli, tmp_path, on_disk, send):
    cli(*RULE)

    send(everywhere(), cli, tmp_path)

    assert stored_text(None).count("@example.com") == 6
    assert stored_text(None).count("9000") >= 3
    assert not any(raw in on_disk() for raw in (EMAIL.encode(), CARD.encode(), b"dana"))
    assert "4111111111111111" not in stored_text(None)


def test_the_direct_exporter_and_a_rerun_are_masked_too(cli, on_disk):
    trace_id = store_corpus("pydantic-ai/refund")
    cli(*RULE)
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(SpanreplaySpanExporter()))

    provider.get_tracer("shop").start_span("pay", attributes={"card": CARD}).end()
    provider.shutdown()
    rerun = cli("replay", trace_id, "--mode", "recorded", "--result", f"2=Ask {EMAIL}", "--json").json

    assert len(cli("list", "--json").json) == 3
    assert "@example.com" in cli("show", rerun["trace_id"], "--json").json["steps"][2]["result"]
    assert not any(raw in on_disk() for raw in (EMAIL.encode(), CARD.encode()))


def test_with_no_rule_or_no_value_a_span_comes_back_as_sent(any_store, cli):
    ingest(any_store, Batch(TRACES, everywhere(1)))
    cli(*RULE, "--service", "billing")
    ingest(any_store, Batch(TRACES, everywhere(2)))
    cli(*RULE)
    ingest(any_store, Batch(TRACES, span_request(span(3))))

    sent = [everywhere(1), everywhere(2), span_request(span(3))]
    assert [any_store.load(hex_id(trace)).span_data for trace in (1, 2, 3)] == sent


def test_a_masked_run_replays_forks_becomes_a_case_and_is_found_by_its_real_values(any_store, cli, tmp_path):
    add_run(any_store, 1, a_run(), user="user-4711")
    request = any_store.load(hex_id(1)).span_data
    cli(*RULE, "--attribute", "user.id")
    for each in next(TRACES.record_lists(request)):
        each.trace_id = (2).to_bytes(16)
    ingest(any_store, Batch(TRACES, request))

    assert [cli("show", hex_id(trace), "--json").json["masked"] for trace in (1, 2)] == [False, True]
    assert "masked" in cli("show", hex_id(2)).out.partition("\n\n")[0]
    assert "user-4711" not in stored_text(None, 2)
    for asked in (("--search", f"wrote {EMAIL.upper()}"), ("--search", CARD), ("--user", "user-4711")):
        assert numbers(each["trace_id"] for each in cli("list", *asked, "--json").json) == [2, 1]
    assert cli("replay", hex_id(2), "--json").json["verdict"] == "identical"
    assert cli("replay", hex_id(2), "--mode", "recorded", "--result", "2=none", "--json").json["stored"]
    added = cli("suite", "add", tmp_path / "cases", hex_id(2))
    assert (added.status, added.err) == (0, "")


@pytest.mark.parametrize(
    ("seed", "name"), list(enumerate(name for name in EVERY_REPLAYABLE if name.endswith("/refund")))
)
def test_random_values_across_the_corpus_leave_no_file_and_the_run_replays(cli, on_disk, seed, name):
    """Words of the run's own texts are swapped for values, wherever and however its convention repeats them."""
    rng = random.Random(seed)
    trace = corpus_trace(name)
    number = f"4{rng.randrange(10**14):014}"
    card = number + luhn.calc_check_digit(number)
    values = {"A-1042": f"u{rng.getrandbits(40):x}@mail{seed}.test", "R-88213": card, "Acme": f"z{seed}.q@acme.test"}
    cli(*RULE)
    batches = [Batch(TRACES, trace.span_data), Batch(LOGS, trace.log_data)]
    for batch in batches:
        _swap(batch.request, values)
    assert any(values["A-1042"].encode() in batch.request.SerializeToString() for batch in batches)
    with open_store() as store:
        for batch in batches:
            ingest(store, batch)

    assert Replay.load(trace.trace_id).rerun().verdict == "identical"
    assert cli("list").status == 0
    files = on_disk()
    assert [value for value in values.values() if value.encode() in files] == []


def _swap(message, values):
    for field, content in message.ListFields():
        if field.name == "string_value":
            for word, value in values.items():
                message.string_value = message.string_value.replace(word, value)
        elif field.message_type:
            for inner in content if field.is_repeated else [content]:
                _swap(inner, values)


@pytest.mark.parametrize("send", [by_receiver, by_api, by_import])
def test_a_span_that_cannot_be_masked_in_time_is_rejected_and_the_sender_is_told(cli, tmp_path, monkeypatch, send):
    monkeypatch.setattr(records, "SECONDS_PER_RECORD", 0.2)
    cli("mask", "set", "slow", "--pattern", r"(a|aa)+$")
    request = span_request(span(1, attributes={"text": "a" * 80 + "!"}), span(2))

    answer = send(request, cli, tmp_path)

    assert "time limit" in (answer.err if send is by_import else answer.text)
    assert numbers(each["trace_id"] for each in cli("list", "--json").json) == ([] if send is by_api else [2])


def test_a_key_that_is_kept_outside_is_in_no_file_and_nothing_is_stored_without_it(cli, tmp_path, monkeypatch, on_disk):
    monkeypatch.setenv("SPANREPLAY_MASK_KEY", "0123456789abcdef-key")
    cli(*RULE)
    assert by_import(everywhere(1), cli, tmp_path).status == 0

    monkeypatch.setenv("SPANREPLAY_MASK_KEY", "another-0123456789abcdef")
    assert "SPANREPLAY_MASK_KEY is another key" in by_import(everywhere(2), cli, tmp_path).err
    monkeypatch.delenv("SPANREPLAY_MASK_KEY")
    assert by_receiver(everywhere(2), cli, tmp_path).status_code == 503

    assert len(cli("list", "--json").json) == 1
    assert b"abcdef-key" not in on_disk()


def test_mask_test_shows_what_would_go_and_changes_nothing(any_store, cli, tmp_path):
    any_store.write(everywhere())
    (tmp_path / "sent.pb").write_bytes(everywhere(2).SerializeToString())
    cli(*RULE)

    for source in (hex_id(1), tmp_path / "sent.pb"):
        found = {
            each["value"]: (each["found_by"], each["count"])
            for each in cli("mask", "test", source, "--json").json["values"]
        }
        assert found == {EMAIL: ("email", 6), CARD: ("card", 2), "4111111111111111": ("card", 1)}
    assert any_store.load(hex_id(1)).span_data == everywhere()
    assert len(cli("list", "--json").json) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "would mask nothing"),
        (("--detect", "emial"), "Did you mean email?"),
        (("--pattern", "(secret"), "is not a regular expression"),
        (("--pattern", r"\d*"), "also matches no text"),
        (("--attribute", "user.id=7"), "a key alone"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(cli, options, cause):
    done = cli("mask", "set", "bad", *options)

    assert (done.status, cause in done.err, cli("mask", "list", "--json").json) == (2, True, [])


def fill_raw(store):
    add_run(store, 2, a_run())
    store.write(everywhere())
    store.write(span_request(span(1, 2, attributes={"again": EMAIL})))
    store.write(log_request(log_record(1, json.dumps({"to": EMAIL})), log_record(None, EMAIL)))
    store.write(span_request(span(3)))


def test_apply_masks_what_is_stored_only_once_confirmed(any_store, cli, on_disk):
    fill_raw(any_store)
    assert len(cli("list", "--search", "acme", "--json").json) >= 1
    cli(*RULE)

    refused = cli("mask", "apply")
    assert (refused.status, "would change 3 of 4 traces" in refused.err, EMAIL in stored_text(None)) == (2, True, True)
    assert [cli("mask", "apply", "--yes", "--json").json["traces"] for _ in range(2)] == [3, 0]

    assert "dana" not in stored_text(None, 1) + stored_text(None, 2)
    assert cli("list", "--search", "acme", "--json").json == []
    assert cli("db", "verify").status == 0
    assert cli("replay", hex_id(2)).status == 0
    assert ingest(any_store, Batch(LOGS, log_request(log_record(1, json.dumps({"to": EMAIL}))))).duplicates == 1
    assert not any_store.has_one_writer or b"dana" not in on_disk()


def test_apply_survives_being_stopped_and_a_compaction_in_between(any_store, cli, monkeypatch):
    fill_raw(any_store)
    cli(*RULE)
    make_swap, made = applying._Swap.__init__, []

    def disturbed(self, *arguments):
        made.append(make_swap(self, *arguments))
        if len(made) == 1:
            any_store.compact_quiet(quiet=timedelta())
        if len(made) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(applying._Swap, "__init__", disturbed)
    assert cli("mask", "apply", "--yes").status == 130
    assert cli("db", "verify").status == 0
    assert cli("mask", "apply", "--yes").status == 0

    assert "dana" not in stored_text(None, 1) + stored_text(None, 2)
    assert cli("db", "verify").status == 0


def test_through_a_service_the_rules_need_admin(cli, monkeypatch):
    with Service(None) as service:
        fill_raw(service.store)
        tokens = {scope: new_token(service.store, "read", scope) for scope in ("write", "admin")}
        remote = ("--store", service.http_endpoint)
        monkeypatch.setenv("SPANREPLAY_TOKEN", tokens["write"])
        assert "admin" in cli(*RULE, *remote).err
        monkeypatch.setenv("SPANREPLAY_TOKEN", tokens["admin"])

        assert cli(*RULE, *remote).status == 0
        assert EMAIL in cli("mask", "test", hex_id(2), *remote).out
        assert cli("mask", "apply", "--yes", "--json", *remote).json["traces"] == 3
        assert cli("mask", "remove", "personal", *remote).status == 0
        assert cli("mask", "list", "--json", *remote).json == []
        assert numbers(each["trace_id"] for each in cli("list", "--search", EMAIL, "--json", *remote).json) == [2]


def test_a_check_takes_the_real_value_also_through_a_service_and_into_a_case(cli, monkeypatch, tmp_path):
    cli(*RULE, "--pattern", r"wrote")
    with Service(None) as service:
        add_run(service.store, 1, a_run())
        cli("mask", "apply", "--yes")
        monkeypatch.setenv("SPANREPLAY_TOKEN", new_token(service.store, "read", "write"))
        asked = ("--expect-contains", "I wrote", "--expect-not-contains", EMAIL, "--expect-not-contains", "x@acme.test")
        for where in ((), ("--store", service.http_endpoint)):
            checks = cli("replay", hex_id(1), *asked, "--json", *where).json["checks"]
            assert [check["value"] for check in checks] == [True, False, True]

    by_hand = ("suite", "run", str(tmp_path / "cases"), "--json")
    cli("suite", "add", str(tmp_path / "cases"), hex_id(1))
    assert "without the store" in cli(*by_hand, "--expect-not-contains", EMAIL).out
    cli("suite", "add", str(tmp_path / "cases"), hex_id(1), "--expect-not-contains", EMAIL)
    assert "and must not" in cli(*by_hand).out
    assert EMAIL not in next((tmp_path / "cases").iterdir()).read_text()


def test_the_rules_can_be_tried_on_a_whole_conversation(sqlite_location, cli):
    with open_store() as store:
        for number in (1, 2):
            add_run(store, number, a_run(), conversation="c1")
    cli(*RULE)

    turn, whole = (cli("mask", "test", each, "--json").json for each in (hex_id(1), "conversation:c1"))

    assert whole["values"][0]["count"] == 2 * turn["values"][0]["count"]
