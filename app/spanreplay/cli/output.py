"""Writing to the terminal. Text from a trace goes through `inert`, so that it cannot act as markup or control codes."""

from __future__ import annotations

import json
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Whether --json was given and its one value is still to be printed.
json_owed = ContextVar("json_owed", default=False)


@cache
def console(*, stderr: bool = False) -> Console:
    """Return a console with markup off. Style its text with `rich.text.Text`."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(value: object) -> None:
    import msgspec

    print(json.dumps(msgspec.to_builtins(value), indent=2))
    json_owed.set(False)


def print_json_error(code: str, message: str) -> None:
    """Make the error the command's one JSON value, unless it has printed its result already."""
    if json_owed.get():
        print_json({"code": code, "error": message})
