"""The agent loop. The same code runs a live agent and a replay; only the backend that answers it differs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from spanreplay.messages import Message, Request, ToolCall
from spanreplay.recording import AgentStep, Blueprint, GuardrailSpec, GuardrailStep, ModelStep, Step, ToolStep
from spanreplay.recording.blueprint import Stage
from spanreplay.recording.steps import RunOutcome, last_input
from spanreplay.recording.transitions import extended

_Step = TypeVar("_Step", bound=Step)


class Ending(Struct, frozen=True):
    outcome: RunOutcome
    output: str | None = None
    error: str | None = None
    blocked_by: str | None = None  # a guardrail's name

    @classmethod
    def of(cls, agent: AgentStep) -> Ending:
        return cls(agent.outcome, agent.output, agent.error)

    def applied_to(self, agent: _Step) -> _Step:
        return replace(agent, outcome=self.outcome, output=self.output, error=self.error)


class Backend(Protocol):
    """Answers the loop's model calls, tool calls and guardrail checks, and records each as a step."""

    def revise(self, request: Request) -> Request:
        """Apply the changes that a framework makes to the request between calls."""

    async def ask(self, request: Request) -> ModelStep: ...

    async def use_tools(self, calls: Sequence[ToolCall]) -> Sequence[ToolStep]:
        """Return one step for each call, in the order of the calls."""

    async def check(self, guardrail: GuardrailSpec, text: str) -> GuardrailStep: ...

    def is_answer(self, call: ToolCall) -> bool:
        """Whether the call is to an output tool, and so ends the run."""

    def settle(self, ending: Ending | None) -> Ending | None:
        """Confirm or replace the loop's ending after a turn. Return None to go on."""


class _BlockedError(Exception):
    def __init__(self, verdict: GuardrailStep) -> None:
        self.verdict = verdict


class Loop:
    def __init__(self, blueprint: Blueprint, messages: tuple[Message, ...], backend: Backend) -> None:
        self._guardrails = blueprint.guardrails
        self._backend = backend
        self._request = blueprint.request(messages)

    @property
    def conversation(self) -> tuple[Message, ...]:
        return self._request.messages

    async def run(self) -> Ending:
        try:
            await self._guard("input", [last_input(self.conversation)])
            ending = None
            while ending is None:
                ending = self._backend.settle(await self._turn())
            if ending.output is not None:
                await self._guard("output", [ending.output])
        except _BlockedError as blocked:
            verdict = blocked.verdict
            error = f"Guardrail {verdict.name} blocked the {verdict.stage.replace('_', ' ')}: {verdict.reason}"
            return Ending("failed", error=error, blocked_by=verdict.name)
        return ending

    async def _turn(self) -> Ending | None:
        self._request = self._backend.revise(self._request)
        step = await self._backend.ask(self._request)
        if step.response is None:
            return Ending("failed", error=step.error)
        reply = step.response.message
        answers = [call for call in reply.tool_calls if self._backend.is_answer(call)]
        calls = [call for call in reply.tool_calls if call not in answers]
        # Every call is checked before any runs, so that a blocked one stops its siblings as well.
        await self._guard("tool_call", [call.arguments for call in calls])
        results = await self._backend.use_tools(calls) if calls else ()
        await self._guard("tool_result", [result.result for result in results if result.result is not None])
        self._request = extended(self._request, reply, *(result.message for result in results))
        if answers or not calls:
            return Ending("answered", answers[0].arguments if answers else reply.text)
        return Ending("handed_off") if any(result.handoff for result in results) else None

    async def _guard(self, stage: Stage, texts: Sequence[str]) -> None:
        for text in texts:
            for guardrail in self._guardrails:
                if guardrail.stage == stage:
                    verdict = await self._backend.check(guardrail, text)
                    if verdict.passed is False and guardrail.blocking:
                        raise _BlockedError(verdict)
