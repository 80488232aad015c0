"""`@replayable`. Outside a replay it calls the function; inside one it asks the gateway what to do."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing, suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast, get_args, overload
from weakref import WeakSet

from spanreplay.guard.classes import MARK, NAME_MARK, Guard, ReplayClass
from spanreplay.guard.protocol import ReplayStopped, current_gateway, send

if TYPE_CHECKING:
    from spanreplay.guard.calls import GuardedCall

Function = TypeVar("Function", bound=Callable[..., object])
ErrorClasses: TypeAlias = type[Exception] | tuple[type[Exception], ...]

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
    if replay_class not in get_args(ReplayClass):
        raise ValueError(f"replay_class must be one of {', '.join(get_args(ReplayClass))}, not {replay_class!r}")
    classes = raises if isinstance(raises, tuple) else (raises,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in classes):
        raise TypeError(f"raises must be an exception class or a tuple of them, not {raises!r}")

    def decorate(function: Function) -> Function:
        if isinstance(function, staticmethod | classmethod):
            return cast(Function, type(function)(decorate(cast(Function, function.__func__))))
        _require_function(function)
        guard = Guard(function, name or function.__name__, replay_class, classes)
        guarded = wraps(function)(_wrapper(guard))
        setattr(guarded, MARK, replay_class)
        setattr(guarded, NAME_MARK, name)
        guards.add(guard)
        if gateway := current_gateway():
            with suppress(ReplayStopped):  # a call will meet the same trouble, and an import should not
                send(gateway, "declare", name=guard.name, replay_class=replay_class)
        return cast(Function, guarded)

    return decorate if function is None else decorate(function)


def _require_function(function: object) -> None:
    if isinstance(function, str):
        raise TypeError(f"Give the class by keyword: @replayable(replay_class={function!r}).")
    if not (inspect.isroutine(function) and hasattr(function, "__name__")):
        raise TypeError(
            f"@replayable takes a function, not a {type(function).__name__}. "
            "Put it directly above the def, below the framework's decorator."
        )


def _reported(guard: Guard, args: tuple[object, ...], kwargs: dict[str, object]) -> GuardedCall | None:
    """Report the call, or return None outside a replay. The gateway answers at once, so blocking is harmless."""
    if not (gateway := current_gateway()):
        return None
    from spanreplay.guard.calls import GuardedCall  # production has no use for it

    return GuardedCall.reported(guard, gateway, args, kwargs)


def _wrapper(guard: Guard) -> Callable[..., object]:
    """Return a wrapper of the function's own kind (sync, async or generator), since frameworks inspect that."""
    if inspect.isasyncgenfunction(guard.function):
        return _async_generator(guard)
    if inspect.isgeneratorfunction(guard.function):
        return _generator(guard)
    return _async(guard) if inspect.iscoroutinefunction(guard.function) else _sync(guard)


def _sync(guard: Guard) -> Callable[..., object]:
    def guarded(*args: object, **kwargs: object) -> object:
        if (call := _reported(guard, args, kwargs)) is None:
            return guard.function(*args, **kwargs)
        if not call.runs:
            return call.served()
        with call.running() as returned:
            returned.append(guard.function(*args, **kwargs))
        return returned[0]

    return guarded


def _async(guard: Guard) -> Callable[..., object]:
    async def guarded(*args: object, **kwargs: object) -> object:
        if (call := _reported(guard, args, kwargs)) is None:
            return await guard.function(*args, **kwargs)
        if not call.runs:
            return call.served()
        with call.running() as returned:
            returned.append(await guard.function(*args, **kwargs))
        return returned[0]

    return guarded


def _generator(guard: Guard) -> Callable[..., object]:
    def guarded(*args: object, **kwargs: object) -> Generator[object, Any, object]:
        if (call := _reported(guard, args, kwargs)) is None:
            return (yield from guard.function(*args, **kwargs))
        if not call.runs:
            yield call.served()
            return None
        with call.running() as yielded:
            yielded.extend(guard.function(*args, **kwargs))
        yield from yielded
        return None

    return guarded


def _async_generator(guard: Guard) -> Callable[..., object]:
    async def guarded(*args: object, **kwargs: object) -> AsyncIterator[object]:
        if (call := _reported(guard, args, kwargs)) is None:
            async with aclosing(guard.function(*args, **kwargs)) as items:
                async for item in items:
                    yield item
        elif not call.runs:
            yield call.served()
        else:
            with call.running() as yielded:
                yielded.extend([item async for item in guard.function(*args, **kwargs)])
            for item in yielded:
                yield item

    return guarded
