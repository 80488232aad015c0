"""What masking and erasing are asked, and what they report. Docstrings go into the OpenAPI document."""

from __future__ import annotations

from msgspec import Struct


class ApplyRequest(Struct, frozen=True):
    """A dry run only counts the traces that the rules would change."""

    dry_run: bool


class MaskReport(Struct, frozen=True, kw_only=True):
    dry_run: bool
    checked: int
    traces: int  # in which something was masked
    failed: tuple[str, ...] = ()  # the ids of those that could not be masked, and are as they were
    warnings: tuple[str, ...] = ()


class EraseRequest(Struct, frozen=True, kw_only=True):
    """Give either `user` or `conversation`. A dry run only counts."""

    dry_run: bool
    user: str | None = None
    conversation: str | None = None
    service: str | None = None


class ServiceCount(Struct, frozen=True):
    service: str | None
    traces: int


class Erased(Struct, frozen=True, kw_only=True):
    """`traces` counts all that were deleted, of which some were `reruns` and some `pinned`."""

    dry_run: bool
    traces: int
    reruns: int
    pinned: int
    services: tuple[ServiceCount, ...]
    out_of_reach: tuple[str, ...]  # the places that may still hold them
    warnings: tuple[str, ...] = ()
