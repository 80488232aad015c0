"""What the recorded framework did around the plain loop, done again as far as the recording shows how."""

from __future__ import annotations

from itertools import takewhile

from msgspec.structs import replace

from spanreplay.agent.loop import Ending
from spanreplay.messages import Message, Request
from spanreplay.messages.matching import in_call_order
from spanreplay.recording import ModelStep
from spanreplay.recording.steps import Transition
from spanreplay.recording.transitions import reapplied
from spanreplay.replay.engine.cursor import Course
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


class Framework:
    def __init__(self, course: Course, findings: Findings) -> None:
        self._course, self._script, self._findings = course, course.script, findings

    def revised(self, request: Request, step: ModelStep) -> Request:
        """The request after what the framework changed before this recorded call."""
        request = self._transformed(request, step.transition, step) if step.transition else request
        if self._course.in_step and self._course.position:
            return replace(request, messages=_results_ordered_as(step.request.messages, request.messages))
        return request

    def _transformed(self, request: Request, transition: Transition, step: ModelStep) -> Request:
        if self._course.in_step:
            request = replace(request, **{fact: getattr(step.request, fact) for fact in transition.changed})
        elif facts := " and ".join(fact for fact in transition.changed if fact != "model"):
            message = f"The framework changed the {facts} here, but the rerun had already gone another way."
            self._findings.lost_transition(step.index, message)
        # Before the first call, the conversation was rewritten as the agent opened.
        return replace(request, messages=self.rewritten(request.messages, step)) if self._course.position else request

    def rewritten(self, messages: tuple[Message, ...], step: ModelStep) -> tuple[Message, ...]:
        edits = step.transition.edits if step.transition else ()
        if not edits:
            return messages
        only_trims = not any(edit.inserted for edit in edits)
        edited = reapplied(edits, messages) if self._course.in_step or only_trims else None
        if edited is None:
            message = "The framework rewrote the conversation here, which cannot be repeated on a different one."
            self._findings.lost_transition(step.index, message)
        return messages if edited is None else edited

    def after_reply(self, ending: Ending) -> Ending | None:
        """How the run ends where the plain loop would end so. None if the framework asked again."""
        course = self._course
        if ending.outcome == "handed_off" or not course.in_step:
            return ending
        if following := course.upcoming:
            if course.same_reply:
                return None
            message = "The framework went on after this reply. What it would make of a different one is not recorded."
            self._findings.lost_transition(following.step.index, message)
        ended_otherwise = self._script.agent.outcome != "answered" and not self._script.blocked
        return self._recorded_ending if course.at_the_end and course.same_reply and ended_otherwise else ending

    def after_tools(self) -> Ending | None:
        """How the run ends where the plain loop would go on, if it does."""
        course = self._course
        if course.at_the_end and not course.results_differ:
            return self._recorded_ending
        for step, _ in course.results:
            if step.name == self._script.direct_tool and step.result is not None and step.error is None:
                return Ending("answered", step.result)
        return None

    @property
    def _recorded_ending(self) -> Ending:
        agent = self._script.agent
        return Ending(agent.outcome, agent.output, agent.error)
