"""The catalog's result types. The API describes these without loading any reader."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from spanreplay.store import Pin


class FailureGroup(Struct, frozen=True, kw_only=True):
    """Runs that failed at the same kind of step, of the same name, with the same error but for its numbers and ids."""

    kind: str  # agent, llm, tool, guardrail, span, unfinished or loop
    name: str
    error: str  # with <n> or <id> where the runs differ
    count: int
    first_at: datetime
    last_at: datetime
    example: str  # the newest run's trace id
    step: int | None  # that failed in the example
    agents: tuple[str, ...]


class ConversationSummary(Struct, frozen=True, kw_only=True):
    """The runs of one service and user that share a conversation id."""

    conversation_id: str
    service: str | None
    user_id: str | None
    agents: tuple[str, ...]
    turn_count: int
    failed_turns: int
    started_at: datetime
    last_turn_at: datetime
    cost: float | None  # US dollars, of the turns that have a price
    input_preview: str  # of the first turn
    output_preview: str  # of the last
    trace_ids: tuple[str, ...]  # of the turns, in order


class TurnPin(Struct, frozen=True):
    trace_id: str
    pin: Pin | None


class ConversationPins(Struct, frozen=True):
    conversation_id: str
    turns: list[TurnPin]
