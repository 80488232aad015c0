"""What was added to a suite, and how a suite's run came out."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.text import Text

from spanreplay.cases.adding import Added
from spanreplay.cli.output import console
from spanreplay.cli.views.comparison import print_comparison
from spanreplay.cli.views.layout import block, emit, heading, indented, joined, line, page_width
from spanreplay.cli.views.marks import marked
from spanreplay.cli.views.reruns import progress
from spanreplay.regression.outcomes import Outcome, SuiteResult
from spanreplay.text.counting import counted
from spanreplay.text.inert import inert, tell
from spanreplay.wording.figures import dollars, elapsed

_FAILED = ("FAILED  ", "bold red")
_MOST_NAMED = 10
_MOST_LINES = 40  # of one reason, which may hold a command's output
_LOG_SECONDS = 10


def print_added(added: Added) -> None:
    remarks = {"added": "", "amended": "  (your edits are kept)", "kept": "  (already there)"}
    emit(Text.assemble(f"{case.status:<8}", _name(case.path), (remarks[case.status], "dim")) for case in added.saved)


@contextmanager
def suite_progress(total: int) -> Iterator[Callable[[Outcome], None]]:
    """Show a bar in a terminal, or else print a line now and then."""
    counts: Counter[str] = Counter()
    last = time.monotonic()
    with progress("Running cases", total) as advance:

        def done(outcome: Outcome) -> None:
            nonlocal last
            advance()
            counts[outcome.status] += 1
            if not console(stderr=True).is_terminal and time.monotonic() - last > _LOG_SECONDS:
                last = time.monotonic()
                tell(f"{counts.total():,} of {total:,} cases done, {counts['failed']:,} failed")

        yield done


def print_suite(result: SuiteResult, *, verbose: bool) -> None:
    width, failed = page_width(), result.having("failed")
    alike = []
    for outcome in sorted(failed, key=lambda outcome: outcome.cause != "differs"):
        if outcome.result and (verbose or outcome.answer_changed):
            emit([*_grouped(_FAILED, [outcome], width), *_answer(outcome, width)])
            if verbose:
                print_comparison(outcome.result.comparison, outcome.result.checks)
        else:
            alike.append(outcome)
    others = [outcome for outcome in result.outcomes if outcome.status != "failed"]
    emit(
        [
            *_grouped(_FAILED, alike, width),
            *_changed_answers([o for o in others if o.answer_changed and not o.updated], width),
            *_updates([outcome for outcome in others if outcome.updated], width),
            *_grouped(("unchecked  ", "yellow"), result.having("unchecked"), width),
            *_notices(result.outcomes, width),
            Text(),
            *block(suite_totals(result), width),
            *(block(line(result.tested_nothing, "bold red"), width) if result.tested_nothing else ()),
        ]
    )


def _name(path: Path) -> Text:
    """Return a case's name, never wrapped or cut, so that it can be copied."""
    return Text.assemble((inert(str(path)).replace("\n", "\\n"), "cyan"))


def _reason(text: str, width: int) -> Iterator[Text]:
    return indented(block(text, width - 2, _MOST_LINES))


def _grouped(label: tuple[str, str], outcomes: Sequence[Outcome], width: int) -> Iterator[Text]:
    """List cases, naming those with the same reason together."""
    alike: dict[str, list[Path]] = {}
    for outcome in outcomes:
        alike.setdefault(outcome.explanation, []).append(outcome.path)
    for reason, paths in alike.items():
        yield from (Text.assemble(label, _name(path)) for path in paths[:_MOST_NAMED])
        if len(paths) > _MOST_NAMED:
            yield Text.assemble(label, f"and {len(paths) - _MOST_NAMED:,} more")
        yield from _reason(reason.removeprefix(f"{paths[0]}, ").removeprefix(f"{paths[0]}: "), width)


def _answer(outcome: Outcome, width: int) -> Iterator[Text]:
    turns = outcome.result.comparison.turns if outcome.result and outcome.answer_changed else {}
    for number, turn in turns.items():
        if turn.answer_changed:
            label = Text(f"turn {number}: " if outcome.conversation_id else "", "dim")
            yield from indented(block(Text.assemble(label, marked(turn.answer_diff, context=40)), width - 4, 4), "    ")


def _changed_answers(outcomes: Sequence[Outcome], width: int) -> Iterator[Text]:
    if outcomes:
        yield from heading("Changed answers", "the decisions are the same; --strict fails these")
    for outcome in outcomes:
        yield Text.assemble("  ", _name(outcome.path))
        yield from _answer(outcome, width)


def _updates(outcomes: Sequence[Outcome], width: int) -> Iterator[Text]:
    for outcome in outcomes:
        yield Text.assemble(("updated  ", "green"), _name(outcome.path))
        yield from _reason(outcome.updated or "", width)
        yield from _answer(outcome, width)


def _notices(outcomes: Sequence[Outcome], width: int) -> Iterator[Text]:
    alike: dict[str, list[Path]] = {}
    for outcome in outcomes:
        for notice in outcome.notices:
            alike.setdefault(notice, []).append(outcome.path)
    if alike:
        yield from heading("Notes")
    for notice, paths in alike.items():
        yield from _reason(f"{paths[0].name if len(paths) == 1 else counted(len(paths), 'case')}: {notice}", width)


def suite_totals(result: SuiteResult) -> Text:
    counts = ", ".join(f"{len(result.having(status)):,} {status}" for status in ("passed", "failed", "unchecked"))
    updated = sum(outcome.updated is not None for outcome in result.outcomes)
    substitutes = sum(len(outcome.result.comparison.substitutes) for outcome in result.outcomes if outcome.result)
    spent = "spent an unknown amount" if result.spent is None else result.spent and f"spent {dollars(result.spent)}"
    return joined(
        line(counts, "bold green" if result.ok else "bold red"),
        f"{updated:,} updated" if updated else None,
        counted(substitutes, "substitute") if substitutes else None,
        "interrupted" if result.interrupted else None,
        spent or None,
        elapsed(int(result.seconds * 1e9)),
    )
