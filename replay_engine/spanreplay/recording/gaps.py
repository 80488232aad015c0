"""Gaps: facts that a trace lacks, and the words in which they are shown."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct


class Gap(Struct, frozen=True, kw_only=True):
    code: str
    step: int | None  # the first step it affects; None for the trace as a whole
    message: str
    fix: str  # the exact setting that closes it
    blocks: Literal["all", "live", "nothing"] = "nothing"


EFFECTS = {"all": "blocks every mode", "live": "blocks live modes", "nothing": "warning"}


def describe_gaps(gaps: Iterable[Gap]) -> str:
    """Three lines a gap: its code, step and effect; what is missing; and the setting that closes it."""
    return "\n".join(map(_describe, gaps))


def _describe(gap: Gap) -> str:
    place = "" if gap.step is None else f" at step {gap.step}"
    return f"{gap.code}{place} ({EFFECTS[gap.blocks]})\n  {gap.message}\n  Fix: {gap.fix}"
