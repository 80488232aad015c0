"""Where a rerun leaves the recording, and which agents it runs again."""

from __future__ import annotations

from dataclasses import dataclass

from spanreplay.errors import UsageError
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.report import step_at


@dataclass(frozen=True)
class ForkPoint:
    at: int  # the first step that is not held
    holder: AgentStep  # the agent that a change applies to
    path: frozenset[int]  # the holder and every step that encloses it
    agents: frozenset[int]  # every agent that is rerun; the others are served as recorded
    changed: frozenset[int]  # the holder, also where it is handed back to


def at_step(recording: Recording, index: int) -> ForkPoint:
    return _fork(recording, index, _first_that_asks(recording, recording.agent_of(step_at(recording, index))))


def at_start(recording: Recording, *, every_agent: bool) -> ForkPoint:
    """Fork at the start of the main run. With `every_agent`, each outermost agent is rerun on its recorded input."""
    holder = _first_that_asks(recording, recording.agents[0])
    if not every_agent:
        return _fork(recording, recording.agents[0].index, holder)
    asking = {step.parent for step in recording.model_steps}
    outermost: set[int] = set()
    for step in recording.steps:
        if isinstance(step, AgentStep) and (step.parent is None or step.parent in outermost - asking):
            outermost.add(step.index)
    return ForkPoint(0, holder, frozenset(), frozenset(outermost), _with_returns(recording, holder))


def after_last_good_step(recording: Recording) -> ForkPoint:
    agent = recording.agents[-1]
    if agent.outcome == "answered":
        raise UsageError("There is nothing to resume: this run ended with an answer. Fork at a step to change it.")
    if agent.outcome == "handed_off":
        raise UsageError(f"This run cannot be resumed: the trace lacks the agent that {agent.name} handed over to.")
    while True:
        own = [step for step in recording.steps if step.parent == agent.index]
        last_reply = max((s.index for s in own if isinstance(s, ModelStep) and s.response), default=agent.index)
        bad = next((step for step in own if step.index > last_reply and _went_wrong(step, own)), None)
        inner = [s for s in recording.steps if isinstance(s, AgentStep) and bad and bad.index in (s.parent, s.index)]
        if not inner:
            return _fork(recording, bad.index if bad else _end_of(recording, agent), agent)
        agent = inner[-1]


def _went_wrong(step: Step, siblings: list[Step]) -> bool:
    if isinstance(step, ToolStep):
        model_was_told = any(isinstance(other, ModelStep) and other.index > step.index for other in siblings)
        return step.result is None or (step.error is not None and not model_was_told)
    return isinstance(step, ModelStep) or (isinstance(step, AgentStep) and step.outcome in ("failed", "unfinished"))


def _end_of(recording: Recording, agent: AgentStep) -> int:
    beneath = {agent.index}
    for step in recording.steps[agent.index :]:
        if step.parent in beneath:
            beneath.add(step.index)
    return max(beneath) + 1


def _first_that_asks(recording: Recording, agent: AgentStep) -> AgentStep:
    """Return the agent, or if it only groups others, the first of them that calls a model."""
    if any(step.parent == agent.index for step in recording.model_steps):
        return agent
    end = _end_of(recording, agent)
    return next((recording.agent_of(s) for s in recording.model_steps if agent.index < s.index < end), agent)


def _fork(recording: Recording, at: int, holder: AgentStep) -> ForkPoint:
    path: set[int] = set()
    index: int | None = holder.index
    while index is not None:
        path.add(index)
        index = recording.steps[index].parent
    agents: set[int] = set()
    for step in recording.steps:
        if isinstance(step, AgentStep):
            handed_by = None if step.handoff_from is None else recording.steps[step.handoff_from].parent
            if step.index in path or handed_by in agents:
                agents.add(step.index)
    return ForkPoint(at, holder, frozenset(path), frozenset(agents), _with_returns(recording, holder))


def _with_returns(recording: Recording, holder: AgentStep) -> frozenset[int]:
    reached, same = {holder.index}, {holder.index}
    for step in recording.steps[holder.index :]:
        handed = isinstance(step, AgentStep) and step.handoff_from
        if handed and recording.steps[handed].parent in reached:
            reached.add(step.index)
            same |= {step.index} if step.name == holder.name else set()
    return frozenset(same)
