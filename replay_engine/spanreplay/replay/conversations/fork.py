"""A fork of a conversation: a step of one turn, and what is to change from there on."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, Unpack

from spanreplay.errors import UsageError
from spanreplay.recording.changes import Changes
from spanreplay.recording.conversation import Conversation, TurnStep
from spanreplay.replay.comparison import ToolDeclarations
from spanreplay.replay.comparison.conversation import ConversationComparison, compare_conversations
from spanreplay.replay.conversations.plan import ConversationPlan, make_conversation_plan
from spanreplay.replay.conversations.result import ConversationResult
from spanreplay.replay.conversations.runner import ConversationRunner
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.fork import Fork
from spanreplay.replay.fork_base import ForkBase
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.repeat import require_repeatable
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.store import Store

Address: TypeAlias = str | int | tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class ConversationFork(ForkBase[ConversationResult]):
    """A fork whose changes hold in every turn from the fork on. A step is given as "TURN.STEP"."""

    conversation: Conversation = field(repr=False)
    store: Store | None = field(default=None, repr=False)
    resumed: bool = False
    at: TurnStep | None = None  # None: from the start, or from the first edit
    edits: Mapping[int, Changes] = field(default_factory=dict)  # by turn: its input, results and replies

    @property
    def subject(self) -> Conversation:
        return self.conversation

    def modify_input(self, input: str, turn: int | None = None) -> Self:
        """Replace the user's message of one turn, by default the one forked at."""
        number = self.conversation.locate(turn if turn is not None else self.at or 1).turn
        return self._edit(number, lambda fork: fork.modify_input(input))

    def modify_state(self, step: Address | None = None, **edit: Any) -> Self:
        """Edit a recorded step, by default the one forked at, as `Fork.modify_state` does."""
        if (address := self.at if step is None else step) is None:
            raise UsageError('Say which step to edit: modify_state("TURN.STEP", ...).')
        at = self._step(address)
        return self._edit(at.turn, lambda fork: fork.modify_state(at.step, **edit))

    def modify_step_text(self, step: Address, text: str) -> Self:
        at = self._step(step)
        return self._edit(at.turn, lambda fork: fork.modify_step_text(at.step, text))

    def _step(self, address: Address) -> TurnStep:
        at = self.conversation.locate(address)
        if not isinstance(address, tuple) and "." not in str(address):
            raise UsageError(
                f"{address} names a whole turn. A step of a conversation is TURN.STEP, such as {at.turn}.2."
            )
        return at

    def _edit(self, turn: int, change: Callable[[Fork], Fork]) -> Self:
        edited = change(Fork(self.conversation.turns[turn - 1], changes=self.edits.get(turn, Changes())))
        return dataclasses.replace(self, edits={**self.edits, turn: edited.changes})

    def plan(
        self, *, own_code: bool = False, ask_anew: bool = False, **options: Unpack[OptionKeywords]
    ) -> ConversationPlan:
        """Check the rerun that these options give, without carrying it out."""
        return make_conversation_plan(
            self.conversation,
            self.changes,
            self.edits,
            self._options(options),
            at=self.at,
            resume=self.resumed,
            code=self.code,
            override_code=self.override_code,
            own_code=own_code,
            ask_anew=ask_anew,
        )

    def _stored_declarations(self) -> ToolDeclarations:
        return declarations_for(self.conversation, self.store.tool_settings() if self.store else ())

    def runner(
        self, scheduler: Scheduler, *, ask_anew: bool = False, **options: Unpack[OptionKeywords]
    ) -> ConversationRunner:
        plan = self.plan(own_code=scheduler.driver.own_code, ask_anew=ask_anew, **options)
        return ConversationRunner(plan, scheduler, self.store)

    def repeat_runners(
        self, scheduler: Scheduler, times: int, *, control: bool = True, **options: Unpack[OptionKeywords]
    ) -> list[ConversationRunner]:
        options["mode"] = options.get("mode") or self.mode or "live"
        plan = self.plan(own_code=scheduler.driver.own_code, ask_anew=True, **options)
        require_repeatable(plan.turns[-1], times)
        plans = (plan, plan.control if control else None)
        return [ConversationRunner(each, scheduler, self.store) for each in plans if each]

    def compare(
        self, rerun: ConversationResult | Conversation, *, ignore: Iterable[str] | None = None
    ) -> ConversationComparison:
        """Compare a rerun with the original. By default it ignores what the rerun ignored."""
        if isinstance(rerun, Conversation):
            declared = self._stored_declarations() | ToolDeclarations.of((), ignore or ())
            return compare_conversations(self.conversation, rerun, ignore=declared.ignore, read_only=declared.read_only)
        if not isinstance(rerun, ConversationResult):
            raise UsageError(f"compare takes a conversation, or the result of its rerun, not {rerun!r:.80}.")
        earlier = rerun.comparison
        if ignore is None and earlier.original is self.conversation:
            return earlier
        declared = self._stored_declarations() | ToolDeclarations.of(earlier.declarations.read_only, ignore or ())
        return compare_conversations(
            self.conversation, rerun.conversation, ignore=declared.ignore, read_only=declared.read_only, by=earlier.by
        )


AnyFork: TypeAlias = Fork | ConversationFork
