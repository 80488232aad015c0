"""What a rerun's tool calls have done so far, which decides whether a result from elsewhere still holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from spanreplay.messages import ToolCall
from spanreplay.messages.jsontext import Json, as_text, parse_or_text
from spanreplay.recording import Recording, ToolStep
from spanreplay.recording.changes import ResultEdit
from spanreplay.recording.conversation import TurnStep, opening_messages
from spanreplay.replay.comparison.effects import really_failed
from spanreplay.replay.plan import Plan

_SHORTEST_TELLING_VALUE = 3  # characters; a shorter one stands in almost any text


class ToolHistory:
    """The tool calls of one rerun, across its agents and, in a conversation, across its turns.

    Recorded steps are told apart by identity, since their numbers start again in each turn.
    """

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._plans = plans
        self._plan = plans[0]
        self.code = dict(self._plan.code)  # the user's program adds its guards as it declares them
        self.effects: list[ToolCall] = []
        self.has_new_effect = False  # one that the recording does not have
        self.reads: list[ToolStep] = []  # since the last effect
        self._served: dict[int, int] = {}  # how many effects came before each recorded step answered a call
        self._moved: set[int] = set()  # the steps that answered a call of another turn
        self._edits_used: set[int] = set()

    @cached_property
    def recorded(self) -> list[ToolStep]:
        """The recorded calls of every turn, in order."""
        return [step for plan in self._plans for step in plan.recording.steps if isinstance(step, ToolStep)]

    @cached_property
    def waiting(self) -> set[str]:
        """The tools that have waited for approval."""
        return {step.name for step in self.recorded if step.waiting}

    @property
    def has_turns(self) -> bool:
        return len(self._plans) > 1

    @cached_property
    def edited(self) -> list[tuple[ToolStep, ResultEdit]]:
        steps = ((p.recording.steps[index], edit) for p in self._plans for index, edit in p.changes.results.items())
        return [(step, edit) for step, edit in steps if isinstance(step, ToolStep)]

    def address_of(self, recorded: ToolStep) -> int | str:
        """Return the step's number, or TURN.STEP in a conversation."""
        if not self.has_turns:
            return recorded.index
        turns = enumerate((plan.recording for plan in self._plans), 1)
        return next(str(TurnStep(n, recorded.index)) for n, turn in turns if any(s is recorded for s in turn.steps))

    def edit_of(self, recorded: ToolStep) -> ResultEdit | None:
        return next((edit for step, edit in self.edited if step is recorded), None)

    def use_edit_of(self, recorded: ToolStep) -> ResultEdit | None:
        """Take the user's edit of a result for a call that stands in for the recorded one."""
        if edit := self.edit_of(recorded):
            self._edits_used.add(id(recorded))
            self.mark_served(recorded)
        return edit

    def edits_used_in(self, run: Recording) -> set[int]:
        """Return the steps of a run or turn whose edits `use_edit_of` gave out."""
        return {step.index for step in run.steps if id(step) in self._edits_used}

    def of_other_turns(self, turn: Recording) -> Iterator[ToolStep]:
        """Yield the answered calls that can be served apart from their turn, with no approval or agent of their own."""
        for other in (plan.recording for plan in self._plans if plan.recording is not turn):
            enclosing = {step.parent for step in other.steps}
            for step in other.steps:
                if not isinstance(step, ToolStep) or step.handoff or step.resumes or step.index in enclosing:
                    continue
                if step.result is not None and step.source != "miss":
                    yield step

    def take_from_another_turn(self, call: ToolCall, turn: Recording) -> ToolStep | None:
        """Use up the first unused step of another turn with the same call. A read must still hold."""
        key = self._plan.call_key(call)
        for step in self.of_other_turns(turn):
            if step.name != call.name or self.was_served(step) or self._plan.call_key(step.call) != key:
                continue
            if not (self.is_read_only(call.name) and self.may_have_changed(step)):
                self._moved.add(id(step))
                return step
        return None

    def was_moved(self, recorded: ToolStep) -> bool:
        return id(recorded) in self._moved

    def is_read_only(self, name: str) -> bool:
        tool = self.code.get(name)
        return self._plan.declarations.is_read_only(name) or (tool is not None and tool.replay_class == "read_only")

    def add(self, call: ToolCall, step: ToolStep | None, recorded: ToolStep | None) -> None:
        """Add a call. `step` is its answer if that is known already, and `recorded` the call that it stands for."""
        if recorded:
            self.mark_served(recorded)
        if self.is_read_only(call.name):
            if step and step.result is not None:
                self.reads.append(step)
        elif not (step and (really_failed(step) or step.waiting)) and not (recorded and recorded.handoff):
            self.effects.append(call)
            self.has_new_effect |= recorded is None or really_failed(recorded)
            self.reads = []

    def mark_served(self, recorded: ToolStep) -> None:
        self._served[id(recorded)] = len(self.effects)

    def was_served(self, recorded: ToolStep) -> bool:
        return id(recorded) in self._served

    def has_effect_since(self, recorded: ToolStep) -> bool:
        """Whether a recorded step has been served, and an effect has followed."""
        return self._served.get(id(recorded), len(self.effects)) < len(self.effects)

    def may_have_changed(self, read: ToolStep, lender: Recording | None = None) -> bool:
        """Whether a read may give another result now, by the effects that came before it there and here.

        The read is a recorded one, or else the `lender`'s. An effect that only one side has is taken to matter if one
        of its values, such as an id, stands in the read.
        """
        if lender:
            there = [*self._effects_before(lender), *self._effects_among(lender.steps[: read.index])]
            here = [*self._effects_before(self._plan.recording), *self.effects]
        else:
            place = next(place for place, step in enumerate(self.recorded) if step is read)
            there, here = self._effects_among(self.recorded[:place]), self.effects
        balance = Counter(map(self._plan.call_key, there))
        balance.subtract(map(self._plan.call_key, here))
        text = f"{read.arguments}\n{read.result}"
        return any(_concerns(call, text) for call in (*there, *here) if balance[self._plan.call_key(call)])

    def _effects_among(self, steps: Iterable[object]) -> list[ToolCall]:
        calls = (step for step in steps if isinstance(step, ToolStep) and not self.is_read_only(step.name))
        return [step.call for step in calls if not (really_failed(step) or step.handoff or step.waiting)]

    def _effects_before(self, run: Recording) -> list[ToolCall]:
        """Return the effects of earlier turns, as far as the run's own history shows them."""
        messages = opening_messages(run)
        failed = {result.call_id for message in messages for result in message.tool_results if result.is_error}
        calls = (call for message in messages for call in message.tool_calls)
        return [call for call in calls if call.id not in failed and not self.is_read_only(call.name)]


def _concerns(effect: ToolCall, text: str) -> bool:
    telling = [value for value in _values(parse_or_text(effect.arguments)) if len(value) >= _SHORTEST_TELLING_VALUE]
    return not telling or any(value in text for value in telling)


def _values(arguments: Json) -> Iterator[str]:
    if isinstance(arguments, dict | list):
        for item in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _values(item)
    elif arguments is not None and not isinstance(arguments, bool):
        yield as_text(arguments)
