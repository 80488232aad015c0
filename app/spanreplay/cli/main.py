"""Puts the commands together, and turns errors into messages and exit statuses."""

import atexit
import gc
import io
import signal
import sys
from functools import cache
from importlib import import_module
from itertools import takewhile
from types import FrameType
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from spanreplay.cli.help import lay_out
from spanreplay.cli.options import Status
from spanreplay.cli.output import json_owed, print_json_error
from spanreplay.errors import NotReplayableError, SpanreplayError, UsageError
from spanreplay.text.inert import tell

# The modules of `commands`, in the order that the help lists them: as a run passes through them, and then upkeep.
MODULES = (
    *("demo", "serve", "import_", "list_", "show", "check"),
    *("replay", "diff", "tools", "suite", "experiment", "blame", "mcp"),
    *("export", "pin", "delete", "retention", "mask", "db", "token"),
)

# Click's UsageError. Newer Typers keep it in a private module, and export only this subclass.
_CLICK_USAGE_ERROR: Any = typer.BadParameter.__base__


class _RootGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except _CLICK_USAGE_ERROR as error:  # Typer goes on to print it and exit
            print_json_error(UsageError.code, error.format_message())
            raise


app = typer.Typer(
    cls=_RootGroup,
    help="Store an AI agent's OpenTelemetry traces, replay them with one thing changed, and keep them as tests.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for module in MODULES:
    app.add_typer(import_module(f"spanreplay.cli.commands.{module}").app)
lay_out(app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("spanreplay", version("spanreplay"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


@cache
def root_command() -> Any:
    """Build the tree of commands once, since Typer reads every signature to do it."""
    return get_command(app)


def status_of(error: SpanreplayError) -> Status:
    if isinstance(error, NotReplayableError):
        return Status.NOT_REPLAYABLE
    return Status.WRONG_CALL if isinstance(error, UsageError) else Status.FAILED


def _as_interrupt(_: int, frame: FrameType | None) -> None:
    """Treat SIGTERM, which a cancelled CI job sends, as Ctrl-C, so that what ran is stored."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    (on_interrupt if callable(on_interrupt) else signal.default_int_handler)(signal.SIGINT, frame)


def _collect_garbage_rarely() -> None:
    """Skip most garbage collection, which takes a fifth of a short command and finds only live modules."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def main() -> None:
    _collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe or console may not take every character
    on_terminate = signal.signal(signal.SIGTERM, _as_interrupt)
    json_owed.set("--json" in takewhile(lambda word: word != "--", sys.argv[1:]))
    try:
        root_command()(prog_name="spanreplay")
    except SpanreplayError as error:
        tell(f"error: {error}")
        print_json_error(error.code, str(error))
        sys.exit(status_of(error))
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
