"""The model steps that blame can rerun from, and the inputs that it can withhold from the model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spanreplay.errors import NotReplayableError
from spanreplay.experiments.blame.causes import CandidateInfo
from spanreplay.messages import Message, ToolCall
from spanreplay.recording import ModelStep, Recording, ToolStep
from spanreplay.recording.conversation import Conversation, TurnStep, turns_of
from spanreplay.recording.withholding import PLACEHOLDER, Withheld, paragraphs
from spanreplay.replay import fork_point


class ModelCall(NamedTuple):
    at: TurnStep
    step: ModelStep


@dataclass(frozen=True)
class Candidate:
    """Something that can be withheld. Identical texts are one candidate, which stands where it first came up."""

    withheld: Withheld
    at: TurnStep | None  # the tool step, or the agent step whose messages hold it; None for a paragraph
    first_seen: int  # a position among the model calls
    replaceable: bool = True  # False for what the run was handed as history, which `replay` cannot edit


class Suspects:
    def __init__(self, subject: Recording | Conversation) -> None:
        self.subject = subject
        self.turns = turns_of(subject)
        self.calls = [call for number, turn in enumerate(self.turns, 1) for call in _model_calls(number, turn)]
        if not self.calls:
            raise NotReplayableError("This run holds no model call, so there is no step to rerun it from.")
        results = list(self._results())
        self.candidates = sorted((*results, *self._given(results)), key=lambda candidate: candidate.first_seen)

    @property
    def reference(self) -> str:
        return self.subject.reference if isinstance(self.subject, Conversation) else self.subject.trace_id

    def address(self, at: TurnStep) -> int | str:
        """Return a step as commands take it: its number, or TURN.STEP in a conversation."""
        return str(at) if isinstance(self.subject, Conversation) else at.step

    def candidate_infos(self) -> list[CandidateInfo]:
        has_words = [bool(step.response and step.response.message.text.strip()) for _, step in self.calls]
        has_words[-1] = True
        return [
            CandidateInfo(each.withheld.kind, each.first_seen, has_words.index(True, each.first_seen))
            for each in self.candidates
        ]

    def stretches(self, *, own_code: bool) -> list[list[int]]:
        """Group the model calls so that a rerun from one asks the model anew at the later ones of its group."""
        if own_code:
            return [list(range(len(self.calls)))]
        groups: defaultdict[object, list[int]] = defaultdict(list)
        main = [fork_point.at_start(turn, every_agent=False).agents if turn.agents else () for turn in self.turns]
        for position, (at, step) in enumerate(self.calls):
            groups[None if step.parent in main[at.turn - 1] else (at.turn, step.parent)].append(position)
        return list(groups.values())

    def _results(self) -> Iterator[Candidate]:
        alike: dict[str, list[tuple[TurnStep, ToolStep]]] = {}
        for number, turn in enumerate(self.turns, 1):
            for step in turn.steps:
                if isinstance(step, ToolStep) and step.result not in (None, PLACEHOLDER) and not step.handoff:
                    alike.setdefault(step.result or "", []).append((TurnStep(number, step.index), step))
        for text, steps in alike.items():
            withheld = Withheld("tool_result", text, tuple(ToolCall(step.name, step.arguments) for _, step in steps))
            at, step = steps[0]
            later = ((position, call.step.request) for position, call in enumerate(self.calls) if call.at > at)
            seen = next((position for position, request in later if withheld.removed_from(request) != request), None)
            if seen is not None:
                yield Candidate(withheld, at, seen, replaceable=step.call_id is not None)

    def _given(self, results: list[Candidate]) -> Iterator[Candidate]:
        """Yield what no tool step gave: paragraphs, user turns, and results in the history that a run began with."""
        known = {(each.withheld.kind, each.withheld.text) for each in results}
        for position, (at, step) in enumerate(self.calls):
            turn = self.turns[at.turn - 1]
            agent = turn.agent_of(step)
            prompt = Message("system", Message.user(step.request.system or "").parts)
            for message in (prompt, *step.request.messages):
                for withheld in _in_message(message, by_user=agent.parent is None or agent.input == turn.input):
                    if (withheld.kind, withheld.text) in known or withheld.text == PLACEHOLDER:
                        continue
                    known.add((withheld.kind, withheld.text))
                    is_input = withheld.kind == "user_turn" and withheld.text == turn.input
                    if withheld.kind == "paragraph":
                        yield Candidate(withheld, None, position, replaceable=message is prompt)
                    # Otherwise it is a framework's way to show a result, which is a candidate already.
                    elif is_input or not any(each.withheld.is_in(withheld.text) for each in results):
                        yield Candidate(withheld, TurnStep(at.turn, agent.index), position, replaceable=is_input)


def _model_calls(number: int, turn: Recording) -> Iterator[ModelCall]:
    """Leave out asides, and failed attempts that were made again."""
    main = {agent.index for agent in turn.agents}
    for step in turn.steps:
        if step.parent in main:
            main.add(step.index)
    asked = [step for step in turn.model_steps if step.index in main]
    for step in asked:
        if step.response or step is asked[-1]:
            yield ModelCall(TurnStep(number, step.index), step)


def _in_message(message: Message, *, by_user: bool) -> Iterator[Withheld]:
    """A sub-agent's task is not `by_user`: another model wrote it."""
    if message.role in ("system", "developer"):
        yield from (Withheld("paragraph", paragraph) for paragraph in paragraphs(message.text))
    elif message.role == "user" and message.parts and by_user:
        yield Withheld("user_turn", message.text)
    yield from (Withheld("tool_result", result.content) for result in message.tool_results)
