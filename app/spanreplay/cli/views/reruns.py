"""A rerun's report, what the user's own code printed, and the rates of a repeated rerun."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.text import Text

from spanreplay.cli.output import console
from spanreplay.cli.views.comparison import print_comparison
from spanreplay.cli.views.layout import Column, block, emit, heading, indented, line, page_width, table
from spanreplay.cli.views.recording import gap_lines, turn_gap_lines
from spanreplay.replay import Repeated, RerunResult
from spanreplay.replay.comparison import effects_headline
from spanreplay.replay.conversations.result import AnyResult
from spanreplay.replay.drivers.gateway import OwnCodeResult
from spanreplay.replay.engine.coverage import Coverage
from spanreplay.replay.rates import SIGNIFICANCE, Rate
from spanreplay.text.counting import counted
from spanreplay.wording.figures import dollars

_MOST_OUTCOMES = 5
_BY_STEPS = ("decided otherwise", "95% interval", "other text", "identical", "failed")
_BY_EFFECTS = ("effects changed", "95% interval", "same", "unknown")

_SHOWN_LINES = 40


def print_rerun(result: AnyResult) -> None:
    print_comparison(result.comparison, result.checks)
    width = page_width()
    gaps = gap_lines(result.gaps, width) if isinstance(result, RerunResult) else turn_gap_lines(result.gaps, width)
    emit([*_notices(result.notices), *gaps])


def _notices(notices: Sequence[str]) -> Iterator[Text]:
    if notices:
        yield from heading("Notes")
    for notice in notices:
        yield from indented(block(notice, page_width() - 2))


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a bar on standard error, if that is a terminal. Yields the function that advances it."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    screen = console(stderr=True)
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)


def print_repeated(repeated: Repeated[AnyResult]) -> None:
    width = page_width()
    groups = [("reruns", repeated.changed, repeated.changed_rate)]
    if repeated.controls:
        groups = [("with the change", *groups[0][1:]), ("unchanged", repeated.controls, repeated.control_rate)]
    rows = [_row(*group) for group in groups]
    by_effects = repeated.changed[0].comparison.by == "effects"
    titles = ("", *(_BY_EFFECTS if by_effects else _BY_STEPS))
    columns = (Column(title, [row[n] for row in rows], right=n > 0) for n, title in enumerate(titles))
    lines = [*block(line(_conclusion(repeated), "bold"), width), Text(), *indented(table(columns, width - 2))]
    lines += _check_rates(repeated, width)
    for name, results, _ in groups:
        lines += _outcomes(name, results, width)
    everything = (*repeated.changed, *repeated.controls)
    costs = [result.spent for result in everything]
    spent = "an unknown amount" if None in costs else dollars(sum(filter(None, costs)))
    substitutes = sum(len(result.comparison.substitutes) for result in everything)
    used = f", and used {counted(substitutes, 'substitute')}" if substitutes else ""
    lines += [Text(), *block(f"{counted(len(everything), 'rerun')} spent {spent}{used}.", width)]
    emit([*lines, *_notices(repeated.notices)])


def _row(name: str, results: Sequence[AnyResult], rate: Rate) -> list[Text]:
    verdicts, (low, high) = Counter(result.verdict for result in results), rate.interval
    unchanged = rate.total - rate.count
    if results[0].comparison.by == "effects":
        others = [unchanged, len(results) - rate.total]
    else:
        others = [unchanged - verdicts["identical"], verdicts["identical"], verdicts["failed"]]
    return [line(text) for text in (name, _share(rate), f"{low:.0%} to {high:.0%}", *map(str, others))]


def _share(rate: Rate) -> str:
    return f"{rate.count} of {rate.total}" + ("" if rate.value is None else f" ({rate.value:.0%})")


def _check_rates(repeated: Repeated[AnyResult], width: int) -> Iterator[Text]:
    if not (every := repeated.check_rates):
        return
    labels = [f"{rates.check} (model-labelled)" if rates.check.model_labelled else str(rates.check) for rates in every]
    columns = [
        Column("", [line(label) for label in labels], least=20),
        Column(
            "with the change" if repeated.controls else "reruns", [line(_share(r.changed)) for r in every], right=True
        ),
        Column("unchanged", [line(_share(r.control) if repeated.controls else "") for r in every], right=True),
        Column("p", [line("" if r.p_value is None else f"{r.p_value:.2g}") for r in every], right=True),
    ]
    yield from heading("Checks passed")
    yield from indented(table(columns, width - 2))
    runs = (*repeated.changed, *repeated.controls)
    for reason, times in Counter(c.reason for run in runs for c in run.checks if c.value is None).most_common(3):
        yield from indented(block(line(f"{times} unchecked: {reason}", "yellow"), width - 2, 3))


def _conclusion(repeated: Repeated[AnyResult]) -> str:
    changed, control = repeated.changed_rate, repeated.control_rate
    if not changed.total or (repeated.controls and not control.total):
        return "Too many runs failed to tell anything."
    if all(run.shows_nothing for run in (*repeated.changed, *repeated.controls)):
        return "No run has an effect, so effects show nothing. Add a check, such as --expect-contains."
    if not repeated.controls:
        did = "had other effects" if repeated.changed[0].comparison.by == "effects" else "decided otherwise"
        return f"With nothing changed, {changed.count} of {changed.total} reruns {did} than the original."
    # Each check is one more chance for luck, so each comparison must clear a higher bar (Bonferroni).
    bar = SIGNIFICANCE / (1 + len(repeated.check_rates))
    moved = [
        f"`{rates.check}` passes {'more' if (rates.changed.value or 0) > (rates.control.value or 0) else 'less'} often "
        f"with the change (p = {rates.p_value:.2g})."
        for rates in repeated.check_rates
        if rates.p_value is not None and rates.p_value < bar
    ]
    if repeated.p_value < bar:
        moved.insert(0, f"The change made a difference that luck is unlikely to explain (p = {repeated.p_value:.2g}).")
    return " ".join(moved) or f"These runs cannot tell the change from luck (p = {repeated.p_value:.2g})."


def _outcomes(name: str, results: Sequence[AnyResult], width: int) -> Iterator[Text]:
    """List what the runs did, most common first, each with one run to look at."""
    alike: dict[str, list[str]] = {}
    for result in results:
        if result.comparison.by == "effects":
            if result.effects != "same":
                alike.setdefault(effects_headline(result.comparison), []).append(_short_reference(result))
        elif result.verdict != "identical":
            alike.setdefault(result.comparison.headline or result.verdict, []).append(_short_reference(result))
    if alike:
        yield from heading(name.capitalize())
    for what, ids in sorted(alike.items(), key=lambda item: -len(item[1]))[:_MOST_OUTCOMES]:
        lead = Text.assemble(f"  {len(ids):>3} × ", (ids[0], "cyan"), "  ")
        yield from indented(block(line(what), width - lead.cell_len, 2), lead)


def _short_reference(result: AnyResult) -> str:
    return result.trace_id[:8] if isinstance(result, RerunResult) else result.reference


def print_own_code(results: Sequence[AnyResult]) -> None:
    """Print what the user's code tested, or its output if it failed. For a conversation that is the last turn's."""
    ends = [last for result in results if isinstance(last := result.turns[-1], OwnCodeResult)]
    if failed := next((last for last in ends if last.verdict == "failed"), None):
        if failed.command_output.strip() or failed.exit_status is not None:
            emit(_output(failed.command_output))
    elif len(ends) == 1:
        if ends[0].exit_status is not None and ends[0].comparison.reason and ends[0].command_output.strip():
            emit(_output(ends[0].command_output))  # it ended too soon, perhaps on an error that it caught
        emit([*heading("Your code"), *indented(block(_tested(results[0].coverage), page_width() - 2))])


def _tested(tested: Coverage) -> str:
    return (
        f"{counted(tested.requests_matched, 'request')} matched the recording, and {tested.live_calls} went live. "
        f"{counted(tested.tools_served, 'tool call')} answered by a guard, and {tested.tools_run} run."
    )


def _output(output: str) -> Iterator[Text]:
    lines = output.rstrip().split("\n")
    left_out = max(len(lines) - _SHOWN_LINES, 0)
    yield from heading("The command's output", f"its last {_SHOWN_LINES} lines" if left_out else "")
    yield from indented(block("\n".join(lines[left_out:]) or "(none)", page_width() - 2))
