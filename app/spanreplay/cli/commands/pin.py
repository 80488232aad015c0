"""`spanreplay pin` and `spanreplay unpin`."""

from typing import Annotated

import typer

from spanreplay.cli.options import JsonOption, StoreOption, TraceId
from spanreplay.cli.output import print_json

app = typer.Typer()


@app.command()
def pin(
    trace_id: TraceId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is kept, for whoever finds the pin.")] = "",
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", show_default="never", help="When the pin ends: 90d, 2027-03-01.")
    ] = None,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a trace, and any that it is a rerun of, from every sweep. This replaces an earlier pin."""
    from spanreplay.cli.views.retention import print_pinned
    from spanreplay.store import open_store
    from spanreplay.text.units import parse_end

    end = None if until is None else parse_end(until)
    with open_store(where) as store:
        (print_json if as_json else print_pinned)(store.pin(trace_id, reason, end))


@app.command()
def unpin(trace_id: TraceId, where: StoreOption = None, as_json: JsonOption = False) -> None:
    """Remove a trace's pin, so that the retention policies decide again."""
    from spanreplay.store import open_store

    with open_store(where) as store:
        whole_id = store.resolve(trace_id)
        removed = store.unpin(whole_id)
    if as_json:
        print_json({"trace_id": whole_id, "removed": removed})
    else:
        print(f"Unpinned {whole_id}." if removed else f"{whole_id} was not pinned.")
