"""Rerunning a fork through a command or a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, Unpack

from spanreplay.agent.blocking import run_blocking
from spanreplay.errors import UsageError
from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.conversations.runner import ConversationRunner
from spanreplay.replay.drivers.gateway.runs import CommandDriver, FunctionDriver
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Driver, Runner
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.result import OwnCodeResult

# A conversation's fork gives a `ConversationResult`. With Any, typed code that reruns a trace need not narrow it.
AnyOwnCodeResult: TypeAlias = OwnCodeResult | Any


def rerun_command(
    fork: AnyFork,
    command: Sequence[str],
    *,
    budget: Budget | None = None,
    command_timeout: float | None = None,
    command_once: bool = False,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> AnyOwnCodeResult:
    """Run the command against the recording, store the run as a child of the original, and compare the two.

    `command_timeout` is in seconds, and leaves out waits for a live model. With `ask_anew`, a live mode asks the model
    from the fork on even where the request is the recorded one. `options` are those of `Fork.rerun`.
    For a conversation the command is started once a turn, or with `command_once`, once for all.
    """
    return run_blocking(
        arerun_command(
            fork,
            command,
            budget=budget,
            command_timeout=command_timeout,
            command_once=command_once,
            ask_anew=ask_anew,
            **options,
        )
    )


async def arerun_command(
    fork: AnyFork,
    command: Sequence[str],
    *,
    budget: Budget | None = None,
    command_timeout: float | None = None,
    command_once: bool = False,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> AnyOwnCodeResult:
    """As `rerun_command`. Cancelling it ends the command, and stores what ran."""
    driver = CommandDriver(command, command_timeout, once=command_once)
    return await _runner(fork, driver, budget, ask_anew, options).run()


def rerun_callable(
    fork: AnyFork,
    function: Callable[[str], object],
    *,
    budget: Budget | None = None,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> AnyOwnCodeResult:
    """As `rerun_command`, in this process and thread. The function, sync or async, is given the input, or each turn's.

    Clients of the official SDKs that were made earlier are pointed at the gateway meanwhile. Any other must be made
    when the function is called, or it has the real address and key.
    """
    driver = FunctionDriver(function)
    return _runner(fork, driver, budget, ask_anew, options).run_in_this_thread(driver.run_in_this_thread)


async def arerun_callable(
    fork: AnyFork,
    function: Callable[[str], object],
    *,
    budget: Budget | None = None,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> AnyOwnCodeResult:
    """As `rerun_callable`. An async function runs on the caller's event loop."""
    driver = FunctionDriver(function)
    return await _runner(fork, driver, budget, ask_anew, options).run()


def _runner(
    fork: AnyFork, driver: Driver, budget: Budget | None, ask_anew: bool, options: OptionKeywords
) -> Runner | ConversationRunner:
    if not isinstance(fork, AnyFork):
        raise UsageError(f"Your own code reruns a fork, not {fork!r}. Give it Replay.load(id).fork().")
    scheduler = Scheduler.from_options(driver, options, budget=budget)
    return fork.runner(scheduler, ask_anew=ask_anew, **options)
