"""`@replayable`. Outside a replay it calls the function; inside one it asks the gateway what to do."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing, suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast, overload
from weakref import WeakSet

from spanreplay.guard.classes import MARK, NAME_MARK, Guard, ReplayClass, require_replay_class
from spanreplay.guard.protocol import ReplayStopped, current_gateway, send

if TYPE_CHECKING:
    from spanreplay.guard.calls import GuardedCall

Function = TypeVar("Function", bound=Callable[..., object])
ErrorClasses: TypeAlias = type[Exception] | tuple[type[Exception], ...]
# Reports a call to the gateway at an address, given the call's positional and keyword arguments.
CallReporter: TypeAlias = Callable[[str, tuple[Any, ...], dict[str, Any]], "GuardedCall"]

guards: WeakSet[Guard] = WeakSet()  # of this process, for a replay that starts after they were made


@overload
def replayable(
    function: Function, /, *, replay_class: ReplayClass = ..., name: str | None = ..., raises: ErrorClasses = ...
) -> Function: ...
@overload
def replayable(
    *, replay_class: ReplayClass = ..., name: str | None = ..., raises: ErrorClasses = ...
) -> Callable[[Function], Function]: ...
def replayable(
    function: Function | None = None,
    /,
    *,
    replay_class: ReplayClass = "side_effecting",
    name: str | None = None,
    raises: ErrorClasses = (),
) -> Function | Callable[[Function], Function]:
    """Guard a tool. In a replay it gives the recorded result, and runs only where the user asked for that.

    `name` is the tool's name for the model, where that is not the function's. `raises` is the class to raise a recorded
    error as; of several, the one that the trace names, or else the first.
    """
    require_replay_class(replay_class)
    classes = raises if isinstance(raises, tuple) else (raises,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in classes):
        raise TypeError(f"raises must be an exception class or a tuple of them, not {raises!r}")

    def decorate(function: Function) -> Function:
        if isinstance(function, staticmethod | classmethod):
            return cast(Function, type(function)(decorate(cast(Function, function.__func__))))
        _require_function(function, name)
        guard = Guard(function, name or function.__name__, replay_class, classes)
        guarded = intercepted(function, partial(_report, guard))
        setattr(guarded, MARK, replay_class)
        setattr(guarded, NAME_MARK, name)
        declare(guard)
        return cast(Function, guarded)

    return decorate if function is None else decorate(function)


def declare(guard: Guard) -> None:
    """Make the guard known to the current replay, and to any that starts later in this process."""
    guards.add(guard)
    if gateway := current_gateway():
        with suppress(ReplayStopped):  # a call will meet the same trouble, and an import should not
            send(gateway, "declare", name=guard.name, replay_class=guard.replay_class)


def _require_function(function: object, name: str | None) -> None:
    if isinstance(function, str):
        raise TypeError(f"Give the class by keyword: @replayable(replay_class={function!r}).")
    if isinstance(function, partial):
        if not name:
            raise TypeError("A partial has no name. Give the tool's: replayable(function, name=...).")
    elif not (inspect.isroutine(function) and hasattr(function, "__name__")):
        raise TypeError(
            f"@replayable takes a function, not a {type(function).__name__}. "
            "Put it directly above the def, below the framework's decorator."
        )


def _report(guard: Guard, gateway: str, args: tuple[object, ...], kwargs: dict[str, object]) -> GuardedCall:
    from spanreplay.guard.calls import GuardedCall, arguments_by_name  # production has no use for them

    return GuardedCall.reported(guard, gateway, arguments_by_name(guard.function, args, kwargs))


def intercepted(function: Callable[..., Any], report: CallReporter) -> Callable[..., object]:
    """Return a wrapper of the function's own kind (sync, async or generator), since frameworks inspect that."""
    if inspect.isasyncgenfunction(function):
        wrapper = _async_generator
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator
    else:
        wrapper = _async if inspect.iscoroutinefunction(function) else _sync
    return wraps(function)(wrapper(function, report))


def _reported(report: CallReporter, args: tuple[object, ...], kwargs: dict[str, object]) -> GuardedCall | None:
    """Report the call, or return None outside a replay. The gateway has its own thread, so blocking is safe."""
    gateway = current_gateway()
    return report(gateway, args, kwargs) if gateway else None


def _sync(function: Callable[..., Any], report: CallReporter) -> Callable[..., object]:
    def guarded(*args: object, **kwargs: object) -> object:
        if (call := _reported(report, args, kwargs)) is None:
            return function(*args, **kwargs)
        if not call.runs:
            return call.served()
        with call.running() as returned:
            returned.append(function(*args, **kwargs))
        return returned[0]

    return guarded


def _async(function: Callable[..., Any], report: CallReporter) -> Callable[..., object]:
    async def guarded(*args: object, **kwargs: object) -> object:
        if (call := _reported(report, args, kwargs)) is None:
            return await function(*args, **kwargs)
        if not call.runs:
            return call.served()
        with call.running() as returned:
            returned.append(await function(*args, **kwargs))
        return returned[0]

    return guarded


def _generator(function: Callable[..., Any], report: CallReporter) -> Callable[..., object]:
    def guarded(*args: object, **kwargs: object) -> Generator[object, Any, object]:
        if (call := _reported(report, args, kwargs)) is None:
            return (yield from function(*args, **kwargs))
        if not call.runs:
            yield call.served()
            return None
        with call.running() as yielded:
            yielded.extend(function(*args, **kwargs))
        yield from yielded
        return None

    return guarded


def _async_generator(function: Callable[..., Any], report: CallReporter) -> Callable[..., object]:
    async def guarded(*args: object, **kwargs: object) -> AsyncIterator[object]:
        if (call := _reported(report, args, kwargs)) is None:
            async with aclosing(function(*args, **kwargs)) as items:
                async for item in items:
                    yield item
        elif not call.runs:
            yield call.served()
        else:
            with call.running() as yielded:
                yielded.extend([item async for item in function(*args, **kwargs)])
            for item in yielded:
                yield item

    return guarded
