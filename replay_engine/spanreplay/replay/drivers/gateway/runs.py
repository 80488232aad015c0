"""Opening a gateway for one run of the user's code, and making a result of what happened there."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from spanreplay.errors import UsageError
from spanreplay.guard.decorator import guards
from spanreplay.replay.drivers.gateway.endings import Ending
from spanreplay.replay.drivers.gateway.environment import replay_variables
from spanreplay.replay.drivers.gateway.in_process import in_this_process, real_environment
from spanreplay.replay.drivers.gateway.programs import ProgramExit, run_command
from spanreplay.replay.drivers.gateway.protocol import Declaration
from spanreplay.replay.drivers.gateway.result import OwnCodeResult
from spanreplay.replay.drivers.gateway.routes import GatewayRoutes
from spanreplay.replay.drivers.gateway.server import serving
from spanreplay.replay.drivers.gateway.session import Session
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.live_model import LiveModel
from spanreplay.replay.engine.runner import concluded, failed_if_untested
from spanreplay.replay.plan import Plan
from spanreplay.store import Store

COMMAND_TIMEOUT = 120.0


@dataclass
class GatewayRun:
    session: Session
    outside: dict[str, str] = field(default_factory=real_environment)
    variables: dict[str, str] = field(default_factory=dict)
    ended: ProgramExit = field(default_factory=ProgramExit)


class Gateway:
    """Making one raises whatever can be known to fail, before any code runs."""

    def __init__(self, plan: Plan, store: Store | None, budget: Budget | None, ask_anew: bool) -> None:
        cap = plan.options.max_cost
        self.plan, self.budget = plan, budget or (None if cap is None else Budget(cap))
        self._store, self._ask_anew = store, ask_anew
        self._model = LiveModel(plan, self.budget)
        if plan.live:
            self._model.check()
            if store:
                store.require_writable()

    @contextmanager
    def open(self) -> Iterator[GatewayRun]:
        run = GatewayRun(Session(self.plan, self._model, ask_anew=self._ask_anew, capped=self.budget is not None))
        findings = run.session.findings
        try:
            with (
                serving(GatewayRoutes(run.session, run.outside).answer) as url,
                replay_variables(self.plan, url, run.outside, findings) as run.variables,
            ):
                yield run
        except (asyncio.CancelledError, KeyboardInterrupt):
            findings.failure = "Interrupted."
            if self._store and run.session.played.roots:
                result = self.result(run)
                kept = f"What ran is stored as {result.trace_id}." if result.stored else result.notices[-1]
                self.plan.options.say(f"Interrupted. {kept}")
            raise

    @contextmanager
    def in_process(self) -> Iterator[GatewayRun]:
        with self.open() as run, in_this_process(run.variables):
            for guard in list(guards):
                run.session.tools.declare(Declaration(guard.name, guard.replay_class))
            yield run

    def result(self, run: GatewayRun) -> OwnCodeResult:
        ended = run.ended
        recording, tested = Ending(run.session, ended).conclude()
        recording = failed_if_untested(self.plan, recording, run.session.findings)
        result = concluded(self.plan, recording, run.session.findings, self._store)
        return OwnCodeResult(
            **{part.name: getattr(result, part.name) for part in dataclasses.fields(result)},
            tested=tested,
            command_output=ended.output,
            exit_status=ended.status,
            returned=ended.returned,
            raised=ended.raised,
        )


class CommandRunner:
    def __init__(self, gateway: Gateway, command: Sequence[str], timeout: float | None) -> None:
        if isinstance(command, str) or not command:
            raise UsageError('A command is a list of words, such as ["python", "app.py"].')
        if timeout is not None and not timeout > 0:
            raise UsageError(f"The command's time limit must be a number of seconds above 0, not {timeout}.")
        self._gateway, self._command, self._seconds = gateway, command, timeout or COMMAND_TIMEOUT

    async def run(self) -> OwnCodeResult:
        with self._gateway.open() as run:
            session, findings = run.session, run.session.findings
            await run_command(
                self._command,
                run.outside | run.variables,
                run.ended,
                seconds=self._seconds,
                halted=lambda: bool(findings.stopped or findings.failure),
                waits_for_a_model=lambda: session.waits_for_a_model,
            )
        return self._gateway.result(run)
