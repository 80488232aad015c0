"""Aligning two sequences, and the word diff of two texts that builds on it."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
Key: TypeAlias = Callable[[T], Hashable]
Match: TypeAlias = tuple[T | None, T | None]

_LARGEST_TABLE = 10_000 * 10_000  # bits; longer sequences are lined up half by half

# Chinese and Japanese have no spaces, so each of their characters is a word. A number keeps its decimals.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\d+(?:[.,]\d+)+|[^\W\u3040-\u30ff\u3400-\u9fff]+|\s+|.", re.DOTALL)


def common(left: Sequence[Hashable], right: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of a longest common subsequence. It always holds the common start, which is the first to part."""
    start, shorter = 0, min(len(left), len(right))
    while start < shorter and left[start] == right[start]:
        yield start, start
        start += 1
    if start < shorter:
        numbers: dict[Hashable, int] = {}
        ours, theirs = ([numbers.setdefault(item, len(numbers)) for item in side[start:]] for side in (left, right))
        yield from _common_numbers(ours, theirs, start, start)


def _common_numbers(left: list[int], right: list[int], left_at: int, right_at: int) -> Iterator[tuple[int, int]]:
    from rapidfuzz.distance import LCSseq, Postfix

    if len(left) * len(right) <= _LARGEST_TABLE:
        for block in LCSseq.editops(left, right).as_matching_blocks():
            yield from ((left_at + block.a + n, right_at + block.b + n) for n in range(block.size))
    elif ending := Postfix.similarity(left, right):
        yield from _common_numbers(left[:-ending], right[:-ending], left_at, right_at)
        yield from ((left_at + len(left) - n, right_at + len(right) - n) for n in range(ending, 0, -1))
    else:
        left_half, right_half = len(left) // 2, len(right) // 2
        yield from _common_numbers(left[:left_half], right[:right_half], left_at, right_at)
        yield from _common_numbers(left[left_half:], right[right_half:], left_at + left_half, right_at + right_half)


def in_order(left: Sequence[T], right: Sequence[T], *keys: Key[T]) -> Iterator[Match[T]]:
    """Pair items without reordering them: by the first key, then what lies between those pairs by the next."""
    if not (keys and left and right):
        yield from ((item, None) for item in left)
        yield from ((None, item) for item in right)
        return
    key, *looser = keys
    left_from = right_from = 0
    for i, j in common([key(item) for item in left], [key(item) for item in right]):
        yield from in_order(left[left_from:i], right[right_from:j], *looser)
        yield left[i], right[j]
        left_from, right_from = i + 1, j + 1
    yield from in_order(left[left_from:], right[right_from:], *looser)


def in_any_order(left: Sequence[T], right: Sequence[T], *keys: Key[T]) -> list[Match[T]]:
    """Pair items wherever they stand, by each key in turn. The order is the left's, then the right's leftovers."""
    partners: dict[int, T] = {}
    free = dict(enumerate(right))
    for key in keys:
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for position, item in free.items():
            waiting[key(item)].append(position)
        for position, item in enumerate(left):
            if free and position not in partners and (equals := waiting[key(item)]):
                partners[position] = free.pop(equals.popleft())
    paired: list[Match[T]] = [(item, partners.get(position)) for position, item in enumerate(left)]
    return paired + [(None, item) for item in free.values()]


class Words(NamedTuple):
    change: Literal["same", "removed", "added"]
    text: str


def word_diff(before: str, after: str) -> tuple[Words, ...]:
    """Diff two texts by word. Without the added pieces the result is `before`, and without the removed ones `after`."""
    if before == after:
        return (Words("same", before),) if before else ()
    left, right = _WORD.findall(before), _WORD.findall(after)
    pieces: list[Words] = []
    left_from = right_from = 0
    for _, run in groupby(enumerate(common(left, right)), lambda item: (item[1][0] - item[0], item[1][1] - item[0])):
        positions = [position for _, position in run]
        (i, j), length = positions[0], len(positions)
        same = "".join(left[i : i + length])
        at_an_end = i == j == 0 or (i + length, j + length) == (len(left), len(right))
        if not at_an_end and not any(map(str.isalnum, same)):
            continue  # a shared space or comma would only chop a rewritten sentence up
        pieces += Words("removed", "".join(left[left_from:i])), Words("added", "".join(right[right_from:j]))
        pieces.append(Words("same", same))
        left_from, right_from = i + length, j + length
    pieces += Words("removed", "".join(left[left_from:])), Words("added", "".join(right[right_from:]))
    return tuple(piece for piece in pieces if piece.text)
