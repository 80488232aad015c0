"""What a rerun's tool calls have done so far, which decides whether a read from elsewhere still holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from spanreplay.agent import Tool
from spanreplay.messages import ToolCall
from spanreplay.messages.jsontext import Json, as_text, parse_or_text
from spanreplay.recording import Recording, ToolStep
from spanreplay.replay.comparison.effects import really_failed
from spanreplay.replay.plan import Plan

_SHORTEST_TELLING_VALUE = 3  # characters; a shorter one stands in almost any text


class ToolHistory:
    """One for a rerun, across its agents."""

    def __init__(self, plan: Plan, code: Mapping[str, Tool]) -> None:
        self._plan = plan
        self._code = code
        self.effects: list[ToolCall] = []
        self.has_new_effect = False  # one that the recording does not have
        self.reads: list[ToolStep] = []  # since the last effect
        self.served: dict[
            int, int
        ] = {}  # each recorded step that has answered a call, and how many effects came before

    def is_read_only(self, name: str) -> bool:
        tool = self._code.get(name)
        return self._plan.declarations.is_read_only(name) or (tool is not None and tool.replay_class == "read_only")

    def add(self, call: ToolCall, step: ToolStep | None, recorded: ToolStep | None) -> None:
        """Add a call. `step` is its answer if that is known already, and `recorded` the call that it stands for."""
        if recorded:
            self.mark_served(recorded)
        if self.is_read_only(call.name):
            if step and step.result is not None:
                self.reads.append(step)
        elif not (step and really_failed(step)) and not (recorded and recorded.handoff):
            self.effects.append(call)
            self.has_new_effect |= recorded is None or really_failed(recorded)
            self.reads = []

    def mark_served(self, recorded: ToolStep) -> None:
        self.served[recorded.index] = len(self.effects)

    def has_effect_since(self, recorded: ToolStep) -> bool:
        """Whether a recorded step has been served, and an effect has followed."""
        return self.served.get(recorded.index, len(self.effects)) < len(self.effects)

    def may_have_changed(self, read: ToolStep, run: Recording) -> bool:
        """Whether a read of some run may give another result now, by the effects that came before it there and here.

        An effect that only one side has is taken to matter if one of its values, such as an id, stands in the read.
        """
        earlier = (step for step in run.steps[: read.index] if isinstance(step, ToolStep))
        there = [s.call for s in earlier if not (self.is_read_only(s.name) or really_failed(s) or s.handoff)]
        balance = Counter(map(self._plan.call_key, there))
        balance.subtract(map(self._plan.call_key, self.effects))
        text = f"{read.arguments}\n{read.result}"
        return any(_concerns(call, text) for call in (*there, *self.effects) if balance[self._plan.call_key(call)])


def _concerns(effect: ToolCall, text: str) -> bool:
    telling = [value for value in _values(parse_or_text(effect.arguments)) if len(value) >= _SHORTEST_TELLING_VALUE]
    return not telling or any(value in text for value in telling)


def _values(arguments: Json) -> Iterator[str]:
    if isinstance(arguments, dict | list):
        for item in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _values(item)
    elif arguments is not None and not isinstance(arguments, bool):
        yield as_text(arguments)
