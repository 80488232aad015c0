"""A step of the original beside its counterpart in the rerun, and how they differ."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from spanreplay.messages import ToolCall
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import Step, ToolStep
from spanreplay.recording.report import parse_for_report, plain
from spanreplay.replay.comparison.fields import FieldChange

DifferenceKind: TypeAlias = Literal[
    "call_added",
    "call_dropped",
    "arguments",
    "result",
    "error",
    "guardrail",
    "handoff",
    "outcome",
    "miss",
    "substitute",
    "text",
]
PairStatus: TypeAlias = Literal[
    "same",
    "reworded",  # only text differs
    "changed",
    "added",
    "dropped",
    "unused",  # the rerun ended before it came to this step
    "retried",  # a failed model call that was tried again, which is no decision
    "unchecked",  # a guardrail without a verdict on one side, or a step beneath a tool that only one side went into
]
SUBSTITUTES = ("similar", "borrowed", "simulated")  # the sources of a result that stands in for a missing one


class Difference(Struct, frozen=True):
    kind: DifferenceKind
    tool: str | None = None
    before: str | None = None
    after: str | None = None
    fields: tuple[FieldChange, ...] = ()  # where both sides are JSON


class Pair(Struct, frozen=True, kw_only=True):
    at: int  # the original's step; for one that only the rerun has, the place where it would stand
    depth: int
    original: Step | None
    rerun: Step | None
    status: PairStatus
    differences: tuple[Difference, ...] = ()

    @property
    def step(self) -> Step:
        """The original's step, or the rerun's where it alone has one."""
        step = self.original or self.rerun
        assert step is not None
        return step

    @property
    def differs(self) -> bool:
        return self.status not in ("same", "retried", "unchecked")

    @property
    def is_decision(self) -> bool:
        """Whether the agent chose otherwise here. Another result of the same call is no choice of the agent's."""
        if self.status == "changed" and isinstance(self.step, ToolStep):
            return any(found.kind not in ("result", "error", "substitute") for found in self.differences)
        return self.differs and self.status != "reworded"

    def to_dict(self) -> JsonObject:
        return {
            "at": self.at,
            "original": self.original.index if self.original else None,
            "rerun": self.rerun.index if self.rerun else None,
            "kind": self.step.kind,
            "name": self.step.name,
            "status": self.status,
            "differences": [plain(found) for found in self.differences],
        }


class CallChange(Struct, frozen=True, kw_only=True):
    """A tool call that the two runs do not share."""

    change: Literal["added", "dropped", "changed", "unused"]
    at: int  # the step that decided on it, in the original's numbering
    call: ToolCall  # the rerun's where it has one
    fields: tuple[FieldChange, ...] = ()

    def to_dict(self) -> JsonObject:
        return {
            "change": self.change,
            "at": self.at,
            "name": self.call.name,
            "arguments": parse_for_report(self.call.arguments),
            "fields": [plain(field) for field in self.fields],
        }
