"""The drivers for the user's own code, a command or a function, and the gateway that each run of it gets."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from spanreplay.agent.blocking import run_blocking
from spanreplay.errors import UsageError
from spanreplay.guard.decorator import guards
from spanreplay.recording.recording import INTERRUPTED
from spanreplay.replay.drivers.gateway.endings import SessionCloser
from spanreplay.replay.drivers.gateway.environment import UNSET_VARIABLES, replay_variables
from spanreplay.replay.drivers.gateway.in_process import in_this_process, real_environment
from spanreplay.replay.drivers.gateway.inputs import input_of
from spanreplay.replay.drivers.gateway.programs import ProgramExit, catching, run_command
from spanreplay.replay.drivers.gateway.protocol import Declaration
from spanreplay.replay.drivers.gateway.routes import GatewayRoutes
from spanreplay.replay.drivers.gateway.server import GatewayAddress, reserved_address, serving
from spanreplay.replay.drivers.gateway.turns import ProgramTurns
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.engine.scheduler import CONCURRENCY
from spanreplay.replay.result import OwnCodeResult

COMMAND_TIMEOUT = 120.0


class Gateway:
    """The private gateway of one rerun, which may be that of a whole conversation."""

    def __init__(self, rerun: Rerun, address: GatewayAddress, *, all_at_once: bool = False) -> None:
        self._address = address
        self.turns = ProgramTurns(rerun, all_at_once=all_at_once)
        self.outside = real_environment()
        self.ended = ProgramExit()

    @property
    def input(self) -> str:
        return input_of(self.turns.session.rerun)

    @contextmanager
    def open(self) -> Iterator[dict[str, str]]:
        """Serve for the length of the block, which runs the program. Yields the variables that lead to the gateway."""
        turns = self.turns
        self.ended = ProgramExit()
        try:
            with (
                serving(GatewayRoutes(turns, self.outside).answer, self._address),
                replay_variables(turns.session.rerun, self._address.url, self.outside) as variables,
            ):
                yield variables
        except (asyncio.CancelledError, KeyboardInterrupt):
            if turns.result is not None:
                raise
            with turns.session.rerun.running():
                turns.session.findings.failure = INTERRUPTED
                SessionCloser(turns.session, self.ended).close()
                raise
        if turns.result is None:
            SessionCloser(turns.session, self.ended).close()

    @contextmanager
    def in_process(self) -> Iterator[None]:
        """Serve a function that runs in this process, and catch what it raises."""
        with self.open() as variables, in_this_process(variables):
            for guard in list(guards):
                self.turns.session.tools.declare(Declaration(guard.name, guard.replay_class))
            with catching(self.ended):
                yield

    def starts(self) -> Iterator[None]:
        """Yield for each time that the program is to be run, inside `open` or `in_process`."""
        while self.turns.result is None:
            yield
            self.turns.program_ended(self.ended)

    @property
    def result(self) -> OwnCodeResult:
        """The result of the last turn."""
        assert self.turns.result is not None
        return self.turns.result


class CommandDriver:
    own_code = True

    def __init__(self, command: Sequence[str], timeout: float | None = None, *, once: bool = False) -> None:
        """`timeout` is in seconds, and leaves out waits for a live model. `once` is for all turns of a conversation."""
        if isinstance(command, str) or not command:
            raise UsageError('A command is a list of words, such as ["python", "app.py"].')
        if timeout is not None and not timeout > 0:
            raise UsageError(f"The command's time limit must be a number of seconds above 0, not {timeout}.")
        self._command = command
        self._once = once
        self._seconds = timeout or COMMAND_TIMEOUT

    def at_a_time(self, wanted: int | None) -> int:
        return wanted or min(CONCURRENCY, os.cpu_count() or 1)  # each program needs a core

    async def run(self, rerun: Rerun) -> OwnCodeResult:
        with reserved_address() as address:
            gateway = Gateway(rerun, address, all_at_once=self._once)
            for _ in gateway.starts():
                await self._start(gateway)
        return gateway.result

    async def _start(self, gateway: Gateway) -> None:
        turns = gateway.turns
        with gateway.open() as variables:
            await run_command(
                self._command,
                {name: value for name, value in (gateway.outside | variables).items() if name not in UNSET_VARIABLES},
                gateway.ended,
                seconds=self._seconds,
                halted=lambda: turns.is_over,
                waits_for_a_model=lambda: turns.session.waits_for_a_model,
            )


class FunctionDriver:
    own_code = True

    def __init__(self, function: Callable[[str], object]) -> None:
        """The function, sync or async, is given the run's input, or called with that of each turn."""
        self._function = function

    def at_a_time(self, wanted: int | None) -> int:
        return 1  # it has the process's environment to itself

    async def run(self, rerun: Rerun) -> OwnCodeResult:
        """Call a sync function in another thread, and an async one on the caller's event loop."""
        with reserved_address() as address:
            gateway = Gateway(rerun, address)
            for _ in gateway.starts():
                with gateway.in_process():
                    value = await asyncio.to_thread(self._function, gateway.input)
                    gateway.ended.returned = await value if inspect.isawaitable(value) else value
        return gateway.result

    def run_in_this_thread(self, rerun: Rerun) -> OwnCodeResult:
        with reserved_address() as address:
            gateway = Gateway(rerun, address)
            for _ in gateway.starts():
                with gateway.in_process():
                    value = self._function(gateway.input)
                    gateway.ended.returned = run_blocking(_awaited(value)) if inspect.isawaitable(value) else value
        return gateway.result


async def _awaited(value: Awaitable[object]) -> object:
    return await value
