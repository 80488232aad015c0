"""Suggesting the name that a mistyped one was meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name most like `name`, whatever its case, if their similarity reaches `cutoff`."""
    spellings = {each.casefold(): each for each in known}
    matches = get_close_matches(name.casefold(), spellings, 1, cutoff)
    return spellings[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, with its leading space, or nothing."""
    meant = nearest(name, known)
    return f" Did you mean {meant}?" if meant else ""
