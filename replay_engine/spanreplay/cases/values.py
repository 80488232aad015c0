"""Converting parsed YAML to typed values. An unknown key is an error, and every error names its place."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from spanreplay.cases.yaml_subset import FlawError, Place
from spanreplay.text.suggestions import did_you_mean

_KINDS = {
    "str": "text",
    "array": "a list",
    "object": "keys with values",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "null": "nothing",
}


def plain(value: object) -> Any:
    return msgspec.to_builtins(value)


def typed(data: object, kind: Any, place: Place) -> Any:
    try:
        value = msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise _explained(str(error), place) from None
    except UnicodeError:
        raise FlawError(place, "A name here is not valid Unicode. Remove it.") from None
    _refuse_unknown(data, value, place)
    return value


def mapping(data: object, place: Place) -> dict[str, Any]:
    """Return a copy of a mapping, from which keys can be taken."""
    if not isinstance(data, dict):
        raise FlawError(place, "Expected keys with values here, each as `key: value` on a line of its own.")
    return dict(data)


def require_known(keys: Iterable[str], known: Collection[str], place: Place) -> None:
    for key in keys:
        if key not in known:
            near = did_you_mean(key, known)
            raise FlawError((*place, key), f"There is no such key.{near} The keys here: {', '.join(known)}.")


def _refuse_unknown(data: Any, value: object, place: Place) -> None:
    if isinstance(value, msgspec.Struct) and isinstance(data, dict):
        keys = [key for key in data if key != value.__struct_config__.tag_field]
        require_known(keys, value.__struct_fields__, place)
        for key in keys:
            if isinstance(data[key], dict | list):
                _refuse_unknown(data[key], getattr(value, key), (*place, key))
    elif isinstance(value, tuple):
        for position, (item, converted) in enumerate(zip(data, value, strict=True)):
            _refuse_unknown(item, converted, (*place, position))


def _explained(error: str, place: Place) -> FlawError:
    message, _, path = error.partition(" - at `$")
    below = [int(position) if position else key for key, position in re.findall(r"\.(\w+)|\[(\d+)\]", path)]
    if found := re.fullmatch(r"Expected `(\w+)[^`]*`, got `(\w+)`", message):
        wanted, got = (_KINDS.get(name, name) for name in found.groups())
        advice = " Put it in quotes." if found[1] == "str" and found[2] != "array" else ""
        if found[2] == "str" and found[1] in ("int", "float", "bool"):
            advice = " Write it with no quotes."
        return FlawError((*place, *below), f"Expected {wanted}, not {got}.{advice}")
    if found := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return FlawError((*place, *below), f"The key {found[1]} is missing. Put it back.")
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        return FlawError((*place, *below, found[1]), "There is no such key. Correct or remove it.")
    return FlawError((*place, *below), f"{message}. Undo the edit, or add the case again.")
