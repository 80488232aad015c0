"""Masking one text, so that JSON inside it stays valid and masking it again changes nothing."""

from __future__ import annotations

import re
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from spanreplay.errors import SpanreplayError
from spanreplay.redaction.detector import KINDS, detect, possible_kinds
from spanreplay.redaction.escapes import views
from spanreplay.redaction.rules import MaskRule, compile_pattern
from spanreplay.redaction.stand_ins import NUMBER, STAND_IN, stand_in

MaskObserver: TypeAlias = Callable[[str, str], None]  # is told each value, and what found it

# The endings of keys whose values tie spans together or measure them. A replay and its costs depend on those.
_STRUCTURAL = (
    r"(?:trace|span|call|tool_?use|response)[._]?id|traceparent|tokens|token_?count[\w.]*|status_code"
    r"|time_?stamp|created|[._](?:ns|ms|unix_nano)|(?:start|end)_?time"
)
STRUCTURAL_KEY = re.compile(
    rf"(?i)(?:{_STRUCTURAL})$|^spanreplay\.(?:format|position|children|handoff_from|experiment)$"
)
_CALL_TYPE = r""""type": ?"(?:function|function_call|tool_call|tool_call_response|tool_use)\""""
_STRUCTURAL_VALUES = re.compile(
    rf"""(?i:{_STRUCTURAL})["']: ?["']?[\w.:+-]+"""
    rf'|{_CALL_TYPE}, ?"id": ?"[\w.:-]+|"id": ?"[\w.:-]+", ?{_CALL_TYPE}'
    r"|\b(?:call_|toolu_|tooluse_|chatcmpl-)[\w-]+"
    r"|\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*",
    re.ASCII,
)
_JSON_WITHOUT_STRINGS = re.compile(rf"(?:[\s{{}}\[\],:]|{NUMBER.pattern}|true|false|null)++")
_GROUPED_DIGITS = re.compile(r"[0-9][0-9 .-]*")  # one value, such as a card's number, and not several
_INSIDE_A_WORD = re.compile(r"(?<=[0-9A-Za-z])[0-9A-Za-z]|(?<=[0-9])\.[0-9]|(?<=[0-9]\.)[0-9]")
_WITHOUT_QUOTES = re.compile(r'[^"]+')
# The brace of a further object in a JSON list. No detector's value, nor what it looks at around one, reaches across it.
_NEXT_ITEM = re.compile(r'\{(?<=[ ,]\{)(?="\w+":)')


class MaskingError(SpanreplayError):
    """Something could not be masked, and so must not be stored. The message never quotes it."""


class _Detection(NamedTuple):
    start: int
    end: int
    found_by: str


class TextMasker:
    """The rules of one service, ready to apply."""

    def __init__(self, key: bytes, rules: Sequence[MaskRule]) -> None:
        detectors = {name for rule in rules for name in rule.detect}
        self._key = key
        self._kinds = tuple(kind for kind in KINDS if kind.detector in detectors)
        self.attributes = frozenset(name for rule in rules for name in rule.attributes)
        patterns = [("pattern", pattern) for rule in rules for pattern in rule.patterns]
        patterns += [("attribute", _member_pattern(name)) for name in sorted(self.attributes)]
        self._patterns = [(found_by, compile_pattern(text, "A rule's pattern")) for found_by, text in patterns]
        self._has_own_patterns = any(rule.patterns for rule in rules)
        self._encoded_attributes = [name.encode() for name in self.attributes]

    def may_change(self, data: bytes) -> bool:
        """Whether UTF-8 text or a serialized span is worth a closer look."""
        named = any(name in data for name in self._encoded_attributes)
        return self._has_own_patterns or named or bool(possible_kinds(data, self._kinds))

    def mask(self, text: str, deadline: float, observe: MaskObserver | None = None, *, whole: bool = False) -> str:
        """`deadline` is a moment of `time.monotonic`. With `whole` all of the text goes, as an attribute's value."""
        masked = self._mask_once(text, deadline, observe, whole)
        while masked != text and self._has_own_patterns:  # a pattern may match anew beside a stand-in
            text = masked
            masked = self._mask_once(text, deadline, observe, whole)
        return masked

    def mask_repeated(self, text: str, deadline: float, known: dict[str, str]) -> str:
        """`mask`, for a text that may repeat earlier ones or their list items, as each model call does its history.

        `known` has those with their results, and gets this one's. A rule's own pattern could match across items.
        """
        if text not in known:
            if not self.may_change(text.encode("utf-8", "surrogatepass")):
                known[text] = text
            elif self._patterns or len(items := _NEXT_ITEM.split(text)) == 1:
                known[text] = self.mask(text, deadline)
            else:
                return "{".join([self.mask_repeated(item, deadline, known) for item in items])
        return known[text]

    def _mask_once(self, text: str, deadline: float, observe: MaskObserver | None, whole: bool) -> str:
        data = text.encode("utf-8", "surrogatepass")
        if not (whole or self.may_change(data)):
            return text
        *_, (plain, offsets) = views(text)
        found = [_Detection(0, len(plain), "attribute")] if whole else self._found(plain, data, deadline)
        pieces: list[str] = []
        done = 0
        for start, end, found_by in _replaceable(plain, found):
            pieces += text[done : offsets[start]], stand_in(self._key, plain[start:end])
            done = offsets[end]
            if observe:
                observe(plain[start:end], found_by)
            _seconds_left(deadline)
        return "".join([*pieces, text[done:]])

    def _found(self, plain: str, data: bytes, deadline: float) -> list[_Detection]:
        found = []
        for kind, start, end in detect(plain, possible_kinds(data, self._kinds)):
            found.append(_Detection(start, end, kind.detector))
            _seconds_left(deadline)
        try:
            for found_by, pattern in self._patterns:
                matches = pattern.finditer(plain, timeout=_seconds_left(deadline), concurrent=True)
                found += (_whole_words(plain, *match.span(), found_by) for match in matches if match[0])
        except TimeoutError:
            raise _too_slow() from None
        return _outside(found, [match.span() for match in _STRUCTURAL_VALUES.finditer(plain)]) if found else []


def _member_pattern(key: str) -> str:
    """Match the value of a member with this key, in JSON or a printed dict."""
    return rf"""["']{re.escape(key)}["']\s*:\s*(?:"\K[^"]+|'\K[^']+|\K{NUMBER.pattern})"""


def _seconds_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise _too_slow()
    return left


def _too_slow() -> MaskingError:
    return MaskingError("masking passed its time limit; make the rules' patterns simpler")


def _whole_words(text: str, start: int, end: int, found_by: str) -> _Detection:
    """Widen a match to the words that it cuts through, since a stand-in inside a number or `null` would break JSON."""
    while _INSIDE_A_WORD.match(text, start):
        start -= 1
    while _INSIDE_A_WORD.match(text, end):
        end += 1
    return _Detection(start, end, found_by)


def _outside(found: Iterable[_Detection], kept: Sequence[tuple[int, int]]) -> list[_Detection]:
    """Leave out each stretch that lies wholly within one of `kept`, which are in order and do not overlap."""
    starts = [start for start, _ in kept]
    return [each for each in found if not (at := bisect_right(starts, each.start)) or kept[at - 1][1] < each.end]


def _replaceable(text: str, found: Sequence[_Detection]) -> Iterator[_Detection]:
    """Give what to replace, in order: joined where it overlaps, and cut around stand-ins and JSON's syntax."""
    joined: list[_Detection] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if joined and each.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, each.end))
        else:
            joined.append(each)
    if not joined:
        return
    earlier = [match.span() for match in STAND_IN.finditer(text)]
    for stretch in _outside(joined, earlier):
        for start, end in _between(text, stretch, earlier):
            if _JSON_WITHOUT_STRINGS.fullmatch(text, start, end) and not _GROUPED_DIGITS.fullmatch(text, start, end):
                yield from (_Detection(*each.span(), stretch.found_by) for each in NUMBER.finditer(text, start, end))
            elif (start, end) == stretch[:2] or any(map(str.isalnum, text[start:end])):
                yield _Detection(start, end, stretch.found_by)


def _between(text: str, stretch: _Detection, earlier: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Split a stretch at double quotes and at earlier stand-ins."""
    first = max(bisect_right(earlier, (stretch.start, 0)) - 1, 0)
    last = bisect_right(earlier, (stretch.end, 0))
    start = stretch.start
    for cut_start, cut_end in (*earlier[first:last], (stretch.end, stretch.end)):
        yield from (piece.span() for piece in _WITHOUT_QUOTES.finditer(text, start, min(cut_start, stretch.end)))
        start = max(start, cut_end)
