import io
import sys

import pytest

from spanreplay.service import Service
from tests.support.exports import hex_id
from tests.support.finding import add_run, numbers
from tests.support.recordings import agent, asks, call, says
from tests.support.service import new_token
from tests.support.staged import reply, staged


def run_about(order):
    return staged(agent(asks(call("find", result={"order": order})), says(f"{order} is on its way."))).recording


def fill(store):
    add_run(store, 1, run_about("ORD-77123"), conversation="c1", user="user-4711")
    add_run(store, 2, run_about("ORD-77123"), conversation="c1")
    add_run(store, 3, run_about("ORD-77123"), service="billing", user="user-4711")
    add_run(store, 4, run_about("ORD-50001"), conversation="c2", user="user-9")


def left(cli):
    return sorted(numbers(each["trace_id"] for each in cli("list", "--json").json))


def test_erasing_a_user_takes_every_trace_and_rerun_and_leaves_the_others_whole(any_store, cli, on_disk):
    fill(any_store)
    cli("list")
    cli("replay", cli("replay", hex_id(1), "--json").json["trace_id"])
    any_store.pin(hex_id(1), "ORD-77123 went wrong")
    add_run(any_store, 5, run_about("ORD-77123"), user="user-4711")  # not indexed yet

    counted = cli("erase", "--user", "user-4711", "--dry-run", "--json").json
    done = cli("erase", "--user", "user-4711", "--yes", "--json").json

    assert counted | {"dry_run": False} == done
    assert (done["traces"], done["reruns"], done["pinned"]) == (6, 2, 1)
    assert done["services"] == [{"service": "shop", "traces": 5}, {"service": "billing", "traces": 1}]
    assert "backups" in done["out_of_reach"]
    assert left(cli) == [4]
    (entry,) = cli("retention", "history", "--json").json
    assert (entry["traces"], bool(entry["erased_by"]), "4711" in str(entry.values())) == (6, True, False)
    assert not any_store.has_one_writer or not any(raw in on_disk() for raw in (b"77123", b"user-4711"))
    assert cli("replay", hex_id(4)).status == 0


def test_a_rerun_that_borrowed_from_the_user_goes_too_and_its_original_stays(any_store, cli, live, on_disk):
    for number, user in ((1, "user-4711"), (2, "user-8")):
        add_run(any_store, number, run_about("ORD-77123"), user=user)
    add_run(any_store, 3, staged(agent(asks(call("find", order="other")), says("No."))).recording, user="user-9")
    live.answers = [reply(find={}), reply("Found.")]
    rerun = cli("replay", hex_id(3), "--mode", "live", "--read-only", "find", "--on-miss", "borrow", "--json").json
    assert rerun["steps"][2]["borrowed_from"] == hex_id(2)

    assert cli("erase", "--user", "user-4711", "--yes", "--json").json["traces"] == 1
    assert cli("erase", "--user", "user-8", "--yes", "--json").json["traces"] == 2
    assert left(cli) == [3]
    assert not any_store.has_one_writer or b"77123" not in on_disk()


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (("--user", "user-4711", "--service", "billing"), [1, 2, 4]),
        (("--conversation", "c1"), [3, 4]),
        (("--conversation", "conversation:c1"), [3, 4]),
        (("--user", "nobody"), [1, 2, 3, 4]),
    ],
)
def test_what_is_erased_can_be_narrowed(any_store, cli, options, kept):
    fill(any_store)

    assert cli("erase", *options, "--yes").status == 0
    assert left(cli) == kept


def test_a_turn_without_a_user_stays_if_its_conversation_id_is_also_anothers(any_store, cli):
    for number, user in enumerate(("user-4711", None, "user-9"), 1):
        add_run(any_store, number, run_about("ORD-1"), conversation="1", user=user)

    cli("erase", "--user", "user-4711", "--yes")

    assert left(cli) == [2, 3]


def test_a_masked_user_is_erased_by_the_real_id(any_store, cli):
    fill(any_store)
    cli("mask", "set", "users", "--attribute", "user.id")
    cli("mask", "apply", "--yes")

    assert cli("erase", "--user", "user-4711", "--yes", "--json").json["traces"] == 3


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stdin", "status"), [(io.StringIO("y\n"), 2), (Terminal("\n"), 2), (Terminal("y\n"), 0)])
def test_it_shows_the_count_and_goes_on_only_when_a_person_agrees(sqlite_location, cli, monkeypatch, stdin, status):
    with Service(None) as service:
        fill(service.store)
    monkeypatch.setattr(sys, "stdin", stdin)

    done = cli("erase", "--user", "user-4711")

    assert (done.status, "Found 3 traces" in done.err) == (status, True)
    assert left(cli) == ([1, 2, 3, 4] if status else [4])


@pytest.mark.parametrize(
    "options", [(), ("--user", " "), ("--user", "a", "--conversation", "b"), ("--service", "shop")]
)
def test_it_needs_exactly_one_id(cli, options):
    done = cli("erase", *options, "--yes")

    assert (done.status, "either --user ID or --conversation ID" in done.err) == (2, True)


def test_through_a_service_the_history_names_the_token_and_the_log_has_no_id(cli, monkeypatch, caplog):
    caplog.set_level("INFO")
    with Service(None) as service:
        fill(service.store)
        monkeypatch.setenv("SPANREPLAY_TOKEN", new_token(service.store, "admin", name="dpo"))

        assert cli("erase", "--user", "user-4711", "--yes", "--store", service.http_endpoint).status == 0

    assert "Erased by token dpo." in cli("retention", "history").out
    assert "/erasures" in caplog.text
    assert "user-4711" not in caplog.text


def test_an_experiment_on_a_rerun_goes_with_it_and_one_that_stays_is_named(sqlite_location, cli, live, on_disk):
    live.answers = [reply("Done.")]
    with Service(None) as service:
        fill(service.store)
    rerun = cli("replay", hex_id(1), "--json").json["trace_id"]
    edit = ("--prompt-append", "Be brief.", "--yes")
    cli("experiment", "run", "of-a-rerun", rerun, *edit, "--expect-contains", "ORD-77123")
    cli("experiment", "run", "of-both", hex_id(1), hex_id(4), *edit)
    shown = cli("show", hex_id(1)).out
    assert f"{rerun} 2 in experiment of-both" in " ".join(shown.split())

    unreadable = cli("blame", hex_id(1), "--judge", "It finds ORD-77123", "--judge-model", "gpt-4o-mini", "--yes")
    assert "cannot be told" in unreadable.err

    done = cli("erase", "--conversation", "c1", "--yes")
    cli("erase", "--user", "user-4711", "--yes")

    assert "experiment delete of-both" in done.err
    assert [each["name"] for each in cli("experiment", "list", "--json").json] == ["of-both"]
    assert b"77123" not in on_disk()
