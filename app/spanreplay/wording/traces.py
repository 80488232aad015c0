"""A stored trace in a list, and its spans in the order that they are read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from spanreplay.otlp import Span
from spanreplay.recording import Recording
from spanreplay.store.interface import Digest, Passage
from spanreplay.wording.phrases import TonedText


def id_length(ids: Iterable[str]) -> int:
    """Return how many digits of an id to show: eight, or more where ids begin alike."""
    shared = (n for one, other in pairwise(sorted(ids)) for n in range(len(one)) if one[:n] == other[:n])
    return max(8, max(shared, default=0) + 4)


def status(digest: Digest) -> TonedText:
    if digest.failed:
        return TonedText(digest.outcome, "bad")
    if digest.ending == "paused":
        return TonedText("paused", "warning")
    if not digest.step_count:
        return TonedText("no agent", "quiet")
    return TonedText("ok", "good") if digest.recorded else TonedText("partial", "warning")


def passage_source(passage: Passage) -> str:
    """Where in the run a search matched."""
    if passage.name and passage.where in ("arguments", "result", "error"):
        return f"{passage.name[:40]} {passage.where}"
    return passage.where


def passage_parts(passage: Passage) -> Iterator[tuple[str, bool]]:
    """Split a passage into pieces, each with whether it matched."""
    edges = (0, *(edge for mark in passage.marks for edge in mark), len(passage.text))
    return ((passage.text[start:end], number % 2 == 1) for number, (start, end) in enumerate(pairwise(edges)))


def title(recording: Recording, service: str | None) -> str:
    return " → ".join(dict.fromkeys(agent.name for agent in recording.agents[:20])) or service or "trace"


def reading_order(spans: Sequence[Span]) -> tuple[list[Span], list[int | None]]:
    """Order spans depth first, each with its parent's position. Orphans and spans in a cycle become roots."""
    ids = {span.span_id for span in spans}
    children: dict[str | None, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id if span.parent_id in ids else None, []).append(span)
    ordered: list[Span] = []
    parents: list[int | None] = []
    seen: set[int] = set()
    waiting: list[tuple[Span, int | None]] = [(span, None) for span in reversed([*children.get(None, []), *spans])]
    while waiting:
        span, parent = waiting.pop()
        if id(span) not in seen:
            seen.add(id(span))
            waiting += ((child, len(ordered)) for child in reversed(children.pop(span.span_id, [])))
            ordered.append(span)
            parents.append(parent)
    return ordered, parents
