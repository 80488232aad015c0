"""An experiment's report. Docstrings go into the OpenAPI document."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from spanreplay.messages.jsontext import JsonObject
from spanreplay.replay.comparison import By, Effects, Verdict
from spanreplay.store.experiments import Spending

Conclusion: TypeAlias = Literal["differs", "no_difference", "inconclusive"]
ControlKind: TypeAlias = Literal["unchanged", "rebuilt"]  # the second stands in for the user's code as it was
SkipCause: TypeAlias = Literal["not_replayable", "not_changed", "refused"]
GroupKind: TypeAlias = Literal["check_failed", "effects", "failed", "unknown", "check_fixed"]


class ArmRate(Struct, frozen=True, kw_only=True):
    """`count` of `total` runs. In `rate` and its 95% interval each item counts once, however often it was repeated."""

    count: int
    total: int
    rate: float
    interval: tuple[float, float]


class Measure(Struct, frozen=True, kw_only=True):
    """How often the effects changed, or a check passed, and the paired test of the change against the control.

    Without a control, `difference` is from the original. `p_value` allows for the number of measures.
    """

    label: str
    name: str  # effects, steps, or that of the check
    arguments: tuple[Any, ...] = ()
    model_labelled: bool = False
    original: ArmRate | None = None
    control: ArmRate | None
    change: ArmRate | None
    items: int  # that have a value on both sides
    undecided: int  # items that were run and have none
    difference: float | None
    interval: tuple[float, float]
    p_value: float | None
    direction: Literal["more", "less"] | None  # with the change; null unless luck is unlikely to explain it
    detectable: float  # the smallest difference that the test finds four times in five
    could_have_missed: float  # that, or the interval's far end, plus the share of items that tell nothing


class ChangeGroup(Struct, frozen=True, kw_only=True):
    """The items in which the same thing happened with the change. `control` counts those where it did without."""

    kind: GroupKind
    label: str
    count: int
    control: int | None
    originals: tuple[str, ...]  # worst first


class ItemCheck(Struct, frozen=True, kw_only=True):
    name: str
    arguments: tuple[Any, ...]
    model_labelled: bool
    value: bool | None
    reason: str
    original: bool | None
    control: bool | None


class ReportItem(Struct, frozen=True, kw_only=True):
    """One original with its worst rerun. It is `flagged` if the change did what the control did less, or not at all."""

    original: str
    rerun: str
    control: str | None
    trace_id: str  # the original's, or its first turn's
    flagged: bool
    improved: bool  # a check passes more often than in the control, and none less often
    summary: str
    input: str
    verdict: Verdict
    effects: Effects
    control_effects: Effects | None
    checks: tuple[ItemCheck, ...]
    substitutes: int


class SkippedItem(Struct, frozen=True, kw_only=True):
    """An item that was not compared, and why."""

    original: str
    trace_id: str
    cause: SkipCause
    reason: str


class ItemCounts(Struct, frozen=True, kw_only=True):
    """`items` were picked. Each is counted in one of the fields from `compared` to `deleted`."""

    items: int
    compared: int = 0
    failed: int = 0
    unknown: int = 0
    not_replayable: int = 0
    not_changed: int = 0
    refused: int = 0
    pending: int = 0
    deleted: int = 0
    flagged: int = 0


class ArmTotals(Struct, frozen=True, kw_only=True):
    """The means for one rerun, over the items that ran to their end on both sides, and what was substituted in all."""

    reruns: int
    cost: float | None  # of the agent's model calls, in US dollars
    input_tokens: float | None
    output_tokens: float | None
    steps: float
    latency_ms: float  # in live model calls
    tool_calls: int
    substitutes: int
    reruns_with_substitutes: int


class Report(Struct, frozen=True, kw_only=True):
    """What an experiment found. `reasons` says in words why the conclusion is what it is."""

    name: str
    conclusion: Conclusion
    reasons: tuple[str, ...]
    could_have_missed: float  # the largest difference in a rate, from 0 to 1
    effects: Measure
    groups: tuple[ChangeGroup, ...]
    checks: tuple[Measure, ...]
    change: ArmTotals | None
    control: ArmTotals | None
    counts: ItemCounts
    changes: tuple[str, ...]
    by: By
    read_only: tuple[str, ...]
    ignore: tuple[str, ...]
    repeat: int
    control_kind: ControlKind | None
    finished: bool
    created_at: datetime
    spending: Spending
    suggested_ignores: tuple[str, ...]
    notices: tuple[str, ...]
    skipped: tuple[SkippedItem, ...]
    items: tuple[ReportItem, ...]

    def to_dict(self) -> JsonObject:
        """What `spanreplay experiment show --json` prints."""
        fields: JsonObject = msgspec.json.decode(msgspec.json.encode(self))
        return fields

    def __repr__(self) -> str:
        return f"Report({self.name!r}, {self.conclusion}, {self.counts.flagged} of {self.counts.items} items flagged)"
