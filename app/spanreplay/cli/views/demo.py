"""The demo's story."""

from __future__ import annotations

import shlex
from pathlib import Path

from rich.text import Text

from spanreplay.cli.views.comparison import print_comparison
from spanreplay.cli.views.layout import block, emit, line, page_width
from spanreplay.cli.views.recording import print_recording
from spanreplay.demo.shop import FIXED_PROMPT
from spanreplay.demo.tour import CountedRerun, Tour
from spanreplay.messages.jsontext import JsonObject
from spanreplay.service import Service
from spanreplay.text.counting import counted

_SCRIPTED = "The model in this demo is a script on {}. No key is used and nothing leaves this machine."


def tour_json(tour: Tour) -> JsonObject:
    def rerun(run: CountedRerun) -> JsonObject:
        return run.result.to_dict() | {"model_calls": run.model_calls, "tool_runs": run.tool_runs}

    return {
        "model": "scripted",
        "trace_id": tour.replay.trace_id,
        "output": tour.original.output,
        "byte_for_byte": tour.byte_for_byte,
        "replay": rerun(tour.recorded),
        "fork": rerun(tour.forked),
    }


def print_tour(tour: Tour, service: Service, model_url: str, kept: Path | None) -> None:
    store, trace_id = service.store, tour.replay.trace_id
    short = trace_id[:8]
    _say(_SCRIPTED.format(model_url), "dim")

    _chapter("1. An agent refunds an order that is 45 days old", f"spanreplay show {short}")
    _say(f"Its spans went over OTLP/gRPC to a receiver on {service.grpc_endpoint}.\n")
    print_recording(tour.replay.recording, store.load(trace_id), store.summary(trace_id), [], everything=False)

    _chapter("2. Rebuild it from the trace and replay it", f"spanreplay replay {short}")
    same = "the same, byte for byte" if tour.byte_for_byte else "NOT the same"
    _say(f"The verdict is {tour.recorded.result.verdict} and the output is {same}: {tour.recorded.result.output}")
    _say(_counts(tour.recorded))

    command = f"spanreplay replay {short} --fork-at {tour.fork_at} --prompt {shlex.quote(FIXED_PROMPT)}"
    _chapter("3. Fork at the bad decision, with a fixed prompt", command)
    print_comparison(tour.forked.result.comparison)
    _say("\n" + _counts(tour.forked))

    _chapter("Next", f"spanreplay list --store {shlex.quote(str(kept))}" if kept else "spanreplay demo --serve")
    _say("Or point your own agent's OTLP exporter at a running `spanreplay serve`, then `spanreplay list` and replay.")


def print_console(url: str, model_url: str) -> None:
    _say(_SCRIPTED.format(model_url), "dim")
    emit([Text(), Text.assemble("The console is at ", (url, "bold cyan")), Text()])
    _say("Open the run of tracker, fork it, and add to its prompt: Check at most 3 times.")
    _say("Ctrl-C stops.", "dim")


def _counts(run: CountedRerun) -> str:
    made = f"{counted(run.model_calls, 'model call')} and {counted(run.tool_runs, 'tool run')}"
    return f"It took {made}, and is stored as {run.result.trace_id[:8]}, a child of the original."


def _chapter(title: str, command: str) -> None:
    emit([Text(), line(f" {title} ", "bold reverse"), *block(line(f"$ {command}", "cyan"), page_width()), Text()])


def _say(text: str, style: str = "") -> None:
    emit(block(Text(text, style), page_width()))
