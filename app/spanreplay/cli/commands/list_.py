import typer

from spanreplay.cli import filters
from spanreplay.cli.options import JsonOption, StoreOption
from spanreplay.cli.output import print_json

app = typer.Typer()


@app.command("list")
def list_(
    agent: filters.AgentOption = None,
    service: filters.ServiceOption = None,
    status: filters.StatusOption = None,
    since: filters.SinceOption = None,
    search: filters.SearchOption = None,
    reruns: filters.RerunsOption = None,
    limit: filters.LimitOption = 20,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List stored traces, newest first."""
    from spanreplay.catalog.digests import DIGESTER, summary_json
    from spanreplay.store import open_store
    from spanreplay.store.interface import TraceFilter

    wanted = filters.trace_filter(  # one more than the limit tells whether there are more
        agent=agent, service=service, status=status, since=since, search=search, reruns=reruns, limit=limit + 1
    )
    with open_store(where) as store:
        traces = store.find(wanted, DIGESTER)
        if as_json:
            print_json([summary_json(trace) for trace in traces[:limit]])
            return
        from spanreplay.cli.views.traces import print_no_traces, print_traces

        if traces:
            print_traces(traces[:limit], more=len(traces) > limit)
        else:
            print_no_traces(store.location, filtered=bool(store.find(TraceFilter(limit=1), DIGESTER)))
