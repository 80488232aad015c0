"""`spanreplay show`."""

from typing import Annotated

import typer

from spanreplay.cli.options import JsonOption, StoreOption, TraceId
from spanreplay.cli.output import print_json

app = typer.Typer()


@app.command()
def show(
    trace_id: TraceId,
    step: Annotated[int | None, typer.Option("--step", metavar="N", help="Show this one step whole.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Fold nothing away in a long run.")] = False,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run: its steps, tokens and cost, its gaps, its original, its reruns and its pin."""
    from spanreplay.catalog.digests import stored_json
    from spanreplay.recording.read import read_trace
    from spanreplay.recording.report import recording_json, step_at, whole_step_json
    from spanreplay.store import open_store

    with open_store(where) as store:
        trace = store.load(trace_id)
        summary, children = store.summary(trace.trace_id), store.children(trace.trace_id)
        pin = store.pin_of(trace.trace_id)
    recording = read_trace(trace)
    chosen = None if step is None else step_at(recording, step)

    if as_json:
        kept = stored_json(summary) | {"pin": pin}
        print_json(whole_step_json(recording, chosen) if chosen else recording_json(recording, children) | kept)
    elif chosen:
        from spanreplay.cli.views.whole_step import print_step

        print_step(recording, chosen)
    else:
        from spanreplay.cli.views.recording import print_recording

        print_recording(recording, trace, summary, children, pin=pin, everything=everything)
