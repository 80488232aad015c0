"""`spanreplay check`."""

from typing import Annotated

import typer

from spanreplay.cli.filters import Filters, LimitOption, takes_filters
from spanreplay.cli.options import JsonOption, Status, StoreOption
from spanreplay.cli.output import print_json

app = typer.Typer()


@app.command()
@takes_filters
def check(
    trace_id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A trace id, any unique prefix of one, or a traceparent."),
    ] = None,
    *,
    filters: Filters,
    limit: LimitOption = 100,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say which modes a trace supports, what it lacks, and the setting that closes each gap.

    Without an id, sum up the newest original traces by agent. Exits 3 if a run cannot be replayed at all.
    """
    from spanreplay.catalog.readiness import Survey, readiness_of, survey
    from spanreplay.errors import UsageError
    from spanreplay.recording.read import read_trace
    from spanreplay.store import open_store

    if trace_id is not None and filters.given:
        raise UsageError("Filters such as --agent and --since pick the traces to sum up: give them or an id, not both.")
    wanted = filters.wanted(reruns=False, limit=limit)
    with open_store(where) as store:
        report = survey(store, wanted) if trace_id is None else readiness_of(read_trace(store.load(trace_id)))
    if as_json:
        print_json(report)
    else:
        from spanreplay.cli.views.readiness import print_readiness, print_survey

        if isinstance(report, Survey):
            print_survey(report)
        else:
            print_readiness(report)
    if not report.recorded and report.gaps:
        raise typer.Exit(Status.NOT_REPLAYABLE)
