"""`spanreplay pin` and `spanreplay unpin`."""

from typing import Annotated

import typer

from spanreplay.cli.options import JsonOption, Reference, StoreOption, WhichService, WhichUser
from spanreplay.cli.output import print_json
from spanreplay.text.counting import counted

app = typer.Typer()


@app.command()
def pin(
    trace_id: Reference,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is kept, for whoever finds the pin.")] = "",
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", show_default="never", help="When the pin ends: 90d, 2027-03-01.")
    ] = None,
    service: WhichService = None,
    user: WhichUser = None,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a trace, and any that it is a rerun of, from every sweep. This replaces an earlier pin.

    Of a conversation, each turn that is stored by now is pinned.
    """
    from spanreplay.catalog.conversation_retention import pin_turns
    from spanreplay.catalog.references import conversation_named
    from spanreplay.cli.views.retention import print_pinned, print_pinned_turns
    from spanreplay.store import open_store
    from spanreplay.text.units import parse_end

    end = None if until is None else parse_end(until)
    with open_store(where) as store:
        if found := conversation_named(store, trace_id, service=service, user=user):
            (print_json if as_json else print_pinned_turns)(pin_turns(store, found, reason, end))
        else:
            (print_json if as_json else print_pinned)(store.pin(trace_id, reason, end))


@app.command()
def unpin(
    trace_id: Reference,
    service: WhichService = None,
    user: WhichUser = None,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a trace's pin, or those of a conversation's turns, so that the retention policies decide again."""
    from spanreplay.catalog.references import conversation_named
    from spanreplay.store import open_store

    with open_store(where) as store:
        found = conversation_named(store, trace_id, service=service, user=user)
        trace_ids = found.trace_ids if found else [store.resolve(trace_id)]
        turns = [{"trace_id": whole_id, "removed": store.unpin(whole_id)} for whole_id in trace_ids]
    removed = sum(turn["removed"] is not None for turn in turns)
    if as_json:
        print_json({"conversation_id": found.conversation_id, "turns": turns} if found else turns[0])
    elif found:
        print(f"Unpinned {counted(removed, 'turn')}." if removed else "No turn was pinned.")
    else:
        print(f"Unpinned {trace_ids[0]}." if removed else f"{trace_ids[0]} was not pinned.")
