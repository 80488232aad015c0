"""Validation of the model parameters that a user gives."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from spanreplay.errors import UsageError
from spanreplay.messages import Parameters
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.text.suggestions import did_you_mean

_SPELLINGS = {"max_completion_tokens": "max_tokens", "max_output_tokens": "max_tokens", "stop_sequences": "stop"}
_PYTHON_WORDS = {"None": None, "True": True, "False": False}
_FINITE = sys.float_info.max
_WHOLE = (int, "a whole number")
_NUMBER = (Annotated[float, msgspec.Meta(ge=-_FINITE, le=_FINITE)], "a number")
# Only the bounds that every provider has. The parameters that are not listed take text.
_KINDS: dict[str, tuple[Any, str]] = {
    "temperature": (Annotated[float, msgspec.Meta(ge=0, le=_FINITE)], "a number from 0 up, such as 0.7"),
    "top_p": (Annotated[float, msgspec.Meta(ge=0, le=1)], "a number from 0 to 1"),
    "top_k": _WHOLE,
    "max_tokens": (Annotated[int, msgspec.Meta(ge=1)], "a whole number from 1 up"),
    "seed": _WHOLE,
    "stop": (tuple[str, ...], "text or a list of texts"),
    "frequency_penalty": _NUMBER,
    "presence_penalty": _NUMBER,
    "parallel_tool_calls": (bool, "true or false"),
    "thinking_budget": _WHOLE,
}


def checked_parameters(given: Mapping[str, object]) -> dict[str, object]:
    """Return the parameters under their canonical names and types. A value of None unsets one."""
    checked: dict[str, object] = {}
    for spelling, value in given.items():
        name = _SPELLINGS.get(spelling, spelling)
        if name in ("model", "provider"):
            raise UsageError(f"The {name} is not a parameter. Change it with --{name}.")
        if name not in Parameters.__struct_fields__:
            near = did_you_mean(name, Parameters.__struct_fields__)
            raise UsageError(f"There is no parameter {name}.{near} Known: {', '.join(Parameters.__struct_fields__)}.")
        checked[name] = None if value is None else _checked(name, value)
    return checked


def _checked(name: str, value: object) -> object:
    kind, wanted = _KINDS.get(name, (str, "text"))
    try:
        return msgspec.convert([value] if name == "stop" and isinstance(value, str) else value, kind)
    except msgspec.ValidationError:
        raise UsageError(f"{value!r} is no value for {name}, which takes {wanted}.") from None


def parameters_in_text(given: Mapping[str, str]) -> dict[str, object]:
    """Validate parameters that were typed on a command line or in a form, in JSON's or Python's spelling."""

    def value(name: str, text: str) -> object:
        parsed = _PYTHON_WORDS.get(text, parse_or_text(text))
        return text if _SPELLINGS.get(name, name) == "stop" and not isinstance(parsed, str | list | None) else parsed

    return checked_parameters({name: value(name, text) for name, text in given.items()})


def parameters_from(given: Mapping[str, object]) -> Parameters:
    return msgspec.structs.replace(Parameters(), **checked_parameters(given))
