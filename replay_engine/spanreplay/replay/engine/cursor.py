"""The cursor: one agent's position in its recording, and the decision on each of its requests and tool calls.

It does no I/O. A driver asks it what to do, does that, and reports back what came of it.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from spanreplay.messages import Message, Response, ToolCall
from spanreplay.messages.matching import RequestDifference, same_message
from spanreplay.recording import ModelStep, ToolStep
from spanreplay.recording.tree import Node
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.recorded_turns import RecordedAgent, RecordedCall, RecordedTurn
from spanreplay.replay.engine.tool_rules import CallPosition, ToolDecision, ToolRules
from spanreplay.replay.plan import Plan

_SPARE_CALLS = 20


@dataclass(frozen=True)
class ServeReply:
    """Answer with this recorded step. Its source says whether it is as recorded, stale or edited."""

    step: ModelStep


@dataclass(frozen=True)
class AskModel:
    """Send the request to a live model."""


@dataclass(frozen=True)
class MissedRequest:
    """Nothing answers the request, so the rerun stops."""

    reason: str


ReplyDecision: TypeAlias = ServeReply | AskModel | MissedRequest


class AnsweredCall(NamedTuple):
    step: ToolStep
    recorded: RecordedCall | None  # the call that it stands for


class Cursor:
    def __init__(
        self, plan: Plan, agent: RecordedAgent, rules: ToolRules, findings: Findings, *, supplied: bool = False
    ) -> None:
        """`supplied` is for an agent that a tool's own code started: it is always rerun, and never changed."""
        self._plan = plan
        self._findings = findings
        self.agent = agent
        self.rules = rules
        is_rerun = supplied or plan.own_code or agent.step.index in plan.fork.agents
        self._held_before = plan.fork.at if is_rerun else math.inf
        self._goes_further = is_rerun and plan.resume
        self._live_calls = 0
        self._program_steps: list[Node] = []

        self.changed = not supplied and agent.step.index in plan.fork.changed  # the fork's changes apply to it
        self.position = 0  # how many turns are past
        self.in_step = True  # every reply so far asked for the recorded calls
        self.altered = False  # the conversation holds something that was not served as recorded
        self.replies_differ = False  # some reply so far is not the recorded one
        self.like: ModelStep | None = None  # the last recorded call that the run was in step with

        # The current turn.
        self.turn: RecordedTurn | None = None
        self.reply: ModelStep | None = None
        self.same_reply = False
        self.results: list[AnsweredCall] = []

    @property
    def upcoming(self) -> RecordedTurn | None:
        return self.agent.turn(self.position)

    @property
    def at_the_end(self) -> bool:
        """Whether the run has followed the recording to its last turn, and is not meant to go further."""
        return self.in_step and self.position == len(self.agent.turns) and not self._goes_further

    @property
    def results_differ(self) -> bool:
        return any(recorded is None or step.result != recorded.step.result for step, recorded in self.results)

    @property
    def step_limit(self) -> int:
        return self._plan.options.max_steps or 2 * len(self.agent.turns) + _SPARE_CALLS

    def skip_failed_attempt(self) -> bool:
        """Move past an upcoming call that failed and was retried, if the next reply stands in for both."""
        turn = self.upcoming
        if turn is None or turn.step.response is not None or turn is self.agent.turns[-1]:
            return False
        if self.in_step and (self._edit_of(turn) or not self._goes_live(turn, None)):
            return False
        self._program_steps = self.take_program_steps()
        self._advance()
        return True

    def take_program_steps(self) -> list[Node]:
        """Return the recorded steps that the program ran on its own before the upcoming turn. Call it once a turn."""
        due, self._program_steps = self._program_steps, []
        return due + self.upcoming.before if self.upcoming and self.in_step else due

    def decide_request(self, difference: RequestDifference | None) -> ReplyDecision:
        """Move to the next turn, and decide what answers its request. `difference` is from the recorded request."""
        turn = self._advance()
        if turn and (edit := self._edit_of(turn)):
            self._findings.edits_used.add(turn.step.index)
            return ServeReply(replace(turn.step, response=Response(message=edit), error=None, source="override"))
        if self._goes_live(turn, difference):
            self._begin_live_call(turn, difference)
            return AskModel()
        if turn is None and self._plan.own_code:
            return MissedRequest(
                "Your code makes a model call that the recording lacks. --mode live can go on from here."
            )
        if turn is None:
            return MissedRequest("The recording holds no further model response. A live mode can go on from here.")
        if difference:
            # A fix in the user's program also shows in the requests before the fork, which are held all the same.
            if not (self._plan.own_code and self._plan.live):
                return MissedRequest(f"The request of step {turn.step.index} is not the recorded one. {difference}")
            self._findings.note("held_request_differs", step=turn.step.index, difference=str(difference))
        return ServeReply(replace(turn.step, source="stale" if difference or self.altered else "recorded"))

    def add_reply(self, step: ModelStep) -> None:
        """Report the model step that answered the current turn."""
        turn = self.turn
        now = step.response.message if step.response else None
        then = turn.step.response.message if turn and turn.step.response else None
        self.same_reply = turn is not None and (same_message(now, then) if now and then else now is then)
        self.in_step &= turn is not None and self._calls_in(now) == self._calls_in(then)
        self.replies_differ |= not self.same_reply
        self.altered |= step.source != "recorded"
        self.reply = step
        self.results = []
        if step.source == "live" and self.changed:
            self._findings.parameters_sent.add(step.request.parameters)

    def decide_call(self, call: ToolCall) -> ToolDecision:
        """Decide what answers a tool call of the current reply."""
        source = self.reply.source if self.reply else None
        is_new = source in ("live", "override")  # a recorded reply was made while the tool was still on offer
        dropped = self._plan.changes.dropped_tools if self.changed and is_new else frozenset()
        position = CallPosition(
            held_before=self._held_before, may_end=self.at_the_end, stale=source == "stale", dropped_tools=dropped
        )
        return self.rules.decide(call, position)

    def decide_approved_call(self, call: ToolCall) -> ToolDecision:
        """Decide what answers a call that waited in an earlier trace."""
        return self.rules.decide(call, CallPosition(held_before=self._held_before, approved=True))

    def add_result(self, step: ToolStep, recorded: RecordedCall | None) -> None:
        """Report what the model is shown for a call of the current reply."""
        self.results.append(AnsweredCall(step, recorded))
        self.altered |= recorded is None or step.result != recorded.step.result or step.source == "stale"

    def _advance(self) -> RecordedTurn | None:
        self.turn = self.upcoming
        self.position += 1
        if self.turn and self.in_step:
            self.like = self.turn.step
        return self.turn

    def _edit_of(self, turn: RecordedTurn) -> Message | None:
        return self._plan.changes.replies.get(turn.step.index) if self.in_step else None

    def _goes_live(self, turn: RecordedTurn | None, difference: RequestDifference | None) -> bool:
        plan = self._plan
        if not plan.live:
            return False
        if plan.live_from_first_difference:
            return turn is None or difference is not None or self.altered or self._findings.went_live
        return (turn.step.index if turn else plan.fork.at) >= self._held_before

    def _begin_live_call(self, turn: RecordedTurn | None, difference: RequestDifference | None) -> None:
        findings = self._findings
        if self._live_calls >= self.step_limit:
            findings.stop(f"There was no answer by live model call {self._live_calls}. --max-steps allows more.")
        if self._plan.live_from_first_difference and not findings.went_live:
            if turn is None:
                findings.note("live_from_new_call")
            elif difference:
                findings.note("live_from_difference", step=turn.step.index, difference=str(difference))
        self._live_calls += 1
        findings.went_live = True

    def _calls_in(self, reply: Message | None) -> Counter[object]:
        calls = reply.tool_calls if reply else ()
        output_tools = self.agent.step.blueprint.output_tools
        return Counter(self._plan.call_key(call) for call in calls if call.name not in output_tools)
