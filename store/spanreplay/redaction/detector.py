"""The detector of likely secrets. It names the kind of a secret, and never its text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from spanreplay.redaction.escapes import views

_NAMED = r"(?i)(?:password|passwd|secret|api[_-]?key|token)[\"']?\s?[:=]\s?[\"']?"
# Each pattern also serves for --redact, which is given `\K` where the group starts.
_KINDS = {
    "an API key": (
        r"\b(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}"
        r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}|hf_\w{30,})"
    ),
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*",
    "a JSON web token": r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    "a bearer token": r"Bearer (?P<value>[\w.~+/-]{16,}=*)",
    "a password in an address": r"://[^\s/:@]{0,64}:(?P<value>[^\s/@]{1,128})(?=@)",
    "a password or token": _NAMED + r"(?P<value>[^\s\"'\\,;&{}]{6,})",
    "a card number": r"(?<![\w.-])[3-6]\d{3}(?:[ -]?\d){11,12}(?![\w-])",
    "an email address": r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})*\.[A-Za-z]{2,}",
}
_STAND_IN = re.compile(r"redacted[-_]\d|.*@example\.(com|org|net)$", re.IGNORECASE)


def likely_secrets(text: str) -> list[str]:
    """Return the kinds of secret that the text seems to hold."""
    return list(dict.fromkeys(kind for view, _ in views(text) for kind in _kinds_in(view)))


def _kinds_in(text: str) -> Iterator[str]:
    for kind, pattern in _KINDS.items():
        values = (found.groupdict().get("value") or found[0] for found in re.finditer(pattern, text))
        if any(not _STAND_IN.match(value) and (kind != "a card number" or _luhn(value)) for value in values):
            yield kind


def _luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def pattern_for(kind: str) -> str:
    """Return the `--redact` pattern for a kind of secret. It holds no single quote, so a shell can quote it."""
    return _KINDS[kind].replace("(?P<value>", r"\K(?:").replace("'", r"\x27")
