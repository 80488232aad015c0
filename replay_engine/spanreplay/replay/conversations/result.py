"""The outcome of a conversation's rerun."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import Mode
from spanreplay.recording.conversation import Conversation, TurnGap
from spanreplay.recording.notices import Notice
from spanreplay.recording.report import gap_json, plain, usage_json
from spanreplay.replay.check_results import CheckResult
from spanreplay.replay.comparison.conversation import ConversationComparison
from spanreplay.replay.engine.coverage import Coverage
from spanreplay.replay.result import RerunResult, ResultBase
from spanreplay.store import Store


@dataclass(frozen=True)
class ConversationResult(ResultBase):
    """The result of a conversation's rerun. It has the members of a `RerunResult` that apply to several turns."""

    mode: Mode
    changes: tuple[str, ...]
    comparison: ConversationComparison
    turns: tuple[RerunResult, ...] = field(repr=False)  # those that were reached, in order
    coverage: Coverage = field(repr=False)
    checks: tuple[CheckResult, ...] = ()
    store: Store | None = field(default=None, repr=False, compare=False)  # where its turns were written back

    @property
    def conversation(self) -> Conversation:
        return self.comparison.rerun

    @property
    def conversation_id(self) -> str:
        return self.conversation.conversation_id

    @property
    def reference(self) -> str:
        return self.conversation.reference

    @property
    def stored(self) -> bool:
        return all(turn.stored for turn in self.turns)

    @property
    def diverged_turn(self) -> int | None:
        return self.comparison.diverged_turn

    @property
    def output(self) -> str | None:
        """The last turn's answer."""
        return self.turns[-1].output

    @property
    def error(self) -> str | None:
        return self.comparison.failure or self.turns[-1].error

    @property
    def gaps(self) -> tuple[TurnGap, ...]:
        """The gaps between the original's turns, and then those of each rerun turn."""
        own = (TurnGap(number, gap) for number, turn in self.comparison.turns.items() for gap in turn.rerun.gaps)
        return (*self.comparison.original.gaps, *own)

    @property
    def notices(self) -> tuple[str, ...]:
        """Each distinct notice, with the turns that it is about unless it is about all."""
        numbers: dict[str, list[int]] = {}
        for number, turn in zip(self.comparison.turns, self.turns, strict=True):
            for words in turn.notices:
                numbers.setdefault(words, []).append(number)
        of_turns = (
            words
            if len(some) == len(self.turns)
            else f"Turn{'s' if some[1:] else ''} {', '.join(map(str, some))}: {words}"
            for words, some in numbers.items()
        )
        return (*of_turns, *(words for words in map(str, self._own_notices) if words not in numbers))

    @property
    def _own_notices(self) -> tuple[Notice, ...]:
        return () if self.comparison.failure else (*self.coverage.ineffective, *self.coverage.unused)

    def to_dict(self) -> JsonObject:
        comparison = self.comparison
        turns = [comparison.turn_json(n) | turn.to_dict() for n, turn in zip(comparison.turns, self.turns, strict=True)]
        own: JsonObject = {}
        if self.coverage.own_code:
            own = {key: turns[-1][key] for key in ("exit_status", "command_output")} | {
                "tested": self.coverage.to_dict()
            }
        return comparison.summary_json() | {
            **own,
            "stored": self.stored,
            "mode": self.mode,
            "changes": list(self.changes),
            "checks": [check.to_dict() for check in self.checks],
            "output": self.output,
            "error": self.error,
            "stopped": None if self.verdict == "failed" else comparison.reason,
            "usage": usage_json(self.conversation.usage),
            "turns": [*turns],
            "gaps": [{"turn": turn} | gap_json(gap) for turn, gap in comparison.original.gaps],
            "notices": list(self.notices),
            "notice_details": [plain(notice) for notice in self._own_notices],
        }


AnyResult: TypeAlias = RerunResult | ConversationResult
