"""What a rerun is told when it is one turn of a conversation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spanreplay.messages import Message
from spanreplay.recording import Step
from spanreplay.recording.conversation import Conversation
from spanreplay.recording.notices import Notice
from spanreplay.replay.engine.tool_history import ToolHistory

if TYPE_CHECKING:
    from spanreplay.replay.engine.runner import Rerun
    from spanreplay.replay.result import RerunResult


@dataclass(frozen=True, kw_only=True)
class TurnContext:
    original: Conversation
    number: int  # from 1
    conversation_id: str  # the rerun's own
    inputs: tuple[str | None, ...]  # of every turn, as changed; None for a resumption
    tools: ToolHistory  # shared by all turns
    # Rewrites an agent's recorded opening, and says whether that could be done exactly.
    own_history: Callable[[tuple[Message, ...]], tuple[tuple[Message, ...], bool]]
    # Takes this turn's result and starts the next, if there is one. It is for a driver that goes on by itself.
    advance: Callable[[RerunResult], Rerun | None]
    ineffective: Callable[[Sequence[Step]], tuple[Notice, ...]]  # of the whole, given this turn's steps, if it is last
