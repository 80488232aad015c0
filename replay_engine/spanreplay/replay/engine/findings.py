"""What a rerun collects besides its steps: notices, gaps, counts for coverage, and why it ended early."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NoReturn

from msgspec import Struct

from spanreplay.messages import Parameters
from spanreplay.providers.client import RetryWait
from spanreplay.recording import Gap, ModelStep
from spanreplay.recording.attachments import Retrieval
from spanreplay.recording.notices import Notice, NoticeField


class Drift(Struct, frozen=True):
    """Another model revision answered than the one that served the original."""

    recorded: str
    answered: str


class HaltError(Exception):
    """Unwinds every agent of a rerun. `Findings` holds the reason."""


@dataclass
class Findings:
    notices: list[Notice] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    retrievals: list[Retrieval] = field(default_factory=list)  # what the user's program was given
    drift: list[Drift] = field(default_factory=list)
    stopped: str | None = None
    failure: str | None = None
    went_live: bool = False  # some request has been sent to a live model
    simulator_calls: list[ModelStep] = field(default_factory=list)
    retry_wait: RetryWait | None = None  # the last pause of the live call that is under way

    # What `Coverage` is measured from.
    edits_used: set[int] = field(default_factory=set)  # by the original's step number
    parameters_sent: set[Parameters] = field(default_factory=set)  # in the changed agent's answered live calls
    prompt_texts_replaced: set[str] = field(default_factory=set)
    has_withheld: bool = False
    tools_served: int = 0
    tools_run: int = 0
    untested_steps: set[int] = field(default_factory=set)

    @property
    def halted(self) -> bool:
        return bool(self.failure or self.stopped)

    def note(self, code: str, /, **fields: NoticeField) -> None:
        """Add a notice, once. `recording.notices` has the codes and their fields."""
        self.add(Notice.of(code, **fields))

    def add(self, *notices: Notice) -> None:
        for notice in notices:
            if notice not in self.notices:
                self.notices.append(notice)

    def waiting(self, wait: RetryWait | None) -> None:
        self.retry_wait = wait

    def compare_revisions(self, recorded: str | None, answered: str | None) -> None:
        if recorded and answered and answered != recorded and Drift(recorded, answered) not in self.drift:
            self.drift.append(Drift(recorded, answered))
            self.note("drift", answered=answered, recorded=recorded)

    def lost_transition(self, step: int, message: str) -> None:
        fix = "Rerun through the agent's own code: spanreplay replay ID -- COMMAND."
        self.gaps.append(Gap(code="transition", step=step, message=message, fix=fix))

    def stop(self, reason: str) -> NoReturn:
        """End the rerun as diverged: it needs something that was not recorded."""
        self.stopped = self.stopped or reason
        raise HaltError(reason)

    def fail(self, reason: str) -> NoReturn:
        """End the rerun as failed: nothing was tested."""
        self.failure = self.failure or reason
        raise HaltError(reason)

    def raise_if_halted(self) -> None:
        """Halt again, since a tool's code may have caught the `HaltError` of an agent that it started."""
        if reason := self.failure or self.stopped:
            raise HaltError(reason)
