"""The agent loop's backend for one rebuilt agent: it answers each request and call as the cursor decides."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.agent import Agent, Guardrail
from spanreplay.agent.loop import Ending
from spanreplay.messages import Message, Request, ToolCall
from spanreplay.messages.matching import RequestDifference, request_difference
from spanreplay.recording import GuardrailSpec, GuardrailStep, ModelStep, ToolStep
from spanreplay.recording.transitions import as_recorded
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.rebuilt.tool_calls import StepPlayer, answer_calls
from spanreplay.replay.drivers.rebuilt.transitions import Transitions
from spanreplay.replay.engine.cursor import AskModel, MissedRequest, ServeReply
from spanreplay.replay.engine.live_model import Destination, LiveCall
from spanreplay.replay.engine.recorded_turns import MISSED, RecordedAgent, RecordedCall


class ReplayBackend:
    def __init__(self, player: StepPlayer, agent: RecordedAgent, node: Node, supplied: Agent | None = None) -> None:
        """`node` is the agent's step in the rerun. `supplied` is the user's own agent, if a tool's code started it."""
        self._player = player
        self._rerun = player.rerun
        self._plan = player.rerun.plan
        self._findings = player.rerun.findings
        self._agent = agent
        self._node = node
        self._supplied = supplied
        self.cursor = player.rerun.cursor_for(agent, supplied.tools if supplied else None)
        self._transitions = Transitions(self.cursor, self._findings)
        self.handoff: tuple[Node, RecordedCall] | None = None

    async def carry_out_approved(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """Answer the calls that a resumption begins with, and return its messages with their results."""
        cursor, approved = self.cursor, self._agent.approved
        decided = []
        for call in (each.step.call for each in approved):
            decided.append(
                (call, await self._rerun.settle(call, cursor.decide_approved_call(call), cursor.rules, None))
            )
        for node, recorded in zip(await answer_calls(self._player, decided, self._node), approved, strict=True):
            assert isinstance(node.step, ToolStep)
            node.step = step = replace(node.step, resumes=recorded.step.resumes)
            if (step.result, step.error) != (recorded.step.result, recorded.step.error):
                cursor.altered = True
                messages = _with_result(messages, replace(_told_to_the_model(node), call_id=step.resumes))
        return messages

    def opening(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """Return the messages that the agent starts from: as a handoff rewrote them, and with a changed input."""
        if self._supplied:
            return messages
        if first := self.cursor.upcoming:
            messages = self._transitions.rewritten(messages, first.step)
        if self._agent.step.handoff_from is None:  # a handoff brings the rerun's history along
            recorded, messages = messages, self._rerun.on_own_history(messages)
            self.cursor.altered |= messages != recorded
        if self._agent.step is self._plan.fork.holder and self._plan.changes.input is not None:
            self.cursor.altered = True
            return self._plan.changes.with_input(messages)
        return messages

    def revise(self, request: Request) -> Request:
        own, recorded = self._supplied and self._supplied.blueprint, self._agent.step.blueprint
        if own and request_difference(recorded.request(()), own.request(())):
            return request  # what was done to the recorded agent's requests must not cover up the user's change
        while turn := self.cursor.upcoming:
            request = self._transitions.revised(request, turn.step)
            if not self.cursor.skip_failed_attempt():
                break
        if turn and not self.cursor.altered and self._difference(request) is None:
            return as_recorded(request, turn.step)  # in the original's very spelling, for when the run goes live
        return request

    def _difference(self, request: Request) -> RequestDifference | None:
        """Compare with the upcoming recorded request. An altered conversation is known to differ, and is stale."""
        turn = self.cursor.upcoming
        if turn is None or self.cursor.altered:
            return None
        return request_difference(turn.step.request, request, turn.step.lacks)

    async def ask(self, request: Request) -> ModelStep:
        cursor, builder = self.cursor, self._rerun.builder
        self._findings.raise_if_halted()
        await self._play_program(cursor.take_program_steps(), stale=cursor.altered and not self._plan.live)
        match cursor.decide_request(self._difference(request)):
            case ServeReply(served):
                node = builder.add(replace(served, request=request), self._node)
            case AskModel():
                node = await self._rerun.ask_live(lambda: self._live_call(request), cursor, self._node)
            case MissedRequest(reason):
                missed = ModelStep(name=request.model or "", route=self._agent.step.blueprint.route, request=request)
                builder.add(replace(missed, error=reason, source="miss"), self._node)
                self._findings.stop(reason)
        assert isinstance(node.step, ModelStep)
        cursor.add_reply(node.step)
        return node.step

    def _live_call(self, request: Request) -> LiveCall:
        model = self._rerun.model
        if self._supplied:
            return LiveCall(request, Destination(self._supplied.connect(), request.model))
        if (like := self.cursor.like) and like.request.extras:  # a program may set them anew for each call
            request = replace(request, extras=like.request.extras)
        if self.cursor.changed:
            inferred = any("tools" in turn.step.lacks for turn in self._agent.turns[:1])
            request = model.changed(request, inferred_tools=inferred, findings=self._findings)
        return LiveCall(request, model.destination(self._agent.step, self.cursor.like))

    def is_answer(self, call: ToolCall) -> bool:
        return call.name in self._agent.step.blueprint.output_tools and not self.cursor.rules.has_result_for(call)

    async def use_tools(self, calls: Sequence[ToolCall]) -> Sequence[ToolStep]:
        cursor = self.cursor
        asked_in = cursor.reply.request if cursor.reply else None
        decided = [
            (call, await self._rerun.settle(call, cursor.decide_call(call), cursor.rules, asked_in)) for call in calls
        ]
        nodes = await answer_calls(self._player, decided, self._node)
        for node, (_, decision) in zip(nodes, decided, strict=True):
            assert isinstance(node.step, ToolStep)
            cursor.add_result(node.step, decision.recorded)
            if node.step.handoff and decision.recorded:
                self.handoff = self.handoff or (node, decision.recorded)
        if cursor.at_the_end and not cursor.results_differ:
            return [step for step, _ in cursor.results]
        return [*map(_told_to_the_model, nodes)]

    async def check(self, guardrail: GuardrailSpec, text: str) -> GuardrailStep:
        own = (rail for rail in (self._supplied.guardrails if self._supplied else ()) if rail.spec == guardrail)
        unchecked = GuardrailStep(name=guardrail.name, stage=guardrail.stage, passed=None)
        with self._rerun.builder.running(unchecked, self._node) as node:
            rail = next(own, Guardrail(guardrail))
            verdict = replace(await rail.judge(text), source="live")
            if verdict.passed is None and rail.check:
                verdict = replace(verdict, passed=False)  # the user's own check broke, which lets nothing through
            elif verdict.passed is None:
                recorded = self._agent.verdict_on(guardrail, text)
                verdict = replace(recorded, source="recorded") if recorded else replace(verdict, source="stale")
            node.step = verdict
        if verdict.passed is None:
            self._findings.note("guardrail_unchecked", guardrail=guardrail.name, reason=verdict.reason or "not checked")
        return verdict

    def settle(self, ending: Ending | None) -> Ending | None:
        if ending is not None:
            return self._transitions.after_reply(ending)
        if ending := self._transitions.after_tools():
            return ending
        for step, _ in self.cursor.results:
            if step.result is None and (step.error is None or step.error_type == MISSED):
                self._findings.stop(f"The trace holds no result for {step.name}, so the run cannot go on.")
        return None

    async def finish(self) -> None:
        """Play what the program ran on its own after the last model call."""
        if self.cursor.in_step:
            await self._play_program(self._agent.after, stale=self.cursor.altered)

    async def _play_program(self, recorded: Sequence[Node], *, stale: bool) -> None:
        """Play steps that no model asked for. Only the program's own code knows what becomes of their outcome."""
        if recorded and (changed := (await self._player.play(recorded, self._node, stale=stale)).changed):
            message = f"Agent {changed.name} ended differently. What the program would make of that is not recorded."
            self._findings.lost_transition(changed.index, message)
            self.cursor.altered = True


def _with_result(messages: tuple[Message, ...], step: ToolStep) -> tuple[Message, ...]:
    """Replace the latest result of the step's call."""
    for place in reversed(range(len(messages))):
        if any(result.call_id == step.call_id for result in messages[place].tool_results):
            return (*messages[:place], step.message, *messages[place + 1 :])
    return messages


def _told_to_the_model(node: Node) -> ToolStep:
    """Give a text to a call that raised and so ended the original: the model is now told of its error."""
    step = node.step
    assert isinstance(step, ToolStep)
    if step.result is None and step.error and step.error_type != MISSED:
        node.step = step = replace(step, result=f"Error: {step.error}")
    return step
