"""Writes docs/commands.md from the commands' own help: `make docs`."""

import re
from functools import cache
from inspect import cleandoc
from pathlib import Path

from typer.main import get_command

from spanreplay.cli.help import description
from spanreplay.cli.main import app

PAGE = Path(__file__).parents[2] / "docs/commands.md"
SHARED = ("--store", "--json")
HEAD = """\
# Command reference

<!-- Made from the commands' help by `make docs`. -->

| Nearly every command takes | |
|---|---|
| `--store WHERE`, or `SPANREPLAY_STORE` | A file, a `postgresql://` URL or the URL of a [running service](api.md). \
By default `spanreplay/traces.db` in your data folder |
| `--json` | Print one JSON value and nothing else on standard output. For an error it has `error`, the sentence, and \
`code`: `invalid_request`, `unknown_trace`, `not_replayable`, `damaged_trace`, `unavailable` or `failed` |

An id may be any unique prefix of one, in either case, or a `traceparent`.

| Exit status | |
|---|---|
| 0 | done, or identical |
| 1 | differs |
| 2 | wrong call or unknown id |
| 3 | not replayable |
| 4 | failed |
| 130 | interrupted |
"""


@cache
def top():
    return get_command(app)


def commands(group=None, path=()):
    """Each command that does something, with the words that name it."""
    for name, command in (group or top()).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def _row(command, parameter):
    words = re.sub(r"(?<![\w`])(--[a-z-]+|SPANREPLAY_\w+)", r"`\1`", description(parameter))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{command.label(parameter)}`", words)) + " |"


def _section(path, command):
    rows = [_row(command, each) for each in (*command.arguments, *command.options) if each.opts[0] not in SHARED]
    table = "\n".join(["\n| Argument or option | |", "|---|---|", *rows, ""]) if rows else ""
    return f"\n## {' '.join(path)}\n\n{cleandoc(command.help)}\n{table}"


def page():
    return HEAD + "".join(_section(path, command) for path, command in commands())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
