import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanreplay.errors import UsageError
from spanreplay.text.units import parse_duration, parse_since, parse_size

NOW = datetime(2026, 3, 10, 20, 0, tzinfo=UTC)


@pytest.fixture
def tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5s", timedelta(seconds=5)),
        ("250ms", timedelta(milliseconds=250)),
        ("15 min", timedelta(minutes=15)),
        ("36h", timedelta(hours=36)),
        (" 30D ", timedelta(days=30)),
        ("2 weeks", timedelta(weeks=2)),
        ("1.5 days", timedelta(hours=36)),
        (".5h", timedelta(minutes=30)),
        ("1h30m", timedelta(minutes=90)),
        ("1 day, 2 hours and 5 seconds", timedelta(days=1, hours=2, seconds=5)),
        ("6mo", timedelta(days=180)),
        ("1 year", timedelta(days=365)),
    ],
)
def test_durations(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("30", "has no unit"),
        ("6m", "6min or 6mo"),
        ("6M", "minutes or months"),
        ("1y6m", "minutes or months"),
        ("1y6m2h", "minutes or months"),
        ("1,5 days", "decimals or thousands"),
        ("-3d", "not a duration"),
        ("", "not a duration"),
        ("1h30", "not a duration"),
        ("3 fortnights", "not a unit of time"),
        ("1d 2d", "twice"),
        ("99999999999999 years", "thousand years"),
    ],
)
def test_refused_durations(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("20GB", 20 * 10**9), ("1.5 GB", 15 * 10**8), ("500mb", 5 * 10**8), ("2 GiB", 2**31), ("1 terabyte", 10**12)],
)
def test_sizes(text, expected):
    assert parse_size(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("20", "has no unit"),
        ("20G", "20GB or 20GiB"),
        ("1,500 MB", "decimals or thousands"),
        ("1GB 2MB", "not a size"),
        ("3 Gbit", "not a size"),
        ("99999999 PB", "larger than"),
    ],
)
def test_refused_sizes(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2h", "2026-03-10T18:00Z"),
        ("5m", "2026-03-10T19:55Z"),
        ("3 days ago", "2026-03-07T20:00Z"),
        ("today", "2026-03-11T00:00+09:00"),
        ("Yesterday", "2026-03-10T00:00+09:00"),
        ("2026-03-01", "2026-03-01T00:00+09:00"),
        ("2026-03-01 14:30", "2026-03-01T14:30+09:00"),
        ("2026-03-01 14:30:00 UTC", "2026-03-01T14:30Z"),
        ("2026-03-01T14:30-05:00", "2026-03-01T19:30Z"),
    ],
)
def test_moments_are_local_unless_they_say_otherwise(tokyo, text, expected):
    assert parse_since(text, NOW) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("03/04/2026", "either way round"), ("2026-13-01", "not a date"), ("lunch", "not a time"), ("5M", "months")],
)
def test_refused_moments(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_since(text, NOW)


@given(st.text("0123456789 .,-:/TZdhmsyGBi", max_size=24))
def test_any_text_is_read_or_refused_by_name(text):
    for parse, kind in ((parse_duration, timedelta), (parse_size, int), (parse_since, datetime)):
        try:
            value = parse(text)
        except UsageError:
            continue
        assert isinstance(value, kind)
