"""`spanreplay replay`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import JsonOption, Status, StoreOption, TraceId
from spanreplay.cli.output import print_json
from spanreplay.cli.replay_flags import ReplayFlags, takes_replay_flags
from spanreplay.cli.verdicts import EXIT_STATUS
from spanreplay.errors import UsageError

if TYPE_CHECKING:
    from spanreplay.replay import Fork, Repeated, RerunResult

app = typer.Typer()


@app.command()
@takes_replay_flags
def replay(
    trace_id: TraceId,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Your own agent code, to run in place of the rebuilt agent."),
    ] = None,
    *,
    flags: ReplayFlags,
    command_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", show_default="120", help="How long the command may take, besides live calls."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rerun a trace, with one thing changed or none, and store the rerun as its child.

    A plain replay uses the recorded responses: no network, no key, and no tool runs. Exits with 0 if the rerun is
    identical, 1 if it differs, 3 if the trace lacks what is needed, and 4 if the rerun failed.
    """
    from spanreplay.replay import Replay
    from spanreplay.store import open_store

    if command and sys.argv[-len(command) - 1 : -len(command)] != ["--"]:
        raise UsageError(f"replay takes one id. To run {command[0]} as your own code, put -- before it.")
    if command_timeout is not None and not command:
        raise UsageError("--command-timeout is for a command: spanreplay replay ID -- COMMAND...")
    with open_store(store) as opened:
        with redirect_stdout(sys.stderr):  # what the user's tool code prints must not end up in the report
            fork = flags.fork(Replay.load(trace_id, opened))
        asked = _Asked(fork, flags, command, command_timeout)
        status = _once(asked, as_json) if flags.repeat is None else _repeatedly(asked, flags.repeat, as_json)
    raise typer.Exit(status)


@dataclass(frozen=True)
class _Asked:
    fork: Fork
    flags: ReplayFlags
    command: list[str] | None
    timeout: float | None

    def rerun(self) -> RerunResult:
        if not self.command:
            return self.fork.rerun(**self.flags.options())
        from spanreplay.replay.drivers.gateway import rerun_command

        return rerun_command(self.fork, self.command, command_timeout=self.timeout, **self.flags.options())

    @property
    def has_controls(self) -> bool:
        if self.fork.changes.described or self.command:
            return bool(self.fork.changes.described)
        return bool(self.fork.plan(**(self.flags.options() | {"mode": "live"})).redefined)

    def repeat(self, times: int, done: Callable[[RerunResult], None]) -> Repeated:
        options = self.flags.options()
        if not self.command:
            return self.fork.repeat(times, done=done, **options)
        from spanreplay.replay.drivers.gateway import repeat_command

        return repeat_command(self.fork, self.command, times, command_timeout=self.timeout, done=done, **options)


def _once(asked: _Asked, as_json: bool) -> Status:
    with redirect_stdout(sys.stderr):
        result = asked.rerun()
    if as_json:
        print_json(result.to_dict())
    else:
        from spanreplay.cli.views.reruns import print_rerun

        print_rerun(result)
        _print_own_code(asked, [result])
    return _status(result)


def _print_own_code(asked: _Asked, results: Sequence[RerunResult]) -> None:
    if asked.command:
        from spanreplay.cli.views.own_code import print_own_code

        print_own_code(results)


def _repeatedly(asked: _Asked, times: int, as_json: bool) -> Status:
    from spanreplay.cli.views.reruns import print_repeated, progress

    total = times * (2 if asked.has_controls else 1)
    with redirect_stdout(sys.stderr), progress("Rerunning", total) as advance:
        repeated = asked.repeat(times, lambda _: advance())
    if as_json:
        print_json(repeated.to_dict())
    else:
        print_repeated(repeated)
        _print_own_code(asked, (*repeated.changed, *repeated.controls))
    if any(_status(control) == Status.FAILED for control in repeated.controls):
        return Status.FAILED
    return max(map(_status, repeated.changed))


def _status(result: RerunResult) -> Status:
    return EXIT_STATUS[result.verdict] if result.stored else Status.FAILED
