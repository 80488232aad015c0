"""A masking rule, and the reports on what rules found."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from msgspec import Struct

from spanreplay.errors import UsageError
from spanreplay.redaction.detector import DETECTORS
from spanreplay.text.suggestions import did_you_mean

if TYPE_CHECKING:
    import regex

_LONGEST_PATTERN = 2000


class MaskRule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What to replace with stand-ins before a span or log record is stored."""

    name: str
    detect: tuple[str, ...] = ()  # names of detectors
    patterns: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()  # keys, whose values go whole
    service: str | None = None  # None for every service


class MaskedValue(Struct, frozen=True, kw_only=True):
    """One distinct value that the rules replace."""

    value: str
    found_by: str  # a detector's name, `pattern` or `attribute`
    count: int
    places: tuple[str, ...]  # the first few attributes or fields that hold it


class MaskTrial(Struct, frozen=True, kw_only=True):
    """What the rules would do to some spans and log records."""

    records: int
    values: tuple[MaskedValue, ...]  # the most frequent first
    rejected: int  # records that could not be masked
    reasons: tuple[str, ...]


def compile_pattern(pattern: str, label: str) -> regex.Pattern[str]:
    """`label` names the pattern in an error, which must not quote it: it may be the secret itself."""
    import regex

    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, ValueError) as error:
        raise UsageError(f"{label} is not a regular expression: {error}. Put a backslash before + ( [ or *.") from None


def require_valid(rule: MaskRule) -> None:
    if not re.fullmatch(r"[\w.-]{1,100}", rule.name):
        raise UsageError("Name the rule with up to 100 letters, digits, dots and dashes, such as personal-data.")
    if not (rule.detect or rule.patterns or rule.attributes):
        raise UsageError("The rule would mask nothing. Give --detect, --pattern or --attribute.")
    for name in rule.detect:
        if name not in DETECTORS:
            known = ", ".join(DETECTORS)
            raise UsageError(f"There is no detector {name!r}.{did_you_mean(name, DETECTORS)} The detectors: {known}.")
    for number, pattern in enumerate(rule.patterns, 1):
        if len(pattern) > _LONGEST_PATTERN:
            raise UsageError(f"--pattern {number} is longer than {_LONGEST_PATTERN:,} characters. Split it up.")
        if compile_pattern(pattern, f"--pattern {number}").fullmatch(""):
            raise UsageError(f"--pattern {number} also matches no text at all. Use + in place of *.")
    for text in (*rule.patterns, *rule.attributes, *([] if rule.service is None else [rule.service])):
        if not (text and text.isprintable()):
            raise UsageError(r"A pattern, key or service is empty or holds a control code. Write a line break as \n.")
    for key in rule.attributes:
        if "=" in key:
            raise UsageError(f"--attribute takes a key alone, such as {key.partition('=')[0]}: all its values go.")
