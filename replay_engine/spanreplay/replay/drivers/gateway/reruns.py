"""Rerunning a fork through a command or a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Unpack

from spanreplay.agent.blocking import run_blocking
from spanreplay.errors import UsageError
from spanreplay.replay import Fork
from spanreplay.replay.drivers.gateway.result import OwnCodeResult
from spanreplay.replay.drivers.gateway.runs import CommandDriver, FunctionDriver
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Driver, Rerun
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.options import OptionKeywords


def rerun_command(
    fork: Fork,
    command: Sequence[str],
    *,
    budget: Budget | None = None,
    command_timeout: float | None = None,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> OwnCodeResult:
    """Run the command against the recording, store the run as a child of the original, and compare the two.

    `command_timeout` is in seconds, and leaves out waits for a live model. With `ask_anew`, a live mode asks the model
    from the fork on even where the request is the recorded one. `options` are those of `Fork.rerun`.
    """
    return run_blocking(
        arerun_command(fork, command, budget=budget, command_timeout=command_timeout, ask_anew=ask_anew, **options)
    )


async def arerun_command(
    fork: Fork,
    command: Sequence[str],
    *,
    budget: Budget | None = None,
    command_timeout: float | None = None,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> OwnCodeResult:
    """As `rerun_command`. Cancelling it ends the command, and stores what ran."""
    driver = CommandDriver(command, command_timeout)
    rerun = _new_rerun(fork, driver, budget, ask_anew, options)
    return await rerun.checked(await driver.run(rerun))


def rerun_callable(
    fork: Fork,
    function: Callable[[str], object],
    *,
    budget: Budget | None = None,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> OwnCodeResult:
    """As `rerun_command`, in this process and thread. The function, sync or async, is given the input.

    Clients of the official SDKs that were made earlier are pointed at the gateway meanwhile. Any other must be made
    when the function is called, or it has the real address and key.
    """
    driver = FunctionDriver(function)
    rerun = _new_rerun(fork, driver, budget, ask_anew, options)
    return run_blocking(rerun.checked(driver.run_in_this_thread(rerun)))


async def arerun_callable(
    fork: Fork,
    function: Callable[[str], object],
    *,
    budget: Budget | None = None,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> OwnCodeResult:
    """As `rerun_callable`. An async function runs on the caller's event loop."""
    driver = FunctionDriver(function)
    rerun = _new_rerun(fork, driver, budget, ask_anew, options)
    return await rerun.checked(await driver.run(rerun))


def _new_rerun(fork: Fork, driver: Driver, budget: Budget | None, ask_anew: bool, options: OptionKeywords) -> Rerun:
    if not isinstance(fork, Fork):
        raise UsageError(f"Your own code reruns a fork, not {fork!r}. Give it Replay.load(id).fork().")
    scheduler = Scheduler.from_options(driver, options, budget=budget)
    return fork.runner(scheduler, ask_anew=ask_anew, **options).new_rerun()
