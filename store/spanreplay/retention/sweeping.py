"""Sweeps and dry runs: deleting a plan's candidates, or only counting them."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from typing import Literal

from msgspec.structs import replace
from sqlalchemy import Connection

from spanreplay.errors import SpanreplayError
from spanreplay.retention import history, policies, removal
from spanreplay.retention.lease import Lease
from spanreplay.retention.plan import DeletionCandidate, SweepPlan
from spanreplay.retention.policies import POLICIES_LOCK
from spanreplay.retention.values import GaveUpError, Policy, Progress, Sweep, Tally
from spanreplay.store.backends.database import Database, StoreFullError
from spanreplay.store.interface import Digester, StoreUnavailableError

IDS_SHOWN = 10
# SQLite searches its free pages for each one that it gives back, so all at the end would take quadratic time.
SHRINK_EVERY_BYTES = 256 * 2**20


class _PoliciesChangedError(Exception):
    """The plan is out of date."""


def _new_sweep(*, scheduled: bool = False, dry_run: bool = False) -> Sweep:
    return Sweep(sweep_id=uuid.uuid4().hex, started_at=datetime.now(UTC), scheduled=scheduled, dry_run=dry_run)


def _with_deleted(sweep: Sweep, gone: Iterable[DeletionCandidate]) -> Sweep:
    sums = {(each.policy, each.reason): [each.traces, each.spans, each.bytes] for each in sweep.policies}
    for candidate in gone:
        figures = sums.setdefault((candidate.policy.name, candidate.reason), [0, 0, 0])
        figures[0] += 1
        figures[1] += candidate.facts.spans
        figures[2] += candidate.facts.size
    tallies = tuple(
        Tally(policy=policy, reason=reason, traces=traces, spans=spans, bytes=size)
        for (policy, reason), (traces, spans, size) in sorted(sums.items())
    )
    traces, spans, size = (sum(figures[position] for figures in sums.values()) for position in range(3))
    seconds = max(0.0, round((datetime.now(UTC) - sweep.started_at).total_seconds(), 3))
    return replace(sweep, policies=tallies, traces=traces, spans=spans, bytes=size, seconds=seconds)


def preview(
    database: Database, digester: Digester, in_force: Sequence[Policy], report: Callable[[Progress], None]
) -> Sweep:
    """Count what these policies would delete. If `report` raises `GaveUpError`, the count so far is `interrupted`."""
    sweep = _new_sweep(dry_run=True)
    plan = SweepPlan(database, digester, in_force, report)
    state: Literal["finished", "interrupted"] = "interrupted"

    def planned() -> Iterator[DeletionCandidate]:
        nonlocal state
        with suppress(GaveUpError):
            yield from chain.from_iterable(plan.groups())
            state = "finished"

    candidates = planned()
    first = list(islice(candidates, IDS_SHOWN))
    sweep = _with_deleted(sweep, chain(first, candidates))
    ids = tuple(each.facts.trace_id.hex() for each in first)
    return replace(sweep, state=state, protected=plan.protected, warnings=tuple(plan.warnings), first_trace_ids=ids)


class Sweeper:
    """One sweep. Its report is saved by each transaction that deletes, so history is right even after a kill."""

    def __init__(
        self, database: Database, digester: Digester, report: Callable[[Progress], None], *, scheduled: bool
    ) -> None:
        self._database, self._digester, self._report = database, digester, report
        self._sweep = _new_sweep(scheduled=scheduled)
        self._progress = Progress("deleting")
        self._lease = Lease(database, self._sweep.sweep_id)
        self._remover = removal.Remover(database, self._heartbeat)
        self._shrunk_at_bytes = 0

    def run(self) -> Sweep:
        self._remover.transact(self._lease.take, [POLICIES_LOCK])
        try:
            self._save()
            self._remover.clear_tombstones()
            self._delete()
            self._heartbeat(Progress("shrinking"))
            warnings = self._remover.reclaim_disk()
            self._sweep = replace(self._sweep, state="finished", warnings=(*self._sweep.warnings, *warnings))
        except Exception as error:
            cause = str(error) if isinstance(error, SpanreplayError) else type(error).__name__
            self._sweep = replace(self._sweep, state="failed", error=cause)
            raise
        except BaseException:
            self._sweep = replace(self._sweep, state="interrupted")
            raise
        finally:
            self._end()
        return self._sweep

    def _delete(self) -> None:
        while True:
            with self._database.reading() as connection:
                in_force = policies.load_all(connection)
            plan = SweepPlan(self._database, self._digester, in_force, self._heartbeat)
            with suppress(_PoliciesChangedError):
                self._delete_in_batches(plan, plan.groups())
                self._sweep = replace(self._sweep, protected=plan.protected, warnings=tuple(plan.warnings))
                return

    def _delete_in_batches(self, plan: SweepPlan, groups: Iterable[list[DeletionCandidate]]) -> None:
        batch: list[list[DeletionCandidate]] = []
        count = size = 0
        for group in groups:
            group_size = sum(candidate.facts.size for candidate in group)
            if batch and not self._remover.fits(count + len(group), size + group_size):
                self._delete_batch(plan, batch)
                batch, count, size = [], 0, 0
            batch.append(group)
            count, size = count + len(group), size + group_size
        if batch:
            self._delete_batch(plan, batch)

    def _delete_batch(self, plan: SweepPlan, groups: list[list[DeletionCandidate]]) -> None:
        batch = list(chain.from_iterable(groups))
        locks = removal.locks_for([candidate.facts for candidate in batch]) | {POLICIES_LOCK}
        try:
            self._sweep = self._remover.transact(partial(self._under_lock, plan, batch), locks)
        except StoreFullError as error:
            self._remover.make_batches_smaller(error)
            self._delete_in_batches(plan, groups)
        else:
            self._heartbeat()
            self._remover.clear_tombstones()
            if self._sweep.bytes - self._shrunk_at_bytes >= SHRINK_EVERY_BYTES:
                self._shrunk_at_bytes = self._sweep.bytes
                self._remover.shrink()

    def _under_lock(self, plan: SweepPlan, batch: Sequence[DeletionCandidate], connection: Connection) -> Sweep:
        """Check a batch again and delete it. The plan was made without locks, so a trace may be protected by now."""
        self._lease.renew(connection)
        if policies.load_all(connection) != plan.rules.policies:
            raise _PoliciesChangedError
        going = removal.unchanged(self._database, connection, [candidate.facts for candidate in batch])
        going -= removal.pinned_among(self._database, connection, going)
        going -= plan.baselines.promoted(connection, going)
        going = removal.without_ancestors_of_others(self._database, connection, going)
        gone = [candidate for candidate in batch if candidate.facts.trace_id in going]
        self._remover.take_out(connection, [candidate.facts for candidate in gone])
        sweep = _with_deleted(self._sweep, gone)
        history.record(connection, sweep)
        return sweep

    def _heartbeat(self, progress: Progress | None = None) -> None:
        self._progress = replace(progress or self._progress, deleted=self._sweep.traces)
        self._report(self._progress)
        self._lease.keep_alive()

    def _save(self) -> None:
        def save(connection: Connection) -> None:
            history.record(connection, self._sweep)
            history.prune(connection)

        with suppress(StoreFullError):
            self._remover.transact(save)

    def _end(self) -> None:
        self._sweep = _with_deleted(self._sweep, ())
        with suppress(StoreUnavailableError):  # the lease then runs out by itself
            self._save()
            self._database.write_even_if_full(self._lease.release)
