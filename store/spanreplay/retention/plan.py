"""Deciding what goes. A dry run counts what this gives and a sweep deletes it, so the two agree."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from sqlalchemy import ColumnElement, or_

from spanreplay.retention import guards
from spanreplay.retention.baselines import Baselines
from spanreplay.retention.facts import Catalogue, Facts, in_scope
from spanreplay.retention.rules import Rules, applies, keep_ns
from spanreplay.retention.values import Policy, Progress, Protected
from spanreplay.store.backends.database import Database
from spanreplay.store.interface import Digester
from spanreplay.store.tables import traces
from spanreplay.text.units import format_size


class Doomed(Struct, frozen=True, gc=False):
    facts: Facts
    policy: Policy
    reason: Literal["age", "size"]


class _Waiting(Struct):
    """A trace that goes once its reruns have."""

    doomed: Doomed
    reruns: set[bytes]


class Plan:
    """Walks the store page by page, so that its size does not bound a sweep."""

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
        self._catalogue = Catalogue(database, needed, lambda: report(self._progress))
        self._last_ns = self._catalogue.last_arrival_ns()  # what comes later is left to the next sweep
        self._sizes: Counter[Policy] = Counter()
        self._gone: set[bytes] = set()
        self._waiting: dict[bytes, _Waiting] = {}
        self._pinned: set[bytes] = set()
        self._baselines_due: set[bytes] = set()

    @property
    def protected(self) -> Protected:
        return Protected(pinned=len(self._pinned), baselines=len(self._baselines_due), ancestors=len(self._waiting))

    def groups(self) -> Iterator[list[Doomed]]:
        """Oldest first, but a rerun before its original. Only traces that link in a cycle share a group."""
        self.survey()
        yield from self._by_age()
        for policy in self.rules.size_limits:
            yield from self._by_size(policy)

    def survey(self) -> None:
        """Find the baselines, and the size of what each limit covers."""
        if not (self.rules.baselines or self.rules.size_limits):
            return
        for page in self._pages("surveying", self._last_ns):
            self.baselines.consider(page)
            for policy in self.rules.size_limits:
                self._sizes[policy] += sum(facts.size for facts in page if applies(policy, facts))
        self.baselines.settle()

    def _by_age(self) -> Iterator[list[Doomed]]:
        lengths = {policy: length for policy in self.rules.policies if (length := keep_ns(policy)) is not None}
        cutoffs = {policy: max(self.now_ns - length, 0) for policy, length in lengths.items()}
        if not cutoffs:
            return
        likely = or_(*(in_scope(policy) & (traces.c.arrived_ns <= cutoff) for policy, cutoff in cutoffs.items()))
        for page in self._pages("deleting", min(max(cutoffs.values()), self._last_ns), likely):
            judged = ((facts, self.rules.expired_under(facts, self.now_ns)) for facts in page)
            yield from self._unprotected([Doomed(facts, policy, "age") for facts, policy in judged if policy])
        yield from self._cycles()

    def _by_size(self, policy: Policy) -> Iterator[list[Doomed]]:
        if not self._over(policy):
            return
        for page in self._pages("deleting", self._last_ns, in_scope(policy)):
            left = (facts for facts in page if facts.trace_id not in self._gone and applies(policy, facts))
            yield from self._unprotected([Doomed(facts, policy, "size") for facts in left])
            if not self._over(policy):
                return
        yield from self._cycles()
        if self._over(policy):
            self.warnings.append(
                f"Protected traces alone take {format_size(self._sizes[policy])}, and policy {policy.name} allows "
                f"{format_size(policy.max_bytes or 0)}. Unpin some, lower --keep-latest or raise --max-size."
            )

    def _unprotected(self, candidates: Sequence[Doomed]) -> Iterator[list[Doomed]]:
        trace_ids = [doomed.facts.trace_id for doomed in candidates]
        database = self._catalogue.database
        with database.reading() as connection:
            pinned = guards.pinned_among(database, connection, trace_ids)
            reruns = guards.reruns_of(database, connection, trace_ids)
        for trace_id, doomed in zip(trace_ids, candidates, strict=True):
            if not self._wanted(doomed):
                return
            if trace_id in pinned:
                self._pinned.add(trace_id)
            elif trace_id in self.baselines.protected:
                self._baselines_due.add(trace_id)
            elif trace_id in self._gone:  # since this page was read, along with its last rerun
                continue
            elif trace_id in reruns and (kept := reruns[trace_id] - self._gone):
                if not (trace_id in self._waiting and self._wanted(self._waiting[trace_id].doomed)):
                    self._waiting[trace_id] = _Waiting(doomed, kept)
            else:
                yield from self._with_ancestors(doomed)

    def _with_ancestors(self, doomed: Doomed) -> Iterator[list[Doomed]]:
        while True:
            yield [self._take(doomed)]
            parent = self._waiting.get(doomed.facts.parent or b"")
            if parent is None:
                return
            parent.reruns.discard(doomed.facts.trace_id)
            if parent.reruns or not self._wanted(parent.doomed):
                return
            doomed = parent.doomed

    def _cycles(self) -> Iterator[list[Doomed]]:
        """Traces that wait for nothing but each other."""
        seen: set[bytes] = set()
        for start in list(self._waiting):
            ring, trace_id = [], start
            while trace_id not in seen and (waiting := self._waiting.get(trace_id)):
                if len(waiting.reruns) != 1 or not self._wanted(waiting.doomed):
                    break
                seen.add(trace_id)
                ring.append(waiting.doomed)
                [trace_id] = waiting.reruns
            if ring and trace_id == start:
                yield [self._take(doomed) for doomed in ring]

    def _take(self, doomed: Doomed) -> Doomed:
        facts = doomed.facts
        self._waiting.pop(facts.trace_id, None)
        if facts.parent or self.rules.size_limits:  # no other trace is asked about again
            self._gone.add(facts.trace_id)
        for policy in self.rules.size_limits:
            self._sizes[policy] -= facts.size * applies(policy, facts)
        return doomed

    def _wanted(self, doomed: Doomed) -> bool:
        return doomed.reason == "age" or self._over(doomed.policy)

    def _over(self, policy: Policy) -> bool:
        return self._sizes[policy] > (policy.max_bytes or 0)

    def _pages(
        self, stage: Literal["surveying", "deleting"], until_ns: int, likely: ColumnElement[bool] | None = None
    ) -> Iterator[list[Facts]]:
        self._progress = Progress(stage, 0, self._catalogue.count(until_ns))
        self._report(self._progress)
        for page in self._catalogue.pages(until_ns, likely):
            yield page
            self._progress = Progress(stage, self._progress.done + len(page), self._progress.total)
            self._report(self._progress)
