"""Retention on a store whose database this process has open."""

from __future__ import annotations

import time
from collections.abc import Callable

from spanreplay.errors import UsageError
from spanreplay.retention import deleting, explaining, history, policies, sweeping, usage
from spanreplay.retention.values import Deleted, DiskUsage, Explanation, Policy, Progress, Sweep, SweepRunningError
from spanreplay.store import Pin, Store
from spanreplay.store.interface import Digester
from spanreplay.store.sql import pins, tombstones
from spanreplay.store.sql.store import SqlStore

_POLL_SECONDS = 0.25


def _unwatched(_: Progress) -> None: ...


class Retention:
    """A store's policies and sweeps. It is thread-safe. `digester` finds each trace's agent and status."""

    def __init__(self, store: Store, digester: Digester) -> None:
        if not isinstance(store, SqlStore):
            raise UsageError("`Retention` works on the database itself. Open the service's file or postgresql:// URL.")
        self._store, self._database, self._digester = store, store.database, digester

    def policies(self) -> list[Policy]:
        """List the policies by name."""
        with self._database.reading() as connection:
            return policies.load_all(connection)

    def set_policy(self, policy: Policy) -> Policy:
        """Add or wholly replace a policy. A sweep in progress follows it from its next batch."""
        policy = policies.checked(policy)
        policies.save(self._database, policy)
        return policy

    def remove_policy(self, name: str) -> Policy:
        return policies.remove(self._database, name)

    def pins(self) -> list[Pin]:
        """List the pins in force, newest first."""
        with self._database.reading() as connection:
            return pins.every(connection)

    def usage(self) -> DiskUsage:
        with self._database.reading() as connection:
            return usage.measure(connection)

    def explain(self, reference: str, progress: Callable[[Progress], None] | None = None) -> Explanation:
        trace_id = bytes.fromhex(self._store.resolve(reference))
        return explaining.explain(self._database, self._digester, trace_id, progress or _unwatched)

    def preview(self, progress: Callable[[Progress], None] | None = None, *, proposed: Policy | None = None) -> Sweep:
        """Count what a sweep would delete now, or would if the `proposed` policy were set."""
        in_force = {policy.name: policy for policy in self.policies()}
        if proposed:
            in_force[proposed.name] = proposed
        by_name = [in_force[name] for name in sorted(in_force)]
        return sweeping.preview(self._database, self._digester, by_name, progress or _unwatched)

    def sweep(
        self, progress: Callable[[Progress], None] | None = None, *, wait: bool = False, scheduled: bool = False
    ) -> Sweep:
        """Apply the policies. If another sweep is running, raise `SweepRunningError`, or with `wait` follow it.

        `progress` is called often, outside any transaction, and may raise to stop the sweep.
        """
        report = progress or _unwatched
        while True:
            try:
                return sweeping.Sweeper(self._database, self._digester, report, scheduled=scheduled).run()
            except SweepRunningError:
                if not wait:
                    raise
            report(Progress("waiting"))
            time.sleep(_POLL_SECONDS)

    def has_work(self) -> bool:
        """Whether there is a policy to apply, or a deletion that was cut short."""
        with self._database.reading() as connection:
            cut_short = any(sweep.state != "finished" for sweep in history.newest(connection, 1))
            return cut_short or bool(policies.load_all(connection) or tombstones.pending(connection))

    def history(self, limit: int = 20) -> list[Sweep]:
        """List past sweeps, newest first."""
        with self._database.reading() as connection:
            return history.newest(connection, limit)

    def delete(self, reference: str, *, force: bool = False, cascade: bool = False) -> Deleted:
        """Delete a trace, and with `cascade` its reruns. `force` allows pinned traces and those with reruns."""
        trace_id = bytes.fromhex(self._store.resolve(reference))
        return deleting.delete_trace(self._database, trace_id, force=force, cascade=cascade)

    def delete_experiment(self, name: str) -> Deleted:
        """Delete an experiment with its reruns, but for those that are pinned or have reruns of their own."""
        return deleting.delete_experiment(self._store, self._digester, name)
