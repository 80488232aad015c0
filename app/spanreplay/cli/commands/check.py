"""`spanreplay check`."""

from dataclasses import replace
from typing import Annotated

import typer

from spanreplay.cli.filters import Filters, LimitOption, takes_filters
from spanreplay.cli.options import REFERENCE_HELP, JsonOption, Status, StoreOption
from spanreplay.cli.output import print_json

app = typer.Typer()


@app.command()
@takes_filters
def check(
    trace_id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help=REFERENCE_HELP),
    ] = None,
    *,
    filters: Filters,
    limit: LimitOption = 100,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say which modes a trace or conversation supports, what it lacks, and the setting that closes each gap.

    Without an id, sum up the newest original traces by agent. Exits 3 if a run cannot be replayed at all.
    """
    from spanreplay.catalog.readiness import (
        ConversationReadiness,
        Readiness,
        Survey,
        readiness_of,
        readiness_of_conversation,
        survey,
    )
    from spanreplay.catalog.references import conversation_id_in, read_reference
    from spanreplay.errors import UsageError
    from spanreplay.recording.conversation import Conversation
    from spanreplay.store import open_store

    # --service and --user also say which conversation an id means.
    others = replace(filters, service=None, user=None) if conversation_id_in(trace_id) else filters
    if trace_id is not None and others.given:
        raise UsageError("Filters such as --agent and --since pick the traces to sum up: give them or an id, not both.")
    wanted = filters.wanted(reruns=False, limit=limit)
    report: Survey | Readiness | ConversationReadiness
    with open_store(where) as store:
        if trace_id is None:
            report = survey(store, wanted)
        else:
            read = read_reference(store, trace_id, service=filters.service, user=filters.user)
            report = readiness_of_conversation(read) if isinstance(read, Conversation) else readiness_of(read)
    if as_json:
        print_json(report)
    else:
        from spanreplay.cli.views.readiness import print_conversation_readiness, print_readiness, print_survey

        if isinstance(report, Survey):
            print_survey(report)
        elif isinstance(report, ConversationReadiness):
            print_conversation_readiness(report)
        else:
            print_readiness(report)
    if not report.recorded and (report.gaps or trace_id is not None):
        raise typer.Exit(Status.NOT_REPLAYABLE)
