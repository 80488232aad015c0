"""Finding the differences between two steps of one kind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Step, ToolStep
from spanreplay.replay.comparison.arguments import without_defaults
from spanreplay.replay.comparison.fields import Ignore, arguments_of, nearest
from spanreplay.replay.comparison.pairs import Difference, DifferenceKind
from spanreplay.replay.comparison.sequences import Match, in_any_order

_MOST_CALLS_WEIGHED = 30  # with more changed calls in one reply, those of one tool are paired in order


@dataclass(frozen=True)
class StepDiffer:
    """Compares the steps of one agent in two runs."""

    ignore: Ignore
    output_tools: frozenset[str] = frozenset()
    tools: tuple[ToolDefinition, ...] = ()  # an argument that spells out one of their defaults is no difference

    @classmethod
    def for_agents(cls, ignore: Ignore, *steps: Step | None) -> StepDiffer:
        """A tool that the agents define differently has no defaults to go by."""
        blueprints = [step.blueprint for step in steps if isinstance(step, AgentStep)]
        tools = [tool for blueprint in blueprints for tool in blueprint.tools if tool.parameters]
        first = {tool.name: tool for tool in reversed(tools)}
        disputed = {tool.name for tool in tools if tool.parameters != first[tool.name].parameters}
        output_tools = frozenset(name for blueprint in blueprints for name in blueprint.output_tools)
        return cls(ignore, output_tools, tuple(tool for name, tool in first.items() if name not in disputed))

    def call_key(self, call: ToolCall) -> tuple[str, str]:
        return self.ignore.call_key(without_defaults(call, self.tools))

    def calls(self, step: Step | None) -> list[ToolCall]:
        """The calls that a step decided on. One to an output tool is an answer instead."""
        if isinstance(step, ModelStep) and step.response:
            return [call for call in step.response.message.tool_calls if call.name not in self.output_tools]
        return [step.call] if isinstance(step, ToolStep) and step.call_id is None else []

    def tool_key(self, step: ToolStep) -> tuple[str, str]:
        return (step.name, "") if step.name in self.output_tools else self.call_key(step.call)

    def pair_calls(self, left: Sequence[ToolCall], right: Sequence[ToolCall]) -> list[Match[ToolCall]]:
        """Pair equal calls in any order, and then each of the rest with the nearest call of the same tool."""
        matches = in_any_order(left, right, self.call_key)
        pairs: list[Match[ToolCall]] = [(ours, theirs) for ours, theirs in matches if ours and theirs]
        dropped = [ours for ours, theirs in matches if ours and not theirs]
        added = [theirs for ours, theirs in matches if theirs and not ours]
        if max(len(dropped), len(added)) > _MOST_CALLS_WEIGHED:
            return pairs + in_any_order(dropped, added, lambda call: call.name)
        for call in added:
            found = nearest(call, dropped, self.ignore)
            pairs.append((dropped.pop(dropped.index(found[0])) if found else None, call))
        return pairs + [(call, None) for call in dropped]

    def of_calls(self, left: Step | None, right: Step | None) -> Iterator[Difference]:
        for ours, theirs in self.pair_calls(self.calls(left), self.calls(right)):
            if ours and theirs:
                yield from self._of_arguments(ours, theirs)
            elif ours:
                yield Difference("call_dropped", ours.name, before=ours.arguments)
            elif theirs:
                yield Difference("call_added", theirs.name, after=theirs.arguments)

    def of_models(self, left: ModelStep, right: ModelStep) -> Iterator[Difference]:
        if left.error != right.error:
            yield Difference("error", before=left.error, after=right.error)
        yield from self.of_calls(left, right)
        if left.response and right.response:
            yield from self._of_replies(left, right)

    def of_tools(self, left: ToolStep, right: ToolStep) -> Iterator[Difference]:
        if left.name not in self.output_tools:
            yield from self._of_arguments(left.call, right.call)
        if right.source == "miss":
            return
        if left.handoff != right.handoff:
            before, after = ("hands over" if step.handoff else "returns" for step in (left, right))
            yield Difference("handoff", left.name, before, after)
        no_results = left.result is None and right.result is None
        if (left.error is None) != (right.error is None) or (no_results and left.error != right.error):
            yield Difference("error", left.name, left.error, right.error)
        yield from self._of_texts("result", left.name, left.result, right.result)
        if left.result_media != right.result_media:
            yield Difference("result", left.name, "(attached media)", "(other attached media)")

    def of_guardrails(self, left: GuardrailStep, right: GuardrailStep) -> Iterator[Difference]:
        if {left.passed, right.passed} == {True, False}:
            before, after = ("passed" if step.passed else "failed" for step in (left, right))
            yield Difference("guardrail", before=before, after=after)

    def of_agents(self, left: AgentStep, right: AgentStep, *, error_explained: bool) -> Iterator[Difference]:
        """Where a failed step explains the end, the words that a framework wraps its error in do not count."""
        if left.handoff_from is not None and right.handoff_from is not None and left.name != right.name:
            yield Difference("handoff", before=left.name, after=right.name)
        if left.outcome != right.outcome:
            yield Difference("outcome", before=left.outcome, after=right.outcome)
        elif (left.error is None) != (right.error is None) or (left.error != right.error and not error_explained):
            yield Difference("error", before=left.error, after=right.error)
        if left.outcome == right.outcome != "handed_off":
            yield from self._of_texts("text", None, left.output or "", right.output or "")

    def _of_arguments(self, left: ToolCall, right: ToolCall) -> Iterator[Difference]:
        if left.arguments != right.arguments and self.call_key(left) != self.call_key(right):
            yield from self._of_texts("arguments", left.name, arguments_of(left), arguments_of(right))

    def _of_replies(self, left: ModelStep, right: ModelStep) -> Iterator[Difference]:
        (left_tools, ours), (right_tools, theirs) = self._reply_content(left), self._reply_content(right)
        if left_tools and right_tools and left_tools != right_tools:
            yield Difference("text", before=", ".join(left_tools), after=", ".join(right_tools))
        if len(ours) != len(theirs):
            ours, theirs = ["\n".join(ours)], ["\n".join(theirs)]
        for before, after in zip(ours, theirs, strict=True):
            yield from self._of_texts("text", None, before, after)

    def _reply_content(self, step: ModelStep) -> tuple[list[str], list[str]]:
        """Return the output tools that a reply used, and its text and answers."""
        assert step.response is not None
        message = step.response.message
        answers = [call for call in message.tool_calls if call.name in self.output_tools]
        return [call.name for call in answers], list(filter(None, (message.text, *(a.arguments for a in answers))))

    def _of_texts(
        self, kind: DifferenceKind, tool: str | None, before: str | None, after: str | None
    ) -> Iterator[Difference]:
        if before is None or after is None:
            if before != after:
                yield Difference(kind, tool, before, after)
        elif changes := self.ignore.changes(tool, before, after):
            yield Difference(kind, tool, before, after, tuple(change for change in changes if change.path))
