"""Type-checked access to untrusted parsed JSON. A null is the same as an absent key."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from spanreplay.errors import SpanreplayError
from spanreplay.messages.jsontext import as_text, parse_or_text

Body: TypeAlias = dict[str, Any]

_SEQUENCES = (list, tuple)


class ShapeError(SpanreplayError):
    """A body or fragment is not in the shape that it is read as."""


def _wrong(what: str, wanted: str, value: object) -> ShapeError:
    found = "missing" if value is None else f"of type {type(value).__name__}"
    return ShapeError(f"{what} should be {wanted}, but is {found}")


def mapping(value: object, what: str) -> Body:
    if isinstance(value, dict):
        return value
    raise _wrong(what, "an object", value)


def optional_mapping(value: object, what: str) -> Body | None:
    return None if value is None else mapping(value, what)


def sequence(value: object, what: str) -> list[Any]:
    if isinstance(value, _SEQUENCES):
        return list(value)
    raise _wrong(what, "a list", value)


def optional_sequence(value: object, what: str) -> list[Any]:
    return [] if value is None else sequence(value, what)


def one_or_many(value: object) -> list[Any]:
    if isinstance(value, _SEQUENCES):
        return list(value)
    return [] if value is None else [value]


def string(value: object, what: str) -> str:
    if isinstance(value, str):
        return value
    raise _wrong(what, "text", value)


def optional_string(value: object, what: str) -> str | None:
    return None if value is None else string(value, what)


def identifier(value: object) -> str | None:
    """Read an id as text, also where a server gives a number."""
    return str(value) if type(value) is int else optional_string(value, "an id")


def base64_text(value: object) -> str | None:
    """Return binary data as base64. JSON holds it so already, and OTLP and SDK dumps hold bytes."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else optional_string(value, "base64 data")


def json_text(value: object) -> str:
    try:
        return "" if value is None else as_text(value)
    except (RecursionError, TypeError, ValueError) as error:
        raise ShapeError(f"a value cannot be written as JSON: {error}") from None


def decoded(value: object) -> object:
    """Parse a value that a trace holds as JSON text. A structured one is returned as it is."""
    return parse_or_text(value) if isinstance(value, str) else value


def schema(value: object) -> Body | None:
    return optional_mapping(decoded(value), "a schema")


def first(body: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := body.get(key)) is not None:
            return value
    return None


def present(**fields: object) -> Body:
    return {key: value for key, value in fields.items() if value is not None}


# Settings and counts are read leniently: instrumentations record them as text, or as an SDK's "not given" marker.


def section(value: object) -> Body:
    return value if isinstance(value, dict) else {}


def word(value: object) -> str | None:
    return value if isinstance(value, str) and value not in ("", "NOT_GIVEN") else None


def flag(value: object) -> bool | None:
    return value if isinstance(value, bool) else None


def number(value: object) -> float | None:
    if value is None:
        return None
    value = decoded(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if type(value) is int and abs(value) < 2**64 else None


def whole(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and found == int(found) else None


def count(body: Mapping[str, Any], *keys: str) -> int:
    return max(whole(first(body, *keys)) or 0, 0)


def is_uncounted(body: Mapping[str, Any], *keys: str) -> bool:
    """Whether one of these counts is null, NaN, negative or no number. Such a count is unknown, and not 0."""
    counts = (whole(body[key]) for key in keys if key in body)
    return any(found is None or found < 0 for found in counts)


def words(value: object) -> tuple[str, ...] | None:
    return tuple(item for item in one_or_many(value) if word(item)) or None


def without_nulls(value: object) -> object:
    """Drop the nulls that an SDK's dump of an object has where the wire has no key."""
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value
