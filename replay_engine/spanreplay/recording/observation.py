"""What one span says, in terms that no longer depend on its convention."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from msgspec import Struct, field
from msgspec.structs import asdict, astuple, replace

from spanreplay.messages import Api, Message, OutputFormat, Parameters, Response, ToolDefinition, Usage
from spanreplay.messages.exchange import Extras
from spanreplay.recording.attachments import Evaluation, Retrieval
from spanreplay.recording.blueprint import GuardrailSpec, Stage
from spanreplay.recording.completeness import is_abridged, is_fuller_conversation, is_fuller_tool_list, says_more

SpanKind: TypeAlias = Literal["agent", "model", "tool", "guardrail", "other"]
LossCause: TypeAlias = Literal["absent", "content_off", "redacted", "cut_short", "dropped", "elsewhere", "unreadable"]


@dataclass(frozen=True, slots=True)
class Payload:
    """What went into and came out of a span that encloses model calls."""

    given: tuple[Message, ...] = ()
    produced: tuple[Message, ...] = ()  # a reply, or the whole conversation
    output: str | None = None
    response: Response | None = None  # the last reply, where its usage and model were kept with it
    pauses: bool = False  # the output says that the run waits for approval
    resumes: bool = False  # the input says that the run goes on from a pause


class Observation(Struct, eq=False, kw_only=True):
    """The facts that one span holds. None means that the span does not say."""

    kind: SpanKind | None = None
    convention: str | None = None
    name: str | None = None
    agent_name: str | None = None  # the agent that this span says it belongs to
    error: str | None = None
    error_type: str | None = None
    http_status: int | None = None
    pauses: bool | None = None  # it ended because the run waits for approval, which is no error
    payload: Callable[[], Payload] | None = None  # parsed on demand: most enclosing spans are never asked

    # A model call. An agent span may hold the same facts on behalf of its calls.
    provider: str | None = None
    api: Api | None = None
    host: str | None = None
    model: str | None = None
    system: str | None = None
    system_role: Literal["system", "developer"] | None = None
    messages: tuple[Message, ...] | None = None
    omits_words: bool | None = None  # `messages` may leave out what the model said beside its tool calls
    prepares: bool | None = None  # `system` and `messages` are those of the next model span beside it
    previous_response: str | None = None  # the earlier turns are on the provider's server
    tools: tuple[ToolDefinition, ...] | None = None
    output_format: OutputFormat | None = None
    output_tools: tuple[str, ...] | None = None
    parameters: Parameters | None = None
    extras: Extras | None = None
    whole_request: bool | None = None  # its settings are recorded as sent, so one that is absent was not sent
    verbatim: bool | None = None  # the request's own body is recorded, so its messages and tools are as sent too
    bare_prompt: bool | None = None  # `messages` is one text that was recorded without a role
    lists_texts: bool | None = None  # the prompt is JSON text of a list of strings, so the reply may be too
    reply: Message | None = None
    inner_turns: tuple[Message, ...] | None = None  # replies and results before `reply`, if the span holds a tool loop
    served_model: str | None = None
    response_id: str | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    cached_in_doubt: bool | None = None  # cached tokens were added to an input count that may have held them
    total_usage: Usage | None = None  # what an enclosing span says that the calls in it used
    may_be_summary: bool | None = None  # it is described like a call, but named like a span around calls
    unpacked: bool | None = None  # messages were parsed out of text
    disputed: str | None = None  # a fact of which two accounts differed; the fuller was taken

    # A tool call.
    call_id: str | None = None
    arguments: str | None = None
    result: str | None = None
    definition: ToolDefinition | None = None
    replay_class: str | None = None

    # Guardrails: an agent's list of them, and one check.
    guardrails: tuple[GuardrailSpec, ...] | None = None
    stage: Stage | None = None
    passed: bool | None = None

    retrieval: Retrieval | None = None
    evaluations: tuple[tuple[Evaluation, str | None], ...] | None = None  # each with the id of the response it scores

    previews: dict[str, LossCause] | None = None  # by field: another convention's key holds only a preview of it
    limit: int | None = None  # the length at which the trace's attribute values were cut
    losses: dict[str, LossCause] = field(default_factory=dict)  # by field: why it is missing, or only partly there

    def holds(self, fact: str) -> bool:
        """Whether the fact is there and whole."""
        return getattr(self, fact) is not None and fact not in self.losses

    def absorb(self, other: Observation) -> None:
        """Take from another account of the same event whatever this one lacks, or holds only in part."""
        if self.parameters and other.parameters:
            self.parameters = with_unset_from(self.parameters, other.parameters)
        self._give_way_to_fuller(other)
        for fact, theirs in zip(_FACTS, astuple(other), strict=False):
            if theirs is not None and (getattr(self, fact) is None or (fact in self.losses and other.holds(fact))):
                setattr(self, fact, theirs)
                self.losses.pop(fact, None)
                if fact in other.losses:
                    self.losses[fact] = other.losses[fact]
        for fact, cause in other.losses.items():
            if getattr(self, fact) is None:
                self.losses.setdefault(fact, cause)

    def _give_way_to_fuller(self, other: Observation) -> None:
        if self.verbatim:
            return
        for fact, is_fuller in _FULLER.items():
            own, theirs = getattr(self, fact), getattr(other, fact)
            if own and theirs and own != theirs and fact not in other.losses and is_fuller(theirs, own):
                setattr(self, fact, None)
                self.disputed = fact if fact != "reply" or own.parts else self.disputed


def with_unset_from(own: Parameters, other: Parameters) -> Parameters:
    return replace(own, **{name: getattr(other, name) for name, value in asdict(own).items() if value is None})


_FACTS = Observation.__struct_fields__[:-1]  # all but `losses`
_FULLER: dict[str, Callable[[Any, Any], bool]] = {
    "system": lambda full, part: is_abridged(part, full),
    "messages": is_fuller_conversation,
    "tools": is_fuller_tool_list,
    "reply": lambda full, part: says_more(full, part) or is_abridged(part.text, full.text),
}
