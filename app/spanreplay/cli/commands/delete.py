"""`spanreplay delete`."""

from typing import Annotated

import typer

from spanreplay.cli.commands.retention import opened
from spanreplay.cli.options import JsonOption, StoreOption, TraceId
from spanreplay.cli.output import print_json

app = typer.Typer()


@app.command()
def delete(
    trace_id: TraceId,
    cascade: Annotated[bool, typer.Option("--cascade", help="Delete its reruns too, and theirs.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Delete it though it is pinned, or leaves reruns without their original.")
    ] = False,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete a trace for good. One that is pinned or has reruns is refused unless told."""
    from spanreplay.cli.views import sweeps as view

    with opened(where) as retention:
        deleted = retention.delete(trace_id, force=force, cascade=cascade)
    (print_json if as_json else view.print_deleted)(deleted)
    view.warn(deleted.warnings)
