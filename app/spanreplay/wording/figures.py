"""Short formats for times, token counts and money."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from spanreplay.messages import Usage


def dollars(amount: float | None) -> str:
    """Format an amount in cents, or with two significant digits if it is less than one."""
    if amount is None:
        return ""
    if amount == 0:
        return "$0"
    return f"${amount:,.{_decimals(amount)}f}"


def dollars_aligned(amounts: Sequence[float | None]) -> list[str]:
    """Format amounts with the same number of decimals, for a column."""
    decimals = max((_decimals(amount) for amount in amounts if amount), default=2)
    return ["" if amount is None else f"${amount:,.{decimals}f}" for amount in amounts]


def dollars_apart(one: float | None, other: float | None) -> Callable[[float], str]:
    """Spells two amounts and their difference with the same decimals, and enough of them to tell the two apart."""
    if not (one and other) or one == other:
        return dollars
    decimals = max(_decimals(one), _decimals(other), _decimals(abs(one - other)) - 1)
    return lambda amount: f"${amount:,.{decimals}f}"


def _decimals(amount: float) -> int:
    return min(8, max(2, 1 - math.floor(math.log10(amount))))


def elapsed(nanoseconds: int | None) -> str:
    if nanoseconds is None:
        return ""
    seconds = nanoseconds / 1e9
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def tokens(usage: Usage) -> str:
    if not (usage.input_tokens or usage.output_tokens):
        return ""
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{reasoning}"


def local_time(moment: datetime, layout: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    try:
        return moment.astimezone().strftime(layout)
    except (OverflowError, OSError):  # some systems know no time zone for 1970
        return moment.strftime(layout)


def exact_time(nanoseconds: int) -> str:
    """Format a span's time with every digit that was sent. OTLP spells a missing time as 0."""
    seconds, rest = divmod(nanoseconds, 10**9)
    moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)
    return local_time(moment, f"%Y-%m-%d %H:%M:%S.{rest:09} %Z") if nanoseconds else ""


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if not -60 < seconds < 14 * 86_400:
        return local_time(moment, "%Y-%m-%d")
    for length, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
