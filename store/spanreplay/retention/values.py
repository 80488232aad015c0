"""Policies and retention's reports. Each can be encoded as JSON and decoded again."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from spanreplay.errors import SpanreplayError
from spanreplay.store.interface import Pin
from spanreplay.text.counting import counted
from spanreplay.text.units import LONGEST, format_duration, format_size

FOREVER = LONGEST.total_seconds()


class SweepRunningError(SpanreplayError):
    """Another process is sweeping the store."""


class GaveUpError(SpanreplayError):
    """A progress callback raises this to end a dry run or an explanation that is taking too long."""


class Policy(Struct, frozen=True, kw_only=True):
    name: str
    keep_seconds: float | None = None  # from a trace's last arrival; may be FOREVER
    keep_latest: int | None = None
    max_bytes: int | None = None
    service: str | None = None
    agent: str | None = None
    status: Literal["ok", "error"] | None = None
    reruns: bool = False

    @property
    def narrowed(self) -> bool:
        return self.reruns or (self.service, self.agent, self.status) != (None, None, None)

    @property
    def scope(self) -> str:
        """The traces that the policy covers, in words."""
        if not self.narrowed:
            return "all traces"
        words = (
            {"ok": "healthy", "error": "failed", None: None}[self.status],
            "reruns" if self.reruns else "traces",
            self.agent and f"of agent {self.agent}",
            self.service and f"from service {self.service}",
        )
        return " ".join(filter(None, words))

    @property
    def period(self) -> str:
        """`keep_seconds` in words."""
        if self.keep_seconds is None:
            return ""
        return "forever" if self.keep_seconds >= FOREVER else format_duration(timedelta(seconds=self.keep_seconds))

    @property
    def terms(self) -> str:
        """How long and how much the policy keeps, in words."""
        words = (
            self.period and f"keep {self.period}",
            f"protect the newest {counted(self.keep_latest, 'healthy run')} of each agent" if self.keep_latest else "",
            f"at most {format_size(self.max_bytes)}" if self.max_bytes else "",
        )
        return "; ".join(filter(None, words))


class Tally(Struct, frozen=True, kw_only=True):
    """The traces deleted under one policy, for one reason."""

    policy: str
    reason: Literal["age", "size"]
    traces: int = 0
    spans: int = 0
    bytes: int = 0


class Protected(Struct, frozen=True, kw_only=True):
    """How many traces a policy would have taken, had they not been protected."""

    pinned: int = 0
    baselines: int = 0
    ancestors: int = 0  # of a rerun that is kept


class Sweep(Struct, frozen=True, kw_only=True):
    sweep_id: str
    started_at: datetime
    seconds: float = 0
    state: Literal["running", "finished", "interrupted", "failed"] = "running"
    scheduled: bool = False
    dry_run: bool = False
    traces: int = 0
    spans: int = 0
    bytes: int = 0
    policies: tuple[Tally, ...] = ()
    protected: Protected = Protected()
    warnings: tuple[str, ...] = ()
    error: str | None = None
    erased_by: str | None = None  # set if this was no sweep, but the erasing of a user or a conversation
    first_trace_ids: tuple[str, ...] = ()  # of a dry run alone: history keeps nothing of a deleted trace


class Progress(Struct, frozen=True):
    stage: Literal["waiting", "surveying", "deleting", "masking", "shrinking"]
    done: int = 0  # traces looked at in this stage
    total: int | None = None
    deleted: int = 0


class Explanation(Struct, frozen=True, kw_only=True):
    trace_id: str
    arrived_at: datetime
    bytes: int
    policy: str | None  # the one that decides how long it is kept
    expires_at: datetime | None  # by that policy alone
    pin: Pin | None
    baseline_of: str | None  # a policy's name
    kept_for_rerun: str | None  # the id of the descendant that is kept longest, if that outlasts the trace itself
    due: bool  # a sweep now would delete it
    goes_at: datetime | None  # as things stand; None if no time is set for it
    summary: str
    reasons: tuple[str, ...]


class Deleted(Struct, frozen=True, kw_only=True):
    trace_ids: tuple[str, ...]
    traces: int
    spans: int
    bytes: int
    warnings: tuple[str, ...] = ()


class Share(Struct, frozen=True):
    label: str | None
    traces: int
    bytes: int


class DiskUsage(Struct, frozen=True, kw_only=True):
    traces: int
    bytes: int
    by_agent: tuple[Share, ...]  # largest first; no label where no agent is known
    by_service: tuple[Share, ...]  # likewise
    by_age: tuple[Share, ...]  # youngest first
