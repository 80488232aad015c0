"""The plain part of YAML that case files use: mappings, lists, and the scalars of JSON.

Values are built from the parser's events, so no tag constructs an object, no alias expands, and `no` stays text.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import yaml

from spanreplay.errors import UsageError

Place: TypeAlias = tuple[str | int, ...]

_PIECES = "!text"  # a list of strings and code points, to be joined
_DEEPEST = 150
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {
    spell(word): value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spell in (str.lower, str.title, str.upper)
}
_WORDS_FOR_NUMBERS = {".nan": math.nan, ".inf": math.inf, "-.inf": -math.inf}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,4000})(\.[0-9]+)?([eE][-+]?[0-9]+)?\Z")
# UTF-8 cannot hold the first of these, and the others hide or reorder text in a review.
_BY_NUMBER = re.compile("([\ud800-\udfff\u202a-\u202e\u2066-\u2069])")
# What a block cannot hold, or would lose to an editor that trims lines.
_NOT_IN_A_BLOCK = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]|[^\\S\n](\n|\\Z)|(\\A|\n)\n\\Z"
)
_UNICODE_BREAK = re.compile("[\x85\u2028\u2029]")


class CaseError(UsageError):
    """A case file cannot be used. The message names the file, the place and the fix."""


class FlawError(Exception):
    """An error at a place in a document. `CaseFile` turns it into a `CaseError` that names the file and line."""

    def __init__(self, place: Place, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.place, self.line = place, line


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        if _BY_NUMBER.search(text) or ("\n" in text and _NOT_IN_A_BLOCK.search(text)):
            return yaml.SequenceNode(_PIECES, list(self._pieces(text)), flow_style=False)
        style = "|" if "\n" in text else '"' if _UNICODE_BREAK.search(text) else None
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, text, style)

    def _pieces(self, text: str) -> Iterator[yaml.Node]:
        for piece in _BY_NUMBER.split(text):
            if _BY_NUMBER.match(piece):
                yield self.represent_int(ord(piece))
            else:
                for line in re.findall(r"[^\n]*\n|[^\n]+", piece):
                    yield self.represent_scalar(self.DEFAULT_SCALAR_TAG, line, '"')

    def represent_items(self, items: Sequence[object]) -> yaml.Node:
        """An embedding has hundreds of numbers, which go on one line."""
        is_vector = len(items) > 1 and all(type(item) is float for item in items)
        return self.represent_sequence(self.DEFAULT_SEQUENCE_TAG, items, flow_style=is_vector)

    def represent_inline(self, mapping: InlineMapping) -> yaml.Node:
        return self.represent_mapping(self.DEFAULT_MAPPING_TAG, mapping, flow_style=True)


class InlineMapping(dict[str, int]):
    """A mapping to write on one line."""


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(tuple, _Dumper.represent_items)
_Dumper.add_representer(InlineMapping, _Dumper.represent_inline)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER, list("-0123456789"))  # so that "1e3" is quoted


def dump(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)


def load(text: str, lines: dict[Place, int] | None = None) -> Any:
    """The document's value. `lines` is filled with the line of every place."""
    events = yaml.parse(text, Loader=_PARSER)
    try:
        roots = [_value(event, events, (), lines) for event in events if isinstance(event, yaml.NodeEvent)]
    except yaml.MarkedYAMLError as error:
        unclosed = error.context_mark if "stream" in str(error.problem) else None
        mark = unclosed or error.problem_mark
        advice = "Check the indentation, and put text that holds punctuation or a backslash in 'single quotes'."
        raise FlawError((), f"This is not YAML: {error.problem}. {advice}", mark.line + 1 if mark else None) from None
    except (yaml.YAMLError, UnicodeError):
        raise FlawError((), "This is not a text file. Restore it, or add the case again.") from None
    if len(roots) > 1:
        raise FlawError((), "A case file holds one document. Remove the line with ---, or split the file there.")
    return roots[0] if roots else None


def _value(event: Any, events: Iterator[Any], place: Place, lines: dict[Place, int] | None) -> Any:
    kind = type(event)
    if lines is not None:
        lines.setdefault(place, event.start_mark.line + 1)
    if kind is yaml.ScalarEvent and event.tag is None:
        return event.value if event.style else _plain(event.value)
    if kind is yaml.AliasEvent or event.tag not in (None, _PIECES if kind is yaml.SequenceStartEvent else None):
        message = "Aliases and tags are not read. Write the value out, in quotes if it starts with * or !."
        raise FlawError(place, message, event.start_mark.line + 1)
    if len(place) > _DEEPEST:
        raise FlawError(place[:3], f"Values are nested more than {_DEEPEST} deep.", event.start_mark.line + 1)
    if kind is yaml.MappingStartEvent:
        return _mapping(events, place, lines)
    items: list[Any] = []
    while type(inner := next(events)) is not yaml.SequenceEndEvent:
        items.append(_value(inner, events, (*place, len(items)), lines))
    if event.tag is None:
        return items
    if not all(type(item) is str or (type(item) is int and 0 <= item <= 0x10FFFF) for item in items):
        raise FlawError(place, f"{_PIECES} takes a list of quoted text and code points.", event.start_mark.line + 1)
    return "".join(item if isinstance(item, str) else chr(item) for item in items)


def _mapping(events: Iterator[Any], place: Place, lines: dict[Place, int] | None) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    while type(event := next(events)) is not yaml.MappingEndEvent:
        key = event.value if type(event) is yaml.ScalarEvent else _value(event, events, (*place, "?"), None)
        line = event.start_mark.line + 1
        if not isinstance(key, str):
            raise FlawError(place, "A key must be text.", line)
        if key in mapping:
            raise FlawError((*place, key), "This key is given twice. Keep one, with a list for several values.", line)
        if lines is not None:
            lines[*place, key] = line
        mapping[key] = _value(next(events), events, (*place, key), lines)
    return mapping


def _plain(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.match(text):
        return float(text) if number[1] or number[2] else int(text)
    return _WORDS_FOR_NUMBERS.get(text, text)
