"""A case: the run or conversation that is expected, and what else must hold."""

from __future__ import annotations

from msgspec.structs import replace

from spanreplay.checks.expectations import Expectations
from spanreplay.messages.parts import Frozen
from spanreplay.recording.conversation import Conversation
from spanreplay.recording.recording import Mode, Recording
from spanreplay.recording.steps import AgentStep, ModelStep, Step
from spanreplay.replay.comparison import SUBSTITUTES, By, ToolDeclarations
from spanreplay.replay.plan import tool_names


class Fix(Frozen, frozen=True, kw_only=True):
    """How a rerun came from its original. It is there for the reader: running a case applies nothing from it."""

    what: tuple[str, ...] = ()
    mode: Mode
    effect: str | None = None
    stale_inputs: tuple[int, ...] = ()  # the turns in which the user answers a reply that has changed since


class Case(Frozen, frozen=True, kw_only=True):
    run: Recording | Conversation  # its trace ids are those that the case was made from
    expect: Expectations = Expectations()
    by: By | None = None  # by steps, unless the command line says otherwise
    read_only: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()  # volatile fields
    note: str | None = None
    change: Fix | None = None
    original: Recording | Conversation | None = None  # for a fix: the run that went wrong

    @property
    def trace_id(self) -> str | None:
        return None if isinstance(self.run, Conversation) else self.run.trace_id

    @property
    def conversation_id(self) -> str | None:
        """The conversation's id. It is None for the case of a single run, even if that run was a turn."""
        return self.run.conversation_id if isinstance(self.run, Conversation) else None

    @property
    def declarations(self) -> ToolDeclarations:
        return ToolDeclarations(self.read_only, self.ignore)

    @property
    def known_tools(self) -> set[str]:
        return tool_names((*self.run.steps, *(self.original.steps if self.original else ())))

    def declaring(self, more: ToolDeclarations) -> Case:
        declared = self.declarations | more
        return replace(self, read_only=declared.read_only, ignore=declared.ignore)


def steady(recording: Recording) -> Recording:
    """Return the run as a case holds it: without times, span and response ids, and sources other than substitutes."""
    first_values = dict(reversed(recording.attributes))
    return Recording(
        trace_id=recording.trace_id,
        service=recording.service,
        steps=tuple(map(_steady_step, recording.steps)),
        gaps=recording.gaps,
        conversation_id=recording.conversation_id,
        user_id=recording.user_id,
        attributes=tuple((key, first_values[key]) for key in dict(recording.attributes)),
        # A retrieval inside a tool is never replayed, since the tool's result is served whole.
        retrievals=tuple(
            replace(retrieval, span_id=None, start_ns=0, end_ns=0)
            for retrieval in recording.retrievals
            if isinstance(recording.steps[retrieval.step], AgentStep)
        ),
        span_error=recording.span_error,
    )


def _steady_step(step: Step) -> Step:
    if isinstance(step, ModelStep):
        step = replace(step, response=step.response and replace(step.response, id=None), price=None, lost_attempts=())
    return replace(step, span_id=None, start_ns=0, end_ns=0, source=step.source if step.source in SUBSTITUTES else None)
