"""The outcome of a rerun."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import Gap, Mode, Recording, Step
from spanreplay.recording.report import gap_json, plain, step_json, usage_json
from spanreplay.replay.check_results import CheckResult, cost_of_checks
from spanreplay.replay.comparison import Comparison, EffectChange, Effects, Verdict, effects_json
from spanreplay.replay.comparison.conversation import AnyComparison
from spanreplay.replay.engine.coverage import Coverage
from spanreplay.replay.engine.findings import Drift

if TYPE_CHECKING:
    from spanreplay.store import Store


class ResultBase:
    """What the results of a run's rerun and of a conversation's share."""

    comparison: AnyComparison
    checks: tuple[CheckResult, ...]
    store: Store | None

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict

    @property
    def diverged_at(self) -> int | None:
        """The first step that differs. In a conversation it counts within `diverged_turn`."""
        return self.comparison.diverged_at

    @property
    def effects(self) -> Effects:
        return self.comparison.effects

    @property
    def effect_changes(self) -> tuple[EffectChange, ...]:
        return self.comparison.effect_changes

    @property
    def shows_nothing(self) -> bool:
        """Whether it is judged by effects, with no effect in either run and no check."""
        return self.comparison.shows_nothing and not self.checks

    @property
    def spent(self) -> float | None:
        """What the rerun and its checks paid, in US dollars. None where a price is unknown."""
        rerun, checks = self.comparison.spent, cost_of_checks(self.checks)
        return None if rerun is None or checks is None else rerun + checks

    def save_as_test(
        self,
        directory: str | Path,
        *,
        output: str | None = None,
        contains: str | Sequence[str] = (),
        matches: str | Sequence[str] = (),
        json: Any = UNSET,
        called: str | Sequence[str] = (),
        not_called: str | Sequence[str] = (),
        not_contains: str | Sequence[str] = (),
        paused: str | Sequence[str] = (),
        check: str | Sequence[str] = (),
        judge: str | Sequence[str] = (),
        turn: int | None = None,
        redact: str | Sequence[str] = (),
        note: str | None = None,
    ) -> Path:
        """Write a case file that expects this rerun, pin its trace, and give the file's path.

        The keywords are what the case also expects, with `turn` of that turn only, and patterns to redact.
        Likely secrets raise a warning.
        """
        # Imported here because saving a case replays it, and because a replay alone has no use for YAML.
        from spanreplay.cases.adding import add_rerun

        texts = {"contains": contains, "not_contains": not_contains, "matches": matches, "judge": judge}
        names = {"called": called, "not_called": not_called, "paused": paused, "check": check}
        expect = {"output": output, "json": json, **texts, **names}
        patterns = [redact] if isinstance(redact, str) else redact
        saved = add_rerun(self.comparison, self.store, directory, expect=expect, redact=patterns, note=note, turn=turn)
        for warning in saved.warnings:
            warnings.warn(f"{saved.path}: {warning}", stacklevel=2)
        return saved.path


@dataclass(frozen=True)
class RerunResult(ResultBase):
    mode: Mode
    comparison: Comparison
    coverage: Coverage = field(default_factory=Coverage, repr=False)
    drift: tuple[Drift, ...] = ()
    store: Store | None = field(default=None, repr=False, compare=False)  # where it was written back
    store_refusal: str | None = None  # why the store did not take it, and which file holds it instead
    checks: tuple[CheckResult, ...] = ()

    @property
    def stored(self) -> bool:
        """Whether it was written back as a child of the original."""
        return self.store is not None

    @property
    def notices(self) -> tuple[str, ...]:
        """What was left out, not run or not checked, in words. The lineage has each with its code and fields."""
        lineage = self.recording.lineage
        words = tuple(map(str, lineage.notices if lineage else ()))
        return (*words, self.store_refusal) if self.store_refusal else words

    @property
    def recording(self) -> Recording:
        return self.comparison.rerun

    @property
    def trace_id(self) -> str:
        return self.recording.trace_id

    @property
    def reference(self) -> str:
        return self.trace_id

    @property
    def turns(self) -> tuple[RerunResult, ...]:
        """A run is one turn, so that it can be read like a conversation's result."""
        return (self,)

    @property
    def parent_trace_id(self) -> str:
        return self.comparison.original.trace_id

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.recording.steps

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return self.recording.gaps

    @property
    def output(self) -> str | None:
        """The answer. Later agents of a chain that were served stale do not give it."""
        agents = self.recording.agents
        return next((agent.output for agent in reversed(agents) if agent.source != "stale" or agent.handoff_from), None)

    @property
    def error(self) -> str | None:
        """Why the rerun failed, or the recorded error that it ended in."""
        lineage = self.recording.lineage
        return (lineage and lineage.failure) or self.recording.error

    def to_dict(self) -> JsonObject:
        lineage = self.recording.lineage
        return {
            "trace_id": self.trace_id,
            "parent_trace_id": self.parent_trace_id,
            "stored": self.stored,
            "mode": self.mode,
            "changes": list(lineage.changes) if lineage else [],
            "verdict": self.verdict,
            "diverged_at": self.diverged_at,
            **effects_json(self.comparison),
            "checks": [check.to_dict() for check in self.checks],
            "output": self.output,
            "error": self.error,
            "stopped": lineage.stopped if lineage else None,
            "usage": usage_json(self.recording.usage),
            "steps": [step_json(step) for step in self.steps],
            "gaps": [gap_json(gap) for gap in self.gaps],
            "notices": list(self.notices),
            "notice_details": [plain(notice) for notice in lineage.notices] if lineage else [],
            "drift": [plain(drift) for drift in self.drift],
            "comparison": self.comparison.to_dict(),
        }


@dataclass(frozen=True, kw_only=True)
class OwnCodeResult(RerunResult):
    command_output: str = field(default="", repr=False)  # the end of what it printed; for a function, its traceback
    exit_status: int | None = None  # None where it was ended, never started, or is a function
    returned: object = field(default=None, repr=False)
    raised: BaseException | None = field(default=None, repr=False)

    @property
    def tested(self) -> Coverage:
        return self.coverage

    def to_dict(self) -> JsonObject:
        own: JsonObject = {
            "tested": self.coverage.to_dict(),
            "exit_status": self.exit_status,
            "command_output": self.command_output,
        }
        return super().to_dict() | own
