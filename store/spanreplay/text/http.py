"""Reading the host names and headers that every HTTP client here has to understand."""

import ipaddress
import math
import time
from email.utils import mktime_tz, parsedate_tz


def is_loopback(host: str) -> bool:
    """Whether the host is this machine. Such a host is never reached through a proxy, whose loopback is not ours."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_retry_after(value: str) -> float | None:
    """Return the seconds that a `Retry-After` header asks for, as a number or as a date, or None if it is neither."""
    try:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else float(value)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
