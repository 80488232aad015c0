"""JSON held as text: tool arguments, tool results and structured answers, which need not be JSON at all."""

from __future__ import annotations

import json
import re
from typing import TypeAlias

import msgspec

Json: TypeAlias = "str | bool | int | float | list[Json] | dict[str, Json] | None"
JsonObject: TypeAlias = "dict[str, Json]"


def _refuse_constant(name: str) -> Json:
    raise ValueError(name)


_MAY_BE_JSON = re.compile(r'\s*(?:[-\d{["]|true|false|null)')
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)
_SORTED = json.JSONEncoder(sort_keys=True)
_LENIENT = json.JSONDecoder(parse_constant=_refuse_constant)


def parse_or_text(text: str) -> Json:
    """Return the parsed value, or the text itself if it is not JSON."""
    if not _MAY_BE_JSON.match(text):
        return text
    try:
        return _parse(text)
    except (ValueError, RecursionError):
        return text


def _parse(text: str) -> Json:
    try:
        value: Json = msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError):  # it is the quicker, but refuses lone surrogates and huge numbers
        value = _LENIENT.decode(text)
    return value


def dump_json(value: object, *, indent: int | None = None) -> str:
    """Return readable JSON that is always valid UTF-8: only lone surrogates are escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, default=str) if indent else _COMPACT.encode(value)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode("utf-8")


def as_text(value: object) -> str:
    """Return a string as it is, and any other value as compact JSON."""
    return value if isinstance(value, str) else dump_json(value)


def canonical_json(value: Json) -> str:
    """Spell equal values alike: with sorted keys, and 1.0 as 1. The store keeps hashes of this."""
    return _SORTED.encode(_whole_numbers(value))


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def same_value(left: Json, right: Json) -> bool:
    """Whether two values are equal as JSON: key order does not count and 1 is 1.0, but true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_value(value, right[key]) for key, value in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same_value, left, right))
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def same_text(left: str, right: str) -> bool:
    """Whether two texts are equal, or spell the same JSON object or array."""
    if left == right:
        return True
    parsed = parse_or_text(left)
    return isinstance(parsed, dict | list) and same_value(parsed, parse_or_text(right))
