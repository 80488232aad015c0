"""The user's own program, as the commands that rerun one run or conversation take it."""

import sys
from typing import Annotated

import typer

from spanreplay.errors import UsageError

CommandArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND...]", help="Your own agent code, to run in place of the rebuilt agent."),
]
CommandTimeoutOption = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", show_default="120", help="How long the command may take, besides live calls."),
]


def require_dashes(name: str, command: list[str] | None) -> None:
    """Refuse a second id, which would otherwise be run as a program."""
    if command and sys.argv[-len(command) - 1 : -len(command)] != ["--"]:
        raise UsageError(f"{name} takes one id. To run {command[0]} as your own code, put -- before it.")
