"""How each case of a suite came out, and why."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from spanreplay.errors import NotReplayableError, SpanreplayError, UsageError
from spanreplay.messages.jsontext import JsonObject
from spanreplay.replay import RerunResult
from spanreplay.replay.conversations.result import ConversationResult

CaseStatus: TypeAlias = Literal["passed", "failed", "unchecked"]
Cause: TypeAlias = Literal["differs", "invalid", "not_replayable", "error"]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    path: Path
    status: CaseStatus
    cause: Cause | None = None  # of a failure
    reasons: tuple[str, ...] = ()  # the first changed decision comes first
    trace_id: str | None = None
    conversation_id: str | None = None  # in place of `trace_id`, for a conversation's case
    result: RerunResult | Any | None = None  # or a `ConversationResult`; of several runs, the first that failed
    runs: int = 0
    failed_runs: int = 0
    updated: str | None = None  # what --update accepted
    notices: tuple[str, ...] = ()
    seconds: float = 0.0

    @classmethod
    def of_error(cls, path: Path, error: Exception) -> Outcome:
        cause: Cause = "invalid" if isinstance(error, UsageError) else "error"
        return cls(
            path=path,
            status="failed",
            cause="not_replayable" if isinstance(error, NotReplayableError) else cause,
            reasons=(str(error) if isinstance(error, SpanreplayError) else f"{type(error).__name__}: {error}",),
        )

    @property
    def answer_changed(self) -> bool:
        return self.result is not None and self.result.verdict == "answer_changed"

    @property
    def explanation(self) -> str:
        share = [f"{self.failed_runs} of {self.runs} runs failed"] if self.runs > 1 and self.failed_runs else []
        return "\n".join([*self.reasons, *share])

    def to_dict(self) -> JsonObject:
        result = self.result
        return {
            "file": str(self.path),
            "trace_id": self.trace_id,
            "conversation_id": self.conversation_id,
            "status": self.status,
            "cause": self.cause,
            "reasons": list(self.reasons),
            "mode": result.mode if result else None,
            "verdict": result.verdict if result else None,
            "diverged_turn": result.diverged_turn if isinstance(result, ConversationResult) else None,
            "diverged_at": result.diverged_at if result else None,
            "by": result.comparison.by if result else None,
            "effects": result.effects if result else None,
            "effect_changes": [change.to_dict() for change in result.effect_changes] if result else [],
            "substitutes": len(result.comparison.substitutes) if result else 0,
            "checks": [check.to_dict() for check in result.checks] if result else [],
            "answer_changed": self.answer_changed,
            "output": result.output if result else None,
            "runs": self.runs,
            "failed_runs": self.failed_runs,
            "updated": self.updated,
            "notices": list(self.notices),
            "duration_ms": round(self.seconds * 1000, 1),
        }


@dataclass(frozen=True)
class SuiteResult:
    outcomes: tuple[Outcome, ...]
    spent: float | None = 0.0  # US dollars; None where a price is unknown
    interrupted: bool = False
    seconds: float = 0.0

    def having(self, status: CaseStatus) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == status]

    @property
    def tested_nothing(self) -> str | None:
        """Why the suite fails although no case did."""
        if not self.outcomes:
            return "There are no cases, so nothing was tested. Add one with: spanreplay suite add DIR ID"
        if len(self.having("unchecked")) == len(self.outcomes):
            return "Every case is unchecked, so nothing of yours was tested."
        return None

    @property
    def ok(self) -> bool:
        return not (self.having("failed") or self.tested_nothing or self.interrupted)

    def to_dict(self) -> JsonObject:
        return {
            "ok": self.ok,
            "passed": len(self.having("passed")),
            "failed": len(self.having("failed")),
            "unchecked": len(self.having("unchecked")),
            "updated": sum(outcome.updated is not None for outcome in self.outcomes),
            "error": self.tested_nothing,
            "interrupted": self.interrupted,
            "spent": self.spent,
            "cases": [outcome.to_dict() for outcome in self.outcomes],
        }
