"""Carrying out a plan: check it, let a driver run the agent, store the rerun, and compare it with the original."""

from __future__ import annotations

import asyncio
import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from msgspec.structs import replace

from spanreplay.agent import Tool
from spanreplay.agent.blocking import run_blocking
from spanreplay.errors import SpanreplayError
from spanreplay.messages import Message, Request, ToolCall
from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.receiver.ingest import ingest
from spanreplay.recording import ModelStep, Recording, Step
from spanreplay.recording.conversation import Conversation
from spanreplay.recording.native import write_requests
from spanreplay.recording.notices import Notice
from spanreplay.recording.recording import INTERRUPTED
from spanreplay.recording.tree import Node
from spanreplay.replay.comparison import Comparison, compare
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.builder import RecordingBuilder
from spanreplay.replay.engine.coverage import measure_coverage
from spanreplay.replay.engine.cursor import Cursor
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.live_model import LiveCall, LiveModel
from spanreplay.replay.engine.misses import MissHandler, Simulator
from spanreplay.replay.engine.recorded_turns import RecordedAgent, RecordedCall
from spanreplay.replay.engine.tool_history import ToolHistory
from spanreplay.replay.engine.tool_rules import (
    MissedCall,
    ReplaceResult,
    ServeResult,
    SubstituteResult,
    ToolDecision,
    ToolRules,
)
from spanreplay.replay.plan import Plan, with_classes
from spanreplay.replay.result import RerunResult
from spanreplay.store import Store

CheckedResult = TypeVar("CheckedResult", bound=RerunResult)


@dataclass(frozen=True, kw_only=True)
class TurnContext:
    """What a rerun is told when it is one turn of a conversation."""

    original: Conversation
    number: int  # from 1
    conversation_id: str  # the rerun's own
    inputs: tuple[str | None, ...]  # of every turn, as changed; None for a resumption
    tools: ToolHistory  # shared by all turns
    # Rewrites an agent's recorded opening, and says whether that could be done exactly.
    own_history: Callable[[tuple[Message, ...]], tuple[tuple[Message, ...], bool]]
    # Takes this turn's result and starts the next, if there is one. It is for a driver that goes on by itself.
    advance: Callable[[RerunResult], Rerun | None]
    ineffective: Callable[[Sequence[Step]], tuple[Notice, ...]]  # of the whole, given this turn's steps, if it is last


class Driver(Protocol):
    """What runs the agent. One driver serves any number of reruns."""

    @property
    def own_code(self) -> bool:
        """Whether the agent is the user's program, which brings its own tools and reaches every step."""

    def at_a_time(self, wanted: int | None) -> int:
        """Return how many reruns can go side by side, given how many the user asked for."""

    async def run(self, rerun: Rerun) -> RerunResult:
        """Run the agent inside `rerun.running()`, and return `rerun.conclude()`.

        A driver may go on through a conversation's later turns by `rerun.turn.advance`, and return the last result.
        """


class Runner:
    """Runs one plan, any number of times. Making one raises whatever can be known to fail before any request."""

    def __init__(self, plan: Plan, store: Store | None, driver: Driver, budget: Budget) -> None:
        self.plan = plan
        self.budget = budget
        self.model = LiveModel(plan, budget)
        self._store = store
        self._driver = driver
        if plan.options.checks:
            plan.options.checks.prepare(plan.recording, budget, plan.options, store)
        if plan.live:
            self.model.check()
            if store:
                store.require_writable()
        self.simulator = Simulator(plan, self.model) if "simulate" in plan.options.miss_ways else None

    @property
    def plans(self) -> tuple[Plan, ...]:
        """The plan as a sequence, to match a conversation's runner, which has one for each turn."""
        return (self.plan,)

    def new_rerun(self, turn: TurnContext | None = None) -> Rerun:
        return Rerun(self.plan, self.model, self._store, self.simulator, turn)

    async def run(self, rerun: Rerun | None = None) -> RerunResult:
        """Run once. A caller that wants to watch the steps passes a `new_rerun()`."""
        rerun = rerun or self.new_rerun()
        return await rerun.checked(await self._driver.run(rerun))

    def run_in_this_thread(self, drive: Callable[[Rerun], RerunResult]) -> RerunResult:
        """Run once, through a driver's blocking method."""
        rerun = self.new_rerun()
        return run_blocking(rerun.checked(drive(rerun)))


class Rerun:
    """The state of one rerun, which all its agents share."""

    def __init__(
        self, plan: Plan, model: LiveModel, store: Store | None, simulator: Simulator | None, turn: TurnContext | None
    ) -> None:
        self.plan = plan
        self.model = model
        self.turn = turn
        self.findings = Findings()
        conversation_id = turn.conversation_id if turn else None
        user_id = turn.original.user_id if turn else plan.recording.user_id
        self.builder = RecordingBuilder(plan, self.findings, conversation_id, user_id)
        self.history = turn.tools if turn else ToolHistory([plan])
        self.code = self.history.code
        self._misses = MissHandler(plan, self.history, self.findings, store, simulator)
        self._store = store

    @property
    def under_way(self) -> Rerun:
        """The rerun that is running: this one. A conversation's rerun gives that of its current turn."""
        return self

    def on_own_history(self, opening: tuple[Message, ...]) -> tuple[Message, ...]:
        """Return an agent's recorded opening with the earlier turns as this rerun had them."""
        if self.turn is None:
            return opening
        messages, exact = self.turn.own_history(opening)
        if not exact:
            self.findings.note("history_not_rebuilt")
        return messages

    def rules_for(self, recorded: Sequence[RecordedCall], code: Mapping[str, Tool] | None = None) -> ToolRules:
        return ToolRules(self.plan, recorded, self.code if code is None else code, self.history, self.findings)

    def cursor_for(self, agent: RecordedAgent, supplied_code: Mapping[str, Tool] | None = None) -> Cursor:
        """`supplied_code` is the tools of an agent that a tool's own code started."""
        code = None if supplied_code is None else {**self.code, **supplied_code}
        rules = self.rules_for([*agent.approved, *agent.calls], code)
        return Cursor(self.plan, agent, rules, self.findings, supplied=supplied_code is not None)

    async def settle(
        self, call: ToolCall, decision: ToolDecision, rules: ToolRules, asked_in: Request | None
    ) -> ToolDecision:
        """Try the ways past a miss, and add the call to the history. `asked_in` is the request that led to it.

        Settle each call of a reply before deciding the next, since an effect makes later reads stale.
        """
        if isinstance(decision, MissedCall):
            decision = await self._misses.go_past(decision, rules, asked_in)
        step = decision.step_for(call) if isinstance(decision, ServeResult | ReplaceResult | SubstituteResult) else None
        moved = decision.moved if isinstance(decision, SubstituteResult) else None
        self.history.add(call, step, decision.recorded.step if decision.recorded else moved)
        return decision

    async def ask_live(
        self, make_call: Callable[[], LiveCall], cursor: Cursor, agent: Node, recorded: ModelStep | None = None
    ) -> Node:
        """Make a live call as a step of `agent`, in the place of a `recorded` step. A failure ends the rerun."""
        added: list[Node] = []

        @contextmanager
        def as_step(step: ModelStep) -> Iterator[Node]:
            with self.builder.running(step, agent, recorded) as node:
                added.append(node)
                yield node

        try:
            await self.model.ask(make_call(), self.findings, as_step)
        except SpanreplayError as error:
            self.findings.fail(str(error))
        finally:
            for node in added:
                assert isinstance(node.step, ModelStep)
                self.builder.mark_live(agent, node.step, changed=cursor.changed)
        return added[0]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Store what ran if the block is interrupted, since it may have cost money."""
        try:
            yield
        except (asyncio.CancelledError, KeyboardInterrupt):
            self.findings.failure = INTERRUPTED
            if self._store and self.builder.roots:
                refusal = self._write_back(self.builder.recording())
                stored = f"What ran is stored as {self.builder.trace_id}."
                if refusal or not self.plan.experiment:  # an experiment says it once for all its reruns
                    self.plan.options.say(f"Interrupted. {refusal or stored}")
            raise

    def conclude(self) -> RerunResult:
        """Measure what the finished rerun tested, store it, and compare it with the original."""
        findings = self.findings
        recording = self.builder.recording()
        findings.edits_used |= self.history.edits_used_in(self.plan.recording)
        coverage = measure_coverage(self.plan, findings, recording.steps)
        if self.turn:  # another turn may use what this one did not, so the conversation judges that
            coverage = dataclasses.replace(coverage, ineffective=self.turn.ineffective(recording.steps), unused=())
        if coverage.ineffective and self._compare(recording).verdict == "identical":
            findings.failure = " ".join(map(str, coverage.ineffective))
        else:
            findings.add(*coverage.ineffective, *coverage.unused)
        assert recording.lineage is not None
        lineage = replace(recording.lineage, failure=findings.failure, notices=tuple(findings.notices))
        recording = replace(recording, lineage=lineage)
        refusal = self._write_back(recording)
        return RerunResult(
            self.plan.mode,
            self._compare(recording),
            coverage=coverage,
            drift=tuple(findings.drift),
            store=None if refusal else self._store,
            store_refusal=refusal,
        )

    async def checked(self, result: CheckedResult) -> CheckedResult:
        """Evaluate the checks on the concluded rerun.

        By now the user's program has ended, so a judge gets no gateway.
        """
        plan = self.plan
        if plan.options.checks is None:
            return result
        checks = await plan.options.checks.evaluate(
            result.recording, plan.recording, budget=self.model.budget, options=plan.options, ignore=plan.ignore
        )
        return dataclasses.replace(result, checks=checks)

    def _compare(self, recording: Recording) -> Comparison:
        plan = self.plan
        declared = with_classes(plan.declarations, self.code)
        return compare(
            plan.recording, recording, ignore=declared.ignore, read_only=declared.read_only, by=plan.options.by
        )

    def _write_back(self, recording: Recording) -> str | None:
        """Store the rerun, if there is a store. If it refuses, return a sentence on where the rerun is instead."""
        try:
            if self._store:
                write_back(recording, self._store)
        except NotStoredError as error:
            return str(error)
        return None


class NotStoredError(SpanreplayError):
    """The store refused a rerun. The message names the file that holds it instead."""


def write_back(recording: Recording, store: Store) -> None:
    """Store a rerun. It may have cost money, so if the store refuses it, it is saved to a file."""
    try:
        for request in write_requests(recording):
            ingest(store, Batch(TRACES, request), whole=True)
    except (Exception, KeyboardInterrupt) as error:  # a second Ctrl-C, too, comes while a busy store is waited for
        refusal = "Storing it was interrupted." if isinstance(error, KeyboardInterrupt) else str(error)
        try:
            with tempfile.NamedTemporaryFile(prefix="spanreplay-rerun-", suffix=".pb", delete=False) as file:
                file.writelines(request.SerializeToString() for request in write_requests(recording))
        except OSError as fault:
            raise NotStoredError(f"The rerun could be neither stored ({refusal}) nor saved ({fault}).") from error
        raise NotStoredError(
            f"The rerun was not stored: {refusal} Add it with: spanreplay import {file.name}"
        ) from error
