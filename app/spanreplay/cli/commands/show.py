"""`spanreplay show`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import JsonOption, Reference, StoreOption, WhichService, WhichUser
from spanreplay.cli.output import print_json

if TYPE_CHECKING:
    from spanreplay.catalog.values import ConversationSummary
    from spanreplay.recording import Recording, Step
    from spanreplay.store import Store

app = typer.Typer()


@app.command()
def show(
    trace_id: Reference,
    step: Annotated[
        str | None,
        typer.Option("--step", metavar="N", help="Show this one step whole. In a conversation: TURN.STEP."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Fold nothing away in a long run.")] = False,
    service: WhichService = None,
    user: WhichUser = None,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run or a conversation: its steps, tokens and cost, its gaps, its original, its reruns and its pin."""
    from spanreplay.catalog.references import conversation_named
    from spanreplay.store import open_store

    with open_store(where) as store:
        if found := conversation_named(store, trace_id, service=service, user=user):
            _show_conversation(store, found, step, everything, as_json)
        else:
            _show_run(store, trace_id, step, everything, as_json)


def _show_run(store: Store, trace_id: str, step: str | None, everything: bool, as_json: bool) -> None:
    from spanreplay.catalog.references import reruns_of
    from spanreplay.catalog.reports import stored_run_json
    from spanreplay.recording.conversation import step_number
    from spanreplay.recording.read import read_trace
    from spanreplay.recording.report import step_at

    trace = store.load(trace_id)
    recording = read_trace(trace)
    if step is not None:
        _show_step(recording, step_at(recording, step_number(step)), as_json)
    elif as_json:
        print_json(stored_run_json(store, recording))
    else:
        from spanreplay.cli.views.recording import print_recording

        summary, children = store.summary(trace.trace_id), list(reruns_of(store, trace.trace_id))
        print_recording(recording, trace, summary, children, pin=store.pin_of(trace.trace_id), everything=everything)


def _show_conversation(
    store: Store, found: ConversationSummary, step: str | None, everything: bool, as_json: bool
) -> None:
    from spanreplay.catalog.references import original_of, read_conversation, reruns_of
    from spanreplay.catalog.reports import stored_conversation_json
    from spanreplay.recording.report import step_at

    conversation = read_conversation(store, found)
    if step is not None:
        at = conversation.locate(step)
        turn = conversation.turns[at.turn - 1]
        _show_step(turn, step_at(turn, at.step), as_json)
    elif as_json:
        print_json(stored_conversation_json(store, conversation))
    else:
        from spanreplay.cli.views.conversation import print_conversation

        print_conversation(
            conversation,
            found,
            original=original_of(store, conversation),
            reruns=list(reruns_of(store, conversation.trace_ids[0])),
            pinned=sum(store.pin_of(trace_id) is not None for trace_id in conversation.trace_ids),
            everything=everything,
        )


def _show_step(recording: Recording, step: Step, as_json: bool) -> None:
    if as_json:
        from spanreplay.recording.report import whole_step_json

        print_json(whole_step_json(recording, step))
    else:
        from spanreplay.cli.views.whole_step import print_step

        print_step(recording, step)
