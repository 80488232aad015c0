"""The messages of the guard protocol, which docs/guard-protocol.md describes. The other side is in `guard/`."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from spanreplay.guard import ReplayClass
from spanreplay.messages import Media


class Declaration(Struct, frozen=True):
    name: str
    replay_class: ReplayClass


class GuardCall(Declaration, frozen=True):
    arguments: dict[str, Any]  # with their defaults filled in
    unordered: bool = False  # they hold a set, whose order is not the model's
    within: int | None = None  # the call whose code made this one
    resumption: str | None = None  # an id of the framework's run, if that went on from a pause


class ServedDocument(Struct, frozen=True):
    content: str
    id: str | None
    metadata: dict[str, Any]
    score: float | None


class GuardInstruction(Struct, frozen=True):
    """The answer to a call. `return` gives a recorded result, and `substitute` one that the user supplied."""

    action: Literal["run", "return", "substitute", "raise"]
    call: int
    text: str = ""
    raw: str | None = None
    error_type: str | None = None
    may_be_error: bool = False
    seen: str | None = None  # what the model saw of an error
    media: tuple[Media, ...] = ()
    documents: tuple[ServedDocument, ...] | None = None  # of a retrieval


class Ran(Struct, frozen=True):
    """The guarded function ran."""

    call: int
    value: Any = None
    error: str | None = None
    error_type: str | None = None


class Raised(Struct, frozen=True):
    """The guard raised a recorded error."""

    call: int
    message: str
    class_named: bool  # by the user, in `raises`


class Unfit(Struct, frozen=True):
    """The recorded result is no value of the function's declared type."""

    call: int
    reason: str


class McpSelection(Struct, frozen=True):
    """An MCP proxy's request for its server's tools. It and `McpFailure` are internal, so the manual omits them."""

    server: str
    patterns: tuple[str, ...] = ()
    prefix: str = ""


class McpFailure(Struct, frozen=True):
    """An MCP proxy could not reach its server."""

    reason: str
