"""Failed original runs, grouped by what went wrong."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Unpack

from msgspec.structs import replace

from spanreplay.catalog.listing import FilterKeywords, every_match, filter_of, opened
from spanreplay.catalog.values import FailureGroup
from spanreplay.errors import UsageError
from spanreplay.store import Store
from spanreplay.store.interface import Failure, TraceFilter, TraceSummary

# A word, a number or an id: 403, 1.5, ORD-77123, a UUID, an address. Those with a digit or an @ vary between runs.
_TOKEN = re.compile(r"\w+(?:[-.,@]\w+)*", re.ASCII)
_VARIES = re.compile(r"[0-9@]")
_MOST_SEARCH_WORDS = 8
_NUMBER = re.compile(r"[0-9.,]+")


class FailedRun(NamedTuple):
    trace_id: str
    started_at: datetime
    agent: str | None
    failure: Failure


def find_failures(*, store: Store | str | Path | None = None, **filters: Unpack[FilterKeywords]) -> list[FailureGroup]:
    """The groups that `spanreplay failures` gives, largest first. `limit` counts groups."""
    wanted = filter_of(**filters)
    with opened(store) as source:
        return grouped(failed_runs(source, wanted))[: wanted.limit]


def failed_runs(store: Store, wanted: TraceFilter) -> Iterator[FailedRun]:
    """Yield the failed original runs that match, newest first."""
    return failed_among(every_match(store, failures_filter(wanted)))


def failures_filter(wanted: TraceFilter) -> TraceFilter:
    """Narrow a filter to failed originals. A rerun's misses are no fault of the agent."""
    if wanted.status in ("ok", "paused"):
        raise UsageError(f"A run that is {wanted.status} has not failed. Give the status error, unfinished or loop.")
    return replace(wanted, status=wanted.status or "error", reruns=False)


def failed_among(traces: Iterable[TraceSummary]) -> Iterator[FailedRun]:
    for trace in traces:
        if trace.digest and trace.digest.failure:
            yield FailedRun(trace.trace_id, trace.started_at, trace.digest.agent, trace.digest.failure)


def grouped(runs: Iterable[FailedRun]) -> list[FailureGroup]:
    """Group failed runs, largest group first. `runs` come newest first."""
    groups: dict[tuple[str, ...], list[FailedRun]] = defaultdict(list)
    for run in runs:
        groups[run.failure.kind, run.failure.name, *_split(run.failure.error)[0]].append(run)
    return [_group(members) for members in sorted(groups.values(), key=len, reverse=True)]


def search_words(group: FailureGroup) -> str:
    """Words that a search finds in every run of the group."""
    if group.kind in ("loop", "unfinished"):  # their errors are our own words
        return ""
    words = [word for word in group.error.split() if "<n>" not in word and "<id>" not in word]
    return " ".join(words[:_MOST_SEARCH_WORDS])


def _group(members: Sequence[FailedRun]) -> FailureGroup:
    newest = members[0]
    return FailureGroup(
        kind=newest.failure.kind,
        name=newest.failure.name,
        error=_shared_wording({run.failure.error for run in members}),
        count=len(members),
        first_at=members[-1].started_at,
        last_at=newest.started_at,
        example=newest.trace_id,
        step=newest.failure.step,
        agents=tuple(sorted({run.agent for run in members if run.agent})),
    )


def _split(error: str) -> tuple[list[str], list[str]]:
    """Split an error into its wording, and the numbers and ids in it."""
    wording, values, position = [], [], 0
    for token in _TOKEN.finditer(error):
        if _VARIES.search(token[0]):
            wording.append(error[position : token.start()])
            values.append(token[0])
            position = token.end()
    return [*wording, error[position:]], values


def _shared_wording(errors: Iterable[str]) -> str:
    """Word a group's error with placeholders. A number that all share stays, since 403 says more than <n>."""
    wordings, values = zip(*map(_split, errors), strict=True)
    fillers = [_filler(set(column)) for column in zip(*values, strict=True)]
    return "".join(words + filler for words, filler in zip(wordings[0], [*fillers, ""], strict=True))


def _filler(values: set[str]) -> str:
    if len(values) == 1:
        return values.pop()
    return "<n>" if all(map(_NUMBER.fullmatch, values)) else "<id>"
