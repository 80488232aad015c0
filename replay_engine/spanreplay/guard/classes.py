"""What a guard declares about its tool: the name, and the replay class, which says if it is safe to run again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

ReplayClass: TypeAlias = Literal["read_only", "idempotent", "side_effecting"]

MARK = "__replay_class__"
NAME_MARK = "__replay_name__"


class RecordedToolError(Exception):
    """The exception that a guard raises for a recorded error, unless `raises` names another class."""


def recorded_error(message: str, class_name: str) -> RecordedToolError:
    """Return a `RecordedToolError` whose class has the recorded name, since some frameworks show that to the model."""
    if not class_name.isidentifier():
        return RecordedToolError(message)
    members = {
        "__qualname__": RecordedToolError.__qualname__,  # so that a traceback says what it really is
        "__reduce__": lambda _: (recorded_error, (message, class_name)),  # for a process pool
    }
    error: RecordedToolError = type(class_name, (RecordedToolError,), members)(message)
    return error


@dataclass(frozen=True, eq=False)
class Guard:
    function: Callable[..., Any]
    name: str
    replay_class: ReplayClass
    raises: tuple[type[Exception], ...]


def require_replay_class(replay_class: object) -> None:
    if replay_class not in get_args(ReplayClass):
        raise ValueError(f"replay_class must be one of {', '.join(get_args(ReplayClass))}, not {replay_class!r}")


def replay_class_of(function: object) -> ReplayClass:
    """Return the declared class. A function without a guard is taken to have side effects."""
    declared: ReplayClass = getattr(function, MARK, "side_effecting")
    return declared if declared in get_args(ReplayClass) else "side_effecting"


def declares_replay_class(function: object) -> bool:
    return hasattr(function, MARK)


def tool_name_of(function: object, otherwise: str = "") -> str:
    """Return the name given to `@replayable`, or `otherwise`, or else the function's own."""
    return str(getattr(function, NAME_MARK, None) or otherwise or getattr(function, "__name__", ""))
