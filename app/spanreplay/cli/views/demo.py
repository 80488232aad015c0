"""The demo's story."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.text import Text

from spanreplay.cli.views.comparison import headline
from spanreplay.cli.views.experiments import conclusion_lines, group_lines
from spanreplay.cli.views.layout import block, emit, facts, indented, line, page_width, toned
from spanreplay.cli.views.suites import suite_totals
from spanreplay.demo.tour import FIX, CountedRerun, Tour
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import ToolStep
from spanreplay.recording.conversation import Conversation, TurnStep
from spanreplay.service import Service
from spanreplay.text.counting import counted
from spanreplay.wording import blame as blame_words
from spanreplay.wording.commands import shell_word

_SCRIPTED = "The model in this demo is a script on {}. No key is used and nothing leaves this machine."


def tour_json(tour: Tour) -> JsonObject:
    """`trace_id`, `output`, `replay` and `fork` are about the conversation's last turn."""

    def last_turn(run: CountedRerun) -> JsonObject:
        return run.result.turns[-1].to_dict() | {"model_calls": run.model_calls, "tool_runs": run.tool_runs}

    return {
        "model": "scripted",
        "conversation_id": tour.conversation.conversation_id,
        "trace_id": tour.conversation.trace_ids[-1],
        "output": tour.answers[-1],
        "byte_for_byte": tour.byte_for_byte,
        "replay": last_turn(tour.recorded),
        "fork": last_turn(tour.fixed),
    }


def print_tour(tour: Tour, model_url: str, kept: Path | None) -> None:
    width, reference = page_width() - 2, tour.conversation.reference
    change = f"--prompt-append {shell_word(FIX)}"
    _say(_SCRIPTED.format(model_url), "dim")

    chat = _transcript(tour.conversation, width)
    _chapter("1. A customer complains: a refund was refused after 12 days", f"show {reference}", chat)

    same = "the same, byte for byte" if tour.byte_for_byte else "NOT the same"
    replayed = f"{tour.recorded.result.verdict}: the answers are {same}, with {_counts(tour.recorded)}."
    _chapter("2. Rebuild the agent from its traces, and replay it", f"replay {reference}", block(replayed, width))

    _chapter("3. Find the step to blame", f"blame {reference} --expect-called refund_order", _causes(tour, width))

    fixed = tour.fixed.result
    outcome = [*headline(fixed.comparison, width), *block(f"It took {_counts(tour.fixed)}.", width)]
    _chapter("4. Try a fix", f"replay {reference} {change} --on-miss simulate", outcome)

    command = f"experiment run {tour.experiment.name} --agent support {change}"
    report = [*conclusion_lines(tour.experiment, width), *group_lines(tour.experiment, width)]
    _chapter("5. Try the fix on all of the agent's runs", command, filter(None, report))

    totals = [("old prompt", suite_totals(tour.test_before)), ("new prompt", suite_totals(tour.test_after))]
    command = f"suite add cases {fixed.reference}"
    _chapter("6. Keep it as a test of your own code, which needs no model", command, facts(totals, width))

    command = f"list --store {shell_word(str(kept))}" if kept else "demo --serve"
    _chapter("Next", command, block("docs/tutorial.md takes you through these steps yourself.", width))


def print_console(tour: Tour, service: Service, model_url: str) -> None:
    url, first_turn = service.http_endpoint, tour.conversation.trace_ids[0][:8]
    _say(_SCRIPTED.format(model_url), "dim")
    emit([Text(), Text.assemble("The console is at ", (url, "bold cyan")), Text()])
    pages = {
        "A refund that was refused": f"/conversations/{first_turn}",
        "The step to blame": f"/experiments/{tour.blame.name}",
        "A fix": f"/conversations/{first_turn}/compare/{tour.fixed.result.turns[0].trace_id[:8]}",
        "The fix on all runs": f"/experiments/{tour.experiment.name}",
    }
    for title, path in pages.items():
        emit([Text(title), Text(f"  {url}{path}", "cyan")])  # never wrapped, which would break the link
    _say("\nTo follow docs/tutorial.md, in another terminal:")
    emit([line(f"  export SPANREPLAY_STORE={url} OPENAI_BASE_URL={model_url} OPENAI_API_KEY=demo", "cyan"), Text()])
    _say("Ctrl-C stops.", "dim")


def _transcript(conversation: Conversation, width: int) -> Iterator[Text]:
    rows = []
    for number, turn in enumerate(conversation.turns, 1):
        rows.append(("customer", line(turn.input, "bold")))
        for step in turn.steps:
            if isinstance(step, ToolStep):
                rows.append((str(TurnStep(number, step.index)), line(f"{step.name} → {step.result}", "dim")))
        rows.append(("agent", line(turn.output)))
    return facts(rows, width)


def _causes(tour: Tour, width: int) -> Iterator[Text]:
    yield from block(toned(blame_words.what_caused(tour.blame)), width)
    for cause in tour.blame.causes:
        yield from block(line(cause.text, "yellow"), width)
        yield from block(blame_words.cause_evidence(tour.blame, cause), width)


def _counts(run: CountedRerun) -> str:
    return f"{counted(run.model_calls, 'model call')} and {counted(run.tool_runs, 'tool run')}"


def _chapter(title: str, command: str, lines: Iterable[Text]) -> None:
    typed = block(line(f"$ spanreplay {command}", "cyan"), page_width())
    emit([Text(), line(f" {title} ", "bold reverse"), *typed, *indented(lines)])


def _say(text: str, style: str = "") -> None:
    emit(block(Text(text, style), page_width()))
