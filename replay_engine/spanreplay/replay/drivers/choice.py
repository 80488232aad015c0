"""Choosing what runs the agent: the user's command, their function, or else the agent rebuilt from the trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from spanreplay.errors import UsageError
from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.runner import Driver


def choose_driver(
    command: Sequence[str],
    command_timeout: float | None,
    function: Callable[[str], object] | None = None,
    *,
    once: bool = False,
) -> Driver:
    if command and function:
        raise UsageError("Give either a command or a function.")
    if (command_timeout is not None or once) and not command:
        given = "--command-once" if once else "--command-timeout"
        raise UsageError(f"{given} is for a command. Give one at the end, after --.")
    if not (command or function):
        return REBUILT_AGENT
    # Imported here because the gateway's server is slow to load, and most reruns have no use for it.
    from spanreplay.replay.drivers.gateway import CommandDriver, FunctionDriver

    return FunctionDriver(function) if function else CommandDriver(command, command_timeout, once=once)
