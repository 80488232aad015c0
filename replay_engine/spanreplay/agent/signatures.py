"""JSON schemas from Python's type hints, and JSON values back into those types."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import Json

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_SECTION = re.compile(r"^(?:Args|Arguments|Parameters|Returns|Raises|Yields):\s*$", re.MULTILINE)
_DESCRIBED = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?: (.+(?:\n\1[ \t]+.+)*)", re.MULTILINE)


def schema_of(kind: object) -> dict[str, Any]:
    """Return a JSON schema whose root is written out, as providers require, with nested types under `$defs`."""
    nested: dict[str, Any] = {}

    def foreign(model: Any) -> dict[str, Any]:  # Pydantic models describe themselves
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        described: dict[str, Any] = model.model_json_schema()
        nested.update(described.pop("$defs", {}))
        return described

    schema = msgspec.json.schema(kind, schema_hook=foreign)
    nested |= schema.pop("$defs", {})
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        schema = dict(nested[name] if f"'{reference}'" in repr(nested) else nested.pop(name))
    return schema | ({"$defs": nested} if nested else {})


def typed(value: Json, kind: Any) -> Any:
    """Convert the value to the type. Raises ValueError where it does not fit."""
    try:
        return msgspec.convert(value, kind, strict=False, dec_hook=_foreign_instance)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _foreign_instance(kind: Any, value: Any) -> Any:
    if not hasattr(kind, "model_validate"):
        raise NotImplementedError
    return kind.model_validate(value)


def plain(value: object) -> Any:
    """Convert a tool's return value to JSON values."""

    def foreign(item: Any) -> Any:
        return item.model_dump(mode="json") if hasattr(item, "model_dump") else str(item)

    try:
        return msgspec.to_builtins(value, enc_hook=foreign, str_keys=True)
    except TypeError:
        return str(value)


class FunctionSignature:
    """A function's parameters as a JSON schema, and the binding of a model's arguments to them."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        parameters = inspect.signature(function).parameters.values()
        self._takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self._named = {parameter.name: parameter for parameter in parameters if parameter.kind in _BY_NAME}
        try:
            hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
            self._types = {key: hints.get(key, _written_type(parameter)) for key, parameter in self._named.items()}
            self.schema = schema_of(msgspec.defstruct(name, [*self._types.items()]))
        except (NameError, TypeError) as error:
            raise UsageError(
                f"The arguments of tool {name} have no JSON schema: {error}. "
                "Annotate them with JSON types, dataclasses or Pydantic models that are defined at module level."
            ) from None
        self.description, described = _read_docstring(inspect.getdoc(function) if inspect.isroutine(function) else None)
        self.schema.pop("title", None)
        self.schema["required"] = [key for key, parameter in self._named.items() if _is_required(parameter)]
        for key in described.keys() & self._named.keys():
            self.schema["properties"][key].setdefault("description", described[key])

    def bind(self, arguments: Json) -> dict[str, Any]:
        """Return the keyword arguments. Raises ValueError, in words that a model can act on."""
        if not isinstance(arguments, dict):
            raise ValueError("the arguments are not a JSON object")
        if missing := [key for key in self.schema["required"] if key not in arguments]:
            raise ValueError(f"missing argument {missing[0]}")
        if not self._takes_any and (unknown := [key for key in arguments if key not in self._named]):
            raise ValueError(f"unknown argument {unknown[0]}")
        bound = {}
        for key, value in arguments.items():
            try:
                bound[key] = typed(value, self._types.get(key, Any))
            except ValueError as error:
                raise ValueError(f"argument {key}: {error}") from None
        return bound


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def _written_type(parameter: inspect.Parameter) -> Any:
    unusable = parameter.annotation is parameter.empty or isinstance(parameter.annotation, str)
    return Any if unusable else parameter.annotation


def _read_docstring(docstring: str | None) -> tuple[str | None, dict[str, str]]:
    """Return the tool's description, and each argument's from an `Args:` section."""
    # Not docstring_parser: it drops sections such as `Example:` from the description, and raises on a stray line.
    # The description goes to the model, so any change to it makes the agent's stored runs diverge.
    description, *sections = _SECTION.split(docstring or "")
    described = {name: " ".join(text.split()) for _, name, text in _DESCRIBED.findall(sections[0] if sections else "")}
    return description.strip() or None, described
