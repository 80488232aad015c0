"""Conversions of values to what a column can hold. The exact values stay in the chunks."""

from datetime import UTC, datetime, timedelta

from spanreplay.otlp.values import encodable

MAX_BIGINT = 2**63 - 1
MAX_LABEL = 256

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_label(text: str) -> str:
    """Cut text to a name's length, without the NULs and lone surrogates that the databases refuse."""
    return encodable(text).replace("\0", "\N{REPLACEMENT CHARACTER}")[:MAX_LABEL]


def as_bigint(number: int) -> int:
    return number if 0 <= number <= MAX_BIGINT else max(0, min(number, MAX_BIGINT))


def to_microseconds(moment: datetime) -> int:
    """Count microseconds since 1970. A time with no zone is local time."""
    return ((moment if moment.tzinfo else moment.astimezone()) - _EPOCH) // timedelta(microseconds=1)


def from_microseconds(count: int) -> datetime:
    return _EPOCH + timedelta(microseconds=count)
