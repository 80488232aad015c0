"""The outcome of a rerun through the user's own code."""

from __future__ import annotations

from dataclasses import dataclass, field

from spanreplay.messages.jsontext import JsonObject
from spanreplay.replay.engine.coverage import Coverage
from spanreplay.replay.result import RerunResult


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
