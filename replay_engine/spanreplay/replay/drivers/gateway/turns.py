"""Following the user's program from one turn to the next, and concluding each turn's rerun.

A program usually ends with its turn. One that is started once for all turns does not, and nor does one that approves
a call by itself, so their turns are told apart by what they send. A single run is one turn.
"""

from __future__ import annotations

import dataclasses

from spanreplay.errors import UsageError
from spanreplay.messages import Request
from spanreplay.recording import Recording, ToolStep
from spanreplay.recording.conversation import is_resumption
from spanreplay.recording.steps import last_input
from spanreplay.replay.drivers.gateway.endings import SessionCloser
from spanreplay.replay.drivers.gateway.forwarding import HOSTED_FIELDS
from spanreplay.replay.drivers.gateway.invocations import ToolInvocation
from spanreplay.replay.drivers.gateway.permissions import OTHER_CALLS
from spanreplay.replay.drivers.gateway.programs import ProgramExit
from spanreplay.replay.drivers.gateway.protocol import GuardCall
from spanreplay.replay.drivers.gateway.results import results_in
from spanreplay.replay.drivers.gateway.session import Session
from spanreplay.replay.engine.findings import HaltError
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.plan import require_known_tools, tool_names
from spanreplay.replay.result import OwnCodeResult


class ProgramTurns:
    def __init__(self, rerun: Rerun, *, all_at_once: bool) -> None:
        """With `all_at_once`, the program is started only for the first turn."""
        self.session = Session(rerun)
        self.all_at_once = all_at_once and rerun.turn is not None
        self.result: OwnCodeResult | None = None  # of the last turn, once there is no other to run
        self._resumptions: set[str | None] = {None}  # that a guard has named already

    @property
    def is_over(self) -> bool:
        return self.result is not None or self.session.findings.halted

    def raise_if_over(self) -> None:
        self.session.findings.raise_if_halted()
        if self.result is not None:
            raise HaltError("The recording ends here.")

    def before_request(self, request: Request) -> None:
        session = self.session
        answered = results_in(request).keys()
        # Only a program that stopped for approval can turn a call down without making it.
        refused = any(call.should_wait and call.call.id in answered for call in self._open_calls)
        if session.turn_ended or (refused and self._resumes_next) or self._opens_next_turn(request):
            self._start_next_turn()

    def before_call(self, call: GuardCall) -> None:
        session = self.session
        resumed = call.resumption not in self._resumptions and any(each.should_wait for each in self._open_calls)
        self._resumptions.add(call.resumption)
        following = self._following if self._has_answered and not session.tools.expects_a_call_of(call.name) else None
        if session.turn_ended or resumed or (following and _may_begin_with(following, call.name)):
            self._start_next_turn()

    def before_embedding(self) -> None:
        following = self._following if self._has_answered else None
        if self.session.turn_ended or (following and following.retrievals):
            self._start_next_turn()

    @property
    def _open_calls(self) -> list[ToolInvocation]:
        return [call for call in self.session.tools.invocations if call.is_open]

    @property
    def _resumes_next(self) -> bool:
        turn = self.session.rerun.turn
        return turn is not None and any(map(is_resumption, turn.original.turns[turn.number : turn.number + 1]))

    @property
    def _following(self) -> Recording | None:
        """The next turn with a message of the user's, if this start of the program is to run it."""
        turn = self.session.rerun.turn
        later = turn.original.turns[turn.number :] if turn and self.all_at_once else ()
        return next((each for each in later if not is_resumption(each)), None)

    @property
    def _has_answered(self) -> bool:
        """Whether the agents have started, and none has anything under way."""
        started = [agent for agent in self.session.agents if agent.started]
        busy = any(agent.waiting or agent.runs_a_tool for agent in started)
        return bool(started) and not busy and all(call.should_wait for call in self._open_calls)

    def _opens_next_turn(self, request: Request) -> bool:
        session, turn, following = self.session, self.session.rerun.turn, self._following
        if turn is None or following is None or not self._has_answered:
            return False
        if not request.messages or request.messages[-1].role == "tool":
            return False
        text = next(text for text in turn.inputs[turn.number :] if text is not None)
        first = [last_input(step.request.messages) for step in following.model_steps[:1]]
        said, openings = last_input(request.messages), (text, *first)
        if expected := session.expected_call(request):
            # It may still belong to this turn, so only the next turn's exact message opens that turn.
            return said in openings and said != last_input(expected.request.messages)
        return any(opening in said for opening in openings)

    def _start_next_turn(self) -> None:
        """End the turn while the program runs on, and begin the next."""
        session = self.session
        turn = session.rerun.turn
        is_last = turn is None or turn.number == len(turn.original.turns)
        if not any(agent.started for agent in session.agents) or (is_last and not self._open_calls):
            session.turn_ended = False  # the turn has yet to begin, or what follows can only be more of it
            return
        session.turn_ended = True
        if self._open_calls and not self._resumes_next and self._following is None:
            session.findings.note("went_on_after_pause")
        ended = ProgramExit()
        SessionCloser(session, ended).close()
        self._advance(ended)
        self.raise_if_over()

    def program_ended(self, ended: ProgramExit) -> None:
        """Conclude the turn that the program ended in, once its session has been closed."""
        if self.result is not None:  # the program was cut off after the last turn, so how it ended says nothing
            self.result = dataclasses.replace(self.result, command_output=ended.output)
            return
        findings, turn = self.session.findings, self.session.rerun.turn
        if turn and self._following and not findings.halted:
            findings.stopped = f"Your code ended after turn {turn.number} of {len(turn.original.turns)}."
        if turn and findings.stopped and not findings.tools_served and is_resumption(self.session.rerun.plan.recording):
            findings.note("not_resumed")
        self._require_known_tools()
        self._advance(ended)

    def _advance(self, ended: ProgramExit) -> None:
        rerun = self.session.rerun
        concluded = rerun.conclude()
        result = OwnCodeResult(
            **{part.name: getattr(concluded, part.name) for part in dataclasses.fields(concluded)},
            command_output=ended.output,
            exit_status=ended.status,
            returned=ended.returned,
            raised=ended.raised,
        )
        if following := rerun.turn.advance(result) if rerun.turn else None:
            self.session = Session(following, self.session)
        else:
            self.result = result

    def _require_known_tools(self) -> None:
        """Refuse a mistyped tool name, now that the program has shown which tools it has."""
        session, rerun = self.session, self.session.rerun
        if not any(agent.started for agent in session.agents):
            return
        named = set(rerun.plan.options.allow_tools)
        special = named & {*HOSTED_FIELDS, *(kind.removesuffix("_call") for kind in OTHER_CALLS)}
        recorded = tool_names(step for turn in session.turns for step in turn.steps)
        known = {*session.tools.guarded, *session.offered_tools, *session.tools.permissions.used, *special, *recorded}
        try:
            require_known_tools(rerun.plan, known, "this trace or your code")
        except UsageError as error:
            if session.findings.went_live and (paid_for := rerun.conclude()).stored:
                raise UsageError(f"{error} What ran is stored as {paid_for.trace_id}.") from None
            raise


def _may_begin_with(turn: Recording, tool: str) -> bool:
    """Whether the program called the tool, or retrieved something, in that turn without a model asking."""
    unasked = (step for step in turn.steps if isinstance(step, ToolStep) and step.call_id is None)
    return bool(turn.retrievals) or any(step.name == tool for step in unasked)
