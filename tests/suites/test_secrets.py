import json
import shlex

import pytest

from spanreplay.errors import UsageError
from spanreplay.replay import Replay
from tests.support.recordings import agent, asks, call, says
from tests.support.shop import REFUND
from tests.support.staged import staged
from tests.support.stored import store_corpus, store_recording

KEY = "sk-" + "live4Fq9" * 4


def stored(*parts, **fields):
    return Replay.load(store_recording(staged(agent(*parts, **fields)).recording))


@pytest.mark.parametrize(
    ("kind", "text", "secret"),
    [
        ("an API key", f"use {KEY} today", KEY),
        (
            "a private key",
            "-----BEGIN PRIVATE KEY-----\nMIIBOgIBAAJB\n-----END PRIVATE KEY-----",
            "MIIBOgIBAAJB",
        ),
        ("a JSON web token", "eyJhbGciOiJub25l.eyJzdWIiOiIxMjMifQ.c2ln", "eyJzdWIiOiIxMjMifQ"),
        ("a bearer token", "Authorization: Bearer 4f9a8b7c6d5e4f3a2b1c", "4f9a8b7c6d5e4f3a2b1c"),
        ("a password in an address", "postgresql://shop:tiger99@db/orders", "tiger99"),
        ("a password or token", json.dumps({"accessToken": "hunter2hunter2"}), "hunter2hunter2"),
        ("a card number", "paid with 4111 1111 1111 1111.", "4111 1111 1111 1111"),
        ("an email address", "write to\nada@acme.test", "ada@acme.test"),
    ],
)
def test_a_likely_secret_is_warned_of_and_the_advice_removes_it(cli, cases, kind, text, secret):
    trace_id = stored(asks(call("account", result={"details": text})), says("Done.")).trace_id

    [warning] = cli("suite", "add", cases, trace_id, "--json").json["cases"][0]["warnings"]
    again = cli("suite", "add", cases, trace_id, *shlex.split(warning.partition("again with ")[2]))

    assert f"seems to hold {kind}" in warning
    assert secret not in warning
    assert (again.status, again.err) == (0, "")
    assert [secret in path.read_text("utf-8") for path in cases.iterdir()] == [False]


def test_ordinary_numbers_and_example_addresses_are_no_secrets(cli, cases):
    result = {"order": "4111111111111112", "max_tokens": 1000000, "contact": "ada@example.com"}

    assert cli("suite", "add", cases, stored(asks(call("account", result=result)), says("Done.")).trace_id).err == ""


def test_save_as_test_warns_and_redacts(cases):
    result = stored(says(f"Your key is {KEY}.")).rerun()

    with pytest.warns(UserWarning, match="seems to hold an API key"):
        result.save_as_test(cases)
    assert KEY not in result.save_as_test(cases, redact=r"sk-\w+").read_text("utf-8")


def test_a_value_has_one_stand_in_however_it_is_escaped(add, read):
    nested = json.dumps({"body": json.dumps({"from": "Zoë Kim", "to": "Åsa Kim"})})
    replay = stored(asks(call("find", name="Zoë Kim", result=nested)), says("Åsa Kim knows."), input="Find Zoë Kim")

    run = read(add(replay, "--redact", r"\w+ Kim")).run

    tool = run.steps[2]
    assert (run.input, json.loads(tool.arguments)) == ("Find REDACTED-1", {"name": "REDACTED-1"})
    assert json.loads(json.loads(tool.result)["body"]) == {"from": "REDACTED-1", "to": "REDACTED-2"}
    assert run.output == "REDACTED-2 knows."
    assert Replay(run).rerun().verdict == "identical"


def test_a_value_found_by_its_key_goes_everywhere_and_from_the_name(add):
    replay = stored(asks(call("login", result={"word": "swordfish"})), says("It is swordfish."), input="Try swordfish")
    before = add(replay)

    after = add(replay, "--redact", r'"word": "\K[^"]+')

    assert ("swordfish" in before.name, before.exists()) == (True, False)
    assert "swordfish" not in after.name + after.read_text("utf-8")


def test_a_number_stays_a_number_in_the_answer_and_in_what_is_expected(add, suite):
    answer = json.dumps({"account": 77012345})

    path = add(stored(says(answer)), "--expect-json", answer, "--redact", "77012345")

    assert "77012345" not in path.read_text("utf-8")
    assert suite()[1]["failed"] == 0


def test_no_piece_of_a_secret_stays_in_the_summary_of_a_fix(shop, cases):
    secret = "tok" + "Xy7" * 60 + "end"
    fork = shop.record().fork_at(2).modify_state(result={"receipt": secret})

    text = fork.rerun().save_as_test(cases, redact=r"tok\w+end").read_text("utf-8")

    assert "effect:" in text
    assert "Xy7" not in text


@pytest.mark.subprocess
def test_a_redacted_case_passes_through_the_users_program(shop, program, add, suite):
    path = add(shop.record(f"{REFUND} I am ada@acme.test"), "--redact", r"A-\d{4}", "--redact", r"\w+@acme\.test")

    status, report = suite(*program.command)

    assert not any(secret in path.read_text("utf-8") for secret in ("A-1042", "ada@"))
    assert (status, report["passed"], program.ran) == (0, 1, [])


def test_a_pattern_that_matches_nothing_or_the_prompt_is_pointed_out(cli, cases):
    trace_id = stored(says("Hello.")).trace_id

    done = cli("suite", "add", cases, trace_id, "--redact", "support agent", "--redact", "absent")

    assert "pattern 2 matched nothing" in done.err
    assert "The prompt or a tool's definition was redacted" in done.err


def test_a_pattern_that_would_break_the_case_is_refused(cases):
    result = stored(asks(call("find", name="Kim")), says("Done.")).rerun()

    with pytest.raises(UsageError, match="would break it"):
        result.save_as_test(cases, redact='"Kim"')
    assert not cases.exists()


def test_a_secret_is_warned_of_although_a_later_run_stops_the_command(cli, cases):
    leaky = stored(asks(call("refund_orders", result=KEY)), says("Done."))
    other = store_corpus("pydantic-ai/refund")

    done = cli("suite", "add", cases, leaky.trace_id, other, "--expect-not-called", "refund_orders")

    assert (done.status, "Did you mean" in done.err, "an API key" in done.err) == (2, True, True)
