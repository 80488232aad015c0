"""Messages and their parts, in the one form that every provider and trace convention is read into."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from msgspec import Struct


class Frozen(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """Base of the immutable values; change one with `msgspec.structs.replace`."""


class _Part(Frozen, tag_field="type", frozen=True):
    pass


class Text(_Part, tag="text", frozen=True):
    text: str
    signature: str | None = None  # Gemini signs parts of every kind


class ToolCall(_Part, tag="tool_call", frozen=True):
    name: str
    arguments: str  # as the model wrote them, which may not be valid JSON
    id: str | None = None
    signature: str | None = None
    extras: dict[str, Any] | None = None  # what its API needs back with it, with `type` where it calls no function

    @property
    def kind(self) -> str:
        return str((self.extras or {}).get("type") or "function")


class Media(_Part, tag="media", frozen=True):
    """An image, sound or file, held inline, by address or by a provider's id. An address is never fetched."""

    modality: str  # image, audio, video or document
    mime_type: str | None = None
    data: str | None = None  # base64
    uri: str | None = None
    file_id: str | None = None
    filename: str | None = None
    detail: str | None = None


class Opaque(_Part, tag="opaque", frozen=True):
    """A part that only one shape knows, such as a hosted tool's call. It goes back untouched to that shape alone."""

    shape: str  # an `Api`, or the name of a trace convention
    payload: dict[str, Any]


class ToolResult(_Part, tag="tool_result", frozen=True):
    content: str  # the text that the model saw
    call_id: str | None = None
    name: str | None = None
    is_error: bool = False
    media: tuple[Media, ...] = ()
    opaque: tuple[Opaque, ...] = ()


class Reasoning(_Part, tag="reasoning", frozen=True):
    """A model's thinking, with what its provider needs to be given back unchanged."""

    text: str = ""
    signature: str | None = None
    encrypted: str | None = None
    id: str | None = None
    next_id: str | None = None  # OpenAI Responses takes reasoning back only with the id of the item that followed it
    api: str | None = None  # the `Api` that it came through, where that is known


Part: TypeAlias = Text | ToolCall | ToolResult | Media | Reasoning | Opaque
Role: TypeAlias = Literal["system", "developer", "user", "assistant", "tool"]


class Message(Frozen, frozen=True):
    """One turn. A reply is one `assistant` message, and each tool result is a `tool` message of its own."""

    role: Role
    parts: tuple[Part, ...] = ()
    name: str | None = None
    phase: str | None = None  # OpenAI Responses wants an assistant message's phase back

    @classmethod
    def user(cls, text: str) -> Message:
        return cls("user", (Text(text),))

    @classmethod
    def assistant(cls, text: str = "", *calls: ToolCall) -> Message:
        return cls("assistant", (Text(text), *calls) if text else calls)

    @classmethod
    def tool(cls, result: ToolResult) -> Message:
        return cls("tool", (result,))

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        return tuple([part for part in self.parts if isinstance(part, ToolResult)])
