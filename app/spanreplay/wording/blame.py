"""A blame's findings in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spanreplay.experiments.blame.report import BlameCause, BlameReport, GoodRate, StepAddress, StepRate
from spanreplay.recording import Recording, Step
from spanreplay.recording.conversation import TurnStep
from spanreplay.text.counting import counted
from spanreplay.wording.commands import command_line
from spanreplay.wording.experiments import spending_words
from spanreplay.wording.phrases import TonedText
from spanreplay.wording.steps import folded

_WIDEST_COMMAND = 100
_MOST_ROWS = 80  # past this many steps, those that were not tried are folded


class StepRow(NamedTuple):
    address: StepAddress
    step: Step
    rate: StepRate | None  # only a model step has one
    mark: TonedText | None


def step_rows(report: BlameReport, turns: Sequence[Recording]) -> Iterator[StepRow | int]:
    """Yield a row for each step, or the number of steps in a folded stretch."""
    rows = [row for turn in turns for row in rows_of_turn(report, turn)]
    wanted = (n for n, row in enumerate(rows) if len(rows) <= _MOST_ROWS or row.mark or (row.rate and row.rate.total))
    for place in folded(len(rows), wanted):
        yield len(place) if isinstance(place, range) else rows[place]


def rows_of_turn(report: BlameReport, turn: Recording) -> list[StepRow]:
    rates = {rate.step: rate for rate in report.steps}
    marks = {report.step: TonedText("decided", "warning")} | {
        cause.step: TonedText("cause", "bad") for cause in report.causes
    }
    of_one_run = isinstance(report.steps[0].step, int)
    number = report.trace_ids.index(turn.trace_id) + 1
    addresses = (step.index if of_one_run else str(TurnStep(number, step.index)) for step in turn.steps)
    return [StepRow(at, step, rates.get(at), marks.get(at)) for at, step in zip(addresses, turn.steps, strict=True)]


def place_of(report: BlameReport, address: StepAddress) -> tuple[str, int]:
    """Return the trace that holds a step, and its number there."""
    turn, _, step = str(address).rpartition(".")
    return report.trace_ids[int(turn or 1) - 1], int(step)


def share(rate: GoodRate) -> str:
    if not rate.total:
        return "not tried"
    return f"{rate.good} of {rate.total}"


def interval_words(rate: GoodRate) -> str:
    low, high = rate.interval
    return f"{low:.0%} to {high:.0%}" if rate.total else ""


def rate_words(rate: GoodRate) -> str:
    short = f"; {rate.short} stopped short" if rate.short else ""
    return f"{share(rate)} ({interval_words(rate)}{short})" if rate.total else share(rate)


def when_decided(report: BlameReport) -> TonedText:
    if report.decided == "unknown":
        return TonedText("When it was decided is not known.", "warning")
    if report.decided == "from_the_start":
        fault = "not in luck" if report.causes else "in the prompt, the tools or the input, not in luck"
        return TonedText(f"It is bad from every step: the fault is {fault}.", "strong")
    place = next(place for place, rate in enumerate(report.steps) if rate.step == report.step)
    here, *later = report.steps[place:]
    then = "".join(f", and from step {rate.step} in {rate_words(rate)}" for rate in later[:1])
    return TonedText(
        f"It was decided at step {here.step}. Reruns from there are good in {rate_words(here)}{then}.", "strong"
    )


def what_caused(report: BlameReport) -> TonedText:
    if not report.causes:
        if not report.causes_conclusive:
            return TonedText("What caused it is not known.", "warning")
        tried = counted(report.candidates, "thing")
        return TonedText(
            f"No cause was found: withholding did not turn it good for any of the {tried} the model saw.", "strong"
        )
    *others, last = (cause_name(cause) for cause in report.causes)
    named = f"The causes are {', '.join(others)} and {last}." if others else f"The cause is {last}."
    return TonedText(named if report.causes_conclusive else f"{named} There may be more.", "strong")


def cause_name(cause: BlameCause) -> str:
    if cause.kind == "paragraph":
        return "a paragraph of the prompt"
    return f"the {'result of' if cause.kind == 'tool_result' else 'user turn at'} step {cause.step}"


def cause_title(cause: BlameCause) -> str:
    name = cause_name(cause)
    return name[0].upper() + name[1:]


def cause_evidence(report: BlameReport, cause: BlameCause) -> str:
    partners = [cause_name(other) for other in report.causes if other.group == cause.group and other is not cause]
    without = f"Without both it and {' and '.join(partners)}" if partners else "Without it"
    return (
        f"{without}, reruns from step {cause.from_step} are good in {rate_words(cause.withheld)}; "
        f"unchanged, in {rate_words(cause.unchanged)}."
    )


def how_stored(report: BlameReport) -> str:
    return f"{counted(report.reruns, 'rerun')}, stored as experiment {report.name}: {spending_words(report.spending)}."


def caveats(report: BlameReport) -> Iterator[str]:
    if not report.finished:
        yield f"{report.stopped or 'It has not finished.'} The same `spanreplay blame` command goes on where it was."
    elif not report.conclusive and not report.notes:
        yield "It was not settled. That happens where a rate is neither near zero nor clearly above it."
    yield from report.notes
    if report.causes and report.only_forbids:
        yield "The checks only forbid, so an agent that gives up meets them. Read a good rerun, or add a check."
    if report.substitutes:
        yield f"The reruns rest on {counted(report.substitutes, 'substitute')} for results that were not recorded."
    if report.model_labelled:
        yield "Good and bad are model-labelled."


def fix_line(words: Sequence[str]) -> str:
    """Quote a command, and break it between options where it grows long."""
    lines: list[list[str]] = [[]]
    own_command = False
    for word in words:
        if word.startswith("--") and not own_command and len(command_line(lines[-1:])) > _WIDEST_COMMAND - 30:
            lines.append([])
        own_command |= word == "--"
        lines[-1].append(word)
    return command_line(lines)
