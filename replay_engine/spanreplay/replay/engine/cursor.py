"""How far one agent's rerun has come along its recording, and whether it still decides as that did."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from spanreplay.messages import Message
from spanreplay.messages.matching import same_message
from spanreplay.recording import ModelStep, ToolStep
from spanreplay.recording.tree import Node
from spanreplay.replay.comparison import Ignore
from spanreplay.replay.engine.recorded_turns import Call, Script, Turn


class Result(NamedTuple):
    """What answered a call now, and the recorded call that it stands for."""

    step: ToolStep
    recorded: Call | None


class Course:
    def __init__(self, script: Script, ignore: Ignore, *, goes_further: bool) -> None:
        """`goes_further`: the run is resumed, so the recording's end is not its own."""
        self.script, self._ignore, self._goes_further = script, ignore, goes_further
        self._due: list[Node] = []
        self.position = 0  # turns that are past
        self.in_step = True  # every decision so far is the recorded one
        self.like: ModelStep | None = None  # the last recorded call that the run was still in step with
        self.reply: ModelStep | None = None  # the current turn's model step
        self.same_reply = False
        self.results: list[Result] = []  # the current turn's

    @property
    def upcoming(self) -> Turn | None:
        return self.script.turn(self.position)

    @property
    def at_the_end(self) -> bool:
        """The run has followed the recording to its last turn, and is not meant to go further."""
        return self.in_step and self.position == len(self.script.turns) and not self._goes_further

    @property
    def results_differ(self) -> bool:
        return any(recorded is None or step.result != recorded.step.result for step, recorded in self.results)

    def advance(self) -> Turn | None:
        """Move past the upcoming turn."""
        turn = self.upcoming
        self.position += 1
        if turn and self.in_step:
            self.like = turn.step
            self._due += turn.before
        return turn

    def take_due(self) -> list[Node]:
        """What the program ran on its own before the turns that are past, once."""
        due, self._due = self._due, []
        return due

    def hear(self, step: ModelStep, turn: Turn | None) -> None:
        """Take note of the reply that came in this turn's place."""
        now, then = (s.response.message if s and s.response else None for s in (step, turn and turn.step))
        self.same_reply = turn is not None and (same_message(now, then) if now and then else now is then)
        self.in_step &= turn is not None and self._decision(now) == self._decision(then)
        self.reply, self.results = step, []

    def _decision(self, reply: Message | None) -> Counter[object]:
        calls, output_tools = reply.tool_calls if reply else (), self.script.agent.blueprint.output_tools
        return Counter(self._ignore.call_key(call) for call in calls if call.name not in output_tools)
