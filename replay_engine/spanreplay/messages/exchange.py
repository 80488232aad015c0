"""The request and response of one model call, in a form that is the same for every API."""

from __future__ import annotations

from operator import add
from typing import Any, Literal, TypeAlias

from msgspec.structs import astuple

from spanreplay.messages.parts import Frozen, Message

Api: TypeAlias = Literal["openai_chat", "openai_responses", "anthropic_messages", "gemini", "bedrock_converse"]
# Settings that only some APIs have, by their path in the body. None stands for one that is recorded but never sent.
Extras: TypeAlias = dict[str, Any]


class ToolDefinition(Frozen, frozen=True):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None  # a JSON schema, never rewritten
    strict: bool | None = None
    hosted: dict[str, Any] | None = None  # a tool that runs at the provider: its whole definition, in that shape
    extras: dict[str, Any] | None = None  # the definition's other keys, with `type` where it is not a function

    @property
    def kind(self) -> str:
        """`function`, or the provider's type for the tool, such as `custom` or `bash_20250124`."""
        return str((self.hosted or self.extras or {}).get("type") or ("hosted" if self.hosted else "function"))


class OutputFormat(Frozen, frozen=True):
    """A requirement that the answer is JSON: of the schema, or without one any object."""

    schema: dict[str, Any] | None = None
    name: str | None = None
    strict: bool | None = None


class Parameters(Frozen, frozen=True, forbid_unknown_fields=True):
    """The settings that the APIs share. None means that it was not set, or that the trace does not say."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_tokens: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    tool_choice: str | None = None  # auto, none, required, or a tool's name
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    thinking_budget: int | None = None  # tokens; 0 is off and -1 lets the model choose
    verbosity: str | None = None


class Request(Frozen, frozen=True, kw_only=True):
    """A request to a model. Its leading system messages are held in `system`, not among `messages`."""

    model: str | None = None
    system: str | None = None
    system_role: Literal["system", "developer"] = "system"
    messages: tuple[Message, ...] = ()
    tools: tuple[ToolDefinition, ...] = ()
    output_format: OutputFormat | None = None
    parameters: Parameters = Parameters()
    extras: Extras | None = None


class Usage(Frozen, frozen=True):
    """Token counts. Input includes the cached tokens, and output the reasoning tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    # These have prices of their own. The tokens among them are part of the counts above.
    cache_write_1h_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    output_image_tokens: int = 0
    web_searches: int = 0
    file_searches: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(add, astuple(self), astuple(other)))


class Response(Frozen, frozen=True, kw_only=True):
    message: Message
    model: str | None = None  # the revision that answered
    id: str | None = None
    finish_reason: str | None = None  # stop, tool_call, length, refusal, content_filter, or the provider's own word
    usage: Usage | None = None
