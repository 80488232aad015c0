"""`spanreplay tools set`, `remove` and `list`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import JsonOption, StoreOption
from spanreplay.cli.output import print_json
from spanreplay.errors import UsageError
from spanreplay.text.inert import inert
from spanreplay.text.suggestions import did_you_mean

if TYPE_CHECKING:
    from spanreplay.store import Store
    from spanreplay.store.tools import ToolSetting

app = typer.Typer()
group = typer.Typer(
    help="Declare which tools are read-only, and which of their fields do not count.", no_args_is_help=True
)
app.add_typer(group, name="tools")

PatternArgument = Annotated[str, typer.Argument(metavar="PATTERN", help="A tool's name, or a glob such as 'get_*'.")]
ForAgentOption = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", show_default="every agent", help="Only this agent's tools.")
]


@group.command("set")
def set_(
    pattern: PatternArgument,
    read_only: Annotated[
        bool | None, typer.Option("--read-only/--no-read-only", show_default=False, help="Their calls are no effects.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            "--ignore", metavar="FIELD", help="A key or path that does not count. Can be given several times."
        ),
    ] = None,
    agent: ForAgentOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Declare tools for every comparison, rerun and new case of this store. It never lets their code run.

    For a pattern that has a setting already, an option that you leave out stays as it was.
    """
    from spanreplay.catalog.tools import tools_seen
    from spanreplay.cli.views.tools import setting_words, warn_of_no_match
    from spanreplay.replay.comparison import Ignore
    from spanreplay.replay.tool_settings import declarations_in
    from spanreplay.store import open_store
    from spanreplay.store.tools import ToolSetting

    if read_only is None and not ignore:
        raise UsageError("Say what to declare: --read-only, --ignore FIELD, or both.")
    if not (pattern := pattern.strip()):
        raise UsageError("The pattern is empty. Give a tool's name, or a glob such as 'get_*'.")
    if ignore and ":" in pattern:
        raise UsageError("A pattern with a colon cannot have ignored fields. Write ? in the colon's place.")
    with open_store(store) as opened:
        held = _find(opened, pattern, agent) or ToolSetting(pattern=pattern)
        setting = ToolSetting(
            pattern=pattern,
            read_only=held.read_only if read_only is None else read_only,
            ignore=tuple(dict.fromkeys(ignore)) if ignore else held.ignore,
            agent=agent,
        )
        Ignore(declarations_in(setting).ignore)  # a field that it refuses would break every later comparison
        opened.set_tool_setting(setting)
        seen = tools_seen(opened)
    if as_json:
        print_json(setting)
    else:
        print(inert(f"{pattern}: {setting_words(setting)}"))
    warn_of_no_match(setting, seen)


@group.command()
def remove(
    pattern: PatternArgument, agent: ForAgentOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Remove a pattern's setting. Cases keep their copy of it."""
    from spanreplay.store import open_store

    with open_store(store) as opened:
        if (setting := _find(opened, pattern.strip(), agent)) is None:
            near = did_you_mean(pattern, {other.pattern for other in opened.tool_settings()} - {pattern})
            whose = "every agent" if agent is None else f"agent {agent}"
            raise UsageError(f"{pattern} has no setting for {whose}.{near} `spanreplay tools list` shows the settings.")
        opened.remove_tool_setting(setting.pattern, agent)
    if as_json:
        print_json(setting)
    else:
        print(inert(f"Removed the setting of {setting.pattern}."))


@group.command("list")
def list_(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the settings, and every tool of the stored runs with its calls, failures, class and a suggestion."""
    from spanreplay.catalog.tools import tools_seen
    from spanreplay.cli.views.tools import print_tools, tools_json
    from spanreplay.store import open_store

    with open_store(store) as opened:
        tools, settings = tools_seen(opened), opened.tool_settings()
    if as_json:
        print_json(tools_json(tools, settings))
    else:
        print_tools(tools, settings)


def _find(store: Store, pattern: str, agent: str | None) -> ToolSetting | None:
    return next((held for held in store.tool_settings() if (held.pattern, held.agent) == (pattern, agent)), None)
