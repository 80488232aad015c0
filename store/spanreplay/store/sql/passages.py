"""The passage of a run that a search matched. The index keeps no text, so it comes from the previews or the trace."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

from msgspec.structs import replace
from sqlalchemy import func, select

from spanreplay.otlp.values import encodable
from spanreplay.store import terms
from spanreplay.store.backends.database import Database
from spanreplay.store.interface import DamagedTraceError, Digester, Passage, TraceSummary, UnknownTraceError
from spanreplay.store.sql import reader
from spanreplay.store.tables import chunks

LENGTH = 200  # characters
MAX_TRACE_BYTES = 16 * 2**20  # as sent; a list does not wait for a larger trace to be read
_LEAD = 30  # characters before the first match
_MOST_PLACES = 500


def with_passage(database: Database, summary: TraceSummary, search: str, digester: Digester) -> TraceSummary:
    if (digest := summary.digest) is None:
        return summary
    search = encodable(search)
    wanted = terms.words(search)
    previews = (
        Passage(digest.input_preview, "input"),
        Passage(digest.output_preview, "reply"),
        Passage(digest.agent or "", "agent"),
    )
    best, missing = _best(previews, wanted)
    if missing or best is None:
        if literal := next(_literal(previews, search), None):
            best = literal
        else:
            best = _best(_texts(database, summary, digester), wanted)[0] or best
    return replace(summary, passage=best and _excerpt(best))


def _texts(database: Database, summary: TraceSummary, digester: Digester) -> Sequence[Passage]:
    trace_id = bytes.fromhex(summary.trace_id)
    try:
        with database.reading() as connection:
            size = connection.scalar(select(func.sum(chunks.c.raw_bytes)).where(chunks.c.trace_id == trace_id))
            if (size or 0) > MAX_TRACE_BYTES:
                return ()
            trace = reader.load(connection, trace_id)
    except (UnknownTraceError, DamagedTraceError):
        return ()
    return digester.digest(trace).texts


def _best(texts: Iterable[Passage], wanted: set[str]) -> tuple[Passage | None, int]:
    """The first text with the most of the words, marked, and the number of words that it lacks."""
    best, missing = None, len(wanted)
    for each in texts:
        folded = terms.fold(each.text)
        if sum(word in folded for word in wanted) <= len(wanted) - missing:  # far quicker than splitting it
            continue
        if (lacking := len(wanted - terms.words(each.text))) < missing:
            best, missing = each, lacking
    return best and _marked(best, wanted), missing


def _marked(passage: Passage, wanted: set[str]) -> Passage:
    """Marks the stretch that has the most of the words."""
    text = " ".join(encodable(passage.text).split())
    places = list(islice(terms.occurrences(text, wanted), _MOST_PLACES))
    stretches = (
        [place for place in places[n:] if place[1] <= start + LENGTH - _LEAD] for n, (start, *_) in enumerate(places)
    )
    chosen = max(stretches, key=lambda stretch: len({word for *_, found in stretch for word in found}), default=[])
    marks: list[tuple[int, int]] = []
    for start, end, _ in chosen:
        if marks and start <= marks[-1][1]:
            marks[-1] = marks[-1][0], max(end, marks[-1][1])
        else:
            marks.append((start, end))
    return replace(passage, text=text, marks=tuple(marks))


def _literal(texts: Iterable[Passage], search: str) -> Iterator[Passage]:
    part = search.casefold()
    for each in texts:
        if (at := each.text.casefold().find(part)) >= 0:
            ends = list(accumulate(len(character.casefold()) for character in each.text))  # ß folds to two
            start, last = (sum(end <= position for end in ends) for position in (at, at + len(part) - 1))
            yield replace(each, marks=((start, last + 1),))


def _excerpt(passage: Passage) -> Passage:
    first = passage.marks[0][0] if passage.marks else 0
    start = max(first - _LEAD, 0)
    if start:
        start = passage.text.find(" ", start, first) + 1 or start
    end = start + LENGTH
    opening, closing = "…" if start else "", "…" if end < len(passage.text) else ""
    shift = len(opening) - start
    marks = tuple((begin + shift, min(stop, end) + shift) for begin, stop in passage.marks if begin < end)
    return replace(passage, text=opening + passage.text[start:end] + closing, marks=marks)
