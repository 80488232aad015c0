"""Which agent of the user's program sent a request. Nothing on the wire says so, and several may talk at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from spanreplay.messages import Request
from spanreplay.messages.matching import same_message
from spanreplay.recording import AgentStep, Blueprint, ModelStep, Step, ToolStep
from spanreplay.recording.steps import last_input
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.invocations import ToolInvocation
from spanreplay.replay.drivers.gateway.results import results_in
from spanreplay.replay.drivers.gateway.tools import ProgramTools
from spanreplay.replay.engine.cursor import Cursor
from spanreplay.replay.engine.recorded_turns import RecordedAgent
from spanreplay.replay.engine.runner import Rerun

_NOT_RECORDED = -1  # the index of an agent that only the rerun has


@dataclass(eq=False)
class ProgramAgent:
    """An agent as the gateway sees it: a cursor, and the exchange that is under way."""

    cursor: Cursor
    node: Node | None = None
    request: Request | None = None  # the latest, as the program sent it
    invocations: list[ToolInvocation] = field(default_factory=list)  # the calls of the last reply
    waiting: bool = False  # for a live model

    @property
    def recorded(self) -> AgentStep:
        return self.cursor.agent.step

    @property
    def started(self) -> bool:
        return self.request is not None

    @property
    def last(self) -> ModelStep | None:
        """The agent's latest model step, even if that missed or failed."""
        steps = (child.step for child in reversed(self.node.children if self.node else []))
        return next((step for step in steps if isinstance(step, ModelStep)), None)

    @property
    def handoff(self) -> ToolInvocation | None:
        return next((call for call in self.invocations if call.kind == "handoff"), None)

    @property
    def runs_a_tool(self) -> bool:
        return any(call.running for call in self.invocations)

    @contextmanager
    def waiting_for_a_model(self) -> Iterator[None]:
        self.waiting = True
        try:
            yield
        finally:
            self.waiting = False


class ProgramAgents:
    """Every recorded agent, and those that the program starts beyond them."""

    def __init__(self, rerun: Rerun, tools: ProgramTools) -> None:
        self._rerun = rerun
        self._builder = rerun.builder
        self._tools = tools
        self.all = [
            ProgramAgent(rerun.cursor_for(RecordedAgent(node.step, node.children)))
            for node in rerun.builder.recorded
            if isinstance(node.step, AgentStep)
        ]

    def __iter__(self) -> Iterator[ProgramAgent]:
        return iter(self.all)

    def answered_by(self, request: Request) -> ProgramAgent | None:
        """Return the agent whose open calls the request has results for."""
        results = results_in(request)
        for agent in self.all:
            if any(call.seen is None and call.call.id in results for call in agent.invocations):
                return agent
        return None

    def find(
        self, request: Request, answered: ProgramAgent | None, matches: Callable[[ProgramAgent], bool]
    ) -> ProgramAgent:
        """Return the agent that expects this very request, or else the one that most likely sent it."""
        ready = [a for a in self.all if not a.started and a.cursor.upcoming and self._may_start(a.recorded)]
        going = [a for a in self.all if a.started and not a.waiting and not a.handoff]
        expecting = [a for a in going if a.cursor.upcoming and not a.runs_a_tool]
        handed_to = [a for a in ready if a.recorded.handoff_from is not None]
        likely = ([answered] if answered in going else handed_to) if answered else []
        for agent in (*likely, *expecting, *ready):
            if agent and agent.cursor.upcoming and matches(agent):
                return agent
        if answered and answered.handoff and not likely and _same_agent(answered.request, request):
            return answered  # the framework turned the handoff down
        found = next(iter(likely), None) or next((a for a in going if _goes_on(a, request)), None)
        if found is None and not answered:
            rewritten = [a for a in expecting if _same_agent(a.request, request)]
            best = max(ready, key=lambda a: _similarity(a.recorded, request), default=None)
            alike = best if best and _similarity(best.recorded, request)[0] else None
            found = next(iter(rewritten), alike)
            if found is None and not self._rerun.plan.live:
                found = best or next(iter(expecting), None)
        return found or self._new(answered)

    def require_few_new(self, step_limit: int) -> None:
        """Stop a program that gets around the cap on an agent's live calls by starting agent after agent."""
        new = sum(agent.recorded.index == _NOT_RECORDED for agent in self.all)
        if new > max(step_limit, len(self._rerun.plan.recording.model_steps)):
            self._rerun.findings.stop(
                f"Your code started {new} agents that the recording lacks. --max-steps allows more."
            )

    def _may_start(self, step: Step) -> bool:
        """Whether everything around a recorded step has come to where that step can happen."""
        builder = self._builder
        if isinstance(step, AgentStep) and step.handoff_from is not None:
            return step.handoff_from in builder.counterparts
        if step.parent is None:
            return True
        around = builder.recorded[step.parent].step
        if isinstance(around, ToolStep) and (around.call_id or around.name in self._tools.guarded):
            return any(call.running and call.recorded is around for call in self._tools.invocations)
        return around.index in builder.counterparts or self._may_start(around)

    def _new(self, answered: ProgramAgent | None) -> ProgramAgent:
        running = [call for call in self._tools.invocations if call.running]
        host = next((c for c in running if c.node and not c.node.children), running[-1] if running else None)
        handoff = answered.handoff if answered else None
        name = handoff.call.name.removeprefix("transfer_to_") if handoff else host.call.name if host else "agent"
        step = AgentStep(index=_NOT_RECORDED, name=name, blueprint=Blueprint(name=name), outcome="unfinished")
        parent = self._builder.parent_of(answered.node) if answered and answered.node else host.node if host else None
        node = self._builder.add(step, parent)
        node.handoff_from = handoff.node if handoff else None
        self.all.append(agent := ProgramAgent(self._rerun.cursor_for(RecordedAgent(step, [])), node))
        return agent


def _same_agent(earlier: Request | None, request: Request) -> bool:
    return earlier is not None and (earlier.system, earlier.tools) == (request.system, request.tools)


def _goes_on(agent: ProgramAgent, request: Request) -> bool:
    """Whether the request is the agent's last one with more after it, or that one again after it failed."""
    earlier, last = agent.request, agent.last
    if earlier is None or last is None or agent.runs_a_tool:
        return False
    said = (*earlier.messages, last.response.message) if last.response else earlier.messages
    return len(said) <= len(request.messages) and all(map(same_message, said, request.messages))


def _similarity(agent: AgentStep, request: Request) -> tuple[int, bool]:
    """Score how similar the request is to a recorded agent.

    Agents often share their input, so that only breaks a tie.
    """
    recorded, offered = ({tool.name for tool in tools} for tools in (agent.blueprint.tools, request.tools))
    tools = (recorded == offered) + bool(recorded & offered)
    return 3 * (agent.blueprint.system == request.system) + tools, agent.input == last_input(request.messages)
