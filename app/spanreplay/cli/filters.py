"""The options that pick traces, for every command that does."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import expanding, option
from spanreplay.errors import UsageError
from spanreplay.text.inert import tell

if TYPE_CHECKING:
    from spanreplay.catalog.values import ConversationSummary
    from spanreplay.store import Store, TraceSummary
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


_ERRORS = "A run is an error if a step failed or it never reached an answer."

AgentOption = Annotated[str | None, option("--agent", "NAME", "Only runs of this agent.")]
ServiceOption = Annotated[str | None, option("--service", "NAME", "Only traces of this service.")]
UserOption = Annotated[str | None, option("--user", "ID", "Only runs of this user.")]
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
        option("--search", "TEXT", "Words in the inputs, replies, tool calls and errors. All must be there."),
    ] = None
    agent: Annotated[str | None, option("--agent", "NAME", "Only runs that this agent took part in.")] = None
    service: ServiceOption = None
    status: Annotated[ListedStatus | None, typer.Option("--status", case_sensitive=False, help=_ERRORS)] = None
    tool: Annotated[str | None, option("--tool", "NAME", "Only runs that called this tool.")] = None
    recorded_model: Annotated[str | None, option("--recorded-model", "NAME", "Only runs that called this model.")] = (
        None
    )
    attribute: Annotated[
        list[str] | None, option("--attribute", "KEY=VALUE", "Of the resource, or a root or agent span. Repeatable.")
    ] = None
    conversation: Annotated[str | None, option("--conversation", "ID", "Only turns of this conversation.")] = None
    user: UserOption = None
    since: Annotated[
        str | None, option("--since", "WHEN", "Only runs started since: 2h, '3 days', today, 2026-03-01.")
    ] = None
    until: Annotated[str | None, option("--until", "WHEN", "Only runs started before then, or by that day's end.")] = (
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


def pick(
    store: "Store", filters: Filters, limit: int | None, *, default_limit: int, reruns: bool, conversations: bool
) -> "Sequence[TraceSummary | ConversationSummary]":
    """Return the newest runs or conversations that fit, and refuse filters that none does."""
    from spanreplay.catalog.conversations import matching_conversations
    from spanreplay.catalog.digests import DIGESTER

    most = limit or default_limit
    noun = "conversation" if conversations else "run"
    wanted = filters.wanted(reruns=reruns, limit=most + 1)
    found = matching_conversations(store, wanted) if conversations else store.find(wanted, DIGESTER)
    if not found:
        listing = "conversations" if conversations else "list"
        advice = suggestions(store, wanted) or f" `spanreplay {listing}` shows what there is."
        raise UsageError(f"No {noun} fits these filters.{advice}")
    if limit is None and len(found) > most:
        tell(f"More than {most} {noun}s fit, so the newest are used. --limit takes more.")
    return found[:most]
