"""Running every agent of a recording on the built-in loop, across sub-agents, handoffs and chains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from spanreplay.agent import Agent
from spanreplay.agent.agent import Finished
from spanreplay.agent.loop import Ending, Loop
from spanreplay.messages import Message
from spanreplay.recording import AgentStep, Blueprint, Source
from spanreplay.recording.report import usage_of
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.rebuilt.backend import ReplayBackend
from spanreplay.replay.drivers.rebuilt.tool_calls import SiblingsOutcome
from spanreplay.replay.engine.findings import HaltError
from spanreplay.replay.engine.recorded_turns import RecordedAgent
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.engine.scheduler import CONCURRENCY
from spanreplay.replay.result import RerunResult


class RebuiltDriver:
    own_code = False

    def at_a_time(self, wanted: int | None) -> int:
        return wanted or CONCURRENCY

    async def run(self, rerun: Rerun) -> RerunResult:
        findings, plan = rerun.findings, rerun.plan
        with rerun.running():
            try:
                await RecordingPlayer(rerun).play(rerun.builder.recorded_roots, None)
            except HaltError:
                pass
            except RecursionError:
                findings.failure = "The agents of this trace are nested too deeply to be replayed."
            except Exception as error:  # what ran may have cost money, and must still be stored
                findings.failure = f"The replay itself failed: {type(error).__name__}: {error}"
        if len(plan.recording.agents) > 1 and plan.fork.path:
            findings.note("fork_in_one_agent", agent=plan.fork.holder.name, step=plan.fork.holder.index)
        return rerun.conclude()


REBUILT_AGENT = RebuiltDriver()


class RecordingPlayer:
    """Walks the recorded tree of one rerun, and starts a loop for each agent in it."""

    def __init__(self, rerun: Rerun) -> None:
        self.rerun = rerun
        self._plan = rerun.plan
        self._builder = rerun.builder
        self._successors = {node.handoff_from: node for node in rerun.builder.recorded if node.handoff_from}

    async def play(self, recorded: Sequence[Node], parent: Node | None, *, stale: bool = False) -> SiblingsOutcome:
        changed = ending = None
        for node in recorded:
            step = node.step
            if not isinstance(step, AgentStep):
                with self._builder.running(replace(step, source="stale" if stale else "recorded"), parent) as copy:
                    inner = await self.play(node.children, copy, stale=stale)
                if inner.changed:
                    changed = changed or inner.changed
                    ending = None
            elif node.handoff_from is None:  # a handoff's target is played by the agent that hands over
                goes_live = step.index in self._plan.fork.agents and self._plan.live
                if changed and not step.aside:
                    code = "chain_on_recorded_input" if goes_live else "chain_stale"
                    self.rerun.findings.note(code, changed=changed.name, agent=step.name, step=step.index)
                outdated = stale or (changed is not None and not goes_live)
                was, now = await self._play_handoffs(node, step, parent, outdated)
                if not step.aside:
                    ending = now if (now.outcome, now.output) != (was.outcome, was.output) else None
                    changed = changed or (was if ending else None)
        return SiblingsOutcome(changed, ending)

    async def _play_handoffs(
        self, node: Node, step: AgentStep, parent: Node | None, altered: bool
    ) -> tuple[AgentStep, Ending]:
        """Play an agent and those it hands over to. Returns the last of them as recorded, and how it ends now."""
        messages = step.messages
        handed_by = None
        while True:
            agent = RecordedAgent(step, node.children)
            with self._agent_step(step, parent, stale=altered) as played:
                played.handoff_from = handed_by
                if not agent.has_loop:
                    await self.play(node.children, played, stale=altered)
                    ending = agent.ending_as_group(played)
                    played.step = ending.applied_to(played.step)
                    return step, ending
                backend = ReplayBackend(self, agent, played)
                backend.cursor.altered = altered
                blueprint = replace(step.blueprint, guardrails=agent.guardrails)
                ending, messages = await self._loop(backend, blueprint, messages, played)
            if ending.outcome != "handed_off" or backend.handoff is None:
                return step, ending
            handed_by, recorded_call = backend.handoff
            successor = self._successors.get(recorded_call.node)
            if successor is None or not isinstance(successor.step, AgentStep):
                return step, ending
            node, step = successor, successor.step
            altered = backend.cursor.altered

    async def play_supplied(
        self, agent: Agent, messages: tuple[Message, ...], recorded: Node | None, parent: Node
    ) -> Finished:
        step = AgentStep(name=agent.name, blueprint=agent.blueprint, messages=messages)
        if recorded and isinstance(recorded.step, AgentStep):
            was = RecordedAgent(recorded.step, recorded.children)
        else:
            was = RecordedAgent(step, [])
        with self._agent_step(step, parent, stale=False) as played:
            backend = ReplayBackend(self, was, played, supplied=agent)
            ending, conversation = await self._loop(backend, agent.blueprint, messages, played)
        usage = usage_of(child.step for child in played.children)
        return Finished(ending, conversation, usage, self._builder.trace_id)

    async def _loop(
        self, backend: ReplayBackend, blueprint: Blueprint, messages: tuple[Message, ...], played: Node
    ) -> tuple[Ending, tuple[Message, ...]]:
        messages = backend.opening(await backend.carry_out_approved(messages))
        played.step = replace(played.step, messages=messages)
        loop = Loop(blueprint, messages, backend)
        ending = await loop.run()
        recorded = backend.cursor.agent
        if recorded.blocked and ending.blocked_by == recorded.verdicts[-1].name:
            ending = replace(ending, error=recorded.step.error)  # in the framework's own words
        await backend.finish()
        played.step = ending.applied_to(played.step)
        return ending, loop.conversation

    @contextmanager
    def _agent_step(self, step: AgentStep, parent: Node | None, *, stale: bool) -> Iterator[Node]:
        source: Source = "stale" if stale else "recorded"
        unfinished = replace(step, outcome="unfinished", output=None, error=None, source=source)
        with self._builder.running(unfinished, parent) as node:
            try:
                yield node
            except HaltError:
                if failure := self.rerun.findings.failure:
                    node.step = replace(node.step, outcome="failed", error=failure)
                raise
