"""Durations, moments and sizes as people type them. What could be read in two ways is refused."""

from __future__ import annotations

import re
from datetime import UTC, datetime, time, timedelta
from fractions import Fraction

from spanreplay.errors import UsageError

_DAY = 86_400
_SECONDS: dict[str, Fraction | int] = {
    name: seconds
    for names, seconds in (
        ("ms msec millisecond milliseconds", Fraction(1, 1000)),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", _DAY),
        ("w wk wks week weeks", 7 * _DAY),
        ("mo mos month months", 30 * _DAY),
        ("y yr yrs year years", 365 * _DAY),
    )
    for name in names.split()
}
_BYTES = {"b": 1, "byte": 1, "bytes": 1} | {
    name: base**power
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera", "peta"), 1)
    for name, base in (
        (f"{prefix[0]}b", 1000),
        (f"{prefix}byte", 1000),
        (f"{prefix}bytes", 1000),
        (f"{prefix[0]}ib", 1024),
    )
}
LONGEST = timedelta(days=1000 * 365)
_LARGEST = 2**63 - 1

_NUMBER = r"(?:\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})"
_AMOUNT = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)")
_AMOUNTS = re.compile(rf"{_AMOUNT.pattern}(?:(?:,\s+|\s*)(?:and\s+)?{_AMOUNT.pattern})*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DURATIONS = "such as 90s, 15min, 36h, 30d or 2 weeks"
_SIZES = "such as 500MB, 1.5 GB or 20GiB"


def _amounts(text: str, what: str, examples: str) -> list[tuple[str, str]]:
    if re.fullmatch(_NUMBER, text):
        raise UsageError(f"{text!r} has no unit. Give a {what} {examples}.")
    if re.search(r"\d,\d", text):
        raise UsageError(f"The comma in {text!r} could mark decimals or thousands. Write 1.5 or 1500.")
    if not _AMOUNTS.fullmatch(text):
        raise UsageError(f"{text!r} is not a {what}. Give one {examples}.")
    return _AMOUNT.findall(text)


def parse_duration(text: str, *, m_is_minutes: bool = False) -> timedelta:
    """`5s`, `36h`, `2 weeks`, `1h30m`. A month is 30 days and a year 365.

    A lone `m` is refused unless `m_is_minutes`, since six months read as six minutes would delete traces.
    """
    text = text.strip()
    amounts = _amounts(text, "duration", _DURATIONS)
    lengths = [_SECONDS.get(unit.lower()) for _, unit in amounts]
    seconds = Fraction()
    for position, ((number, unit), length) in enumerate(zip(amounts, lengths, strict=True)):
        if length is None:
            raise UsageError(f"{unit!r} is not a unit of time. Give a duration {_DURATIONS}.")
        on_a_clock = 3600 in lengths[:position] or lengths[position + 1 : position + 2] == [1]  # 1h30m, 2m30s
        if unit.lower() == "m" and not (on_a_clock or (m_is_minutes and unit == "m")):
            raise UsageError(f"{number}{unit} could be minutes or months. Write {number}min or {number}mo.")
        seconds += Fraction(number) * length
    if len(set(lengths)) < len(lengths):
        raise UsageError(f"{text!r} names a unit twice. Give a duration {_DURATIONS}.")
    if seconds > LONGEST.total_seconds():
        raise UsageError(f"{text!r} is more than a thousand years. Give a shorter duration.")
    return timedelta(seconds=float(seconds))


def parse_size(text: str) -> int:
    """Bytes. `1.5 GB` counts in thousands and `20GiB` in 1,024s."""
    text = text.strip()
    (number, unit), *more = _amounts(text, "size", _SIZES)
    if f"{unit.lower()}ib" in _BYTES:
        prefix = unit.upper()
        raise UsageError(f"{text!r} could count in 1,000s or 1,024s. Write {number}{prefix}B or {number}{prefix}iB.")
    if more or unit.lower() not in _BYTES:
        raise UsageError(f"{text!r} is not a size. Give one {_SIZES}.")
    size = Fraction(number) * _BYTES[unit.lower()]
    if size > _LARGEST:
        raise UsageError(f"{text!r} is larger than a store can be. Give a size {_SIZES}.")
    return round(size)


def parse_since(text: str, now: datetime | None = None) -> datetime:
    """A moment in UTC: `2h` or `3 days ago`, `today`, `yesterday`, or an ISO date or time, local unless it says."""
    text, now = text.strip(), now or datetime.now(UTC)
    if (days_back := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
        return datetime.combine(now.astimezone().date() - timedelta(days_back), time()).astimezone(UTC)
    if moment := _date(text):
        return moment
    duration = _duration_in(text, r"\s+ago$", "today")
    return (now - parse_duration(duration, m_is_minutes=True)).astimezone(UTC)


def parse_until(text: str, now: datetime | None = None) -> datetime:
    """A moment in UTC: `30d` or `in 2 weeks`, `tomorrow`, or an ISO date or time. A day lasts to its end."""
    text, now = text.strip(), now or datetime.now(UTC)
    if (days_ahead := {"today": 0, "tomorrow": 1}.get(text.lower())) is not None:
        text = str(now.astimezone().date() + timedelta(days_ahead))
    if moment := _date(text, "T23:59:59" if _DATE.fullmatch(text) else ""):
        return moment
    return (now + parse_duration(_duration_in(text, r"^in\s+", "tomorrow"))).astimezone(UTC)


def parse_end(text: str) -> datetime | None:
    """As `parse_until`, but None for words that mean no end, such as `for good`."""
    endless = ("for good", "forever", "for ever", "never", "no end")
    return None if " ".join(text.lower().split()) in endless else parse_until(text)


def _date(text: str, time_of_day: str = "") -> datetime | None:
    if _DATE.match(text):
        try:
            return datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", text.upper()) + time_of_day).astimezone(UTC)
        except (ValueError, OverflowError, OSError):
            raise UsageError(f"{text!r} is not a date. Write one as 2026-03-01 or 2026-03-01T14:30.") from None
    if re.match(r"\d+[/.-]\d+[/.-]\d|\d+/\d", text):
        raise UsageError(f"Day and month could be either way round in {text!r}. Write a date as 2026-03-01.")
    return None


def _duration_in(text: str, filler: str, day: str) -> str:
    duration = re.sub(filler, "", text, flags=re.IGNORECASE)
    if not duration[:1].isdigit() and not duration.startswith("."):
        raise UsageError(f"{text!r} is not a time. Give a duration ({_DURATIONS}), a date (2026-03-01) or {day}.")
    return duration


def format_duration(duration: timedelta) -> str:
    """In the largest unit that gives a whole number, so that `parse_duration` reads it back."""
    for unit, length in (("day", _DAY), ("hour", 3600), ("minute", 60), ("second", 1)):
        count, rest = divmod(duration, timedelta(seconds=length))
        if count and not rest:
            return f"{count} {unit}{'' if count == 1 else 's'}"  # not `counted`, whose commas would not be read back
    return f"{duration.total_seconds():f}".rstrip("0").rstrip(".") + " seconds"


def format_size(size: int) -> str:
    """To three digits, counting in thousands."""
    amount = float(size)
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.4g} PB"
