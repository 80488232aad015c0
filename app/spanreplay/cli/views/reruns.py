"""A rerun's report, and the rates of a repeated one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.text import Text

from spanreplay.cli.output import console
from spanreplay.cli.views.comparison import print_comparison
from spanreplay.cli.views.layout import Column, block, emit, heading, indented, line, page_width, table
from spanreplay.cli.views.recording import gap_lines
from spanreplay.replay import Repeated, RerunResult
from spanreplay.replay.comparison import headline
from spanreplay.replay.rates import Rate
from spanreplay.text.counting import counted
from spanreplay.wording.figures import dollars

_SIGNIFICANT = 0.05
_MOST_OUTCOMES = 5


def print_rerun(result: RerunResult) -> None:
    print_comparison(result.comparison)
    emit([*_notices(result.notices), *gap_lines(result.gaps, page_width())])


def _notices(notices: Sequence[str]) -> Iterator[Text]:
    if notices:
        yield from heading("Notes")
    for notice in notices:
        yield from indented(block(notice, page_width() - 2))


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A bar on standard error, where that is a terminal. Yields the function that moves it on."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    screen = console(stderr=True)
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)


def print_repeated(repeated: Repeated) -> None:
    width = page_width()
    groups = [("reruns", repeated.changed, repeated.changed_rate)]
    if repeated.controls:
        groups = [("with the change", *groups[0][1:]), ("unchanged", repeated.controls, repeated.control_rate)]
    rows = [_row(*group) for group in groups]
    titles = ("", "decided otherwise", "95% interval", "other text", "identical", "failed")
    columns = (Column(title, [row[n] for row in rows], right=n > 0) for n, title in enumerate(titles))
    lines = [*block(line(_conclusion(repeated), "bold"), width), Text(), *indented(table(columns, width - 2))]
    for name, results, _ in groups:
        lines += _outcomes(name, results, width)
    everything = (*repeated.changed, *repeated.controls)
    costs = [result.comparison.spent for result in everything]
    spent = "an unknown amount" if None in costs else dollars(sum(filter(None, costs)))
    lines += [Text(), *block(f"{counted(len(everything), 'rerun')} spent {spent}.", width)]
    emit([*lines, *_notices(repeated.notices)])


def _row(name: str, results: Sequence[RerunResult], rate: Rate) -> list[Text]:
    verdicts, (low, high) = Counter(result.verdict for result in results), rate.interval
    share = "" if rate.value is None else f" ({rate.value:.0%})"
    others = map(str, (rate.total - rate.count - verdicts["identical"], verdicts["identical"], verdicts["failed"]))
    return [line(text) for text in (name, f"{rate.count} of {rate.total}{share}", f"{low:.0%} to {high:.0%}", *others)]


def _conclusion(repeated: Repeated) -> str:
    changed, control = repeated.changed_rate, repeated.control_rate
    if not changed.total or (repeated.controls and not control.total):
        return "Too many runs failed to tell anything."
    if not repeated.controls:
        return f"With nothing changed, {changed.count} of {changed.total} reruns decided otherwise than the original."
    if repeated.p_value < _SIGNIFICANT:
        return f"The change made a difference that luck is unlikely to explain (p = {repeated.p_value:.2g})."
    return f"These runs cannot tell the change from luck (p = {repeated.p_value:.2g})."


def _outcomes(name: str, results: Sequence[RerunResult], width: int) -> Iterator[Text]:
    """What the runs did, most common first, each with one run to look at."""
    alike: dict[str, list[str]] = {}
    for result in results:
        if result.verdict != "identical":
            alike.setdefault(headline(result.comparison) or result.verdict, []).append(result.trace_id)
    if alike:
        yield from heading(name.capitalize())
    for what, ids in sorted(alike.items(), key=lambda item: -len(item[1]))[:_MOST_OUTCOMES]:
        lead = Text.assemble(f"  {len(ids):>3} × ", (ids[0][:8], "cyan"), "  ")
        yield from indented(block(line(what), width - lead.cell_len, 2), lead)
