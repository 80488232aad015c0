"""The steps of a run, numbered across the trace in causal order.

An agent step comes first. Then come its model steps, each followed by its tool steps in the order of the calls. A
sub-agent's steps directly follow the tool step that ran it, and a handoff's target follows the agent that handed over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal, TypeAlias

from spanreplay.messages import Media, Message, Request, Response, ToolCall, ToolResult, Usage
from spanreplay.messages.parts import Frozen
from spanreplay.recording.blueprint import Blueprint, Route, Stage
from spanreplay.recording.price_list import Price

Source: TypeAlias = Literal["recorded", "stale", "live", "override", "miss", "similar", "borrowed", "simulated"]
RunOutcome: TypeAlias = Literal["answered", "failed", "handed_off", "unfinished", "paused"]
Fact: TypeAlias = Literal["model", "system", "messages", "tools", "output_format", "parameters"]


def last_input(messages: Sequence[Message]) -> str:
    return next((message.text for message in reversed(messages) if message.role == "user"), "")


class Edit(Frozen, frozen=True):
    """In the conversation, the `removed` messages from position `at` on gave way to the `inserted` ones."""

    at: int | None  # None: at the end
    removed: tuple[Message, ...] = ()
    inserted: tuple[Message, ...] = ()


class Transition(Frozen, frozen=True, kw_only=True):
    """What a framework changed before a model call, beyond adding the last reply and its tool results."""

    changed: tuple[Fact, ...] = ()  # the new values are in that call's own request
    edits: tuple[Edit, ...] = ()


class _Step(Frozen, frozen=True, kw_only=True, tag_field="kind"):
    index: int = 0
    parent: int | None = None  # its agent step; for a sub-agent, the step that ran it
    name: str
    span_id: str | None = None  # None where the trace has no span for it
    start_ns: int = 0
    end_ns: int = 0
    error: str | None = None
    source: Source | None = None  # only in a rerun


class AgentStep(_Step, frozen=True, kw_only=True, tag="agent"):
    kind: ClassVar[Literal["agent"]] = "agent"

    blueprint: Blueprint
    messages: tuple[Message, ...] = ()  # earlier turns and the input, as its first model call got them
    output: str | None = None  # the last reply's text, an output tool's arguments, or a result returned directly
    outcome: RunOutcome = "answered"
    handoff_from: int | None = None  # the tool step that passed control to it
    aside: bool = False  # an outermost run beside the main one, such as a call that writes a title
    resumed: bool = False  # it goes on from a pause in an earlier trace, so `messages` end in tool results

    @property
    def input(self) -> str:
        return last_input(self.messages)


class ModelStep(_Step, frozen=True, kw_only=True, tag="llm"):
    """A model call. One that failed has an `error` and no `response`; a retry of it is a step of its own."""

    kind: ClassVar[Literal["llm"]] = "llm"

    route: Route = Route()
    request: Request  # as complete as the trace allows, with an id on every call and result
    response: Response | None = None
    lacks: tuple[Fact, ...] = ()  # what of the request the trace does not hold for this call: inferred or empty
    transition: Transition | None = None
    status: int | None = None  # the HTTP status of a failed call, where it is known
    lost_attempts: tuple[Usage, ...] = ()  # live attempts that gave no answer and may have been billed, as counted
    price: Price | None = None  # the user's own, where one was given for this live call


class ToolStep(_Step, frozen=True, kw_only=True, tag="tool"):
    """A call and its result. A call to an output tool that ended the run has no step."""

    kind: ClassVar[Literal["tool"]] = "tool"

    call_id: str | None = None  # None for a tool that the program ran without a model asking
    arguments: str = ""
    result: str | None = None  # the text that the model saw, for a failed tool too; None if the trace has none
    result_media: tuple[Media, ...] = ()
    result_seen: bool = True  # False where no request holds the result, so the tool span supplied it
    raw_result: str | None = None  # what the tool returned, where that is not `result`; JSON unless it is text
    error_type: str | None = None  # the class of what it raised
    handoff: bool = False
    replay_class: str | None = None  # as the trace claims it
    waiting: bool = False  # the run paused before this call ran, so it has no result and had no effect
    resumes: str | None = None  # the id of the call, asked for in an earlier trace, that this step carries out
    borrowed_from: str | None = None  # the id of the trace whose result a rerun took for this call

    @property
    def asked_for(self) -> bool:
        """Whether a model asked for it, in this trace or before a pause."""
        return self.call_id is not None or self.resumes is not None

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.name, self.arguments, self.call_id)

    @property
    def message(self) -> Message:
        """The result as the next request holds it."""
        failed = self.error is not None
        return Message.tool(ToolResult(self.result or "", self.call_id, self.name, failed, self.result_media))


class GuardrailStep(_Step, frozen=True, kw_only=True, tag="guardrail"):
    """A check: before the first model step, around a tool step, or after the last step, according to its stage."""

    kind: ClassVar[Literal["guardrail"]] = "guardrail"

    stage: Stage
    passed: bool | None  # None: not checked
    reason: str | None = None


Step: TypeAlias = AgentStep | ModelStep | ToolStep | GuardrailStep
