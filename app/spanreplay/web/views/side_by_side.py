"""Two runs as aligned columns, with the words that differ marked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from spanreplay.messages.jsontext import as_text
from spanreplay.recording import AgentStep, Step
from spanreplay.replay.comparison import Comparison, FieldChange, Pair
from spanreplay.replay.comparison.blueprints import BlueprintChange
from spanreplay.replay.comparison.sequences import Words, word_diff
from spanreplay.web.views.sentences import with_field_names
from spanreplay.wording.comparisons import MARKS, Mark, alike, hidden, setting_name
from spanreplay.wording.steps import InFull, folded, in_full

_SHORT_RUN = 16  # steps; a longer run is folded around its differences
_MOST_MARKED = 100
_MOST_IN_A_FOLD = 300
_CONTEXT = 240  # unchanged characters beside a change
_LONGEST_PIECE = 4000
_MOST_PIECES = 600


@dataclass(frozen=True)
class Sides:
    before: list[Words]
    after: list[Words]


@dataclass(frozen=True)
class Line:
    pair: Pair
    mark: Mark
    first: bool
    parts: tuple[tuple[str, Sides], ...] = ()  # by the fields of `InFull`; none where a few words are enough
    fields: tuple[FieldChange, ...] = ()


@dataclass(frozen=True)
class Fold:
    label: str
    lines: list[Line]
    left_out: int


def aligned_rows(comparison: Comparison, *, marks_first: bool = True) -> list[Line | Fold]:
    """Of a conversation's turns, only the one with the first difference marks it."""
    pairs = comparison.pairs
    notable = [n for n, pair in enumerate(pairs) if pair.status not in ("same", "unused")][:_MOST_MARKED]
    notable += [n for n, pair in enumerate(pairs) if pair is comparison.first]
    around = [0, len(pairs) - 1, *(n + offset for n in notable for offset in (-2, -1, 0, 1))]
    rows: list[Line | Fold] = []
    for row in folded(len(pairs), range(len(pairs)) if len(pairs) <= _SHORT_RUN else around):
        if isinstance(row, int):
            rows.append(_line(pairs[row], first=marks_first and pairs[row] is comparison.first))
        else:
            lines = [Line(pairs[n], MARKS[pairs[n].status], False) for n in row[:_MOST_IN_A_FOLD]]
            stretch = pairs[row.start : row.stop]
            stale = any(pair.rerun and pair.rerun.source == "stale" for pair in stretch)
            rows.append(Fold(hidden(stretch) + ", on stale answers" * stale, lines, len(row) - len(lines)))
    return rows


def _line(pair: Pair, *, first: bool) -> Line:
    # An agent's row would only repeat its last step, above the difference that led to it.
    if not first and (pair.status not in ("changed", "reworded") or isinstance(pair.step, AgentStep)):
        return Line(pair, MARKS[pair.status], first)
    texts = list(zip(InFull._fields, _in_full(pair.original), _in_full(pair.rerun), strict=True))
    parts = tuple((name, marked_sides(before, after)) for name, before, after in texts)
    hard_to_spot = any(len(before) > _CONTEXT or len(after) > _CONTEXT for _, before, after in texts)
    fields = tuple(field for found in pair.differences for field in found.fields if hard_to_spot)
    return Line(pair, MARKS[pair.status], first, parts, fields)


def _in_full(step: Step | None) -> InFull:
    texts = in_full(step)
    if step and step.source == "live":  # its error is spanreplay's own message
        return texts._replace(error=with_field_names(texts.error))
    return texts


def marked_sides(before: str, after: str) -> Sides:
    """Mark the words of each text that the other lacks. Texts with little in common are marked whole."""
    if before == after or not (before and after):
        return Sides(*([Words("same", _clipped(text))] if text else [] for text in (before, after)))
    if not alike(diff := word_diff(before, after)):
        diff = (Words("removed", before), Words("added", after))
    return Sides(*(_shortened([words for words in diff if words.change != other]) for other in ("added", "removed")))


def setting_changes(changes: Sequence[BlueprintChange]) -> list[tuple[str, BlueprintChange, Sides]]:
    def text(value: object) -> str:
        return "" if value is None else as_text(value)

    return [(setting_name(change), change, marked_sides(text(change.before), text(change.after))) for change in changes]


def _shortened(pieces: Sequence[Words]) -> list[Words]:
    shown = [
        Words(change, f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}")
        if change == "same" and len(text) > 3 * _CONTEXT
        else Words(change, _clipped(text))
        for change, text in pieces[:_MOST_PIECES]
    ]
    return shown + [Words("same", " …")] * (len(pieces) > _MOST_PIECES)


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_PIECE else text[:_LONGEST_PIECE] + " …"
