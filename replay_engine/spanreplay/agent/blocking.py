"""Calling async code from sync code, wherever that happens to run."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but also inside a running event loop, as in a notebook or an async tool."""
    if not _loop_is_running():
        return asyncio.run(work)
    started: Future[asyncio.Task[T]] = Future()

    async def as_task() -> T:
        started.set_result(task := asyncio.create_task(work))
        return await task

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(copy_context().run, asyncio.run, as_task())
        try:
            return outcome.result()
        except KeyboardInterrupt:  # only this thread hears it, and the other would go on spending
            with suppress(RuntimeError):  # its loop has closed meanwhile
                started.result().get_loop().call_soon_threadsafe(started.result().cancel)
            raise


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
