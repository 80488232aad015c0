"""What a rerun has to tell besides its steps, and the reason if it must end early."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NoReturn

from msgspec import Struct

from spanreplay.messages import Parameters
from spanreplay.recording import Gap


class Drift(Struct, frozen=True):
    """Another model revision answered than the one that served the original."""

    recorded: str
    answered: str


class HaltError(Exception):
    """Unwinds every agent of a rerun. `Findings` says why."""


@dataclass
class Findings:
    notices: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)
    stopped: str | None = None
    failure: str | None = None
    edited: set[int] = field(default_factory=set)  # the steps whose edits were used
    sent: set[Parameters] = field(default_factory=set)  # what the changed agent's live calls were answered with

    def note(self, *sentences: str) -> None:
        self.notices += [sentence for sentence in dict.fromkeys(sentences) if sentence not in self.notices]

    def compare_revisions(self, recorded: str | None, answered: str | None) -> None:
        if recorded and answered and answered != recorded and Drift(recorded, answered) not in self.drift:
            self.drift.append(Drift(recorded, answered))
            self.note(f"Drift: {answered} answered, and {recorded} served the original.")

    def lost_transition(self, step: int, message: str) -> None:
        fix = "Rerun through the agent's own code: spanreplay replay ID -- COMMAND."
        self.gaps.append(Gap(code="transition", step=step, message=message, fix=fix))

    def stop(self, reason: str) -> NoReturn:
        """End as diverged: the rerun needs something that was not recorded."""
        self.stopped = self.stopped or reason
        raise HaltError(reason)

    def fail(self, reason: str) -> NoReturn:
        """End as failed: nothing was tested."""
        self.failure = self.failure or reason
        raise HaltError(reason)

    def raise_if_halted(self) -> None:
        """A tool's code may have caught the `HaltError` of an agent that it started."""
        if reason := self.failure or self.stopped:
            raise HaltError(reason)
