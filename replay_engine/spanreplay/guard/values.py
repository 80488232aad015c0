"""Conversion between a tool's Python values and the JSON or text of a trace."""

from __future__ import annotations

import dataclasses
import datetime
import inspect
import math
import re
import sys
import types
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from spanreplay.guard.literals import parse

UNKNOWN = "<not JSON>"  # stands for a framework's context object and the like
_DEEPEST = 32
_NO_VALUE = object()
_TIMES = (datetime.datetime, datetime.date, datetime.time)
_FROM_TEXT = (Decimal, UUID, PurePath)
# What the protocol's fields of a document are called: in the protocol, LangChain, Haystack and LlamaIndex.
_DOCUMENT_SHAPES = (
    {"content": "content", "id": "id", "metadata": "metadata", "score": "score"},
    {"content": "page_content", "id": "id", "metadata": "metadata"},
    {"content": "content", "id": "id", "metadata": "meta", "score": "score"},
    {"content": "text", "id": "id_", "metadata": "metadata"},
)
_BRACKET = re.compile(r"[\[{]")
_TROUBLE = re.compile(r"error|exception|fail", re.IGNORECASE)


class UnfitError(Exception):
    """A recorded result does not fit the declared type. `structured` is true if the text parsed as some value."""

    def __init__(self, reason: str, *, structured: bool) -> None:
        super().__init__(reason)
        self.structured = structured


class _Unordered(list[object]):
    """A list that holds the members of a set, so that its order means nothing."""


def as_json(value: object, enclosing: tuple[int, ...] = ()) -> object:
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, _TIMES + _FROM_TEXT):
        return value.isoformat() if isinstance(value, _TIMES) else str(value)
    if id(value) in enclosing or len(enclosing) > _DEEPEST:
        return UNKNOWN
    enclosing += (id(value),)
    if isinstance(value, list | tuple | set | frozenset):
        items = [as_json(item, enclosing) for item in value]
        return _Unordered(items) if isinstance(value, set | frozenset) else items
    fields = _fields(value)
    return UNKNOWN if fields is None else {str(key): as_json(item, enclosing) for key, item in fields.items()}


def holds_a_set(value: object) -> bool:
    """Whether a result of `as_json` has a list that was a set."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, _Unordered) or any(map(holds_a_set, items))


def _fields(value: Any) -> abc.Mapping[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if type(value).__name__.endswith(("Context", "ContextWrapper", "Runtime")):
        return None  # a framework's: it holds the whole run, and no model filled it in
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(declared := getattr(type(value), "model_fields", None), dict):
        return {getattr(field, "alias", None) or name: getattr(value, name, None) for name, field in declared.items()}
    names = getattr(type(value), "__struct_fields__", None)
    return None if names is None else {name: getattr(value, name) for name in names}


def return_type(function: Callable[..., object]) -> object:
    """Resolve the return annotation alone: the arguments' may name types imported only for a type checker."""
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    written = getattr(function, "__annotations__", {}).get("return", Any)
    holder = types.SimpleNamespace(__annotations__={"return": written})
    try:
        declared = get_type_hints(holder, getattr(function, "__globals__", {}))["return"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return next(iter(get_args(declared)), Any) if yields else declared


def recorded_value(seen: str, raw: str | None, kind: object) -> object:
    """Convert a recorded result to `kind`. `seen` is the text that the model saw, and `raw` the tool's own value."""
    text = seen if raw is None else raw
    value = parse(text, _NO_VALUE)
    if raw is not None and as_json(spelled := parse(seen, _NO_VALUE)) == as_json(value) != UNKNOWN:
        value = spelled  # a repr keeps tuples, dates and the keys' types, which JSON loses
    if kind is str or (kind is Any and value is None):
        return text
    candidates: list[object] = (
        [value, text] if value is None or isinstance(value, dict | list | tuple) else [text, value]
    )
    candidates += [None] if not text else [_embedded(text)] if value is _NO_VALUE else []
    if isinstance(value, dict) and value.keys() == {"result"}:  # how Google ADK shows whatever is no dict
        candidates.append(value["result"])
    reasons = []
    for candidate in (candidate for candidate in candidates if candidate is not _NO_VALUE):
        try:
            return _typed(candidate, kind)
        except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
            reasons.append(str(error))
    raise UnfitError(f"{text[:200]!r} is no {_name(kind)}: {reasons[0]}", structured=value is not _NO_VALUE)


def retrieved_value(documents: list[dict[str, Any]], seen: str, kind: object) -> object:
    """Convert a retriever's recorded documents to `kind`. `seen` is the text that the program made of them."""
    if get_origin(kind) in (Union, types.UnionType):
        kind = next(member for member in get_args(kind) if member is not types.NoneType)
    if kind is str or kind is Any:
        return seen if kind is str else documents
    contents = [document["content"] for document in documents]
    member = next(iter(get_args(kind)), Any)
    shaped = [[_as_shape(document, shape) for document in documents] for shape in _DOCUMENT_SHAPES]
    candidates: list[list[Any]] = [contents] if member is str else shaped
    for candidate in candidates:
        with suppress(ValueError, TypeError, LookupError):
            members = [_typed(item, member) for item in candidate]
            # A model that ignores unknown fields takes any shape, and would be left without its text.
            if set(_leaves(as_json(members))).issuperset(contents):
                return _typed(members, get_origin(kind) or kind)
    raise UnfitError(f"The retrieved documents are no {_name(kind)}.", structured=True)


def _as_shape(document: dict[str, Any], shape: abc.Mapping[str, str]) -> dict[str, Any]:
    return {name: document[field] for field, name in shape.items() if document.get(field) is not None}


def _leaves(value: object) -> list[object]:
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [value]


def _embedded(text: str) -> object:
    """Parse the value inside a text such as `Result: {"id": 7}`."""
    if (opening := _BRACKET.search(text)) is None or _TROUBLE.search(text[: opening.start()]):
        return _NO_VALUE
    return parse(text[opening.start() : max(map(text.rfind, "]}")) + 1], _NO_VALUE)


def _name(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


def _require(fits: bool, value: object, kind: object) -> None:
    if not fits:
        raise ValueError(f"{_name(kind)} was declared, and {type(value).__name__} was found")


def _typed(value: Any, kind: Any) -> object:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        return _typed(value, arguments[0])
    if origin in (Union, types.UnionType):
        for member in arguments:
            with suppress(ValueError, TypeError, LookupError, ArithmeticError):
                return _typed(value, member)
        _require(False, value, kind)
    if origin is Literal:
        _require(value in arguments, value, kind)
    if kind is Any or not isinstance(origin, type):
        alias_of = getattr(kind, "__value__", None) or getattr(kind, "__supertype__", None)
        return value if alias_of is None else _typed(value, alias_of)
    if hasattr(origin, "model_validate"):
        return _model(value, origin)
    if dataclasses.is_dataclass(origin) or hasattr(origin, "_fields") or hasattr(origin, "__struct_fields__"):
        return _record(value, origin)
    if issubclass(origin, abc.Collection) and not issubclass(origin, str | bytes | Enum):
        return _collection(value, origin, arguments)
    return _scalar(value, origin)


def _model(value: object, kind: Any) -> object:
    try:
        return kind.model_validate(value)
    except ValueError:  # a repr has the fields' names where JSON has their aliases
        if not isinstance(value, dict):
            raise
        aliases = {name: field.alias or name for name, field in kind.model_fields.items()}
        return kind.model_validate({aliases.get(name, name): item for name, item in value.items()})


def _record(value: Any, kind: Any) -> object:
    if isinstance(value, list | tuple) and hasattr(kind, "_fields"):
        value = dict(zip(kind._fields, value, strict=True))
    _require(isinstance(value, dict), value, kind)
    try:
        hints = get_type_hints(kind, vars(sys.modules[kind.__module__]))
    except (NameError, KeyError):
        hints = {}
    computed = (
        {field.name for field in dataclasses.fields(kind) if not field.init} if dataclasses.is_dataclass(kind) else ()
    )
    fields = {name: _loosely(item, hints.get(name, Any)) for name, item in value.items()}
    record = kind(**{name: item for name, item in fields.items() if name not in computed})
    for name in fields.keys() & computed:
        object.__setattr__(record, name, fields[name])
    return record


def _collection(value: Any, kind: Any, arguments: tuple[Any, ...]) -> object:
    if issubclass(kind, abc.Mapping):
        _require(isinstance(value, dict), value, kind)
        keys, items = arguments if len(arguments) == 2 else (Any, Any)
        return {parse(k, k) if keys is int and isinstance(k, str) else k: _loosely(v, items) for k, v in value.items()}
    _require(isinstance(value, list | tuple | set), value, kind)
    fixed = kind is tuple and arguments and arguments[-1] is not Ellipsis
    kinds = arguments if fixed else [arguments[0] if arguments else Any] * len(value)
    members = [_loosely(item, member) for item, member in zip(value, kinds, strict=True)]
    return kind(members) if kind in (tuple, set, frozenset) else members


def _loosely(value: object, kind: Any) -> object:
    """Convert a member, but leave a scalar as it is: Python checks no hints, so a `dict[str, str]` may hold numbers."""
    return value if kind in (str, int, float, bool) else _typed(value, kind)


def _scalar(value: Any, kind: Any) -> object:
    if issubclass(kind, Enum):
        member = kind.__members__.get(value.removeprefix(f"{kind.__name__}.")) if isinstance(value, str) else None
        return kind(value) if member is None else member
    if isinstance(value, kind) or (kind is float and isinstance(value, int)):
        return value  # an int stays one, since it is printed otherwise than a float
    if kind in _TIMES and isinstance(value, str):
        return kind.fromisoformat(value)
    _require(issubclass(kind, _FROM_TEXT) and isinstance(value, str | int | float), value, kind)
    return kind(str(value))
