"""An experiment's report, on one screen or as Markdown, and the list of experiments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from spanreplay.cli.views.layout import Column, block, emit, heading, indented, line, page_width, table, toned
from spanreplay.experiments import Report
from spanreplay.experiments.report import Measure, ReportItem
from spanreplay.store.experiments import StoredExperiment
from spanreplay.text.inert import one_line
from spanreplay.wording import experiments as words
from spanreplay.wording.commands import command_line
from spanreplay.wording.figures import ago
from spanreplay.wording.phrases import TonedText

_MOST_GROUPS = 6
_MOST_ITEMS = 10
_MOST_NOTES = 2
_MEASURE_TITLES = ("original", "control", "change", "points (95% interval)", "p")


def print_report(report: Report) -> None:
    width = page_width()
    sections = (conclusion_lines, group_lines, _rates, _totals, _items)
    emit(text for section in sections for text in section(report, width))


def conclusion_lines(report: Report, width: int) -> Iterator[Text]:
    title = toned(
        words.conclusion_title(report),
        TonedText(report.name, "strong"),
        TonedText(words.what_was_tried(report), "plain"),
    )
    yield from block(title, width, 2)
    for reason in report.reasons:
        yield from indented(block(one_line(reason), width - 2))


def group_lines(report: Report, width: int) -> Iterator[Text]:
    yield from heading("What changed", words.item_counts(report))
    for group in report.groups[:_MOST_GROUPS]:
        yield from indented(block(line(f"{group.label}: {words.group_count(group)}"), width - 2, 2))
    if (more := len(report.groups) - _MOST_GROUPS) > 0:
        yield line(f"… and {more:,} more groups", "dim")
    for count, first in words.skipped_by_cause(report):
        example = f"{count}, such as {words.short_reference(first.original)}: {first.reason}"
        yield from indented(block(line(example, "yellow"), width - 2, 3))


def _measure_cells(measure: Measure) -> list[str]:
    rates = map(words.rate_words, (measure.original, measure.control, measure.change))
    return [words.measure_label(measure), *rates, words.difference_words(measure), words.p_words(measure)]


def _rates(report: Report, width: int) -> Iterator[Text]:
    measures = (report.effects, *report.checks)
    if not any(measure.items for measure in measures):
        return
    rows = [[line(cell, "bold" if each.direction else "") for cell in _measure_cells(each)] for each in measures]
    columns = [Column("", [row[0] for row in rows], least=20)]
    columns += (Column(title, [row[n] for row in rows], right=True) for n, title in enumerate(_MEASURE_TITLES, 1))
    yield from heading("Rates", "a check's is how often it passed" if report.checks else "")
    yield from indented(table(columns, width - 2))


def _totals(report: Report, width: int) -> Iterator[Text]:
    if not (rows := list(words.totals_rows(report))):
        return
    arms = (("control", "control"), ("change", "change"), ("", "difference"))
    shown = [(title, name) for title, name in arms if any(getattr(row, name) for row in rows)]
    columns = [Column("", [line(title) for title, _ in shown])]
    columns += (Column(row.label, [line(getattr(row, name)) for _, name in shown], right=True) for row in rows)
    yield from heading("A rerun's mean", f"in all, {words.spending_words(report.spending)}")
    yield from indented(table(columns, width - 2))
    yield from indented(block(words.substitutes_words(report) or "", width - 2))


def _items(report: Report, width: int) -> Iterator[Text]:
    if worst := words.worth_a_look(report):
        shown = worst[:_MOST_ITEMS]
        columns = [
            Column("original", [line(words.short_reference(item.original), "cyan") for item in shown], widest=40),
            Column("rerun", [line(words.short_reference(item.rerun), "cyan") for item in shown]),
            Column("", [line(item.summary) for item in shown], least=20),
        ]
        more = f"{len(shown)} of {len(worst):,}; --json has all" if len(worst) > len(shown) else ""
        yield from heading("Worst first" if shown[0].flagged else "None is flagged", more)
        yield from indented(table(columns, width - 2))
        yield from indented([line(_diff_command(report, shown[0]), "dim")])
    if notes := list(words.advice(report))[:_MOST_NOTES]:
        yield Text()
    for note in notes:
        yield from block(line(note, "dim"), width, 2)


def _diff_command(report: Report, item: ReportItem) -> str:
    command = ["spanreplay", "diff", words.short_reference(item.original), words.short_reference(item.rerun)]
    for option, patterns in (("--read-only", report.read_only), ("--ignore", report.ignore)):
        command += (word for pattern in patterns for word in (option, pattern))
    return command_line([command])


def print_experiments(experiments: Sequence[StoredExperiment]) -> None:
    columns = [
        Column("name", [line(each.name, "cyan") for each in experiments]),
        Column("begun", [line(ago(each.created_at)) for each in experiments], spare=2),
        Column("conclusion", [toned(words.conclusion_word(each.conclusion)) for each in experiments]),
        Column("items", [line(f"{each.item_count:,}") for each in experiments], right=True),
        Column("change", [line(words.stored_change(each)) for each in experiments], least=16),
        Column("spent", [line(words.spending_words(each.spending)) for each in experiments], spare=1),
    ]
    emit(table(columns, page_width()))


def as_markdown(report: Report) -> str:
    """Text from a run stands only in code spans, where it can be no link, mention or markup."""
    lines = [f"## {_code(report.name)}: {words.conclusion_title(report).text}", ""]
    lines += [f"Tried {_code(words.what_was_tried(report))}.", ""]
    lines += [f"- {_with_code(reason)}" for reason in report.reasons]
    lines += ["", "### What changed", "", f"{words.item_counts(report)}.", ""]
    lines += [f"- {_with_code(group.label)}: {words.group_count(group)}" for group in report.groups[: 2 * _MOST_GROUPS]]
    for count, first in words.skipped_by_cause(report):
        lines.append(f"- {count}, such as {_code(first.original)}: {_code(first.reason)}")
    if report.items:
        cells = map(_measure_cells, (report.effects, *report.checks))
        lines += _table("Rates", ("", *_MEASURE_TITLES), ([_code(label), *rest] for label, *rest in cells))
    if totals := [row[:4] for row in words.totals_rows(report)]:
        lines += _table("A rerun's mean", ("", "control", "change", "difference"), totals)
        lines += ["", f"{words.substitutes_words(report)} In all, {words.spending_words(report.spending)}."]
    if worst := words.worth_a_look(report)[:_MOST_ITEMS]:
        rows = ([_code(item.original), _code(item.rerun), _code(item.summary)] for item in worst)
        lines += _table("Worst first", ("original", "rerun", ""), rows)
    return "\n".join(lines).rstrip()


def _table(title: str, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    def row(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return ["", f"### {title}", "", row(titles), row("---" for _ in titles), *map(row, rows)]


def _code(text: str) -> str:
    # A backslash could undo the escape of a bar, which would end a table's cell and with it the code span.
    plain = re.sub(r"\\+(?=\|)", "", " ".join(one_line(text).replace("`", "'").split()))
    return f"`{plain}`" if plain else ""


def _with_code(sentence: str) -> str:
    """Keep a sentence's code spans, and escape the rest."""
    parts = one_line(sentence).split("`")
    return "".join(
        _code(part) if place % 2 else re.sub(r"[\\*_\[\]<>&~@#]|:(?=/)", lambda found: f"\\{found[0]}", part)
        for place, part in enumerate(parts)
    )
