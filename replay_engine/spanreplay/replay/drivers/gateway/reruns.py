"""Rerunning a fork through a command or a function."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Unpack

from spanreplay.agent.blocking import run_blocking
from spanreplay.errors import UsageError
from spanreplay.recording import AgentStep
from spanreplay.replay import Fork, Repeated, RerunResult
from spanreplay.replay.changes import Changes
from spanreplay.replay.drivers.gateway.environment import input_of
from spanreplay.replay.drivers.gateway.programs import catching
from spanreplay.replay.drivers.gateway.requests import require_known_parts
from spanreplay.replay.drivers.gateway.result import OwnCodeResult
from spanreplay.replay.drivers.gateway.runs import CommandRunner, Gateway
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import Plan, make_plan, tool_names
from spanreplay.replay.repeat import repeat, require_repeatable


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
    """Cancelling it ends the command, and stores what ran."""
    gateway = Gateway(_plan(fork, options), fork.store, budget, ask_anew)
    return await CommandRunner(gateway, command, command_timeout).run()


def repeat_command(
    fork: Fork,
    command: Sequence[str],
    times: int,
    *,
    command_timeout: float | None = None,
    done: Callable[[RerunResult], None] = lambda _: None,
    **options: Unpack[OptionKeywords],
) -> Repeated:
    """As `Fork.repeat`. The controls run the same code, without the fork's changes."""
    options["mode"] = options.get("mode") or fork.mode or "live"
    plan = _plan(fork, options)
    _require_repeatable(plan, times)
    changed = Gateway(plan, fork.store, None, ask_anew=True)
    unchanged = Gateway(dataclasses.replace(plan, changes=Changes()), fork.store, changed.budget, ask_anew=True)
    control = CommandRunner(unchanged, command, command_timeout) if fork.changes.described else None
    return run_blocking(repeat(CommandRunner(changed, command, command_timeout), control, times, done))


def require_repeatable_command(fork: Fork, times: int, **options: Unpack[OptionKeywords]) -> None:
    """A program may itself vary, so a suite repeats one on recorded answers too."""
    _require_repeatable(dataclasses.replace(_plan(fork, options), mode="live"), times)


def _require_repeatable(plan: Plan, times: int) -> None:
    steps = plan.recording.steps
    # What a sub-agent does is guarded in turn.
    wrappers = {steps[step.parent].name for step in steps if isinstance(step, AgentStep) and step.parent is not None}
    risky = [name for name in plan.options.allow_tools if name not in wrappers]
    require_repeatable(dataclasses.replace(plan, options=dataclasses.replace(plan.options, allow_tools=risky)), times)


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
    gateway = Gateway(_plan(fork, options), fork.store, budget, ask_anew)
    with gateway.in_process() as run, catching(run.ended):
        value = function(input_of(gateway.plan))
        run.ended.returned = run_blocking(_awaited(value)) if inspect.isawaitable(value) else value
    return gateway.result(run)


async def arerun_callable(
    fork: Fork,
    function: Callable[[str], object],
    *,
    budget: Budget | None = None,
    ask_anew: bool = False,
    **options: Unpack[OptionKeywords],
) -> OwnCodeResult:
    """An async function runs on the caller's event loop."""
    gateway = Gateway(_plan(fork, options), fork.store, budget, ask_anew)
    with gateway.in_process() as run, catching(run.ended):
        value = await asyncio.to_thread(function, input_of(gateway.plan))
        run.ended.returned = await value if inspect.isawaitable(value) else value
    return gateway.result(run)


async def _awaited(value: Awaitable[object]) -> object:
    return await value


def _plan(fork: Fork, options: OptionKeywords) -> Plan:
    if not isinstance(fork, Fork):
        raise UsageError(f"Your own code reruns a fork, not {fork!r}. Give it Replay.load(id).fork().")
    if fork.code or not all(isinstance(override, str) for override in fork.changes.overrides.values()):
        raise UsageError("Your own code brings its tools, so it takes no --tools and no override. --stub applies.")
    chosen = Options(**options | {"mode": options.get("mode") or fork.mode})
    plan = make_plan(fork.recording, fork.at, fork.resumed, fork.changes, {}, chosen, own_code=True)
    require_known_parts(plan.options.ignore, tool_names(plan.recording.steps))
    if plan.changes.input is not None and plan.recording.input != plan.fork.holder.input:
        raise UsageError(f"Your code gives {plan.fork.holder.name} its input, so only the whole run's can be changed.")
    return plan
