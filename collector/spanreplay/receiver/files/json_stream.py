"""The JSON objects in a text of any size, which may hold several documents, other output and damage.

Streaming parsers stop for good at the first fault and refuse NaN, so this steps through the outer arrays and objects
itself and leaves everything inside them to the standard parser.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

from msgspec import Struct

from spanreplay.otlp.json_codec import PARSER
from spanreplay.receiver.files.findings import Flaw

# Keys under which exports keep their lists of resources or traces.
_WRAPPERS = frozenset(
    {"resourceSpans", "resourceLogs", "resourceMetrics", "resource_spans", "resource_logs"}
    | {"batches", "data", "result", "trace", "traces", "runs"}
)
_DEEPEST = 8  # of wrappers in wrappers
_CHUNK = 256 * 1024
_MARGIN = 32  # longer than any token that the end of the buffer can cut, strings aside
_TOKEN = re.compile(r"[^\s\ufeff\x00\x1a]")
# Where to go on after a fault: at the next line, or where a document may start within this one.
_RESUME = re.compile(
    r'\n|(?<=\n)[\[{]|\{[ \t]*\n|\{ ?"(?:resourceSpans|resourceLogs|name|body)"'
    r'|(?<=\w )\{ ?"(?:resource|traceId)"'  # behind the time and the stream's name, in a line of CloudWatch's
)
_LINE_END = re.compile("\n")
_SPREAD_OUT = re.compile(r'\[[ \t]*\n|\{[ \t]*\n\s*"')
_MEANT_AS_JSON = re.compile(r'[\[\s]*\{\s*(?:"|$)')


class ScannedValue(Struct, frozen=True):
    line: int
    value: Any
    in_wreckage: bool  # it may be just some inner part of a damaged document


class _MalformedError(Exception):
    def __init__(self, cause: str, line: int) -> None:
        self.cause, self.line = cause, line


def scan(read: Callable[[int], str]) -> Iterator[ScannedValue | Flaw]:
    text = _Cursor(read)
    in_wreckage, reported = False, 0
    while first := text.peek():
        line, ahead, at_line_start = text.line, text.ahead(), text.at_line_start()
        in_wreckage = in_wreckage and not (at_line_start and first in "[{")
        if first not in "[{":
            text.advance()
            if first != ",":  # as between objects that were cut out of an array
                is_remark = ahead.startswith(("#", "//", "```"))
                if not is_remark and (not in_wreckage or (at_line_start and first not in "]}")):
                    yield _stray_text(line, ahead)
                text.skip_to(_RESUME)
            continue
        try:
            for at, value in _objects(text, 0):
                yield ScannedValue(at, value, in_wreckage)
        except _MalformedError as error:
            # A line that was cut short is noticed only on the next one, or the one after.
            one_line = error.line <= line + 2 and not _SPREAD_OUT.match(ahead)
            at = line if one_line else error.line
            if at > reported:
                meant = _MEANT_AS_JSON.match(ahead)
                yield Flaw(f"line {at}", f"not valid JSON: {error.cause}", "damaged" if meant else "foreign")
            in_wreckage, reported = True, max(at, reported)
            text.skip_to(_RESUME)


def _stray_text(line: int, text: str) -> Flaw:
    if text.startswith(('"{', '"[')):
        return Flaw(f"line {line}", "it is JSON inside a string; unquote it with `jq -r`", "foreign")
    return Flaw(f"line {line}", f"not JSON: {text.splitlines()[0][:40]!r}", "foreign")


def _objects(text: _Cursor, depth: int) -> Iterator[tuple[int, Any]]:
    """Every value but the arrays and wrappers around them, with its line."""
    first = text.peek()
    line = text.line
    if first not in ("[", "{") or depth > _DEEPEST:
        yield line, text.value()
    elif first == "[":
        for _ in text.members("]"):
            yield from _objects(text, depth + 1)
    elif (members := (yield from _unless_wrapper(text, depth))) is not None:
        yield line, members


def _unless_wrapper(text: _Cursor, depth: int) -> Generator[tuple[int, Any], None, dict[str, Any] | None]:
    """Return the object that opens here, or yield the items of the lists that it wraps and return None."""
    members: dict[str, Any] = {}
    is_wrapper = False
    for _ in text.members("}"):
        key = text.key()
        opener = text.peek() if key in _WRAPPERS and depth <= _DEEPEST else ""
        if opener == "[":
            is_wrapper = True
            yield from _objects(text, depth + 1)
        elif opener == "{":
            members[key] = yield from _unless_wrapper(text, depth + 1)
            is_wrapper = is_wrapper or members[key] is None
        else:
            members[key] = text.value()
    return None if is_wrapper else members


class _Cursor:
    """A position in a text of which only the part still needed is in memory."""

    def __init__(self, read: Callable[[int], str]) -> None:
        self._read, self._ended = read, False
        self._buffer, self._position = "\n", 1
        self._line, self._counted = 1, 1

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._line

    def at_line_start(self) -> bool:
        return self._buffer[self._position - 1] == "\n"

    def advance(self) -> None:
        self._position += 1

    def peek(self) -> str:
        """Move to the next character that is not white space, and return it. Empty at the end."""
        self.skip_to(_TOKEN)
        return self._buffer[self._position : self._position + 1]

    def ahead(self) -> str:
        if len(self._buffer) - self._position < 80:
            self._fill()
        return self._buffer[self._position : self._position + 80]

    def skip_to(self, pattern: re.Pattern[str]) -> None:
        while not (found := pattern.search(self._buffer, self._position)):
            self._position = max(self._position, len(self._buffer) - _MARGIN)
            if not self._fill():
                self._position = len(self._buffer)
                return
        self._position = found.start()

    def members(self, closer: str) -> Iterator[None]:
        """Stops at each member of the array or object that opens here. A comma may follow the last."""
        self.advance()
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self._take(",")
        self.advance()

    def key(self) -> str:
        if self.peek() != '"':
            raise self._expected("a name in double quotes")
        key: str = self.value()
        self._take(":")
        if self.peek() == "{" and self.at_line_start() and self.ahead().startswith('{"'):  # the next of JSON Lines
            raise _MalformedError("it is cut short", self.line)
        return key

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = PARSER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                at_end = error.pos > len(self._buffer) - _MARGIN or error.msg.startswith("Unterminated")
                if at_end and self._fill():
                    continue
                cause = "it is cut short" if at_end and error.pos >= len(self._buffer.rstrip()) else _cause(error)
                raise _MalformedError(cause, self.line + self._buffer.count("\n", self._position, error.pos)) from None
            except (RecursionError, ValueError, ArithmeticError):
                self.skip_to(_LINE_END)  # each level inside would fail in turn
                raise _MalformedError("it is nested too deeply, or has a number too large", self.line) from None
            if end <= len(self._buffer) - _MARGIN or not self._fill():
                self._position = end
                return value

    def _take(self, token: str) -> None:
        if self.peek() != token:
            raise self._expected(repr(token))
        self.advance()

    def _expected(self, what: str) -> _MalformedError:
        return _MalformedError(f"expecting {what}" if self.peek() else "it is cut short", self.line)

    def _fill(self) -> bool:
        """Doubles what is left, so that a long value is parsed only a few times."""
        more = "" if self._ended else self._read(max(_CHUNK, len(self._buffer) - self._position))
        self._ended = not more
        if more:
            self._line, self._buffer = self.line, self._buffer[self._position - 1 :] + more
            self._position = self._counted = 1
        return bool(more)


def _cause(error: json.JSONDecodeError) -> str:
    if error.msg.startswith(("Unterminated", "Invalid control")):
        return "a string is cut short, or holds a raw line break or tab"
    return error.msg[0].lower() + error.msg[1:]
