"""Retention through a service's API. Docstrings of the values go into the OpenAPI document."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from msgspec import Meta, Struct

from spanreplay.otlp.values import encodable
from spanreplay.retention.policies import checked
from spanreplay.retention.values import Deleted, DiskUsage, Explanation, Policy, Progress, Sweep
from spanreplay.store import Pin
from spanreplay.store.remote.contract import trace_path
from spanreplay.store.remote.experiments import experiment_path

if TYPE_CHECKING:
    from spanreplay.store.remote.connection import Connection

_LONGEST_HISTORY = 2**31 - 1


class DeleteQuery(Struct, frozen=True, forbid_unknown_fields=True):
    force: Annotated[bool, Meta(description="Also if it is pinned or has reruns.")] = False
    cascade: Annotated[bool, Meta(description="Delete its reruns too.")] = False


class HistoryQuery(Struct, frozen=True, forbid_unknown_fields=True):
    limit: Annotated[int, Meta(ge=1, le=_LONGEST_HISTORY)] = 20


class SweepRequest(Struct, frozen=True):
    """A request to sweep. With `wait` it follows a sweep that is running, instead of being refused."""

    dry_run: bool
    wait: bool = False


class RemoteRetention:
    """The methods of `Retention` that the commands use, over HTTP. The service reports no progress."""

    def __init__(self, connection: Connection) -> None:
        self._call = connection.call

    def policies(self) -> list[Policy]:
        return self._call("GET", "/policies", list[Policy])

    def set_policy(self, policy: Policy) -> Policy:
        return self._call("POST", "/policies", Policy, body=checked(policy))

    def remove_policy(self, name: str) -> Policy:
        return self._call("DELETE", f"/policies/{quote(encodable(name), safe='')}", Policy)

    def pins(self) -> list[Pin]:
        return self._call("GET", "/pins", list[Pin])

    def usage(self) -> DiskUsage:
        return self._call("GET", "/usage", DiskUsage)

    def explain(self, reference: str) -> Explanation:
        return self._call("GET", f"{trace_path(reference)}/retention", Explanation)

    def preview(self, progress: Callable[[Progress], None] | None = None) -> Sweep:
        return self._call("POST", "/sweeps", Sweep, body=SweepRequest(dry_run=True))

    def sweep(self, progress: Callable[[Progress], None] | None = None, *, wait: bool = False) -> Sweep:
        return self._call("POST", "/sweeps", Sweep, body=SweepRequest(dry_run=False, wait=wait))

    def history(self, limit: int = 20) -> list[Sweep]:
        return self._call("GET", "/sweeps", list[Sweep], query={"limit": min(limit, _LONGEST_HISTORY)})

    def delete(self, reference: str, *, force: bool = False, cascade: bool = False) -> Deleted:
        return self._call("DELETE", trace_path(reference), Deleted, query={"force": force, "cascade": cascade})

    def delete_experiment(self, name: str) -> Deleted:
        return self._call("DELETE", experiment_path(name), Deleted)
