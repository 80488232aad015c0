"""One rerun: every agent of a recording played through the loop, across sub-agents, handoffs and chains."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from spanreplay.agent import Agent
from spanreplay.agent.agent import Finished
from spanreplay.agent.loop import Ending, Loop
from spanreplay.messages import Message
from spanreplay.recording import AgentStep, Blueprint, ModelStep, Recording, Source
from spanreplay.recording.native import new_trace_id, with_new_span_ids
from spanreplay.recording.report import usage_of
from spanreplay.recording.transitions import with_transitions
from spanreplay.recording.tree import Node, numbered, timed, to_tree, walk
from spanreplay.replay.drivers.rebuilt.backend import ReplayWorld
from spanreplay.replay.drivers.rebuilt.stage import Played
from spanreplay.replay.engine.findings import Findings, HaltError
from spanreplay.replay.engine.live_model import LiveModel
from spanreplay.replay.engine.recorded_turns import Script
from spanreplay.replay.plan import Plan


class Rerun:
    def __init__(self, plan: Plan, model: LiveModel) -> None:
        self.plan, self.model, self.findings = plan, model, Findings()
        self._trace_id = new_trace_id()
        self._recorded = to_tree(plan.recording.steps)
        self._successors = {node.handoff_from: node for node, _ in walk(self._recorded) if node.handoff_from}
        self._played: list[Node] = []

    async def run(self) -> None:
        try:
            await self.play(self._recorded, self._played)
        except HaltError:
            pass
        except RecursionError:
            self.findings.failure = "The agents of this trace are nested too deeply to be replayed."
        except (asyncio.CancelledError, KeyboardInterrupt):
            self.findings.failure = "Interrupted."
            raise
        except Exception as error:  # what ran may have cost money, and must still be stored
            self.findings.failure = f"The replay itself failed: {type(error).__name__}: {error}"

    def recording(self) -> Recording:
        """What has run so far."""
        original, findings = self.plan.recording, self.findings
        steps = with_transitions(with_new_span_ids(numbered(self._played)))
        gaps = (*original.gaps, *findings.gaps)
        return Recording(
            trace_id=self._trace_id,
            service=original.service,
            steps=steps,
            gaps=tuple(gap if (gap.step or 0) < len(steps) else replace(gap, step=None) for gap in gaps),
            lineage=replace(self.plan.lineage, stopped=findings.stopped, failure=findings.failure),
        )

    async def play(self, recorded: Sequence[Node], into: list[Node], *, stale: bool = False) -> Played:
        changed = ending = None
        for node in recorded:
            step = node.step
            if not isinstance(step, AgentStep):
                with timed(replace(step, source="stale" if stale else "recorded"), into) as copy:
                    inner = await self.play(node.children, copy.children, stale=stale)
                if inner.changed:
                    changed, ending = changed or inner.changed, None
            elif node.handoff_from is None:  # a handoff's target is played by the agent that hands over
                afresh = step.index in self.plan.fork.agents
                if changed and not step.aside:
                    self._note_chain(changed, step, afresh)
                outdated = stale or (changed is not None and not (afresh and self.plan.live))
                was, now = await self._play_handoffs(node, step, into, outdated)
                if not step.aside:
                    ending = now if (now.outcome, now.output) != (was.outcome, was.output) else None
                    changed = changed or (was if ending else None)
        return Played(changed, ending)

    def _note_chain(self, changed: AgentStep, later: AgentStep, afresh: bool) -> None:
        what = "got its recorded input" if afresh and self.plan.live else "was served as recorded, and is stale"
        self.findings.note(
            f"Agent {changed.name} ended differently. A trace does not hold how agents are chained, so {later.name} "
            f"(step {later.index}) {what}. To rerun the whole chain, use your own code: replay ID -- COMMAND."
        )

    async def _play_handoffs(
        self, node: Node, agent: AgentStep, into: list[Node], altered: bool
    ) -> tuple[AgentStep, Ending]:
        """Play an agent and those it hands over to. Gives the last of them as recorded, and how it ends now."""
        messages, handed_by = agent.messages, None
        while True:
            script = Script(agent, node.children)
            with self._agent_step(agent, into, stale=altered) as played:
                played.handoff_from = handed_by
                if not script.has_loop:
                    return agent, await self._play_group(node, agent, played, altered)
                world = ReplayWorld(self, script, played.children, altered=altered)
                blueprint = replace(agent.blueprint, guardrails=script.guardrails)
                ending, messages = await self._loop(world, script, blueprint, messages, played)
            if ending.outcome != "handed_off" or world.handoff is None:
                return agent, ending
            handed_by, recorded_call = world.handoff
            successor = self._successors.get(recorded_call.node)
            if successor is None or not isinstance(successor.step, AgentStep):
                return agent, ending
            node, agent, altered = successor, successor.step, world.altered

    async def _play_group(self, node: Node, agent: AgentStep, played: Node, stale: bool) -> Ending:
        """An agent step that only groups others ends as recorded, unless the last of them now ends otherwise."""
        inner = await self.play(node.children, played.children, stale=stale)
        ending = inner.ending or Ending(agent.outcome, agent.output, agent.error)
        played.step = replace(played.step, outcome=ending.outcome, output=ending.output, error=ending.error)
        return ending

    async def play_supplied(
        self, agent: Agent, messages: tuple[Message, ...], recorded: Node | None, into: list[Node]
    ) -> Finished:
        step = AgentStep(name=agent.name, blueprint=agent.blueprint, messages=messages)
        was = recorded.step if recorded and isinstance(recorded.step, AgentStep) else None
        script = Script(was, recorded.children) if was and recorded else Script(step, [])
        with self._agent_step(step, into, stale=False) as played:
            world = ReplayWorld(self, script, played.children, altered=False, supplied=agent)
            ending, conversation = await self._loop(world, script, agent.blueprint, messages, played)
        return Finished(ending, conversation, usage_of(child.step for child in played.children), self._trace_id)

    async def _loop(
        self, world: ReplayWorld, script: Script, blueprint: Blueprint, messages: tuple[Message, ...], played: Node
    ) -> tuple[Ending, tuple[Message, ...]]:
        messages = world.opening(messages)
        played.step = replace(played.step, messages=messages)
        loop = Loop(blueprint, messages, world)
        ending = await loop.run()
        if script.blocked and ending.blocked_by == script.verdicts[-1].name:
            ending = replace(ending, error=script.agent.error)  # in the framework's own words
        await world.finish()
        played.step = replace(played.step, outcome=ending.outcome, output=ending.output, error=ending.error)
        return ending, loop.conversation

    @contextmanager
    def _agent_step(self, agent: AgentStep, into: list[Node], *, stale: bool) -> Iterator[Node]:
        source: Source = "stale" if stale else "recorded"
        with timed(replace(agent, outcome="unfinished", output=None, error=None, source=source), into) as node:
            try:
                yield node
            except HaltError:
                if self.findings.failure:
                    node.step = replace(node.step, outcome="failed", error=self.findings.failure)
                raise
            finally:
                live = [c.step for c in node.children if isinstance(c.step, ModelStep) and c.step.source == "live"]
                if live:
                    node.step = replace(node.step, source="live", blueprint=self._as_rerun(agent, live[0]))

    def _as_rerun(self, agent: AgentStep, first_live: ModelStep) -> Blueprint:
        """The blueprint with the changes in it, so that the rerun's agent is the changed one."""
        blueprint, request, changes = agent.blueprint, first_live.request, self.plan.changes
        if first_live.response:
            blueprint = replace(blueprint, served_model=first_live.response.model)
        if agent.index not in self.plan.fork.changed or agent is not self.plan.recording.steps[agent.index]:
            return blueprint
        changed = changes.applied_to(blueprint.request(()))
        blueprint = replace(blueprint, system=changed.system, parameters=changed.parameters)
        if changes.dropped_tools or self.plan.code:
            blueprint = replace(blueprint, tools=request.tools)
        if changes.model or changes.provider:
            blueprint = replace(blueprint, model=request.model, route=first_live.route)
        return blueprint
