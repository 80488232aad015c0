"""Agents that a tool's code starts during a replay. The replay runs them, so that they follow its rules."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

from spanreplay.errors import UsageError

Runner = TypeVar("Runner")


class NestedAgents(Generic[Runner]):
    """Holds the runner of the replay whose tool code is running in the current context."""

    def __init__(self) -> None:
        self._runner: ContextVar[Runner | None] = ContextVar("agent_runner", default=None)
        self._replaying_threads: list[threading.Thread] = []  # one entry for each tool that a replay is running

    @contextmanager
    def run_by(self, runner: Runner) -> Iterator[None]:
        """Hand every agent that starts inside this block to `runner`."""
        token = self._runner.set(runner)
        thread = threading.current_thread()
        self._replaying_threads.append(thread)
        try:
            yield
        finally:
            self._replaying_threads.remove(thread)
            self._runner.reset(token)

    def runner_for(self, agent_name: str) -> Runner | None:
        """Return the replay's runner, or None if the agent may run live."""
        if runner := self._runner.get():
            return runner
        # A new thread does not inherit the context, so nothing tells a tool's thread from an unrelated one.
        known_threads = (threading.main_thread(), *self._replaying_threads)
        if self._replaying_threads and threading.current_thread() not in known_threads:
            raise UsageError(
                f"Agent {agent_name} was not run: a replay is running tool code, and in this thread the agent would "
                "escape its rules. Start it with asyncio.to_thread or contextvars.copy_context().run."
            )
        return None
