import time
from email.utils import formatdate

import pytest

from spanreplay.text.http import parse_retry_after
from spanreplay.text.inert import inert, one_line
from spanreplay.text.suggestions import did_you_mean


def test_active_characters_are_escaped_or_blanked_and_the_rest_stays():
    text = "a\x1b[2J\u202e\ud800\uffff\tb\né 👩‍💻"

    assert inert(text) == "a\\x1b[2J\\u202e\\ud800\\uffff\tb\né 👩‍💻"
    assert one_line(text) == "a [2J    b é 👩‍💻"


def test_a_suggestion_ignores_case_and_keeps_the_known_spelling():
    assert did_you_mean("SUPORT", ["billing", "Support"]) == " Did you mean Support?"
    assert did_you_mean("weather", ["billing", "Support"]) == ""


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("50", 50), ("0.5", 0.5), ("-3", 0), ("Sun, 06 Nov 1994 08:49:37 GMT", 0), ("", None), ("inf", None)],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert parse_retry_after(header) == seconds


def test_a_date_in_retry_after_counts_from_now():
    assert 3000 < parse_retry_after(formatdate(time.time() + 3600, usegmt=True)) <= 3600
