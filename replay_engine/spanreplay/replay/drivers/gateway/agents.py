"""Which agent a request comes from. Nothing on the wire says so, and several may be talking at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from spanreplay.messages import Request
from spanreplay.messages.matching import same_message
from spanreplay.recording import AgentStep, Blueprint, ModelStep, Step, ToolStep
from spanreplay.recording.steps import last_input
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.invocations import Use
from spanreplay.replay.drivers.gateway.results import results_in
from spanreplay.replay.drivers.gateway.tools import Tools
from spanreplay.replay.engine.builder import Played
from spanreplay.replay.engine.recorded_turns import Script, Turn
from spanreplay.replay.engine.tool_rules import ToolRules

NOT_RECORDED = -1  # the index of an agent that only the rerun has


@dataclass(eq=False)
class Conversation:
    script: Script
    rules: ToolRules
    node: Node | None = None
    asked: int = 0  # requests so far
    request: Request | None = None  # the latest, as the code sent it
    last: ModelStep | None = None
    uses: list[Use] = field(default_factory=list)  # the calls of the last reply
    waiting: bool = False  # for a live model
    altered: bool = False  # it holds a reply that is not the recorded one

    @property
    def turn(self) -> Turn | None:
        return self.script.turn(self.asked)

    @property
    def handoff(self) -> Use | None:
        return next((use for use in self.uses if use.kind == "handoff"), None)


class Conversations:
    def __init__(self, played: Played, tools: Tools) -> None:
        self._played, self._tools = played, tools
        agents = ((node.step, node.children) for node in played.recorded)
        scripts = [Script(step, children) for step, children in agents if isinstance(step, AgentStep)]
        self.all = [Conversation(script, tools.rules_for(script)) for script in scripts]

    def answered_by(self, request: Request) -> Conversation | None:
        """The conversation whose open calls the request has results for."""
        results = results_in(request)
        return next((c for c in self.all if any(u.seen is None and u.call.id in results for u in c.uses)), None)

    def find(
        self, request: Request, answered: Conversation | None, matches: Callable[[Conversation], bool], *, live: bool
    ) -> Conversation:
        """The one that expects this very request; failing that, the one that it most likely belongs to."""
        ready = [c for c in self.all if not c.asked and c.turn and self._may_start(c.script.agent)]
        going = [c for c in self.all if c.asked and not c.waiting and not c.handoff]
        expecting = [c for c in going if c.turn and not any(use.running for use in c.uses)]
        handed_to = [c for c in ready if c.script.agent.handoff_from is not None]
        likely = ([answered] if answered in going else handed_to) if answered else []
        for conversation in (*likely, *expecting, *ready):
            if conversation and conversation.turn and matches(conversation):
                return conversation
        if answered and answered.handoff and not likely and _same_agent(answered.request, request):
            return answered  # the framework turned the handoff down
        found = next(iter(likely), None) or next((c for c in going if _goes_on(c, request)), None)
        if found is None and not answered:
            rewritten = [c for c in expecting if _same_agent(c.request, request)]
            best = max(ready, key=lambda c: _likeness(c.script.agent, request), default=None)
            alike = best if best and _likeness(best.script.agent, request)[0] else None
            found = next(iter(rewritten), alike) or (None if live else best or next(iter(expecting), None))
        return found or self._new(request, answered)

    def _may_start(self, step: Step) -> bool:
        """Whether everything around a recorded step has come to where that step can happen."""
        played = self._played
        if isinstance(step, AgentStep) and step.handoff_from is not None:
            return step.handoff_from in played.counterparts
        if step.parent is None:
            return True
        around = played.recorded[step.parent].step
        if isinstance(around, ToolStep) and (around.call_id or around.name in self._tools.guarded):
            return any(use.running and use.recorded is around for use in self._tools.uses)
        return around.index in played.counterparts or self._may_start(around)

    def _new(self, request: Request, answered: Conversation | None) -> Conversation:
        running = [use for use in self._tools.uses if use.running]
        host = next((use for use in running if use.node and not use.node.children), running[-1] if running else None)
        handoff = answered.handoff if answered else None
        name = handoff.call.name.removeprefix("transfer_to_") if handoff else host.call.name if host else "agent"
        agent = AgentStep(index=NOT_RECORDED, name=name, blueprint=Blueprint(name=name), outcome="unfinished")
        parent = self._played.parent_of(answered.node) if answered and answered.node else host.node if host else None
        script = Script(agent, [])
        conversation = Conversation(script, self._tools.rules_for(script), self._played.add(agent, parent))
        if handoff and conversation.node:
            conversation.node.handoff_from = handoff.node
        self.all.append(conversation)
        return conversation

    def __iter__(self) -> Iterator[Conversation]:
        return iter(self.all)


def _same_agent(earlier: Request | None, request: Request) -> bool:
    return earlier is not None and (earlier.system, earlier.tools) == (request.system, request.tools)


def _goes_on(conversation: Conversation, request: Request) -> bool:
    """Whether the request is the conversation's last one with more after it, or that one again after it failed."""
    earlier, last = conversation.request, conversation.last
    if earlier is None or last is None or any(use.running for use in conversation.uses):
        return False
    said = (*earlier.messages, last.response.message) if last.response else earlier.messages
    return len(said) <= len(request.messages) and all(map(same_message, said, request.messages))


def _likeness(agent: AgentStep, request: Request) -> tuple[int, bool]:
    """Agents of one run often share their input, so that only settles a tie."""
    recorded, offered = ({tool.name for tool in tools} for tools in (agent.blueprint.tools, request.tools))
    tools = (recorded == offered) + bool(recorded & offered)
    return 3 * (agent.blueprint.system == request.system) + tools, agent.input == last_input(request.messages)
