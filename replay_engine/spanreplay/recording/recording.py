"""What a trace says about a run, whichever convention wrote it."""

from __future__ import annotations

from typing import Literal, TypeAlias

from spanreplay.messages import Usage
from spanreplay.messages.parts import Frozen
from spanreplay.recording.attachments import Evaluation, Retrieval
from spanreplay.recording.changes import Changes
from spanreplay.recording.gaps import Gap
from spanreplay.recording.notices import Notice
from spanreplay.recording.steps import AgentStep, ModelStep, RunOutcome, Step, ToolStep

Mode: TypeAlias = Literal["recorded", "live", "deterministic"]
AttributeValue: TypeAlias = str | int | float | bool

READER_VERSION = 8  # raise it whenever some trace would be read differently, so that stored digests are rebuilt
INTERRUPTED = "Interrupted."  # stored as the failure of a rerun that was stopped, and as the error of its last call


class Lineage(Frozen, frozen=True, kw_only=True):
    """How a rerun came from its original."""

    parent_trace_id: str
    parent_span_id: str | None = None
    mode: Mode
    changes: tuple[str, ...] = ()  # each in a few words
    change: Changes | None = None  # the same as a value; None for a rerun that was stored without it
    fork_span_id: str | None = None  # ids rather than a step number, which moves when readers improve
    fork_call_id: str | None = None
    stopped: str | None = None  # why it ended early as diverged: a request or tool call that was not recorded
    failure: str | None = None  # a live call or the replay itself failed, so nothing was tested
    experiment: str | None = None  # the name of the one that made it
    notices: tuple[Notice, ...] = ()
    simulator_calls: tuple[ModelStep, ...] = ()  # paid for, though no steps of the agent; kept without their text

    @property
    def interrupted(self) -> bool:
        """Whether the user or a shutdown stopped the rerun."""
        return self.failure == INTERRUPTED


class Recording(Frozen, frozen=True, kw_only=True):
    trace_id: str
    service: str | None = None
    steps: tuple[Step, ...] = ()  # `steps[n].index == n`
    gaps: tuple[Gap, ...] = ()
    lineage: Lineage | None = None  # set for a rerun
    conversation_id: str | None = None
    user_id: str | None = None
    # Of the root and agent spans, then of the resource. A key that has several values comes once for each.
    attributes: tuple[tuple[str, AttributeValue], ...] = ()
    retrievals: tuple[Retrieval, ...] = ()
    evaluations: tuple[Evaluation, ...] = ()
    span_error: str | None = None  # the error of a model span or of the root span that no step has
    agent_known: bool = True  # False where the span that would name the agent never arrived
    masked: bool = False  # a masking rule replaced some of its values

    @property
    def agents(self) -> tuple[AgentStep, ...]:
        """The outermost agent runs: one, or several for a handoff or a chain. Asides are left out."""
        return tuple(s for s in self.steps if isinstance(s, AgentStep) and s.parent is None and not s.aside)

    @property
    def model_steps(self) -> tuple[ModelStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, ModelStep))

    @property
    def input(self) -> str:
        return agents[0].input if (agents := self.agents) else ""

    @property
    def output(self) -> str | None:
        return agents[-1].output if (agents := self.agents) else None

    @property
    def error(self) -> str | None:
        """What the run ended in. A step that failed on the way, and was recovered from, does not count."""
        agents = self.agents
        return agents[-1].error if agents and agents[-1].error is not None else self.span_error

    @property
    def outcome(self) -> RunOutcome | None:
        """How the run as a whole ended. None for a trace with no agent and no error."""
        if self.span_error is not None:
            return "failed"
        return agents[-1].outcome if (agents := self.agents) else None

    @property
    def waiting_calls(self) -> tuple[ToolStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, ToolStep) and step.waiting)

    @property
    def usage(self) -> Usage:
        return sum((s.response.usage for s in self.model_steps if s.response and s.response.usage), Usage())

    def agent_of(self, step: Step) -> AgentStep:
        """The agent that holds a step. An agent step holds itself."""
        while not isinstance(step, AgentStep):
            step = self.steps[step.parent or 0]
        return step

    def blocking_gaps(self, mode: Mode) -> tuple[Gap, ...]:
        return tuple(gap for gap in self.gaps if gap.blocks == "all" or (gap.blocks == "live" and mode != "recorded"))
