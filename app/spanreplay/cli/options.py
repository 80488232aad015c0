"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Collection
from enum import IntEnum
from functools import wraps
from typing import Annotated, Any, get_type_hints

import typer


def _store(help: str) -> Any:
    default = "a file in your data folder"
    return typer.Option("--store", envvar="SPANREPLAY_STORE", metavar="WHERE", show_default=default, help=help)


REFERENCE_HELP = "A trace id, any unique prefix of one, a traceparent, or conversation:ID."
Reference = Annotated[str, typer.Argument(metavar="ID", help=REFERENCE_HELP)]
WhichService = Annotated[
    str | None, typer.Option("--service", metavar="NAME", help="Where conversations share an id: this service's.")
]
WhichUser = Annotated[
    str | None, typer.Option("--user", metavar="ID", help="Where conversations share an id: this user's.")
]
CommandOnceOption = Annotated[
    bool,
    typer.Option("--command-once", help="Start the command once for all turns of a conversation, not once a turn."),
]
ConversationsOption = Annotated[bool, typer.Option("--conversations", help="Pick whole conversations, not runs.")]
StoreOption = Annotated[str | None, _store("A file, a database URL or the URL of a running service.")]
DatabaseOption = Annotated[str | None, _store("A file or a database URL.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]


class Status(IntEnum):
    DONE = 0
    DIFFERS = 1
    WRONG_CALL = 2
    NOT_REPLAYABLE = 3
    FAILED = 4
    INTERRUPTED = 130


def option(name: str, metavar: str | None, help: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False, **more)


def expanding(
    name: str, group: type, *, without: Collection[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A decorator that shows Typer the fields of the dataclass `group` in place of a command's parameter `name`.

    The fields in `without` are no options, and keep their defaults.
    """
    shared = {field: each for field, each in inspect.signature(group).parameters.items() if field not in without}
    hints = get_type_hints(group, include_extras=True)
    fields = [parameter.replace(annotation=hints[parameter.name]) for parameter in shared.values()]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(command, eval_str=True).parameters.values()
        expanded = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for each in own
            for parameter in (fields if each.name == name else [each])
        ]

        @wraps(command)
        def gathering(**given: Any) -> None:
            gathered = group(**{field: given.pop(field) for field in shared})
            command(**given, **{name: gathered})

        gathering.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
        gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
        return gathering

    return decorate
