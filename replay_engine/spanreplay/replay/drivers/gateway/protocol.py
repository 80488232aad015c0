"""What a guard and the gateway say to each other. The guard's side is `spanreplay.guard.calls`."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from spanreplay.guard import ReplayClass


class Declaration(Struct, frozen=True):
    name: str
    replay_class: ReplayClass


class GuardCall(Declaration, frozen=True):
    arguments: dict[str, Any]  # with their defaults filled in
    unordered: bool = False  # they hold a set, whose order is not the model's
    within: int | None = None  # the call whose code made this one


class GuardInstruction(Struct, frozen=True):
    """`return` gives a recorded result, and `substitute` one that the user supplied."""

    action: Literal["run", "return", "substitute", "raise"]
    call: int
    text: str = ""
    raw: str | None = None
    error_type: str | None = None
    may_be_error: bool = False


class Ran(Struct, frozen=True):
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
