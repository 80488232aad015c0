"""Choosing the traces to delete. A dry run counts them and a sweep deletes them, so the two agree."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from sqlalchemy import ColumnElement, or_

from spanreplay.retention import removal
from spanreplay.retention.baselines import Baselines
from spanreplay.retention.facts import FactReader, TraceFacts, in_scope
from spanreplay.retention.policies import Rules, applies, keep_ns, reads_content
from spanreplay.retention.values import Policy, Progress, Protected
from spanreplay.store.backends.database import Database
from spanreplay.store.interface import Digester
from spanreplay.store.sql import reader
from spanreplay.store.tables import digests, traces
from spanreplay.text.counting import counted
from spanreplay.text.units import format_size


class DeletionCandidate(Struct, frozen=True, gc=False):
    facts: TraceFacts
    policy: Policy
    reason: Literal["age", "size"]


class _Deferred(Struct):
    """A candidate that cannot be deleted before its reruns are."""

    candidate: DeletionCandidate
    reruns: set[bytes]


class SweepPlan:
    """Yields the deletion candidates. It reads the store a page at a time, so any size of store fits in memory."""

    def __init__(
        self,
        database: Database,
        digester: Digester,
        policies: Sequence[Policy],
        report: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        self.rules = Rules(policies)
        self.now_ns = time.time_ns()
        self.baselines = Baselines(database, self.rules.baselines, self.now_ns)
        self.warnings: list[str] = []
        self._report, self._progress = report, Progress("surveying")
        needed = digester if self.rules.needs_digests else None
        self._facts = FactReader(database, needed, lambda: report(self._progress))
        self._facts_with_digests = FactReader(database, digester, lambda: report(self._progress))
        self._last_ns = self._facts.last_arrival_ns()  # what comes later is left to the next sweep
        self._sizes: Counter[Policy] = Counter()
        self._gone: set[bytes] = set()
        self._waiting: dict[bytes, _Deferred] = {}
        self._pinned: set[bytes] = set()
        self._baselines_due: set[bytes] = set()

    @property
    def protected(self) -> Protected:
        return Protected(pinned=len(self._pinned), baselines=len(self._baselines_due), ancestors=len(self._waiting))

    def groups(self) -> Iterator[list[DeletionCandidate]]:
        """Yield candidates oldest first, but a rerun before its original. Only traces in a cycle share a group."""
        self.survey()
        yield from self._by_age()
        for policy in self.rules.size_limits:
            yield from self._by_size(policy)
        self._warn_if_outrun()

    def survey(self) -> None:
        """Find the baselines, and the size of what each limit covers."""
        if not (self.rules.baselines or self.rules.size_limits):
            return
        sizes_need_content = any(map(reads_content, self.rules.size_limits))
        for page in self._pages("surveying", self._last_ns, complete=sizes_need_content):
            stale = [facts for facts in page if self._facts.is_stale(facts)]
            self.baselines.consider(facts for facts in page if not self._facts.is_stale(facts))
            self.baselines.consider(self._facts.digest_each(self.baselines.worth_reading(stale)))
            for policy in self.rules.size_limits:
                self._sizes[policy] += sum(facts.size for facts in page if applies(policy, facts))
        self.baselines.settle()

    def _by_age(self) -> Iterator[list[DeletionCandidate]]:
        lengths = {policy: length for policy in self.rules.policies if (length := keep_ns(policy)) is not None}
        cutoffs = {policy: max(self.now_ns - length, 0) for policy, length in lengths.items()}
        if not cutoffs:
            return
        likely = or_(*(in_scope(policy) & (traces.c.arrived_ns <= cutoff) for policy, cutoff in cutoffs.items()))
        until_ns = min(max(cutoffs.values()), self._last_ns)
        for page in self._pages("deleting", until_ns, likely, complete=self.rules.reads_content):
            judged = ((facts, self.rules.expired_under(facts, self.now_ns)) for facts in page)
            yield from self._unprotected(
                [DeletionCandidate(facts, policy, "age") for facts, policy in judged if policy]
            )
        yield from self._cycles()

    def _by_size(self, policy: Policy) -> Iterator[list[DeletionCandidate]]:
        yield from self._reruns_of_experiments(policy)
        if not self._over(policy):
            return
        for page in self._pages("deleting", self._last_ns, in_scope(policy), complete=reads_content(policy)):
            left = (facts for facts in page if facts.trace_id not in self._gone and applies(policy, facts))
            yield from self._unprotected([DeletionCandidate(facts, policy, "size") for facts in left])
            if not self._over(policy):
                return
        yield from self._cycles()
        if self._over(policy):
            self.warnings.append(
                f"Protected traces alone take {format_size(self._sizes[policy])}, and policy {policy.name} allows "
                f"{format_size(policy.max_bytes or 0)}. Unpin some, protect fewer runs or raise the limit."
            )

    def _reruns_of_experiments(self, policy: Policy) -> Iterator[list[DeletionCandidate]]:
        """Yield experiments' reruns, which go first: they can be made again, and the experiment keeps its figures."""
        reader = self._facts_with_digests
        only_reruns = traces.c.parent_trace_id.is_not(None)
        pages = reader.pages(self._last_ns, in_scope(policy) & digests.c.experiment.is_not(None), only=only_reruns)
        while self._over(policy) and (page := next(pages, None)):
            left = reader.completed([facts for facts in page if facts.trace_id not in self._gone])
            chosen = (facts for facts in left if facts.experiment and applies(policy, facts))
            yield from self._unprotected([DeletionCandidate(facts, policy, "size") for facts in chosen])

    def _warn_if_outrun(self) -> None:
        if not (self.rules.size_limits and self._facts.traces_digested):
            return
        arrived = self._facts.bytes_since(self._last_ns)
        for policy in self.rules.size_limits:
            if arrived > (policy.max_bytes or 0):
                self.warnings.append(
                    f"{format_size(arrived)} arrived during this sweep, which is more than policy {policy.name} "
                    f"allows. The sweep had to read {counted(self._facts.traces_digested, 'trace')} that awaited "
                    "indexing. The store can stay over the limit until indexing keeps up."
                )

    def _unprotected(self, candidates: Sequence[DeletionCandidate]) -> Iterator[list[DeletionCandidate]]:
        trace_ids = [candidate.facts.trace_id for candidate in candidates]
        database = self._facts.database
        with database.reading() as connection:
            pinned = removal.pinned_among(database, connection, trace_ids)
            reruns = reader.reruns_of(database, connection, trace_ids)
        for trace_id, candidate in zip(trace_ids, candidates, strict=True):
            if not self._wanted(candidate):
                return
            if trace_id in pinned:
                self._pinned.add(trace_id)
            elif trace_id in self.baselines.protected:
                self._baselines_due.add(trace_id)
            elif trace_id in self._gone:  # since this page was read, along with its last rerun
                continue
            elif trace_id in reruns and (kept := reruns[trace_id] - self._gone):
                if not (trace_id in self._waiting and self._wanted(self._waiting[trace_id].candidate)):
                    self._waiting[trace_id] = _Deferred(candidate, kept)
            else:
                yield from self._with_ancestors(candidate)

    def _with_ancestors(self, candidate: DeletionCandidate) -> Iterator[list[DeletionCandidate]]:
        while True:
            yield [self._take(candidate)]
            parent = self._waiting.get(candidate.facts.parent or b"")
            if parent is None:
                return
            parent.reruns.discard(candidate.facts.trace_id)
            if parent.reruns or not self._wanted(parent.candidate):
                return
            candidate = parent.candidate

    def _cycles(self) -> Iterator[list[DeletionCandidate]]:
        """Yield the deferred candidates that are reruns of each other and have no other rerun."""
        seen: set[bytes] = set()
        for start in list(self._waiting):
            ring, trace_id = [], start
            while trace_id not in seen and (waiting := self._waiting.get(trace_id)):
                if len(waiting.reruns) != 1 or not self._wanted(waiting.candidate):
                    break
                seen.add(trace_id)
                ring.append(waiting.candidate)
                [trace_id] = waiting.reruns
            if ring and trace_id == start:
                yield [self._take(candidate) for candidate in ring]

    def _take(self, candidate: DeletionCandidate) -> DeletionCandidate:
        facts = candidate.facts
        self._waiting.pop(facts.trace_id, None)
        if facts.parent or self.rules.size_limits:  # no other trace is asked about again
            self._gone.add(facts.trace_id)
        for policy in self.rules.size_limits:
            if applies(policy, facts):
                self._sizes[policy] -= facts.size
        return candidate

    def _wanted(self, candidate: DeletionCandidate) -> bool:
        return candidate.reason == "age" or self._over(candidate.policy)

    def _over(self, policy: Policy) -> bool:
        return self._sizes[policy] > (policy.max_bytes or 0)

    def _pages(
        self,
        stage: Literal["surveying", "deleting"],
        until_ns: int,
        likely: ColumnElement[bool] | None = None,
        *,
        complete: bool,
    ) -> Iterator[list[TraceFacts]]:
        """Walk the store and report progress. With `complete`, every trace that has no current digest is read."""
        self._progress = Progress(stage, 0, self._facts.count(until_ns))
        self._report(self._progress)
        for page in self._facts.pages(until_ns, likely, newest_first=stage == "surveying"):
            yield self._facts.completed(page) if complete else page
            self._progress = Progress(stage, self._progress.done + len(page), self._progress.total)
            self._report(self._progress)
