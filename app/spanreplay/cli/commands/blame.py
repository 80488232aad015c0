"""`spanreplay blame`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from spanreplay.cli.check_flags import CheckFlags, takes_check_flags
from spanreplay.cli.confirmation import (
    DryRunOption,
    YesOption,
    announce,
    consent,
    estimate_in_words,
    estimate_json,
    rerunning,
)
from spanreplay.cli.options import (
    CommandOnceOption,
    JsonOption,
    Reference,
    Status,
    StoreOption,
    WhichService,
    WhichUser,
    option,
)
from spanreplay.cli.output import print_json
from spanreplay.cli.replay_flags import (
    CommandArgument,
    CommandTimeoutOption,
    JobsOption,
    ReplayFlags,
    require_dashes,
    takes_rerun_flags,
)
from spanreplay.text.counting import counted

if TYPE_CHECKING:
    from spanreplay.experiments import BlameReport
    from spanreplay.experiments.blame.running import BlameRun
    from spanreplay.store import Store

app = typer.Typer()


@app.command()
@takes_check_flags
@takes_rerun_flags
def blame(
    reference: Reference,
    command: CommandArgument = None,
    *,
    checks: CheckFlags,
    flags: ReplayFlags,
    name: Annotated[
        str | None, option("--name", "NAME", "The experiment that holds the reruns. A finished one is only shown.")
    ] = None,
    jobs: JobsOption = None,
    command_timeout: CommandTimeoutOption = None,
    command_once: CommandOnceOption = False,
    service: WhichService = None,
    user: WhichUser = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find by reruns the step at which a bad run was decided, and what caused it.

    The checks say what a good run is. It goes past misses with --on-miss similar,simulate, first says what it may
    cost, and asks unless there is a cap. The same command goes on where it was. Exits with 4 if it is not conclusive.
    """
    from spanreplay.agent.blocking import run_blocking
    from spanreplay.experiments.blame.running import BlameRun
    from spanreplay.replay import Replay
    from spanreplay.store import open_store

    require_dashes("blame", command)
    with open_store(store) as source:
        with redirect_stdout(sys.stderr):  # what the user's code prints must not end up in the report
            running = BlameRun(
                flags.fork(Replay.load(reference, source, service=service, user=user)),
                source,
                flags.options() | {"checks": checks.load()},
                command=command or (),
                command_timeout=command_timeout,
                command_once=command_once,
                name=name,
                jobs=jobs,
                tool_modules=flags.tools or (),
            )
            run_blocking(running.refuse_if_good_for_free())
        _announce(running, dry_run=dry_run, as_json=as_json)
        if dry_run:
            return
        consent(yes=yes).require(running.estimate, running.ledger.budget)
        with rerunning() as done:
            report = run_blocking(running.run(done))
        print_blame_and_exit(report, source, store, as_json, command or ())


def _announce(running: BlameRun, *, dry_run: bool, as_json: bool) -> None:
    ledger, estimate, suspects = running.ledger, running.estimate, running.suspects
    if dry_run and as_json:
        sizes = {"model_steps": len(suspects.calls), "candidates": len(suspects.candidates)}
        so_far = {"spending": ledger.stored.spending}
        print_json({"name": ledger.name, "dry_run": True} | sizes | estimate_json(estimate) | so_far)
        return
    lines = []
    if estimate.calls:
        sizes_in_words = (
            f"{counted(len(suspects.calls), 'model step')} and {counted(len(suspects.candidates), 'thing')}"
        )
        lines.append(f"A search over {sizes_in_words} to withhold usually takes {estimate_in_words(estimate)}.")
        lines.append("Where the answer is unclear, it can take three times as many.")
    announce(lines, estimate, ledger, dry_run=dry_run)


def print_blame_and_exit(
    report: BlameReport, source: Store, store: str | None, as_json: bool, command: Sequence[str] = ()
) -> NoReturn:
    """Print a blame's report, and exit with its status.

    The command for a fix gets what is never stored: the `store` option as it was given, and the own `command`.
    """
    from msgspec.structs import replace

    from spanreplay.cli.views.blame import print_blame
    from spanreplay.experiments.blame.records import stored_turns

    words = list(report.command)
    if words and command:
        words[-1:] = command
    if words and store != os.environ.get("SPANREPLAY_STORE"):
        words[3:3] = ("--store", source.location)
    report = replace(report, command=tuple(words))
    if as_json:
        print_json(report)
    else:
        print_blame(report, stored_turns(source, report))
    raise typer.Exit(Status.DONE if report.conclusive else Status.FAILED)
