"""Runs and failures over time, as bars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from spanreplay.text.counting import counted
from spanreplay.wording.figures import local_time

MINUTE = timedelta(minutes=1)
MOST_BARS = 60

_DAY = 1440
_PERIODS = (1, 5, 15, 60, 180, 360, _DAY, 7 * _DAY, 30 * _DAY)  # minutes


@dataclass(frozen=True)
class Bar:
    start: datetime
    end: datetime
    label: str
    runs: int
    failures: int


@dataclass(frozen=True)
class Chart:
    period: str  # of one bar, in words
    bars: list[Bar]


def local_midnight() -> datetime:
    """Return today's start, from which minutes are counted so that bars begin on the hour or the day."""
    return datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).astimezone(UTC)


def chart_of(origin: datetime, runs_by_minute: Mapping[int, int], failures: Iterable[datetime]) -> Chart | None:
    """Build a chart over all the runs, with the shortest round period that needs no more than `MOST_BARS`."""
    failed_minutes = [(moment - origin) // MINUTE for moment in failures]
    if not (minutes := [*runs_by_minute, *failed_minutes]):
        return None
    first, last = min(minutes), max(minutes)
    whole_days = ((last - first) // (MOST_BARS - 2) // _DAY + 1) * _DAY
    period = next((each for each in _PERIODS if last // each - first // each < MOST_BARS), whole_days)
    runs: Counter[int] = Counter()
    for minute, count in runs_by_minute.items():
        runs[minute // period] += count
    failed = Counter(minute // period for minute in failed_minutes)
    layout = "%b %d, %Y" if period >= _DAY else "%b %d, %H:%M"
    bars = []
    for number in range(first // period, last // period + 1):
        start = origin + number * period * MINUTE
        bars.append(Bar(start, start + period * MINUTE, local_time(start, layout), runs[number], failed[number]))
    return Chart(_in_words(period), bars)


def _in_words(minutes: int) -> str:
    length, unit = next(each for each in ((_DAY, "day"), (60, "hour"), (1, "minute")) if minutes % each[0] == 0)
    return counted(minutes // length, unit)
