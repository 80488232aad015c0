"""Lines, columns and tables that fit the terminal. Text enters through `line`, `block` or `styled`, made inert."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.segment import Segment, Segments
from rich.text import Text

from spanreplay.cli.output import console
from spanreplay.text.inert import inert
from spanreplay.wording.phrases import TonedText

WIDEST = 200
GAP = "  "
_LONGEST_LINE = 4 * WIDEST
TONES = {"plain": "", "strong": "bold", "quiet": "dim", "good": "green", "warning": "yellow", "bad": "red"}


def page_width() -> int:
    return max(40, min(console().width, WIDEST))


def line(text: str | None, style: str = "") -> Text:
    """Return the start of a text, on one line."""
    text = (text or "").lstrip()
    return Text.assemble((inert(" ".join(text[:_LONGEST_LINE].split())) + "…" * (len(text) > _LONGEST_LINE), style))


def styled(text: str, style: str = "") -> Text:
    return Text.assemble((inert(text.replace("\r\n", "\n")).expandtabs(4), style))


def joined(*parts: Text | str | None, between: str = " · ") -> Text:
    texts = (line(part) if isinstance(part, str) else part for part in parts if part)
    return Text.assemble((between, "dim")).join(texts)


def toned(*parts: TonedText, between: str = " · ") -> Text:
    return joined(*(line(text, TONES[tone]) for text, tone in parts), between=between)


def fit(text: Text, width: int, *, right: bool = False) -> Text:
    """Cut or pad a text to exactly `width` cells."""
    fitted = text.copy()
    fitted.truncate(max(width, 1), overflow="ellipsis")
    padding = " " * (width - fitted.cell_len)
    return Text.assemble(padding, fitted) if right else Text.assemble(fitted, padding)


def block(text: Text | str, width: int, most_lines: int | None = None) -> list[Text]:
    """Wrap a text, and cut it after `most_lines` with a line that says so."""
    width = max(width, 8)
    room = None if most_lines is None else 2 * width * (most_lines + 1)
    shown = styled(text[:room]) if isinstance(text, str) else text[:room]
    lines = list(shown.wrap(console(), width, overflow="fold"))
    if most_lines is not None and (len(lines) > most_lines + 1 or (room is not None and len(text) > room)):
        return [*lines[:most_lines], line(f"… {len(text):,} characters in all", "dim")]
    return lines


def indented(lines: Iterable[Text], first: Text | str = GAP) -> Iterator[Text]:
    """Put `first` before the first line, and as much space before the others."""
    lead = Text(first) if isinstance(first, str) else first
    for number, text in enumerate(lines):
        yield Text.assemble(" " * lead.cell_len if number else lead, text)


def facts(rows: Iterable[tuple[str, Text | str | None]], width: int, most_lines: int | None = None) -> Iterator[Text]:
    """Lay out labelled values, leaving out empty ones."""
    held = [(line(label, "dim"), value) for label, value in rows if value]
    label_width = min(max((label.cell_len for label, _ in held), default=0), width // 3)
    for label, value in held:
        yield from indented(block(value, width - label_width - len(GAP), most_lines), fit(label, label_width) + GAP)


def heading(title: str, note: str = "") -> list[Text]:
    return [Text(), joined(line(title, "bold"), line(note, "dim"), between=GAP)]


def side_by_side(left: Sequence[Text], right: Sequence[Text], left_width: int, right_width: int) -> Iterator[Text]:
    for ours, theirs in zip_longest(left, right, fillvalue=Text()):
        yield Text.assemble(fit(ours, left_width), (" │ ", "dim"), fit(theirs, right_width))


@dataclass
class Column:
    title: str
    cells: Sequence[Text]
    right: bool = False
    widest: int = WIDEST
    least: int | None = None  # it shares the room that is left, and needs this much
    spare: int = 0  # where room is short, the column with the highest number goes first; 0 never goes

    def __post_init__(self) -> None:
        self.natural = min(self.widest, max([len(self.title), *(cell.cell_len for cell in self.cells)]))
        self.width = min(self.natural, self.least or self.natural)


def table(columns: Iterable[Column], width: int) -> Iterator[Text]:
    """Lay out a table. Empty columns are left out, and then spare ones until the rest fit."""
    shown = [column for column in columns if any(column.cells)]

    def free() -> int:
        return width - sum(column.width for column in shown) - len(GAP) * (len(shown) - 1)

    while free() < 0 and (sparest := max(shown, key=lambda column: column.spare)).spare:
        shown.remove(sparest)
    growing = sorted((column for column in shown if column.least), key=lambda column: column.natural)
    for number, column in enumerate(growing):
        column.width = max(4, min(column.natural, column.width + free() // (len(growing) - number)))
    titles = [line(column.title, "dim") for column in shown]
    for cells in (titles, *zip(*(column.cells for column in shown), strict=True)):
        yield Text(GAP).join(fit(cell, c.width, right=c.right) for cell, c in zip(cells, shown, strict=True))


def emit(lines: Iterable[Text]) -> None:
    """Print lines that already fit, which is many times quicker than having each laid out again."""
    screen = console()
    segments: list[Segment] = []
    for text in lines:
        text.rstrip()
        segments += (*text.render(screen), Segment.line())
    screen.print(Segments(segments), crop=False, end="")
