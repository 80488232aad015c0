"""What a store knows of tools: the user's declarations, the tools that runs have used, and single calls."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct


class ToolSetting(Struct, frozen=True, kw_only=True):
    """What the user has declared about the tools whose names match `pattern`, a glob."""

    pattern: str
    read_only: bool = False
    ignore: tuple[str, ...] = ()  # fields of the arguments that do not count in a comparison
    agent: str | None = None  # None for every agent


class SeenTool(Struct, frozen=True, kw_only=True):
    """A tool that stored original runs called or were offered."""

    name: str
    agents: tuple[str, ...]
    calls: int
    failures: int
    read_only_hint: bool | None  # MCP's, as the newest trace with one has it. It suggests, and never declares


class IndexedCall(Struct, frozen=True, kw_only=True):
    """A tool call of one run. Equal keys mean equal name and arguments, or equal results."""

    step: int
    agent: str
    tool: str
    key: int
    result_key: int | None  # None if the trace has no result
    failed: bool


class CallQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Asks for the calls with this key that original runs of a service made and got a result for."""

    key: int
    service: str | None = None  # None for runs that name no service
    near: Annotated[datetime, Meta(tz=True)]
    user_id: str | None = None  # only this user's
    exclude: str | None = None  # a whole trace id
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class StoredCall(Struct, frozen=True, kw_only=True):
    trace_id: str
    step: int
    user_id: str | None
    started_at: datetime  # of its run
    failed: bool
    result_key: int  # equal for equal results
