"""A conversation, loaded and ready to be stepped through, forked and rerun."""

from __future__ import annotations

from typing import Unpack

from spanreplay.recording import Recording, Step
from spanreplay.recording.conversation import Conversation, TurnGap
from spanreplay.recording.report import summarize
from spanreplay.replay.conversations.fork import Address, ConversationFork
from spanreplay.replay.conversations.result import ConversationResult
from spanreplay.replay.options import OptionKeywords
from spanreplay.store import Store


class ConversationReplay:
    """What `Replay.load` gives for conversation:ID. Reruns are written back to `store`, if there is one."""

    def __init__(self, conversation: Conversation, store: Store | None = None) -> None:
        self.conversation = conversation
        self.store = store

    @property
    def subject(self) -> Conversation:
        return self.conversation

    @property
    def conversation_id(self) -> str:
        return self.conversation.conversation_id

    @property
    def turns(self) -> tuple[Recording, ...]:
        return self.conversation.turns

    @property
    def gaps(self) -> tuple[TurnGap, ...]:
        return self.conversation.all_gaps

    def inspect(self, step: Address) -> Step:
        at = self.conversation.locate(step)
        return self.turns[at.turn - 1].steps[at.step]

    def summary(self) -> str:
        """Describe each turn, with a line for each step."""
        return "\n".join(f"turn {number}: {summarize(turn)}" for number, turn in enumerate(self.turns, 1))

    def fork(self) -> ConversationFork:
        """Fork the whole conversation with no step held."""
        return ConversationFork(conversation=self.conversation, store=self.store)

    def fork_at(self, step: Address) -> ConversationFork:
        """Hold everything before a step, "TURN.STEP", or before a turn."""
        return ConversationFork(conversation=self.conversation, store=self.store, at=self.conversation.locate(step))

    def resume(self) -> ConversationFork:
        """Fork after the last good step of the last turn."""
        return ConversationFork(conversation=self.conversation, store=self.store, resumed=True)

    def rerun(self, **options: Unpack[OptionKeywords]) -> ConversationResult:
        return self.fork().rerun(**options)

    async def arerun(self, **options: Unpack[OptionKeywords]) -> ConversationResult:
        return await self.fork().arerun(**options)

    def __repr__(self) -> str:
        return f"ConversationReplay({self.conversation_id!r}, {len(self.turns)} turns)"
