"""One recorded agent run, arranged turn by turn as a rerun meets it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from spanreplay.agent.loop import Ending
from spanreplay.recording import AgentStep, GuardrailSpec, GuardrailStep, ModelStep, ToolStep
from spanreplay.recording.blueprint import Stage
from spanreplay.recording.tree import Node

MISSED = "spanreplay.miss"  # the `error_type` of a call that a rerun had no answer to


@dataclass(frozen=True, eq=False)
class RecordedCall:
    """A recorded tool call, and the agents that ran inside it."""

    step: ToolStep
    node: Node

    @property
    def has_outcome(self) -> bool:
        """Whether the call ended. It did not if the run broke off during it, or if a rerun stopped at it."""
        step = self.step
        return step.result is not None or (step.error is not None and step.error_type != MISSED)


@dataclass
class RecordedTurn:
    """A recorded model call and the tool calls that its reply asked for."""

    step: ModelStep
    before: list[Node]  # what the program ran on its own since the previous turn
    calls: list[RecordedCall] = field(default_factory=list)


class RecordedAgent:
    """An agent step and its children, split into turns."""

    def __init__(self, agent: AgentStep, children: list[Node]) -> None:
        self.step = agent
        self.turns: list[RecordedTurn] = []
        self.after: list[Node] = []  # what the program ran on its own after the last turn
        self.verdicts: list[GuardrailStep] = []
        self.approved: list[RecordedCall] = []  # the calls that waited in an earlier trace, and ran in this one
        for node in children:
            step = node.step
            if isinstance(step, ModelStep):
                self.turns.append(RecordedTurn(step, self.after))
                self.after = []
            elif isinstance(step, GuardrailStep):
                self.verdicts.append(step)
            elif isinstance(step, ToolStep) and step.call_id is not None and self.turns:
                self.turns[-1].calls.append(RecordedCall(step, node))
            elif isinstance(step, ToolStep) and step.resumes:
                self.approved.append(RecordedCall(step, node))
            else:
                self.after.append(node)

    @property
    def calls(self) -> list[RecordedCall]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def blocked(self) -> bool:
        """Whether a guardrail is what ended the run."""
        return self.step.outcome == "failed" and bool(self.verdicts) and self.verdicts[-1].passed is False

    @property
    def has_loop(self) -> bool:
        """Whether the agent ran a loop of its own, rather than only grouping other agents."""
        return bool(self.turns) or self.blocked

    @cached_property
    def direct_tool(self) -> str | None:
        """The tool whose result the framework gave as the answer, where no earlier call of it shows otherwise."""
        if self.step.outcome != "answered" or not self.turns:
            return None
        went_on = {call.step.name for turn in self.turns[:-1] for call in turn.calls if call.step.error is None}
        last = (call.step for call in self.turns[-1].calls if call.step.result == self.step.output)
        return next((step.name for step in last if step.name not in went_on), None)

    @property
    def guardrails(self) -> tuple[GuardrailSpec, ...]:
        """The blueprint's guardrails, and those that are known only from their verdicts."""
        specs = {(spec.name, spec.stage): spec for spec in self.step.blueprint.guardrails}
        for verdict in self.verdicts:
            ended_the_run = self.blocked and verdict is self.verdicts[-1]
            if (verdict.name, verdict.stage) not in specs:
                specs[verdict.name, verdict.stage] = GuardrailSpec(
                    name=verdict.name, stage=verdict.stage, kind="code", blocking=ended_the_run
                )
        return tuple(specs.values())

    def ending_as_group(self, rerun: Node) -> Ending:
        """An agent that only groups others ends as recorded, unless the last of them now ends otherwise."""
        now, was = last_agent(rerun.children), last_agent(self.after)
        if now and (was is None or Ending.of(now) != Ending.of(was)):
            return Ending.of(now)
        return Ending.of(self.step)

    def turn(self, number: int) -> RecordedTurn | None:
        return self.turns[number] if number < len(self.turns) else None

    def verdict_on(self, guardrail: GuardrailSpec, text: str) -> GuardrailStep | None:
        """Return this guardrail's recorded verdict on exactly this text."""
        return self._verdicts_by_text.get((guardrail.name, guardrail.stage, text))

    @cached_property
    def _verdicts_by_text(self) -> dict[tuple[str, Stage, str], GuardrailStep]:
        # Traces hold verdicts without their text, so a guardrail's nth verdict goes with the nth text of its stage.
        last_reply = next((turn.step.response.message for turn in self.turns[-1:] if turn.step.response), None)
        asked = [call for turn in self.turns if turn.step.response for call in turn.step.response.message.tool_calls]
        answers = [call.arguments for call in asked[-1:] if call.name in self.step.blueprint.output_tools]
        texts: dict[Stage, list[str]] = {
            "input": [self.step.input],
            "output": [self.step.output or next(iter(answers), last_reply.text if last_reply else "")],
            "tool_call": [call.arguments for call in asked],
            "tool_result": [call.step.result for call in self.calls if call.step.result is not None],
        }
        unclaimed = {(verdict.name, verdict.stage): iter(texts[verdict.stage]) for verdict in self.verdicts}
        paired = ((verdict, next(unclaimed[verdict.name, verdict.stage], None)) for verdict in self.verdicts)
        return {(verdict.name, verdict.stage, text): verdict for verdict, text in paired if text is not None}


def last_agent(nodes: list[Node]) -> AgentStep | None:
    return next((node.step for node in reversed(nodes) if isinstance(node.step, AgentStep)), None)
