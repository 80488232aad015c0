"""The options that pick traces, for every command that does."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from spanreplay.store.interface import TraceFilter


_MOST_TRACES = 2**31 - 1  # the most that every database takes as a limit


class RunStatus(StrEnum):
    OK = "ok"
    ERROR = "error"


AgentOption = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only runs of this agent.")]
ServiceOption = Annotated[str | None, typer.Option("--service", metavar="NAME", help="Only traces of this service.")]
StatusOption = Annotated[
    RunStatus | None, typer.Option("--status", case_sensitive=False, help="A run is an error if any step failed.")
]
SinceOption = Annotated[
    str | None,
    typer.Option("--since", metavar="WHEN", help="Only runs started since: 2h, '3 days', today, 2026-03-01."),
]
SearchOption = Annotated[
    str | None,
    typer.Option("--search", metavar="TEXT", help="Text in the agent's name, the input or the answer, in any case."),
]
RerunsOption = Annotated[
    bool | None, typer.Option("--reruns/--originals", show_default="both", help="Only reruns, or only originals.")
]
LimitOption = Annotated[int, typer.Option("--limit", min=1, metavar="N", help="At most this many.")]


def trace_filter(
    *,
    agent: str | None,
    service: str | None,
    status: RunStatus | None,
    since: str | None,
    search: str | None,
    limit: int,
    reruns: bool | None = None,
) -> TraceFilter:
    from spanreplay.store.interface import TraceFilter
    from spanreplay.text.units import parse_since

    return TraceFilter(
        agent=agent,
        service=service,
        status=None if status is None else "ok" if status is RunStatus.OK else "error",
        since=None if since is None else parse_since(since),
        search=search,
        reruns=reruns,
        limit=min(limit, _MOST_TRACES),
    )
