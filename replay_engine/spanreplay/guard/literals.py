"""The project's one parser of Python reprs. Nothing in the text is evaluated or imported."""

from __future__ import annotations

import ast
import datetime
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

_LONGEST_REPR = 1_000_000
_NO_VALUE = object()
_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    kind.__name__: kind for kind in (datetime.datetime, datetime.date, datetime.time, datetime.timedelta, Decimal, UUID)
}
# Strings are matched only to be passed over. The closing quote is optional, which keeps the search linear.
_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_ANGLED = re.compile(rf"({_STRING})|<[\w.]++: ({_STRING}|-?\d++)>|<(?:[^<>]|<[^<>]*+>)*+>", re.DOTALL)
_NEXT_FIELD = re.compile(rf"({_STRING})|(?<!,) (?=\w++=)", re.DOTALL)


def parse(text: str, otherwise: object = None) -> object:
    """Parse JSON, or else a repr."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return parse_repr(text, otherwise)


def parse_repr(text: str, otherwise: object = None, *, skip_objects: bool = False) -> object:
    """Parse a repr. `Order(id=7)` becomes the dict of its fields, and `<State.SENT: 'sent'>` its value.

    A text that holds any other `<object>` is no value, unless `skip_objects` puts None in its place.
    """
    if len(text) > _LONGEST_REPR:
        return otherwise
    source = _ANGLED.sub(lambda found: found[1] or found[2] or ("None" if skip_objects else found[0]), text.strip())
    if re.match(r"\w++=", source):  # str() of a Pydantic model: id=7 total=2.5
        source = f"Model({_NEXT_FIELD.sub(lambda found: found[1] or ', ', source)})"
    try:
        with warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(source, mode="eval").body)
    except (ValueError, SyntaxError, TypeError, ArithmeticError, AttributeError, MemoryError, RecursionError):
        return otherwise


def repr_as_json(text: object, otherwise: object = None, *, skip_objects: bool = True) -> Any:
    """Parse a repr into JSON values: tuples and sets become lists, and keys, dates and decimals become text."""
    value = parse_repr(text, _NO_VALUE, skip_objects=skip_objects) if isinstance(text, str) else _NO_VALUE
    if value is not _NO_VALUE:
        with suppress(ValueError, TypeError, RecursionError):
            return json.loads(json.dumps(value, default=_json_form))
    return otherwise


def _json_form(value: object) -> object:
    if isinstance(value, set):
        return sorted(value, key=repr)
    if isinstance(value, bytes | complex):
        raise TypeError("it has no JSON form")
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _value(node: ast.expr | None) -> object:
    match node:
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Attribute(attr="utc"):
            return datetime.UTC
        case ast.Constant(value) if value is Ellipsis:
            raise ValueError("a part of the value was left out")
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args, keywords) if name != "set":
            fields = {keyword.arg or "": _value(keyword.value) for keyword in keywords}
            if name in _CONSTRUCTORS:
                return _CONSTRUCTORS[name](*map(_value, args), **fields)
            if not args:
                return fields
    return ast.literal_eval(node or "")
