"""A call of a guarded function inside a replay. It asks the gateway, and follows the instruction."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from spanreplay.guard.classes import Guard, recorded_error
from spanreplay.guard.literals import parse
from spanreplay.guard.protocol import ReplayStopped, send
from spanreplay.guard.turns import current_resumption
from spanreplay.guard.values import UnfitError, as_json, holds_a_set, recorded_value, retrieved_value, return_type

_ACTIONS = ("run", "return", "substitute", "raise")
_running: ContextVar[int | None] = ContextVar("running_call", default=None)
_LABELLED_ERROR = re.compile(r"(\w*(?:Error|Exception)): (.+)", re.DOTALL)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


@dataclass
class GuardedCall:
    guard: Guard
    gateway: str
    instruction: dict[str, Any]
    language: str

    @classmethod
    def reported(cls, guard: Guard, gateway: str, arguments: Mapping[str, object], language: str = "python") -> Self:
        """Tell the gateway of the call, and keep its instruction."""
        as_values = as_json(dict(arguments))
        instruction = send(
            gateway,
            "call",
            language=language,
            name=guard.name,
            replay_class=guard.replay_class,
            arguments=as_values,
            unordered=holds_a_set(as_values),
            within=_running.get(),
            resumption=current_resumption(),
        )
        if not isinstance(instruction, dict) or instruction.get("action") not in _ACTIONS:
            raise ReplayStopped("The replay's gateway gave no instruction that is known here.")
        return cls(guard, gateway, instruction, language)

    @property
    def runs(self) -> bool:
        return bool(self.instruction["action"] == "run")

    def served(self) -> object:
        """Return what the gateway gave in place of running the function, or raise it."""
        instruction, text = self.instruction, self.instruction["text"]
        if instruction["action"] == "raise":
            raise self._error(text, instruction.get("error_type"))
        try:
            kind = return_type(self.guard.function)
            if (documents := instruction.get("documents")) is not None:
                return retrieved_value(documents, text, kind)
            return recorded_value(text, instruction.get("raw"), kind)
        except UnfitError as unfit:
            if instruction["action"] == "substitute":
                return text
            # Without a tool span nothing marks an error but that its text is no value of the tool's.
            if instruction.get("may_be_error") and (self.guard.raises or not unfit.structured):
                # The label is the code's doing, so it must add it again. Left on, its removal would go unseen.
                label, message = found.groups() if (found := _LABELLED_ERROR.fullmatch(text)) else (None, text)
                raise self._error(message, label) from None
            self._report("unfit", reason=str(unfit))
            raise ReplayStopped(str(unfit)) from None

    def _error(self, message: str, recorded_type: str | None) -> Exception:
        self._report("raised", message=message, class_named=bool(self.guard.raises))
        class_name = (recorded_type or "").rpartition(".")[2]
        if not self.guard.raises:
            return recorded_error(message, class_name)
        kind = next((kind for kind in self.guard.raises if kind.__name__ == class_name), self.guard.raises[0])
        # A KeyError prints the repr of its key.
        argument = parse(message, _Verbatim(message)) if issubclass(kind, KeyError) else message
        try:
            return kind(argument)
        except TypeError:  # its constructor wants what a trace does not hold
            error = kind.__new__(kind)
            error.args = (argument,)
            return error

    @contextmanager
    def running(self) -> Iterator[list[object]]:
        """Report the function's real run. The caller appends what it returns or yields to the list."""
        given: list[object] = []
        token = _running.set(self.instruction["call"])
        try:
            yield given
        except Exception as error:
            self._report("ran", error=str(error) or type(error).__name__, error_type=type(error).__name__)
            raise
        finally:
            _running.reset(token)
        self._report("ran", **self._outcome(given[-1] if given else None))

    def _outcome(self, returned: object) -> dict[str, object]:
        return {"value": as_json(returned)}

    def _report(self, topic: str, **message: object) -> None:
        send(self.gateway, topic, language=self.language, call=self.instruction["call"], **message)


def arguments_by_name(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> dict[str, object]:
    """Bind the arguments to their names. An inner decorator may supply or take some, so then they need not fit."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        if not hasattr(function, "__wrapped__"):
            raise TypeError(f"{getattr(function, '__qualname__', 'tool')}() {error}") from None
        return dict(kwargs)
    bound.apply_defaults()
    arguments: dict[str, object] = {}
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif name not in ("self", "cls"):
            arguments[name] = value
    return arguments
