"""The interface of every store, whether it is a SQLite file, a PostgreSQL database or a remote service."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Self, TypeAlias

from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.otlp import Trace
from spanreplay.store.experiments import ExperimentStore
from spanreplay.store.tools import CallQuery, IndexedCall, SeenTool, StoredCall, ToolSetting

_TRACEPARENT = re.compile(r"(?:traceparent[:=]\s*)?[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?")
_PREFIX = re.compile(r"(?:0x)?([0-9a-f]{1,32})")


class StoreUnavailableError(SpanreplayError):
    """The store is busy, full, unreachable or broken. Nothing of the call was kept, and it can be tried again."""

    code = "unavailable"


class DamagedTraceError(SpanreplayError):
    """Part of one trace is missing or altered in the database. Other traces are not affected."""

    code = "damaged_trace"
    problem = ""  # what is wrong, without the id or advice


class UnknownTraceError(UsageError):
    """No trace has this id, or several begin with it."""

    code = "unknown_trace"


RunEnding: TypeAlias = Literal["finished", "unfinished", "paused", "loop"]
TraceStatus: TypeAlias = Literal["ok", "error", "unfinished", "paused", "loop"]


class Failure(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The main cause of a failed run."""

    kind: str  # of the step (agent, llm, tool or guardrail), or span, unfinished or loop
    name: str  # of the step
    error: str
    step: int | None = None


class Digest(Struct, frozen=True, kw_only=True):
    """The facts about a run that lists and retention need, which take reading its trace."""

    agent: str | None = None  # the first outermost one
    agent_guessed: bool = False  # the span that names it never arrived
    agents: tuple[str, ...] = ()  # all of them, with handoffs and sub-agents
    model: str | None = None
    failed: bool = False  # a step or the run failed, or it never reached an answer. A pause is no failure
    ending: RunEnding = "finished"
    failure: Failure | None = None
    conversation_id: str | None = None
    user_id: str | None = None
    experiment: str | None = None  # that made this rerun
    step_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # US dollars
    input_preview: str = ""
    output_preview: str = ""
    recorded: bool = False  # replayable on recorded responses
    live: bool = False  # replayable on a live model

    @property
    def outcome(self) -> TraceStatus:
        if self.ending != "finished":
            return self.ending
        return "error" if self.failed else "ok"


class Passage(Struct, frozen=True):
    """A text of a run, or the part of one that a search matched."""

    text: str
    where: str  # input, reply, arguments, result, error, agent, user or conversation
    step: int | None = None
    name: str | None = None  # of that step
    marks: tuple[tuple[int, int], ...] = ()  # where each match begins and ends in `text`


class IndexEntry(Struct, frozen=True):
    """Everything that is indexed about one trace."""

    digest: Digest
    texts: Sequence[Passage] = ()  # what a search looks in
    models: Sequence[str] = ()
    attributes: Sequence[tuple[str, str]] = ()
    calls: Sequence[IndexedCall] = ()
    offered_tools: dict[str, bool | None] = {}  # each with MCP's read-only hint, if it has one


class Digester(Struct, frozen=True):
    """Reads traces for the index. A trace that another version indexed awaits indexing again."""

    version: int  # above zero
    digest: Callable[[Trace], IndexEntry]


class TraceSummary(Struct, frozen=True, kw_only=True):
    trace_id: str
    service: str | None
    started_at: datetime
    duration_ns: int
    arrived_at: datetime  # when the store last received part of it
    span_count: int
    log_count: int
    stored_bytes: int
    parent_trace_id: str | None
    digest: Digest | None  # None while it is missing or stale, or when the trace cannot be read
    passage: Passage | None = None  # what a search matched


class TraceFilter(Struct, frozen=True, kw_only=True):
    """Picks the traces that meet all of its conditions."""

    agent: str | None = None  # any agent of the run
    service: str | None = None
    status: TraceStatus | None = None  # error includes unfinished and loop, and ok includes paused
    tool: str | None = None  # that the run called
    recorded_model: str | None = None  # as asked for, or as it answered
    attributes: tuple[tuple[str, str], ...] = ()  # of the resource, or of a root or agent span
    conversation: str | None = None
    in_conversation: bool = False  # only runs that have a conversation id
    user: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # started before this
    search: str | None = None  # words in any of the run's texts, or literal text in its agent's name or previews
    reruns: bool | None = None  # only reruns, or only originals
    experiment: str | None = None  # only the reruns of this experiment
    with_experiments: bool = False  # their reruns are otherwise left out, unless `experiment` names one
    before: tuple[datetime, str] | None = None  # `started_at` and `trace_id` of the previous page's last row
    limit: int = 20
    passages: bool = False  # give each match of `search` its passage, which may take reading the trace


class Found(NamedTuple):
    page: list[TraceSummary]
    gave_up_after: TraceSummary | None = None  # the last trace looked at, if time ran out before the page was full


class KnownNames(Struct, frozen=True, kw_only=True):
    """The names that the newest traces use."""

    agents: list[str]
    services: list[str]
    models: list[str]
    tools: list[str]


class Pin(Struct, frozen=True, kw_only=True):
    """Keeps a trace, and the traces that it is a rerun of, from every sweep."""

    trace_id: str
    reason: str
    pinned_at: datetime
    until: datetime | None  # None until it is unpinned


class Written(Struct, frozen=True):
    trace_ids: tuple[str, ...]
    stored: int  # spans or log records
    duplicates: int


class Store(ABC):
    """A store of traces, safe to share between threads. A fault of the database is a `StoreUnavailableError`."""

    @property
    @abstractmethod
    def location(self) -> str:
        """The store's path or URL, without any password."""

    @property
    @abstractmethod
    def experiments(self) -> ExperimentStore: ...

    @abstractmethod
    def write(self, request: ExportTraceServiceRequest | ExportLogsServiceRequest) -> Written:
        """Keep all of the request or none of it, and return only after the commit.

        On PostgreSQL, a request of hundreds of traces takes several commits, so a failure can leave some stored.
        What is already stored is skipped, so a request can be sent again. A span with invalid ids, or values nested
        too deeply to be read back, is a `UsageError`. Log records with no valid trace id are kept apart.
        """

    def require_writable(self) -> None:  # noqa: B027 - whoever can open a database may write to it
        """Raise now if `write` is not allowed, ahead of work whose result would then have nowhere to go."""

    @abstractmethod
    def resolve(self, reference: str) -> str:
        """The whole id for any unique prefix of one, in either case, or for a `traceparent`."""

    @abstractmethod
    def load(self, reference: str) -> Trace:
        """Every span and log record of the trace, exactly as sent, or else a `DamagedTraceError`."""

    @abstractmethod
    def summary(self, reference: str) -> TraceSummary: ...

    @abstractmethod
    def children(self, reference: str) -> list[str]:
        """The ids of the trace's stored reruns, oldest first."""

    @abstractmethod
    def find(self, wanted: TraceFilter, digester: Digester) -> list[TraceSummary]:
        """Traces that have spans, newest start first. Those that await indexing are indexed on the way."""

    @abstractmethod
    def masked_spellings(self, text: str) -> list[str]:
        """The other forms that a text may have in masked runs, with stand-ins for its values."""

    @abstractmethod
    def known_names(self) -> KnownNames: ...

    @abstractmethod
    def tools_seen(self, digester: Digester) -> list[SeenTool]:
        """The tools of original runs, most called first. Traces that await indexing are indexed first."""

    @abstractmethod
    def same_calls(self, wanted: CallQuery, digester: Digester) -> list[StoredCall]:
        """Find equal calls, nearest in time first. The service's traces that await indexing are indexed first."""

    @abstractmethod
    def tool_settings(self) -> list[ToolSetting]:
        """Return every tool setting, ordered by pattern and then by agent."""

    @abstractmethod
    def set_tool_setting(self, setting: ToolSetting) -> ToolSetting:
        """Store a setting, in place of any with the same pattern and agent."""

    @abstractmethod
    def remove_tool_setting(self, pattern: str, agent: str | None = None) -> ToolSetting:
        """Remove a setting and return it, or raise `UsageError` if there is none."""

    @abstractmethod
    def pin(self, reference: str, reason: str = "", until: datetime | None = None) -> Pin:
        """Pin a trace, in place of any earlier pin. Once this returns, no sweep takes the trace."""

    @abstractmethod
    def unpin(self, reference: str) -> Pin | None:
        """Remove the trace's pin and return it, if it had one."""

    @abstractmethod
    def pin_of(self, reference: str) -> Pin | None:
        """Return the trace's pin, or None if it has none or the pin has run out."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def id_prefix(reference: str) -> str:
    """Return the hex digits that a reference gives: an id, a prefix of one, or a traceparent."""
    text = reference.strip().lower()
    match = _TRACEPARENT.fullmatch(text) or _PREFIX.fullmatch(text)
    if text.startswith("conversation:"):
        raise UnknownTraceError(
            f"{reference[:80]!r} names a conversation, and this takes one trace. `spanreplay show` lists its turns."
        )
    if match is None:
        raise UnknownTraceError(
            f"{reference[:80]!r} is not a trace id. Give its 32 hex digits, a unique prefix of them, or a traceparent. "
            "A conversation is named as conversation:ID."
        )
    return match[1]
