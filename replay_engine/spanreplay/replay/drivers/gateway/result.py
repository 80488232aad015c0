"""The outcome of a rerun through the user's own code."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from spanreplay.messages.jsontext import JsonObject
from spanreplay.replay import RerunResult


@dataclass(frozen=True)
class Tested:
    requests_matched: int  # compared with the recording, found equal, and answered from it
    live_calls: int
    tools_served: int  # answered by a guard, so their code did not run
    tools_run: int
    untested_steps: tuple[int, ...]  # of the original: beneath a served tool, or out of the gateway's sight


@dataclass(frozen=True, kw_only=True)
class OwnCodeResult(RerunResult):
    tested: Tested
    command_output: str = field(default="", repr=False)  # the end of what it printed; for a function, its traceback
    exit_status: int | None = None  # None where it was ended, never started, or is a function
    returned: object = field(default=None, repr=False)
    raised: BaseException | None = field(default=None, repr=False)

    def to_dict(self) -> JsonObject:
        tested: JsonObject = asdict(self.tested) | {"untested_steps": list(self.tested.untested_steps)}
        own: JsonObject = {"tested": tested, "exit_status": self.exit_status, "command_output": self.command_output}
        return super().to_dict() | own
