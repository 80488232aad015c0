"""How `--help` is laid out. Typer's own layout shows Python's types, and cuts summaries short."""

from __future__ import annotations

import re
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption


def description(parameter: TyperArgument | TyperOption) -> str:
    sentences = [parameter.help or ""]
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    if parameter.show_default and default:
        sentences.append(f"Default: {getattr(default, 'value', default)}.")
    if parameter.envvar:
        sentences.append(f"Also {parameter.envvar}.")
    return " ".join(sentences)


class Command(TyperCommand):
    """A command with our help layout. Click's types are `Any` here, since Typer keeps them private."""

    @property
    def arguments(self) -> list[TyperArgument]:
        return [each for each in self.params if isinstance(each, TyperArgument)]

    @property
    def options(self) -> list[TyperOption]:
        return [each for each in self.params if isinstance(each, TyperOption) and not each.hidden]

    def label(self, parameter: TyperArgument | TyperOption) -> str:
        """Return the parameter as it is typed. An argument's metavar has its brackets and dots already."""
        if isinstance(parameter, TyperArgument):
            return parameter.metavar or ""
        typed, _ = parameter.get_help_record(self.context_class(self)) or ("", "")
        return re.sub(r"[<>]", "", typed)

    def get_short_help_str(self, limit: int = 0) -> str:
        return " ".join((self.help or "").partition("\n\n")[0].split()).partition(". ")[0].rstrip(".") + "."

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(self.label, self.arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, parameters in (("Arguments", self.arguments), ("Options", self.options)):
            if parameters:
                with formatter.section(title):
                    formatter.write_dl([(self.label(each), description(each)) for each in parameters])


def lay_out(app: typer.Typer) -> None:
    """Give every command below `app` this layout."""
    for command in app.registered_commands:
        command.cls = Command
    for group in app.registered_groups:
        if group.typer_instance:
            lay_out(group.typer_instance)
