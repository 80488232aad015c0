import pytest

from tests.support.stored import store_corpus, store_spans


@pytest.mark.parametrize(
    ("line", "status", "code"),
    [
        ("show ffffffff", 2, "unknown_trace"),
        ("list --since soon", 2, "invalid_request"),
        ("list --no-such-option", 2, "invalid_request"),
        ("retention set", 2, "invalid_request"),
        ("replay {bare}", 3, "not_replayable"),
    ],
)
def test_with_json_an_error_is_json_too(cli, line, status, code):
    words = line.format(bare=store_spans(("GET /", None))).split()

    plain, as_json = cli(*words), cli(*words, "--json")

    assert (plain.status, plain.out) == (status, "")
    assert (as_json.status, as_json.err, as_json.json["code"]) == (status, plain.err, code)
    assert as_json.json["error"] in plain.err


def test_the_json_option_of_the_users_program_is_not_ours(cli):
    store_corpus("pydantic-ai/refund")

    done = cli("replay", "ffffffff", "--", "python", "app.py", "--json")

    assert (done.status, done.out) == (2, "")
