"""Reruns beneath their originals: as a whole tree, and as groups in the list of runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from spanreplay.recording import Lineage
from spanreplay.store import TraceSummary
from spanreplay.web.run_cache import RunCache
from spanreplay.wording.phrases import TonedText

_MOST_GENERATIONS = 30
_RERUNS_SHOWN = 3  # beneath one original in the list
_RERUNS_LOOKED_AT = 12  # for one that no experiment made


@dataclass
class RerunNode:
    summary: TraceSummary
    lineage: Lineage | None
    verdict: TonedText | None = None  # against its parent
    forked_at: int | None = None
    children: list[RerunNode] = field(default_factory=list)
    left_out: int = 0  # older children


def ancestors(runs: RunCache, summary: TraceSummary) -> list[TraceSummary]:
    """Return the trace and its stored ancestors. Links come from senders, so they may form a cycle."""
    line = {summary.trace_id: summary}
    while len(line) < _MOST_GENERATIONS and (parent_id := summary.parent_trace_id) and parent_id not in line:
        if (parent := runs.find(parent_id)) is None:
            break
        line[parent_id] = summary = parent
    return list(line.values())


def rerun_tree(runs: RunCache, summary: TraceSummary, *, most: int) -> RerunNode:
    """Build the tree that holds this trace. Beyond `most` reruns, the newest of each generation are kept."""
    line = ancestors(runs, summary)
    root = RerunNode(line[-1], runs.lineage(line[-1]))
    always, seen, waiting = {each.trace_id for each in line}, {root.summary.trace_id}, deque([(root, 0)])
    while waiting:
        member, generation = waiting.popleft()
        for child_id in reversed(runs.children(member.summary.trace_id)):
            if child_id in seen:
                continue
            if child_id not in always and (len(seen) > most or generation >= _MOST_GENERATIONS):
                member.left_out += 1
            elif child := runs.find(child_id):
                seen.add(child_id)
                member.children.insert(0, RerunNode(child, runs.lineage(child), *runs.verdict(member.summary, child)))
                waiting.append((member.children[0], generation + 1))
    return root


@dataclass(frozen=True)
class RunGroup:
    original: TraceSummary
    reruns: list[tuple[TraceSummary, Lineage | None]]
    has_more: bool  # other reruns than these and those of experiments


def grouped(runs: RunCache, page: Sequence[TraceSummary]) -> list[RunGroup]:
    """Group a page of traces by original, ordered by newest member. An original may be older than the page."""
    originals: dict[str, TraceSummary] = {}
    reruns: dict[str, list[TraceSummary]] = {}
    for summary in page:
        root = ancestors(runs, summary)[-1]
        originals[root.trace_id] = root
        reruns.setdefault(root.trace_id, []).extend([] if root is summary else [summary])
    return [_group(runs, original, reruns[trace_id]) for trace_id, original in originals.items()]


def _group(runs: RunCache, original: TraceSummary, reruns: Sequence[TraceSummary]) -> RunGroup:
    shown = reruns[:_RERUNS_SHOWN]
    known = {*runs.children(original.trace_id), *(rerun.trace_id for rerun in reruns)}
    others = sorted(known - {rerun.trace_id for rerun in shown})
    has_more = any(not _is_of_an_experiment(runs.find(trace_id)) for trace_id in others[:_RERUNS_LOOKED_AT])
    return RunGroup(runs.digested(original), [(each, runs.lineage(each)) for each in shown], has_more)


def _is_of_an_experiment(rerun: TraceSummary | None) -> bool:
    return bool(rerun and rerun.digest and rerun.digest.experiment)
