"""The drivers for the user's own code, a command or a function, and the gateway that each run of it gets."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from spanreplay.agent.blocking import run_blocking
from spanreplay.errors import UsageError
from spanreplay.guard.decorator import guards
from spanreplay.recording.recording import INTERRUPTED
from spanreplay.replay.drivers.gateway.endings import SessionCloser
from spanreplay.replay.drivers.gateway.environment import UNSET_VARIABLES, input_of, replay_variables
from spanreplay.replay.drivers.gateway.forwarding import HOSTED_FIELDS
from spanreplay.replay.drivers.gateway.in_process import in_this_process, real_environment
from spanreplay.replay.drivers.gateway.permissions import OTHER_CALLS
from spanreplay.replay.drivers.gateway.programs import ProgramExit, catching, run_command
from spanreplay.replay.drivers.gateway.protocol import Declaration
from spanreplay.replay.drivers.gateway.result import OwnCodeResult
from spanreplay.replay.drivers.gateway.routes import GatewayRoutes
from spanreplay.replay.drivers.gateway.server import serving
from spanreplay.replay.drivers.gateway.session import Session
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.engine.scheduler import CONCURRENCY
from spanreplay.replay.plan import require_known_tools

COMMAND_TIMEOUT = 120.0


class Gateway:
    """The private gateway of one rerun."""

    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun
        self.session = Session(rerun)
        self.outside = real_environment()
        self.ended = ProgramExit()

    @contextmanager
    def open(self) -> Iterator[dict[str, str]]:
        """Serve for the length of the block, which runs the program. Yields the variables that lead to the gateway."""
        rerun = self._rerun
        with rerun.running():
            try:
                with (
                    serving(GatewayRoutes(self.session, self.outside).answer) as url,
                    replay_variables(rerun.plan, url, self.outside, rerun.findings) as variables,
                ):
                    yield variables
            except (asyncio.CancelledError, KeyboardInterrupt):
                rerun.findings.failure = INTERRUPTED
                raise
            finally:
                SessionCloser(self.session, self.ended).close()

    @contextmanager
    def in_process(self) -> Iterator[None]:
        """Serve a function that runs in this process, and catch what it raises."""
        with self.open() as variables, in_this_process(variables):
            for guard in list(guards):
                self.session.tools.declare(Declaration(guard.name, guard.replay_class))
            with catching(self.ended):
                yield

    def conclude(self) -> OwnCodeResult:
        self._require_known_tools()
        result, ended = self._rerun.conclude(), self.ended
        return OwnCodeResult(
            **{part.name: getattr(result, part.name) for part in dataclasses.fields(result)},
            command_output=ended.output,
            exit_status=ended.status,
            returned=ended.returned,
            raised=ended.raised,
        )

    def _require_known_tools(self) -> None:
        """Refuse a mistyped tool name, now that the program has shown which tools it has."""
        session = self.session
        if not any(agent.started for agent in session.agents):
            return
        named = set(self._rerun.plan.options.allow_tools)
        special = named & {*HOSTED_FIELDS, *(kind.removesuffix("_call") for kind in OTHER_CALLS)}
        known = {*session.tools.guarded, *session.offered_tools, *session.tools.permissions.used, *special}
        try:
            require_known_tools(self._rerun.plan, known, "this trace or your code")
        except UsageError as error:
            if session.findings.went_live and (paid_for := self._rerun.conclude()).stored:
                raise UsageError(f"{error} What ran is stored as {paid_for.trace_id}.") from None
            raise


class CommandDriver:
    own_code = True

    def __init__(self, command: Sequence[str], timeout: float | None = None) -> None:
        """`timeout` is in seconds, and leaves out waits for a live model."""
        if isinstance(command, str) or not command:
            raise UsageError('A command is a list of words, such as ["python", "app.py"].')
        if timeout is not None and not timeout > 0:
            raise UsageError(f"The command's time limit must be a number of seconds above 0, not {timeout}.")
        self._command = command
        self._seconds = timeout or COMMAND_TIMEOUT

    def at_a_time(self, wanted: int | None) -> int:
        return wanted or min(CONCURRENCY, os.cpu_count() or 1)  # each program needs a core

    async def run(self, rerun: Rerun) -> OwnCodeResult:
        gateway = Gateway(rerun)
        with gateway.open() as variables:
            await run_command(
                self._command,
                {name: value for name, value in (gateway.outside | variables).items() if name not in UNSET_VARIABLES},
                gateway.ended,
                seconds=self._seconds,
                halted=lambda: rerun.findings.halted,
                waits_for_a_model=lambda: gateway.session.waits_for_a_model,
            )
        return gateway.conclude()


class FunctionDriver:
    own_code = True

    def __init__(self, function: Callable[[str], object]) -> None:
        """The function, sync or async, is given the run's input."""
        self._function = function

    def at_a_time(self, wanted: int | None) -> int:
        return 1  # it has the process's environment to itself

    async def run(self, rerun: Rerun) -> OwnCodeResult:
        """Call a sync function in another thread, and an async one on the caller's event loop."""
        gateway = Gateway(rerun)
        with gateway.in_process():
            value = await asyncio.to_thread(self._function, input_of(rerun.plan))
            gateway.ended.returned = await value if inspect.isawaitable(value) else value
        return gateway.conclude()

    def run_in_this_thread(self, rerun: Rerun) -> OwnCodeResult:
        gateway = Gateway(rerun)
        with gateway.in_process():
            value = self._function(input_of(rerun.plan))
            gateway.ended.returned = run_blocking(_awaited(value)) if inspect.isawaitable(value) else value
        return gateway.conclude()


async def _awaited(value: Awaitable[object]) -> object:
    return await value
