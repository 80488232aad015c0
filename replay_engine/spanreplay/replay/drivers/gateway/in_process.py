"""Points this process's environment and SDK clients at the gateway while a function is replayed."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from spanreplay.errors import UsageError
from spanreplay.guard.protocol import GATEWAY_VARIABLE, task_gateway, thread_gateways
from spanreplay.mcp_proxy.discovery import announced
from spanreplay.replay.drivers.gateway.environment import UNSET_VARIABLES

_SDK_CLIENTS = {"openai": ("OpenAI", "AsyncOpenAI"), "anthropic": ("Anthropic", "AsyncAnthropic")}
_SHARED_WORKERS = ("concurrent.", "asyncio.", "anyio.", "multiprocessing.")

_in_use = threading.Lock()
_set_aside: dict[str, str] = {}


def real_environment() -> dict[str, str]:
    """Return the process's own environment, even while a function's replay has changed `os.environ`."""
    return dict(_set_aside or os.environ)


@contextmanager
def in_this_process(variables: Mapping[str, str]) -> Iterator[None]:
    if not _in_use.acquire(blocking=False):
        raise UsageError("A process can replay one function at a time. To run several at once, make it a command.")
    try:
        gateway = variables[GATEWAY_VARIABLE]
        with (
            _environment(variables),
            _earlier_clients(variables),
            _holding_leftovers(gateway),
            announced(os.getpid(), gateway),
        ):
            yield
    finally:
        _in_use.release()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    _set_aside.update(os.environ)
    try:
        os.environ.update(variables)
        for name in UNSET_VARIABLES:
            os.environ.pop(name, None)
        yield
    finally:
        for name in (*variables, *UNSET_VARIABLES):
            if name in _set_aside:
                os.environ[name] = _set_aside[name]
            else:
                os.environ.pop(name, None)
        _set_aside.clear()


@contextmanager
def _earlier_clients(variables: Mapping[str, str]) -> Iterator[None]:
    """Redirect existing clients. They have read the real address and key, and would spend money."""
    with ExitStack() as undo:
        for sdk, client in _sdk_clients():
            for setting in ("base_url", "api_key"):
                undo.callback(setattr, client, setting, getattr(client, setting))
                value = variables[f"{sdk}_{setting}".upper()]
                setattr(client, setting, f"{value}/" if setting == "base_url" else value)
        yield


def _sdk_clients() -> list[tuple[str, object]]:
    kinds: dict[type, str] = {}
    for sdk, names in _SDK_CLIENTS.items():
        waiting = [kind for name in names if isinstance(kind := getattr(sys.modules.get(sdk), name, None), type)]
        while waiting:
            kinds[kind := waiting.pop()] = sdk
            heirs: list[type] = kind.__subclasses__()
            waiting += [heir for heir in heirs if heir.__module__ != sdk or not heir.__name__.startswith("_")]
    found = [(kinds[type(instance)], instance) for instance in _instances_of(kinds)] if kinds else []
    whole = [(sdk, client) for sdk, client in found if hasattr(client, "base_url")]  # unless making it failed
    # The private client behind `openai.chat` takes its settings from the module.
    return [*whole, ("openai", sys.modules["openai"])] if "openai" in kinds.values() else whole


def _instances_of(classes: Collection[type]) -> list[object]:
    """Search the heap. A server that forks may have frozen it, which hides whatever was made before."""
    class_ids = set(map(id, classes))
    objects = gc.get_objects()
    # If every class is visible, they were all made after any freeze, and so were their instances.
    if sum(id(held) in class_ids for held in objects) < len(classes):
        del objects
        gc.collect()  # or the garbage would be frozen for good
        gc.unfreeze()
        try:
            objects = gc.get_objects()
        finally:
            gc.freeze()
    return [held for held in objects if type(held) in classes]


@contextmanager
def _holding_leftovers(gateway: str) -> Iterator[None]:
    """Keep the tasks and threads that the function leaves behind inside the replay."""
    earlier, token = set(threading.enumerate()), task_gateway.set(gateway)
    try:
        yield
    finally:
        task_gateway.reset(token)
        thread_gateways.update((new, gateway) for new in set(threading.enumerate()) - earlier if not _is_shared(new))


def _is_shared(thread: threading.Thread) -> bool:
    """A pool's worker or an event loop's thread goes on to work for code outside the replay."""
    work = getattr(thread, "_target", None) or type(thread)
    return str(getattr(work, "__module__", "")).startswith(_SHARED_WORKERS)
