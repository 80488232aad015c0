"""Patterns and JSON schemas that may come from a trace: they run in bounded time and fetch nothing."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator
from typing import Any

from spanreplay.messages.jsontext import Json

SECONDS = 1.0
_LARGEST_PATTERN = 200_000  # characters, once counted repeats are written out
_COUNTED = re.compile(r"([)}\s]?)\{\s*(\d{1,20})")


class UncheckableError(Exception):
    """The pattern or schema is invalid, or takes too long."""


def search(pattern: str, text: str, seconds: float | None = None) -> bool:
    import regex

    # The engine writes counted repeats out when it compiles, which no time limit covers.
    counts = [(bool(of_group), int(count)) for of_group, count in _COUNTED.findall(pattern)]
    nesting = math.prod(max(count, 1) for of_group, count in counts if of_group)
    if nesting * (len(pattern) + sum(count for of_group, count in counts if not of_group)) > _LARGEST_PATTERN:
        raise UncheckableError("its pattern repeats too much to compile")
    try:
        return regex.search(pattern, text, timeout=SECONDS if seconds is None else max(seconds, 0.001)) is not None
    except TimeoutError:
        raise UncheckableError(f"its pattern took more than {SECONDS:g} s") from None
    except (regex.error, RecursionError, ValueError) as error:
        raise UncheckableError(f"its pattern is invalid: {error}") from None


def schema_violation(schema: dict[str, Any], value: Json) -> str | None:
    """Describe the first violation of the schema, or return None if the value fits."""
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    deadline = time.monotonic() + SECONDS
    base = validators.validator_for(schema, default=Draft202012Validator)

    def pattern(_: object, wanted: str, instance: object, __: object) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not search(wanted, instance, deadline - time.monotonic()):
            yield ValidationError(f"{instance!r} does not match {wanted!r}")

    def timed(keyword: Any) -> Any:
        def check(*arguments: object) -> Any:
            if time.monotonic() > deadline:
                raise UncheckableError(f"its schema took more than {SECONDS:g} s")
            return keyword(*arguments)

        return check

    keywords = {name: timed(keyword) for name, keyword in base.VALIDATORS.items()} | {"pattern": pattern}
    try:
        bounded = _without_dialects(schema)
        validator = validators.extend(base, keywords)(bounded, registry=Registry())  # type: ignore[no-untyped-call]
        error = next(validator.iter_errors(value), None)
    except UncheckableError:
        raise
    except Exception as fault:  # a malformed schema fails in the library with errors of every kind
        raise UncheckableError(f"its schema cannot be used: {' '.join(str(fault).split())}") from None
    return None if error is None else f"{error.json_path}: {error.message}"


def _without_dialects(schema: Any) -> Any:
    """Drop `$schema`, which would switch to a validator that has no time limit."""
    if isinstance(schema, list):
        return [*map(_without_dialects, schema)]
    if not isinstance(schema, dict):
        return schema
    if "patternProperties" in schema:
        raise UncheckableError("its schema uses patternProperties, which cannot be run in bounded time")
    return {
        key: _without_dialects(item) for key, item in schema.items() if key != "$schema" or not isinstance(item, str)
    }
