"""What a framework did between two model calls beyond the plain loop, repeated as far as the recording shows it."""

from __future__ import annotations

from itertools import takewhile

from msgspec.structs import replace

from spanreplay.agent.loop import Ending
from spanreplay.messages import Message, Request
from spanreplay.messages.matching import in_call_order
from spanreplay.recording import ModelStep
from spanreplay.recording.steps import Transition
from spanreplay.recording.transitions import reapplied
from spanreplay.replay.engine.cursor import Cursor
from spanreplay.replay.engine.findings import Findings


def _results_ordered_as(recorded: tuple[Message, ...], messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Some frameworks send parallel results in the order they came in."""
    count = sum(1 for _ in takewhile(lambda message: message.role == "tool", reversed(recorded)))
    was, now = recorded[-count - 1 :], messages[-count - 1 :]
    if count < 2 or [message.role for message in was] != [message.role for message in now]:
        return messages
    now = in_call_order(now)
    places = {id(message): place for place, message in enumerate(in_call_order(was))}
    return (*messages[: -len(now)], *(now[places[id(message)]] for message in was))


class Transitions:
    """Repeats the recorded framework's transitions for one agent."""

    def __init__(self, cursor: Cursor, findings: Findings) -> None:
        self._cursor = cursor
        self._agent = cursor.agent
        self._findings = findings

    def revised(self, request: Request, step: ModelStep) -> Request:
        """Apply to the request what the framework changed before this recorded call."""
        request = self._transformed(request, step.transition, step) if step.transition else request
        if self._cursor.in_step and self._cursor.position:
            return replace(request, messages=_results_ordered_as(step.request.messages, request.messages))
        return request

    def _transformed(self, request: Request, transition: Transition, step: ModelStep) -> Request:
        if self._cursor.in_step:
            request = replace(request, **{fact: getattr(step.request, fact) for fact in transition.changed})
        elif facts := " and ".join(fact for fact in transition.changed if fact != "model"):
            message = f"The framework changed the {facts} here, but the rerun had already gone another way."
            self._findings.lost_transition(step.index, message)
        # Before the first call, the conversation was rewritten as the agent opened.
        return replace(request, messages=self.rewritten(request.messages, step)) if self._cursor.position else request

    def rewritten(self, messages: tuple[Message, ...], step: ModelStep) -> tuple[Message, ...]:
        edits = step.transition.edits if step.transition else ()
        if not edits:
            return messages
        only_trims = not any(edit.inserted for edit in edits)
        edited = reapplied(edits, messages) if self._cursor.in_step or only_trims else None
        if edited is None:
            message = "The framework rewrote the conversation here, which cannot be repeated on a different one."
            self._findings.lost_transition(step.index, message)
        return messages if edited is None else edited

    def after_reply(self, ending: Ending) -> Ending | None:
        """Decide how the run ends where the plain loop would end it. None if the framework asked again."""
        cursor = self._cursor
        if ending.outcome == "handed_off" or not cursor.in_step:
            return ending
        if following := cursor.upcoming:
            if cursor.same_reply:
                return None
            message = "The framework went on after this reply. What it would make of a different one is not recorded."
            self._findings.lost_transition(following.step.index, message)
        ended_otherwise = self._agent.step.outcome != "answered" and not self._agent.blocked
        return self._recorded_ending if cursor.at_the_end and cursor.same_reply and ended_otherwise else ending

    def after_tools(self) -> Ending | None:
        """Decide whether the run ends where the plain loop would go on."""
        cursor = self._cursor
        if cursor.at_the_end and not cursor.results_differ:
            return self._recorded_ending
        if any(step.waiting for step, _ in cursor.results):
            return Ending("paused")
        for step, _ in cursor.results:
            if step.name == self._agent.direct_tool and step.result is not None and step.error is None:
                return Ending("answered", step.result)
        return None

    @property
    def _recorded_ending(self) -> Ending:
        return Ending.of(self._agent.step)
