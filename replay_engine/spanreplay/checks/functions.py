"""The user's functions as checks. A module is imported because the user supplied it, never because a case names it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from pathlib import PurePath
from types import ModuleType

from spanreplay.checks.expectations import split_reference
from spanreplay.checks.protocol import CheckAnswer, CheckContext, Transcript
from spanreplay.errors import UsageError
from spanreplay.recording import Recording
from spanreplay.replay.tool_modules import import_user_module
from spanreplay.text.suggestions import did_you_mean

CheckFunction = Callable[..., object]


class SuppliedFunctions:
    """The functions that checks may name. `references` holds those that were given, and not only their modules."""

    def __init__(self, given: Iterable[str | CheckFunction]) -> None:
        self._modules: dict[str, ModuleType] = {}
        self._functions: dict[str, CheckFunction] = {}
        for item in given:
            if isinstance(item, str):
                self._load(item)
            elif callable(item):
                self._functions[self._reference_of(item)] = item
            else:
                raise UsageError(f"A check is a function or MODULE:FUNCTION, not {item!r}.")
        self.references = tuple(self._functions)
        for reference, function in self._functions.items():
            _argument_count(reference, function)

    def _load(self, reference: str) -> None:
        module, name = split_reference(reference)
        if _module_key(module) not in self._modules:
            self._modules[_module_key(module)] = import_user_module(module)
        if name:
            self._functions[reference] = _function_in(self._modules[_module_key(module)], module, name)

    def _reference_of(self, function: CheckFunction) -> str:
        """Name a function. Lambdas are numbered, since they all have the same name."""
        name = getattr(function, "__name__", type(function).__name__).strip("<>")
        reference = f"{getattr(function, '__module__', None) or 'code'}:{name}"
        return f"{reference}_{len(self._functions) + 1}" if reference in self._functions else reference

    async def evaluate(self, reference: str, context: CheckContext) -> CheckAnswer:
        module, name = split_reference(reference)
        if (function := self._functions.get(reference)) is None:
            if (loaded := self._modules.get(_module_key(module))) is None:
                return CheckAnswer(None, f"{reference} was not imported: --check {module} supplies its module")
            function = _function_in(loaded, module, name)
        arguments = _as_given(context.run), _as_given(context.original)
        try:
            returned = function(*arguments[: _argument_count(reference, function)])
            returned = await returned if inspect.isawaitable(returned) else returned
        except AssertionError as error:
            return CheckAnswer(False, f"{name}: {str(error) or 'an assertion failed'}")
        return _as_answer(name, returned)


def _module_key(module: str) -> str:
    """Return the same key for `tests/checks.py`, `./tests/checks.py` and `tests.checks`."""
    return ".".join(PurePath(module.removesuffix(".py")).parts)


def _function_in(module: ModuleType, module_name: str, name: str) -> CheckFunction:
    function: object = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise UsageError(f"{module_name} has no function {name}.{did_you_mean(name, defined)}")
    return function


def _argument_count(reference: str, function: CheckFunction) -> int:
    for count in (2, 1):
        try:
            inspect.signature(function).bind(*[None] * count)
        except (TypeError, ValueError):
            continue
        return count
    raise UsageError(f"{reference} must take (run, original), or the run alone.")


def _as_given(transcript: Transcript) -> Recording | Transcript:
    return transcript.turns[0] if len(transcript.turns) == 1 else transcript


def _as_answer(name: str, returned: object) -> CheckAnswer:
    """Convert a function's result. Only True passes, since Python would take a score of 0.1 or "no" as true."""
    value, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
    if isinstance(value, bool) or (value is None and reason):
        return CheckAnswer(value, f"{name}: {reason}" if reason else f"{name} returned {value}")
    raise UsageError(f"It returned {value!r:.40}. Return True or False, alone or with a reason.")
