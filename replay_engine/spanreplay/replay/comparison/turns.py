"""Grouping a run's steps for alignment: each decision, with the tool calls and guardrails that followed from it."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Recording, Step, ToolStep


@dataclass
class Decision:
    lead: Step  # a model call; or an agent, or a tool that no model asked for
    retried: list[ModelStep] = field(default_factory=list)  # the failed tries before it
    tools: list[ToolStep] = field(default_factory=list)
    checks: list[GuardrailStep] = field(default_factory=list)  # of its tools

    def checked_by(self, check: GuardrailStep) -> ToolStep | None:
        """A call is checked before its tool step, and a result after it."""
        following = bisect(self.tools, check.index, key=lambda tool: tool.index)
        position = following if check.stage == "tool_call" else following - 1
        return self.tools[position] if 0 <= position < len(self.tools) else None


@dataclass
class StepGroup:
    """The steps directly beneath one step."""

    opening: list[GuardrailStep] = field(default_factory=list)
    turns: list[Decision] = field(default_factory=list)
    closing: list[GuardrailStep] = field(default_factory=list)


class Tree:
    def __init__(self, recording: Recording) -> None:
        self._children: defaultdict[int | None, list[Step]] = defaultdict(list)
        self.asides: list[Step] = []
        for step in recording.steps:
            (self.asides if isinstance(step, AgentStep) and step.aside else self._children[step.parent]).append(step)

    def children(self, step: Step | None) -> list[Step]:
        """For None, return the outermost steps without the asides."""
        return self._children.get(step.index if step else None, [])

    def subtree(self, top: Step) -> Iterator[tuple[Step, int]]:
        """The step and all beneath it, each with its depth below it."""
        waiting = [(top, 0)]
        while waiting:
            step, depth = waiting.pop()
            yield step, depth
            waiting += ((child, depth + 1) for child in reversed(self.children(step)))

    def body(self, owner: Step | None) -> StepGroup:
        body = StepGroup()
        asked: Decision | None = None  # the latest model call's turn
        for step in self.children(owner):
            if isinstance(step, GuardrailStep):
                if asked and step.stage in ("tool_call", "tool_result"):
                    asked.checks.append(step)
                else:
                    (body.closing if body.turns else body.opening).append(step)
            elif isinstance(step, ToolStep) and step.call_id is not None and asked:
                asked.tools.append(step)
            elif isinstance(step, ModelStep) and asked and _can_be_retried(asked, body):
                assert isinstance(asked.lead, ModelStep)
                asked.retried.append(asked.lead)
                asked.lead = step
            else:
                body.turns.append(Decision(step))
                asked = body.turns[-1] if isinstance(step, ModelStep) else asked
        return body


def _can_be_retried(turn: Decision, body: StepGroup) -> bool:
    return turn.lead.error is not None and turn is body.turns[-1] and not turn.tools
