"""A blame's report: its findings, the steps with the rate of good reruns beside each, and the command to go on with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from spanreplay.cli.views import steps as step_views
from spanreplay.cli.views.layout import Column, block, emit, heading, indented, line, page_width, styled, table, toned
from spanreplay.experiments.blame.report import BlameReport, StepRate
from spanreplay.recording import Recording
from spanreplay.text.counting import counted
from spanreplay.wording import blame as words

_BAR = 10


def print_blame(report: BlameReport, turns: Sequence[Recording]) -> None:
    """Print the report. `turns` are the blamed runs that are still stored."""
    width = page_width()
    lines = [*block(toned(words.when_decided(report)), width), *block(toned(words.what_caused(report)), width)]
    lines += heading("Steps", f"good means: {'; '.join(report.checks)}")
    lines += indented(_steps(report, turns, width - 2))
    for cause in report.causes:
        lines += heading(words.cause_title(cause))
        lines += indented(block(line(cause.text, "cyan"), width - 2, 3) if cause.text else ())
        example = cause.rerun[:8] if cause.rerun in cause.rerun_trace_ids else cause.rerun
        lines += indented(block(f"{words.cause_evidence(report, cause)} A good one: {example}", width - 2))
    lines.append(Text())
    for caveat in words.caveats(report):
        lines += block(line(caveat), width)
    lines += block(line(words.how_stored(report), "dim"), width)
    if report.command:
        lines += heading("Try a fix", "fill in the capitals")
        lines += indented(styled(part) for part in words.fix_line(report.command).split("\n"))
    emit(lines)


def _steps(report: BlameReport, turns: Sequence[Recording], width: int) -> Iterator[Text]:
    rows = []
    for row in words.step_rows(report, turns):
        if isinstance(row, int):
            rows.append([*[Text()] * 6, line(f"… {counted(row, 'more step')}", "dim")])
        else:
            rate = _rate_cells(row.rate) if row.rate else [Text()] * 4
            mark = toned(row.mark) if row.mark else Text()
            rows.append([line(str(row.address)), *rate, mark, step_views.gist(row.step)])
    cells = list(zip(*rows, strict=True)) or [()] * 7
    columns = (
        Column("step", cells[0], right=True),
        Column("good from here", cells[1], right=True),
        Column("", cells[2], spare=2),
        Column("95% interval", cells[3], right=True),
        Column("short", cells[4], right=True, spare=1),
        Column("", cells[5]),
        Column("", cells[6], least=16),
    )
    return table(columns, width)


def _rate_cells(rate: StepRate) -> list[Text]:
    if rate.rate is None:
        return [line(words.share(rate), "dim"), Text(), Text(), Text()]
    filled = round(_BAR * rate.rate)
    bar = Text.assemble(("█" * filled, "green"), ("·" * (_BAR - filled), "dim"))
    return [
        line(words.share(rate)),
        bar,
        line(words.interval_words(rate), "dim"),
        line(str(rate.short or ""), "yellow"),
    ]
