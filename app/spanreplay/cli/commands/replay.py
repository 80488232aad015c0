"""`spanreplay replay`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import typer

from spanreplay.cli.check_flags import CheckFlags, takes_check_flags
from spanreplay.cli.options import (
    CommandOnceOption,
    JsonOption,
    Reference,
    Status,
    StoreOption,
    WhichService,
    WhichUser,
)
from spanreplay.cli.output import print_json
from spanreplay.cli.replay_flags import (
    CommandArgument,
    CommandTimeoutOption,
    ReplayFlags,
    require_dashes,
    takes_replay_flags,
)
from spanreplay.cli.verdicts import StrictOption, exit_status

if TYPE_CHECKING:
    from spanreplay.replay.conversations.fork import AnyFork
    from spanreplay.replay.conversations.result import AnyResult
    from spanreplay.replay.engine.scheduler import Scheduler
    from spanreplay.replay.options import OptionKeywords
    from spanreplay.replay.repeat import Repeatable

app = typer.Typer()


@app.command()
@takes_check_flags
@takes_replay_flags
def replay(
    trace_id: Reference,
    command: CommandArgument = None,
    *,
    flags: ReplayFlags,
    checks: CheckFlags,
    command_timeout: CommandTimeoutOption = None,
    command_once: CommandOnceOption = False,
    strict: StrictOption = False,
    service: WhichService = None,
    user: WhichUser = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rerun a trace or a conversation, with one thing changed or none, and store the rerun as its child.

    A plain replay uses the recorded responses: no network, no key, and no tool runs. Exits with 0 if the rerun is
    identical, 1 if it differs or fails a check, 3 if the trace lacks what is needed, and 4 if the rerun failed or a
    check has no value. --by effects works as for diff.
    """
    from spanreplay.replay import Replay
    from spanreplay.replay.drivers.choice import choose_driver
    from spanreplay.replay.engine.scheduler import CONCURRENCY, Scheduler
    from spanreplay.store import open_store

    require_dashes("replay", command)
    driver = choose_driver(command or (), command_timeout, once=command_once)
    with open_store(store) as opened:
        with redirect_stdout(sys.stderr):  # what the user's tool code prints must not end up in the report
            fork = flags.fork(Replay.load(trace_id, opened, service=service, user=user))
            options = flags.options() | {"checks": checks.load()}
        scheduler = Scheduler.from_options(driver, options, jobs=CONCURRENCY)
        if flags.repeat is None:
            results = _once(fork, scheduler, options, as_json)
            status = _status(results[0], strict)
        else:
            results, controls = _repeatedly(fork, scheduler, options, flags.repeat, as_json)
            failed = any(control.verdict == "failed" or not control.stored for control in controls)
            status = Status.FAILED if failed else max(_status(result, strict) for result in results)
            results = (*results, *controls)
        if command and not as_json:
            from spanreplay.cli.views.reruns import print_own_code

            print_own_code(results)
    raise typer.Exit(status)


def _once(fork: AnyFork, scheduler: Scheduler, options: OptionKeywords, as_json: bool) -> Sequence[AnyResult]:
    from spanreplay.agent.blocking import run_blocking

    with redirect_stdout(sys.stderr):
        runner: Repeatable[AnyResult] = fork.runner(scheduler, **options)
        result = run_blocking(runner.run())
    if as_json:
        print_json(result.to_dict())
    else:
        from spanreplay.cli.views.reruns import print_rerun

        print_rerun(result)
    return [result]


def _repeatedly(
    fork: AnyFork, scheduler: Scheduler, options: OptionKeywords, times: int, as_json: bool
) -> tuple[Sequence[AnyResult], Sequence[AnyResult]]:
    """Returns the changed runs and the controls."""
    from spanreplay.agent.blocking import run_blocking
    from spanreplay.cli.views.reruns import print_repeated, progress
    from spanreplay.replay.repeat import repeat

    runners: Sequence[Repeatable[AnyResult]] = fork.repeat_runners(scheduler, times, **options)
    with redirect_stdout(sys.stderr), progress("Rerunning", times * len(runners)) as advance:
        repeated = run_blocking(repeat(scheduler, runners, times, lambda _: advance()))
    if as_json:
        print_json(repeated.to_dict())
    else:
        print_repeated(repeated)
    return repeated.changed, repeated.controls


def _status(result: AnyResult, strict: bool) -> Status:
    return exit_status(result.comparison, result.checks, strict=strict) if result.stored else Status.FAILED
