import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from spanreplay.errors import UsageError
from spanreplay.retention import removal
from spanreplay.service import Service
from spanreplay.service.jobs import maintenance, sweep_interval
from spanreplay.service.scheduler import running
from spanreplay.store import open_store
from spanreplay.text.units import format_duration, format_size, parse_duration, parse_until
from tests.support.exports import hex_id
from tests.support.retention import Archive
from tests.support.service import serve, wait_until
from tests.support.stored import store_corpus
from tests.support.stores import listed

SOON = timedelta(milliseconds=10)


def test_real_runs_are_kept_by_their_status_and_as_a_baseline(cli, archive):
    healthy, older, failed = (store_corpus(f"pydantic-ai/{name}") for name in ("refund", "long", "outage"))
    if archive.store.summary(older).started_at > archive.store.summary(healthy).started_at:
        healthy, older = older, healthy
    archive.set_age(40, *(int(each, 16) for each in (older, healthy, failed)))  # arrival caps the start that is ranked
    assert cli("retention", "set", "default", "--keep", "30d", "--keep-latest", 1).status == 0
    assert cli("retention", "set", "errors", "--keep", "3 months", "--status", "error").status == 0

    dry = cli("retention", "apply", "--dry-run", "--json").json
    assert (dry["traces"], dry["first_trace_ids"], len(archive.stored)) == (1, [older], 3)
    assert cli("retention", "apply", "--json").json["policies"] == dry["policies"]
    assert {each["trace_id"] for each in cli("list", "--json").json} == {healthy, failed}
    assert cli("retention", "explain", failed[:8], "--json").json["policy"] == "errors"
    assert [each["traces"] for each in cli("retention", "history", "--json").json] == [1]


@pytest.mark.parametrize("through_a_service", [False, True])
def test_the_commands_say_what_they_did(cli, in_a_file, monkeypatch, through_a_service):
    in_a_file.add(1, 2, 3, age=40)
    in_a_file.add(4, rerun_of=3)

    with Service(in_a_file.store) as service:
        if through_a_service:
            monkeypatch.setenv("SPANREPLAY_STORE", service.http_endpoint)
        assert "no policy" in cli("retention", "apply").out
        cli("retention", "set", "default", "--keep", "1 year")
        assert "It was: for all traces, keep 365 days." in cli("retention", "set", "default", "--keep", "30d").out
        assert cli("retention", "list").out.splitlines()[1].split() == ["default", "all", "traces", "30", "days"]
        assert cli("pin", hex_id(1), "--reason", "bug \x1b[2J", "--until", "2 weeks").status == 0
        for command in (("show", hex_id(1)), ("retention", "pins"), ("retention", "explain", hex_id(1))):
            assert "bug \\x1b[2J" in cli(*command).out
        assert cli("show", hex_id(1), "--json").json["pin"]["reason"] == "bug \x1b[2J"
        assert "would delete 1 trace (1 span" in cli("retention", "apply", "--dry-run").out
        assert "Protected: 1 pinned, 1 for a kept rerun." in cli("retention", "apply").out
        assert "default 1" in cli("retention", "history").out
        assert [cli("delete", hex_id(trace)).status for trace in (1, 2, 3)] == [2, 2, 2]
        assert "and 1 rerun" in cli("delete", hex_id(3), "--cascade").out
        assert [cli("unpin", hex_id(1)).out.split()[-1] for _ in range(2)] == [f"{hex_id(1)}.", "pinned."]
        assert [cli("retention", "remove", "default").status for _ in range(2)] == [0, 2]
    assert in_a_file.stored == {1}


def test_a_warning_goes_to_standard_error_and_into_the_json(cli, in_a_file):
    in_a_file.add(1)
    in_a_file.pin(1)
    in_a_file.policy(max_size="1B")

    outcome = cli("retention", "apply", "--json")
    assert (outcome.status, outcome.err) == (0, f"warning: {outcome.json['warnings'][0]}\n")


def test_a_name_that_the_store_does_not_know_is_kept_and_warned_of(cli, archive):
    def warnings(*options):
        return cli("retention", "set", "long", "--keep", "1y", *options).err.splitlines()

    assert warnings("--agent", "clerk") == []  # an empty store has nothing to go by
    archive.add(1)
    listed(archive.store)

    assert warnings("--agent", "clerk", "--service", "shop") == []
    assert warnings("--agent", "CLERK", "--service", "billing") == [
        "warning: The store knows no agent 'CLERK' so far. Did you mean 'clerk'?",
        "warning: The store knows no service 'billing' so far. Names must match exactly.",
    ]
    assert [policy.agent for policy in archive.retention.policies()] == ["CLERK"]


@pytest.mark.parametrize(
    ("until", "cause"),
    [("2020-01-01", "over already"), ("3m", "minutes or months"), ("01/02/2030", "either way"), ("", "not a time")],
)
def test_a_doubtful_end_pins_nothing(cli, in_a_file, until, cause):
    in_a_file.add(1)

    outcome = cli("pin", hex_id(1), "--until", until)
    assert (outcome.status, cause in outcome.err, in_a_file.retention.pins()) == (2, True, [])


def test_a_pin_until_a_day_lasts_through_that_day():
    now = datetime(2030, 5, 6, 12).astimezone()

    assert (
        parse_until("2030-05-07", now) == parse_until("Tomorrow", now) == datetime(2030, 5, 7, 23, 59, 59).astimezone()
    )
    assert parse_until("in 36h", now) == now + timedelta(hours=36)
    assert parse_until("2030-05-07 10:00 UTC", now) == datetime(2030, 5, 7, 10, tzinfo=UTC)


def test_durations_and_sizes_are_written_plainly():
    written = [format_duration(parse_duration(text)) for text in ("2w", "36h", "60s", "1.5s", "100.25s")]
    assert written == ["14 days", "36 hours", "1 minute", "1.5 seconds", "100.25 seconds"]
    assert list(map(format_size, (0, 999, 1500, 999_999, 20 * 10**9))) == ["0 B", "999 B", "1.5 kB", "1 MB", "20 GB"]


def test_the_interval_can_be_off_and_is_never_guessed():
    assert list(map(sweep_interval, ("off", "0s", "5m"))) == [None, None, timedelta(minutes=5)]
    with pytest.raises(UsageError, match=r"--sweep-every: '5' has no unit"):
        sweep_interval("5")


@pytest.mark.subprocess
def test_serve_sweeps_on_its_schedule(in_a_file, monkeypatch):
    in_a_file.add(1, age=2)
    in_a_file.add(2)
    in_a_file.policy(keep="1d")
    monkeypatch.setenv("SPANREPLAY_SWEEP_EVERY", "50ms")

    with serve(in_a_file.store.location) as served:
        wait_until(lambda: "swept 1 trace" in served.log)
        assert served.stop() == 0
    assert in_a_file.stored == {2}
    assert in_a_file.retention.history()[-1].scheduled


def test_a_service_that_stops_does_not_wait_for_the_sweep(in_a_file, monkeypatch, caplog):
    monkeypatch.setattr(removal, "BATCH_BYTES", 1000)
    monkeypatch.setattr(removal, "PAUSE_SECONDS", 0.05)
    in_a_file.add(*range(1, 1001), age=2)
    in_a_file.policy(keep="1d")

    with caplog.at_level(logging.WARNING), running(maintenance(in_a_file.store, sweep_every=SOON)):
        wait_until(lambda: len(in_a_file.stored) < 1000)
    [stopped] = in_a_file.retention.history()
    assert (stopped.state, stopped.traces, caplog.text) == ("interrupted", 1000 - len(in_a_file.stored), "")


def test_behind_a_pooler_sweepers_take_turns(pooled_location, monkeypatch):
    monkeypatch.setattr(removal, "BATCH_BYTES", 3000)
    with open_store(pooled_location) as first, open_store(pooled_location) as second, ThreadPoolExecutor(2) as pool:
        archives = [Archive(first), Archive(second)]
        archives[0].add(*range(1, 31), age=2)
        archives[0].policy(keep="1d")

        sweeps = [pool.submit(each.retention.sweep, wait=True) for each in archives]
        assert sorted(each.result().traces for each in sweeps) == [0, 30]
