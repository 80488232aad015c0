"""Operations on what is kept. Whatever can delete a trace needs the scope admin."""

from __future__ import annotations

from spanreplay.retention import Deleted, DiskUsage, Explanation, Policy, Retention, Sweep
from spanreplay.retention.remote import DeleteQuery, HistoryQuery, SweepRequest
from spanreplay.service.api.operation import Operation
from spanreplay.service.indexing import digester
from spanreplay.store import Pin, Store


def _retention(store: Store) -> Retention:
    return Retention(store, digester())


def delete_trace(store: Store, id: str, query: DeleteQuery) -> Deleted:
    """Delete a trace for good."""
    return _retention(store).delete(id, force=query.force, cascade=query.cascade)


def explain(store: Store, id: str) -> Explanation:
    """Say how long a trace is kept, and why."""
    return _retention(store).explain(id)


def list_pins(store: Store) -> list[Pin]:
    """List the pins in force, newest first."""
    return _retention(store).pins()


def get_usage(store: Store) -> DiskUsage:
    """Measure the stored bytes by agent and by age."""
    return _retention(store).usage()


def list_policies(store: Store) -> list[Policy]:
    """List the retention policies by name."""
    return _retention(store).policies()


def set_policy(store: Store, body: Policy) -> Policy:
    """Set a policy. This replaces the whole of any policy of that name."""
    return _retention(store).set_policy(body)


def remove_policy(store: Store, name: str) -> Policy:
    """Remove a policy."""
    return _retention(store).remove_policy(name)


def list_sweeps(store: Store, query: HistoryQuery) -> list[Sweep]:
    """List past sweeps, newest first."""
    return _retention(store).history(query.limit)


def sweep(store: Store, body: SweepRequest) -> Sweep:
    """Apply the policies now, or say what that would delete. The reply comes when the sweep is over."""
    return _retention(store).preview() if body.dry_run else _retention(store).sweep(wait=body.wait)


OPERATIONS = (
    Operation("DELETE", "/traces/{id}", "admin", delete_trace),
    Operation("GET", "/traces/{id}/retention", "read", explain),
    Operation("GET", "/pins", "read", list_pins),
    Operation("GET", "/usage", "read", get_usage),
    Operation("GET", "/policies", "read", list_policies),
    Operation("POST", "/policies", "admin", set_policy),
    Operation("DELETE", "/policies/{name:path}", "admin", remove_policy),
    Operation("GET", "/sweeps", "read", list_sweeps),
    Operation("POST", "/sweeps", "admin", sweep),
)
