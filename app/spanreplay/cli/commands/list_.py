"""The commands that find runs: `list`, `failures` and `conversations`."""

from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.filters import Filters, LimitOption, RerunsOption, suggestions, takes_filters
from spanreplay.cli.options import JsonOption, StoreOption, option
from spanreplay.cli.output import print_json
from spanreplay.text.inert import tell

if TYPE_CHECKING:
    from spanreplay.store import Store
    from spanreplay.store.interface import TraceFilter

app = typer.Typer()


@app.command("list")
@takes_filters
def list_(
    filters: Filters,
    reruns: RerunsOption = None,
    experiment: Annotated[
        str | None, option("--experiment", "NAME", "Only this experiment's reruns, which are otherwise left out.")
    ] = None,
    limit: LimitOption = 20,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List or search stored traces, newest first."""
    from msgspec.structs import replace

    from spanreplay.catalog.digests import DIGESTER, summary_json
    from spanreplay.store import open_store

    wanted = filters.wanted(limit=limit + 1, reruns=reruns, passages=True)  # one more tells whether there are more
    with open_store(where) as store:
        traces = store.find(replace(wanted, experiment=experiment), DIGESTER)
        if experiment is not None and not traces:
            store.experiments.get(experiment)  # says so if the name is mistyped
        if not traces:
            _found_nothing(store, wanted, "No trace in {} matches.", as_json)
        elif as_json:
            print_json([summary_json(trace) for trace in traces[:limit]])
        else:
            from spanreplay.cli.views.traces import print_traces

            print_traces(traces[:limit], more=len(traces) > limit)


@app.command()
@takes_filters
def failures(filters: Filters, limit: LimitOption = 20, where: StoreOption = None, as_json: JsonOption = False) -> None:
    """Group failed original runs by what went wrong, largest group first.

    A group is one kind of step, one name, and one error less its numbers and ids. A run that ended with no answer is a
    failure too, and one that kept repeating a call is a loop. --limit counts groups.
    """
    from spanreplay.catalog.failures import failed_runs, grouped
    from spanreplay.store import open_store

    wanted = filters.wanted(limit=limit)
    with open_store(where) as store:
        groups = grouped(failed_runs(store, wanted))
        if not groups:
            nothing = "No failed run in {} matches." if filters.given else "No original run in {} has failed."
            _found_nothing(store, wanted, nothing, as_json)
        elif as_json:
            print_json(groups[:limit])
        else:
            from spanreplay.cli.views.traces import print_failures

            print_failures(groups, limit)


@app.command()
@takes_filters
def conversations(
    filters: Filters,
    reruns: Annotated[bool, typer.Option("--reruns/--originals", help="Replayed conversations, or real ones.")] = False,
    limit: LimitOption = 20,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the conversations that have a turn that matches, newest first.

    A conversation is the runs of one service and user that share a conversation or session id.
    """
    from spanreplay.catalog.conversations import matching_conversations
    from spanreplay.store import open_store

    wanted = filters.wanted(limit=limit + 1, reruns=reruns)
    with open_store(where) as store:
        found = matching_conversations(store, wanted)
        if not found:
            nothing = "No conversation in {} matches." if filters.given else "No run in {} has a conversation id."
            _found_nothing(store, wanted, nothing, as_json)
        elif as_json:
            print_json(found[:limit])
        else:
            from spanreplay.cli.views.traces import print_conversations

            print_conversations(found[:limit], more=len(found) > limit)


def _found_nothing(store: "Store", wanted: "TraceFilter", sentence: str, as_json: bool) -> None:
    from spanreplay.catalog.digests import DIGESTER
    from spanreplay.store.interface import TraceFilter

    advice = suggestions(store, wanted)
    if as_json:
        print_json([])
        if advice:
            tell(sentence.format(store.location) + advice)
        return
    from spanreplay.cli.views.traces import print_empty_store, print_no_match

    if store.find(TraceFilter(limit=1, with_experiments=True), DIGESTER):
        print_no_match(sentence.format(store.location) + (advice or " `spanreplay list` alone shows the newest."))
    else:
        print_empty_store(store.location)
