"""The options that pick traces, for every command that does."""

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanreplay.cli.options import expanding

if TYPE_CHECKING:
    from spanreplay.store import Store
    from spanreplay.store.interface import TraceFilter

_MOST_TRACES = 2**31 - 1  # the most that every database takes as a limit


class RunStatus(StrEnum):
    """The statuses that a retention policy tells apart."""

    OK = "ok"
    ERROR = "error"


class ListedStatus(StrEnum):
    OK = "ok"
    ERROR = "error"
    UNFINISHED = "unfinished"
    LOOP = "loop"
    PAUSED = "paused"


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help)


_ERRORS = "A run is an error if a step failed or it never reached an answer."

AgentOption = Annotated[str | None, _option("--agent", "NAME", "Only runs of this agent.")]
ServiceOption = Annotated[str | None, _option("--service", "NAME", "Only traces of this service.")]
UserOption = Annotated[str | None, _option("--user", "ID", "Only runs of this user.")]
StatusOption = Annotated[RunStatus | None, typer.Option("--status", case_sensitive=False, help=_ERRORS)]
RerunsOption = Annotated[
    bool | None, typer.Option("--reruns/--originals", show_default="both", help="Only reruns, or only originals.")
]
LimitOption = Annotated[int, typer.Option("--limit", min=1, metavar="N", help="At most this many.")]


@dataclass(frozen=True, kw_only=True)
class Filters:
    """A command gets these options by `@takes_filters` and a parameter `filters: Filters`."""

    search: Annotated[
        str | None,
        _option("--search", "TEXT", "Words in the inputs, replies, tool calls and errors. All must be there."),
    ] = None
    agent: Annotated[str | None, _option("--agent", "NAME", "Only runs that this agent took part in.")] = None
    service: ServiceOption = None
    status: Annotated[ListedStatus | None, typer.Option("--status", case_sensitive=False, help=_ERRORS)] = None
    tool: Annotated[str | None, _option("--tool", "NAME", "Only runs that called this tool.")] = None
    recorded_model: Annotated[str | None, _option("--recorded-model", "NAME", "Only runs that called this model.")] = (
        None
    )
    attribute: Annotated[
        list[str] | None, _option("--attribute", "KEY=VALUE", "Of the resource, or a root or agent span. Repeatable.")
    ] = None
    conversation: Annotated[str | None, _option("--conversation", "ID", "Only turns of this conversation.")] = None
    user: UserOption = None
    since: Annotated[
        str | None, _option("--since", "WHEN", "Only runs started since: 2h, '3 days', today, 2026-03-01.")
    ] = None
    until: Annotated[str | None, _option("--until", "WHEN", "Only runs started before then, or by that day's end.")] = (
        None
    )

    @property
    def given(self) -> bool:
        return any(getattr(self, field.name) not in (None, []) for field in fields(self))

    def wanted(self, *, limit: int, reruns: bool | None = None, passages: bool = False) -> "TraceFilter":
        from spanreplay.catalog.filters import parse_filter

        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values |= {"status": self.status and self.status.value, "attribute": self.attribute or ()}
        return parse_filter(limit=min(limit, _MOST_TRACES), reruns=reruns, passages=passages, **values)


takes_filters = expanding("filters", Filters)


def suggestions(store: "Store", wanted: "TraceFilter") -> str:
    """Return a "did you mean" for each name that nearly matches, each with a leading space."""
    from spanreplay.catalog.filters import near_misses

    if not any((wanted.agent, wanted.service, wanted.tool, wanted.recorded_model)):
        return ""
    misses = near_misses(store.known_names(), wanted)
    return "".join(f" Did you mean --{field.replace('_', '-')} {meant}?" for field, meant in misses)
