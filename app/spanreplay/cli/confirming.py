"""Asking before something that costs money or cannot be undone."""

import sys
from typing import Annotated

import typer

from spanreplay.errors import UsageError
from spanreplay.text.inert import tell

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def confirm(question: str, *, yes: bool, instead: str = "--yes") -> None:
    """Return if the user agrees. `instead` names what stands for an answer where there is no terminal to ask at."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError(f"Nothing was done, since there is no terminal to ask at. Give {instead} to go ahead.")
    sys.stdout.flush()
    tell(f"{question} [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("Nothing was done.")
