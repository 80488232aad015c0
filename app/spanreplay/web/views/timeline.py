"""The rows of a timeline of steps or spans, each with its depth and its time bar."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from spanreplay.otlp import Span
from spanreplay.recording import Step
from spanreplay.wording.steps import folded

_Item = TypeVar("_Item", bound=Step | Span)

_AROUND = 250  # rows on either side of the chosen one
_MOST_FAILED = 20
DEEPEST = 8
_THINNEST = 3.0


@dataclass(frozen=True)
class Row(Generic[_Item]):
    item: _Item
    depth: int
    left: float  # of its bar, in hundredths of the whole run
    width: float
    hidden: int = 0  # how many folded rows this one stands for


def timeline(items: Sequence[_Item], parents: Sequence[int | None], chosen: int) -> list[Row[_Item]]:
    """Build the rows. A very long timeline keeps only its ends, its first failures and the rows near the chosen one."""
    timed = [item for item in items if _is_timed(item)]
    start = min((item.start_ns for item in timed), default=0)
    length = max((item.end_ns for item in timed), default=0) - start or 1
    deep = depths(parents)

    def row(position: int, hidden: int = 0) -> Row[_Item]:
        item, left, width = items[position], 0.0, 0.0
        if _is_timed(item):
            width = max(100 * (item.end_ns - item.start_ns) / length, _THINNEST)
            left = min(100 * (item.start_ns - start) / length, 100 - width)
        return Row(item, deep[position], round(left, 1), round(width, 1), hidden)

    failed = [position for position, item in enumerate(items) if _failed(item)][:_MOST_FAILED]
    wanted = (0, len(items) - 1, *failed, *range(chosen - _AROUND, chosen + _AROUND + 1))
    return [
        row(part) if isinstance(part, int) else row(part[0] if part[0] > chosen else part[-1], len(part))
        for part in folded(len(items), wanted)
    ]


def depths(parents: Sequence[int | None]) -> list[int]:
    found: list[int] = []
    for parent in parents:
        found.append(0 if parent is None or parent >= len(found) else min(found[parent] + 1, DEEPEST))
    return found


def _is_timed(item: Step | Span) -> bool:
    return 0 < item.start_ns <= item.end_ns


def _failed(item: Step | Span) -> bool:
    return item.failed if isinstance(item, Span) else item.error is not None
