"""The world of one agent in a rerun: it answers the loop from the recording, or live from the fork on."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.agent import Agent, Guardrail
from spanreplay.agent.loop import Ending
from spanreplay.errors import SpanreplayError
from spanreplay.messages import Message, Request, Response, ToolCall
from spanreplay.messages.matching import request_difference
from spanreplay.recording import GuardrailSpec, GuardrailStep, ModelStep, ToolStep
from spanreplay.recording.transitions import as_recorded
from spanreplay.recording.tree import Node, timed
from spanreplay.replay.drivers.rebuilt.stage import Stage
from spanreplay.replay.drivers.rebuilt.tool_calls import answer_calls
from spanreplay.replay.drivers.rebuilt.transitions import Framework
from spanreplay.replay.engine.cursor import Course, Result
from spanreplay.replay.engine.live_model import Destination
from spanreplay.replay.engine.recorded_turns import MISSED, Call, Script, Turn
from spanreplay.replay.engine.tool_rules import Answer, Miss, ToolRules

_SPARE_TURNS = 20


class ReplayWorld:
    def __init__(
        self, stage: Stage, script: Script, into: list[Node], *, altered: bool, supplied: Agent | None = None
    ) -> None:
        """`altered`: what the agent starts from is no longer what was recorded. `supplied`: it is the user's own."""
        self._stage, self._plan, self._findings = stage, stage.plan, stage.findings
        self._script, self._into, self._supplied = script, into, supplied
        fork = self._plan.fork
        afresh = supplied is not None or script.agent.index in fork.agents
        self._held_before = fork.at if afresh else math.inf
        self._changed = not supplied and script.agent.index in fork.changed
        self._course = Course(script, self._plan.ignore, goes_further=afresh and self._plan.resume)
        self._framework = Framework(self._course, self._findings)
        code = {**self._plan.code, **(supplied.tools if supplied else {})}
        self._rules = ToolRules(self._plan, script, code, self._findings)
        self._live_calls = 0
        self.altered = altered  # the conversation holds something that was not served from the recording
        self.handoff: tuple[Node, Call] | None = None

    def opening(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """What the agent starts from: after a handoff, the conversation as the framework rewrote it."""
        if self._supplied:
            return messages
        if first := self._course.upcoming:
            messages = self._framework.rewritten(messages, first.step)
        if self._script.agent is self._plan.fork.holder and self._plan.changes.input is not None:
            self.altered = True
            return self._plan.changes.with_input(messages)
        return messages

    def revise(self, request: Request) -> Request:
        own, recorded = self._supplied and self._supplied.blueprint, self._script.agent.blueprint
        if own and request_difference(recorded.request(()), own.request(())):
            return request  # what was done to the recorded agent's requests must not cover up the user's change
        while turn := self._course.upcoming:
            request = self._framework.revised(request, turn.step)
            retried = turn.step.response is None and turn is not self._script.turns[-1]
            if not (retried and self._stands_in_for(turn)):
                break
            self._course.advance()
        if turn and not self.altered and request_difference(turn.step.request, request, turn.step.lacks) is None:
            return as_recorded(request, turn.step)  # in the original's very spelling, for when the run goes live
        return request

    def _stands_in_for(self, failed: Turn) -> bool:
        """A live call stands in for a failed attempt and its retry alike. So does any reply once out of step."""
        return self._is_live(failed) or not self._course.in_step

    def _edit_of(self, turn: Turn | None) -> Message | None:
        edit = self._plan.changes.edits.get(turn.step.index) if turn and self._course.in_step else None
        return edit if isinstance(edit, Message) else None

    def _is_live(self, turn: Turn | None) -> bool:
        index = turn.step.index if turn else self._plan.fork.at
        return self._plan.live and index >= self._held_before and self._edit_of(turn) is None

    async def ask(self, request: Request) -> ModelStep:
        self._findings.raise_if_halted()
        turn = self._course.advance()
        await self._play_program(self._course.take_due(), stale=self.altered and not self._plan.live)
        if turn and (edit := self._edit_of(turn)):
            self._findings.edited.add(turn.step.index)
            edited = replace(turn.step, response=Response(message=edit), error=None, source="override")
            step = self._add(edited, request)
        else:
            step = await self._ask_live(request) if self._is_live(turn) else self._serve(request, turn)
        self._course.hear(step, turn)
        self.altered |= step.source != "recorded"
        return step

    def _add(self, step: ModelStep, request: Request) -> ModelStep:
        with timed(step := replace(step, request=request), self._into):
            return step

    def _serve(self, request: Request, turn: Turn | None) -> ModelStep:
        """The recorded response, once the request has been checked against the recorded one."""
        if turn is None:
            reason = "The recording holds no further model response. A live mode can go on from here."
        elif self.altered:
            return self._add(replace(turn.step, source="stale"), request)
        elif difference := request_difference(turn.step.request, request, turn.step.lacks):
            reason = f"The request is not the recorded one. {difference}"
        else:
            return self._add(replace(turn.step, source="recorded"), request)
        route = self._script.agent.blueprint.route
        missed = ModelStep(name=request.model or "", route=route, request=request, error=reason, source="miss")
        self._add(missed, request)
        self._findings.stop(reason)

    async def _ask_live(self, request: Request) -> ModelStep:
        if self._live_calls >= (self._plan.options.max_steps or 2 * len(self._script.turns) + _SPARE_TURNS):
            self._findings.stop(f"There was no answer by live model call {self._live_calls}. --max-steps allows more.")
        self._live_calls += 1
        model = self._stage.model
        if self._changed:
            inferred = any("tools" in turn.step.lacks for turn in self._script.turns[:1])
            request = model.changed(request, inferred_tools=inferred, findings=self._findings)
        try:
            if self._supplied:
                destination = Destination(self._supplied.connect(), request.model)
            else:
                destination = model.destination(self._script.agent, self._course.like)
            step = await model.ask(request, destination, self._findings, self._into)
        except SpanreplayError as error:
            self._findings.fail(str(error))
        if self._changed:
            self._findings.sent.add(step.request.parameters)
        return step

    def is_answer(self, call: ToolCall) -> bool:
        return call.name in self._script.agent.blueprint.output_tools and not self._rules.has_result_for(call)

    async def use_tools(self, calls: Sequence[ToolCall]) -> Sequence[ToolStep]:
        course, decided = self._course, [(call, self._decide(call)) for call in calls]
        nodes = await answer_calls(self._stage, decided, self._into, stale=self._reply_was("stale"))
        for node, (_, answer) in zip(nodes, decided, strict=True):
            recorded = None if isinstance(answer, Miss) else answer.recorded
            assert isinstance(node.step, ToolStep)
            course.results.append(Result(node.step, recorded))
            if node.step.handoff and recorded:
                self.handoff = self.handoff or (node, recorded)
        self.altered |= course.results_differ or any(node.step.source == "stale" for node in nodes)
        if course.at_the_end and not course.results_differ:
            return [step for step, _ in course.results]
        return [*map(_told_to_the_model, nodes)]

    def _decide(self, call: ToolCall) -> Answer:
        if self._changed and self._reply_was("live") and call.name in self._plan.changes.dropped_tools:
            reason = f"The model called {call.name}, which it was no longer offered."
            return Miss(reason, ends_the_run=self._plan.options.on_miss != "error")
        return self._rules.decide(call, held_before=self._held_before, may_end=self._course.at_the_end)

    def _reply_was(self, source: str) -> bool:
        return self._course.reply is not None and self._course.reply.source == source

    async def check(self, guardrail: GuardrailSpec, text: str) -> GuardrailStep:
        own = (rail for rail in (self._supplied.guardrails if self._supplied else ()) if rail.spec == guardrail)
        with timed(GuardrailStep(name=guardrail.name, stage=guardrail.stage, passed=None), self._into) as node:
            rail = next(own, Guardrail(guardrail))
            verdict = replace(await rail.judge(text), source="live")
            if verdict.passed is None and rail.check:
                verdict = replace(verdict, passed=False)  # the user's own check broke, which lets nothing through
            elif verdict.passed is None:
                recorded = self._script.verdict_on(guardrail, text)
                verdict = replace(recorded, source="recorded") if recorded else replace(verdict, source="stale")
            node.step = verdict
        if verdict.passed is None:
            self._findings.note(f"Guardrail {guardrail.name} was {verdict.reason or 'not checked'}.")
        return verdict

    def settle(self, ending: Ending | None) -> Ending | None:
        if ending is not None:
            return self._framework.after_reply(ending)
        if ending := self._framework.after_tools():
            return ending
        for step, _ in self._course.results:
            if step.result is None and (step.error is None or step.error_type == MISSED):
                self._findings.stop(f"The trace holds no result for {step.name}, so the run cannot go on.")
        return None

    async def finish(self) -> None:
        """Play what the program ran on its own after the last model call."""
        if self._course.in_step:
            await self._play_program(self._script.after, stale=self.altered)

    async def _play_program(self, recorded: Sequence[Node], *, stale: bool) -> None:
        """Play steps that no model asked for. Only the program's own code knows what becomes of their outcome."""
        if recorded and (changed := (await self._stage.play(recorded, self._into, stale=stale)).changed):
            message = f"Agent {changed.name} ended differently. What the program would make of that is not recorded."
            self._findings.lost_transition(changed.index, message)
            self.altered = True


def _told_to_the_model(node: Node) -> ToolStep:
    """A call that raised and ended the original has no text for the model, which now needs one."""
    step = node.step
    assert isinstance(step, ToolStep)
    if step.result is None and step.error and step.error_type != MISSED:
        node.step = step = replace(step, result=f"Error: {step.error}")
    return step
