"""Writes docs/commands.md from the commands' own help: `make docs`."""

import re
from functools import cache
from inspect import cleandoc
from pathlib import Path

from spanreplay.cli.check_flags import CheckFlags
from spanreplay.cli.filters import Filters
from spanreplay.cli.help import description
from spanreplay.cli.main import root_command
from spanreplay.cli.replay_flags import ReplayFlags

PAGE = Path(__file__).parents[2] / "docs/commands.md"
SHARED = ("--store", "--json")
# The options that several commands share are listed once, as the named command has them.
COMPARING = {"by", "read_only", "ignore", "strict"}
GROUPS = {
    "Filters": ("list", {*Filters.__dataclass_fields__}),
    "Replay options": ("replay", {*ReplayFlags.__dataclass_fields__} - COMPARING),
    "Comparison options": ("replay", COMPARING),
    "Check options": ("replay", {*CheckFlags.__dataclass_fields__}),
    "Conversation options": ("show", {"service", "user"}),
}
HEAD = """\
# Command reference

<!-- Made from the commands' help by `make docs`. -->

`spanreplay COMMAND --help` says more about each. Nearly every command takes these:

- `--store WHERE`, or `SPANREPLAY_STORE`: a file, a `postgresql://` URL or the URL of a [running service](api.md). \
By default `spanreplay/traces.db` in your data folder.
- `--json`: print one JSON value and nothing else on standard output. For an error it has `error`, the sentence, and \
`code`: `invalid_request`, `unknown_trace`, `not_replayable`, `damaged_trace`, `unavailable` or `failed`.

An `ID` is a [reference](glossary.md). The exit status is 0 for done or identical, 1 for a difference, 2 for a wrong
call or unknown id, 3 for not replayable, 4 for failed or undecided, and 130 for interrupted."""


def commands(group=None, path=()):
    """Each command that does something, with the words that name it."""
    for name, command in (group or root_command()).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def _entry(command, parameter):
    words = description(parameter)
    if parameter.envvar == "SPANREPLAY_" + parameter.opts[0].lstrip("-").replace("-", "_").upper():
        words = words.removesuffix(f" Also {parameter.envvar}.")  # the command's own help gives the rule
    return f"- `{command.label(parameter)}`: " + re.sub(r"(?<![\w`])(--[a-z-]+|SPANREPLAY_\w+)", r"`\1`", words)


def _entries(command, names=None):
    """Each option's line, by the way it is typed."""
    listed = (each for each in command.options if each.opts[0] not in SHARED)
    return {each.opts[0]: _entry(command, each) for each in listed if names is None or each.name in names}


@cache
def _groups():
    by_name = {" ".join(path): command for path, command in commands()}
    return {title: _entries(by_name[name], options) for title, (name, options) in GROUPS.items()}


def _section(path, command):
    """A group's options are named by a link if the command takes most of them."""
    entries, links = _entries(command), []
    for title, group in _groups().items():
        taken = {name for name, entry in group.items() if entries.get(name) == entry}
        if len(taken) > len(group) / 2:
            lacking = ", ".join(f"`{name}`" for name in group if name not in entries)
            link = f"[{title.lower()}](#{title.lower().replace(' ', '-')})"
            links.append(f"{link} but {lacking}" if lacking else link)
            entries = {name: entry for name, entry in entries.items() if name not in taken}
    takes = f"Takes {'; '.join(links)}." if links else ""
    usage = " ".join([*path, *(command.label(each) for each in command.arguments)])
    summary = cleandoc(command.help).partition("\n\n")[0]
    paragraphs = (f"### {usage}", f"{summary} {takes}".strip(), "\n".join(entries.values()))
    return "\n\n".join(filter(None, paragraphs))


def page():
    groups = (f"### {title}\n\n" + "\n".join(entries.values()) for title, entries in _groups().items())
    sections = (_section(path, command) for path, command in commands())
    return "\n\n".join([HEAD, "## Shared options", *groups, "## Commands", *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
