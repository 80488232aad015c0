"""`spanreplay delete`."""

from typing import Annotated

import typer

from spanreplay.cli.options import JsonOption, Reference, StoreOption, WhichService, WhichUser
from spanreplay.cli.output import print_json

app = typer.Typer()


@app.command()
def delete(
    trace_id: Reference,
    cascade: Annotated[bool, typer.Option("--cascade", help="Delete its reruns too, and theirs.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Delete it though it is pinned, or leaves reruns without their original.")
    ] = False,
    service: WhichService = None,
    user: WhichUser = None,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete a trace, or a conversation's turns, for good. One that is pinned or has reruns is refused unless told."""
    from msgspec.structs import asdict

    from spanreplay.catalog.conversation_retention import delete_turns, retention_of
    from spanreplay.catalog.references import conversation_named
    from spanreplay.cli.views import retention as view
    from spanreplay.store import open_store

    with open_store(where) as store:
        retention = retention_of(store)
        if found := conversation_named(store, trace_id, service=service, user=user):
            deleted = delete_turns(store, found, retention.delete, force=force, cascade=cascade)
        else:
            deleted = retention.delete(trace_id, force=force, cascade=cascade)
    if as_json:
        print_json(asdict(deleted) | {"conversation_id": found.conversation_id} if found else deleted)
    else:
        view.print_deleted(deleted, found.turn_count if found else None)
    view.warn(deleted.warnings)
