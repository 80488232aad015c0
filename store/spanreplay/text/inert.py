"""Making untrusted text safe to print in a terminal, a log or XML."""

import re
import sys

# Control codes but for tab and newline, what is no character at all, and the marks that reorder text.
_ACTIVE = "\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
_ACTIVE_CHARACTER = re.compile(f"[{_ACTIVE}]")
_ACTIVE_OR_BREAK = re.compile(f"[\t\n{_ACTIVE}]")


def inert(text: str) -> str:
    """Spell out, as an escape, each character that would act on the screen."""
    return _ACTIVE_CHARACTER.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Turn those characters, tabs and line breaks into spaces, for a quote inside a sentence or a table."""
    return _ACTIVE_OR_BREAK.sub(" ", text)


def clipped(text: str, length: int) -> str:
    """Cut a text after `length` characters, and mark the cut."""
    return text if len(text) <= length else text[:length] + "…"


def tell(message: str) -> None:
    """Say something on standard error, where it cannot spoil a result."""
    print(inert(message), file=sys.stderr, flush=True)
