"""`spanreplay diff`."""

from typing import Annotated

import typer

from spanreplay.cli.options import JsonOption, StoreOption, WhichService, WhichUser
from spanreplay.cli.output import print_json
from spanreplay.cli.verdicts import ByOption, IgnoreOption, ReadOnlyOption, StrictOption, exit_status

app = typer.Typer()


@app.command()
def diff(
    original: Annotated[
        str, typer.Argument(metavar="A", help="The original: a trace id, a unique prefix of it, or conversation:ID.")
    ],
    rerun: Annotated[str, typer.Argument(metavar="B", help="What to hold against it: a rerun or any other.")],
    by: ByOption = None,
    read_only: ReadOnlyOption = None,
    ignore: IgnoreOption = None,
    strict: StrictOption = False,
    service: WhichService = None,
    user: WhichUser = None,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the steps and the effects of two runs, or of two conversations.

    Exits with 0 if they are identical, 1 if they differ, 3 if a trace lacks the content, and 4 if B is a rerun that
    failed. With --by effects: 0 if the effects are the same, 1 if they changed, and 4 if unknown or there are none.
    """
    from spanreplay.catalog.references import read_reference
    from spanreplay.replay.comparison import ToolDeclarations
    from spanreplay.replay.comparison.conversation import compare_any
    from spanreplay.replay.tool_settings import declarations_for
    from spanreplay.store import open_store

    with open_store(where) as store:
        first, second = (read_reference(store, each, service=service, user=user) for each in (original, rerun))
        declared = declarations_for(first, store.tool_settings()) | ToolDeclarations.of(read_only or (), ignore or ())
    comparison = compare_any(first, second, declared, by or "steps")
    if as_json:
        print_json(comparison.to_dict())
    else:
        from spanreplay.cli.views.comparison import print_comparison

        print_comparison(comparison)
    raise typer.Exit(exit_status(comparison, strict=strict))
