"""Which modes a trace supports, and how ready each agent's recent traces are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import asdict

from spanreplay.catalog.digests import DIGESTER
from spanreplay.recording import Gap, Recording
from spanreplay.recording.conversation import Conversation
from spanreplay.recording.read import read_trace
from spanreplay.store import DamagedTraceError, Store, UnknownTraceError
from spanreplay.store.interface import TraceFilter

_SEVERITY = ("all", "live", "nothing")


class Readiness(Struct, frozen=True, kw_only=True):
    trace_id: str
    agent: str | None
    recorded: bool
    live: bool  # and deterministic
    gaps: tuple[Gap, ...]


class ConversationReadiness(Struct, frozen=True, kw_only=True):
    """The modes that a conversation supports. `gaps` are those between the turns, and each turn has its own."""

    conversation_id: str
    recorded: bool
    live: bool
    gaps: tuple[GapBetweenTurns, ...]
    turns: tuple[Readiness, ...]


class GapBetweenTurns(Gap, frozen=True, kw_only=True):
    turn: int


class RecurringGap(Gap, frozen=True, kw_only=True):
    """A gap that several traces share, worded as in the newest of them."""

    trace_id: str
    traces: int


class AgentReadiness(Struct, frozen=True, kw_only=True):
    agent: str
    service: str | None
    traces: int
    recorded_traces: int
    live_traces: int
    gaps: tuple[RecurringGap, ...]


class Survey(Struct, frozen=True, kw_only=True):
    """The readiness of an agent's traces.

    `recorded` and `live` are true if there are runs and all support that mode.
    """

    recorded: bool
    live: bool
    gaps: tuple[RecurringGap, ...]
    agents: tuple[AgentReadiness, ...]
    without_agent: int  # traces of other work, which count for nothing here
    damaged: int


def readiness_of(recording: Recording) -> Readiness:
    return Readiness(
        trace_id=recording.trace_id,
        agent=recording.agents[0].name if recording.agents else None,
        recorded=not recording.blocking_gaps("recorded"),
        live=not recording.blocking_gaps("live"),
        gaps=recording.gaps,
    )


def readiness_of_conversation(conversation: Conversation) -> ConversationReadiness:
    turns = tuple(map(readiness_of, conversation.turns))
    return ConversationReadiness(
        conversation_id=conversation.conversation_id,
        recorded=all(turn.recorded for turn in turns),
        live=all(turn.live for turn in turns),
        gaps=tuple(GapBetweenTurns(turn=number, **asdict(gap)) for number, gap in conversation.gaps),
        turns=turns,
    )


@dataclass
class _Readings:
    by_agent: dict[tuple[str, str | None], list[Readiness]] = field(default_factory=dict)
    without_agent: int = 0
    damaged: int = 0


def survey(store: Store, wanted: TraceFilter) -> Survey:
    """Sum up the newest traces that the filter picks."""
    found = _read(store, wanted)
    agents = tuple(
        AgentReadiness(
            agent=agent,
            service=service,
            traces=len(runs),
            recorded_traces=sum(run.recorded for run in runs),
            live_traces=sum(run.live for run in runs),
            gaps=_recurring(runs),
        )
        for (agent, service), runs in found.by_agent.items()
    )
    runs = [run for group in found.by_agent.values() for run in group]
    return Survey(
        recorded=bool(runs) and all(run.recorded for run in runs),
        live=bool(runs) and all(run.live for run in runs),
        gaps=_recurring(runs),
        agents=agents,
        without_agent=found.without_agent,
        damaged=found.damaged,
    )


def _read(store: Store, wanted: TraceFilter) -> _Readings:
    found = _Readings()
    for summary in store.find(wanted, DIGESTER):
        try:
            run = readiness_of(read_trace(store.load(summary.trace_id)))
        except UnknownTraceError:
            continue  # deleted since it was listed
        except DamagedTraceError:
            found.damaged += 1
            continue
        if run.agent is None:
            found.without_agent += 1
        else:
            found.by_agent.setdefault((run.agent, summary.service), []).append(run)
    return found


def _recurring(runs: Iterable[Readiness]) -> tuple[RecurringGap, ...]:
    """Count the gaps of these traces. Gaps that one setting closes count as one."""
    groups: dict[tuple[str, str, str], dict[str, Gap]] = {}
    for run in runs:
        for gap in run.gaps:
            groups.setdefault((gap.code, gap.blocks, gap.fix), {}).setdefault(run.trace_id, gap)
    gaps = (
        RecurringGap(
            code=gap.code,
            step=gap.step,
            message=gap.message,
            fix=gap.fix,
            blocks=gap.blocks,
            trace_id=trace_id,
            traces=len(by_trace),
        )
        for by_trace in groups.values()
        for trace_id, gap in [next(iter(by_trace.items()))]
    )
    return tuple(sorted(gaps, key=lambda gap: (_SEVERITY.index(gap.blocks), -gap.traces)))
