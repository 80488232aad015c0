"""`spanreplay experiment run`, `show`, `list` and `delete`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.check_flags import CheckFlags, Texts, takes_check_flags
from spanreplay.cli.commands.blame import print_blame_and_exit
from spanreplay.cli.commands.retention import opened
from spanreplay.cli.confirmation import (
    DryRunOption,
    YesOption,
    announce,
    consent,
    estimate_in_words,
    estimate_json,
    rerunning,
)
from spanreplay.cli.filters import Filters, pick, takes_filters
from spanreplay.cli.options import CommandOnceOption, ConversationsOption, JsonOption, Status, StoreOption, option
from spanreplay.cli.output import print_json
from spanreplay.cli.replay_flags import CommandTimeoutOption, JobsOption, ReplayFlags, takes_replay_flags
from spanreplay.errors import UsageError
from spanreplay.text.counting import counted
from spanreplay.text.inert import tell

if TYPE_CHECKING:
    from spanreplay.experiments import Report
    from spanreplay.experiments.running import ExperimentRun
    from spanreplay.experiments.selection import Selection

app = typer.Typer()
group = typer.Typer(help="Try a change on many stored runs, beside a control.", no_args_is_help=True)
app.add_typer(group, name="experiment")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The experiment's name.")]
MarkdownOption = Annotated[bool, option("--markdown", None, "Write the report for a pull request.")]

_DEFAULT_LIMIT = 200
_EXIT_STATUS = {"differs": Status.DIFFERS, "no_difference": Status.DONE, "inconclusive": Status.FAILED}


@group.command()
@takes_check_flags
@takes_replay_flags
@takes_filters
def run(
    name: Name,
    words: Annotated[
        Texts,
        typer.Argument(
            metavar="[REFERENCE]... [-- COMMAND...]",
            help="Runs or conversations, unless filters pick them; and your own program, to run for each.",
        ),
    ] = None,
    *,
    filters: Filters,
    conversations: ConversationsOption = False,
    limit: Annotated[int | None, option("--limit", "N", "Pick at most this many; 200 by default.", min=1)] = None,
    flags: ReplayFlags,
    checks: CheckFlags,
    no_control: Annotated[bool, option("--no-control", None, "Run only the change. It then never differs.")] = False,
    jobs: JobsOption = None,
    command_timeout: CommandTimeoutOption = None,
    command_once: CommandOnceOption = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    markdown: MarkdownOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run each item with a change and without, and say whether that made a difference.

    It goes --by effects, with --on-miss similar,simulate. It first says what it may cost, and asks unless there is a
    cap. The same command goes on where it was, under the same budget. Exits with 1 for differs, 0 for no_difference
    and 4 for inconclusive.
    """
    from spanreplay.agent.blocking import run_blocking
    from spanreplay.cli.views.reruns import progress
    from spanreplay.experiments.running import ExperimentConfig, ExperimentRun
    from spanreplay.store import open_store

    _require_one_format(markdown, as_json)
    references, command = _split_at_dashes(words or [])
    with open_store(store) as source:
        with redirect_stdout(sys.stderr), progress("Checking the runs") as planned:
            config = ExperimentConfig(
                selection=_selection(references, filters, conversations, limit),
                change=flags.for_many(),
                options=flags.options() | {"checks": checks.load()},
                command=command,
                command_timeout=command_timeout,
                command_once=command_once,
                repeat=1 if flags.repeat is None else flags.repeat,
                control=not no_control,
                jobs=jobs,
            )
            running = ExperimentRun(source, name, config, planned=planned)
        _announce(running, dry_run=dry_run, as_json=as_json)
        if dry_run:
            return
        consent(yes=yes).require(running.estimate, running.ledger.budget)
        with rerunning(running.reruns_to_make) as done:
            report = run_blocking(running.run(done))
    if running.ledger.stopped:
        tell(running.ledger.stopped)
    _print_and_exit(report, markdown, as_json)


@group.command()
def show(name: Name, markdown: MarkdownOption = False, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Report on an experiment, as far as it has come. It exits as the experiment's run does."""
    from spanreplay.experiments import load_blame, load_report
    from spanreplay.experiments.blame.records import KIND
    from spanreplay.store import open_store

    _require_one_format(markdown, as_json)
    with open_store(store) as source:
        if source.experiments.get(name).kind == KIND and not markdown:
            print_blame_and_exit(load_blame(name, source), source, store, as_json)
        report = load_report(name, source)
    _print_and_exit(report, markdown, as_json)


@group.command("list")
def list_(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the experiments, newest first."""
    from spanreplay.store import open_store

    with open_store(store) as source:
        experiments = source.experiments.find()
    if as_json:
        print_json(experiments)
    elif experiments:
        from spanreplay.cli.views.experiments import print_experiments

        print_experiments(experiments)
    else:
        print("There is no experiment yet. Start one with: spanreplay experiment run NAME --since 7d --model MODEL")


@group.command()
def delete(name: Name, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Delete an experiment and its reruns for good. A rerun that is pinned, or has reruns of its own, stays."""
    from spanreplay.cli.views.retention import warn

    with opened(store) as retention:
        deleted = retention.delete_experiment(name)
    if as_json:
        print_json(deleted)
    else:
        print(f"Deleted experiment {name} and {counted(deleted.traces, 'rerun')}.")
    warn(deleted.warnings)


def _require_one_format(markdown: bool, as_json: bool) -> None:
    if markdown and as_json:
        raise UsageError("Give either --markdown or --json.")


def _split_at_dashes(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return the references and the command, which Click hands over as one list."""
    after = len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    at = max(len(words) - after, 0)
    return words[:at], words[at:]


def _selection(references: Sequence[str], filters: Filters, conversations: bool, limit: int | None) -> Selection:
    from spanreplay.experiments.selection import Selection

    if bool(references) == (filters.given or limit is not None or (conversations and not references)):
        raise UsageError("Give either references, or filters such as --agent NAME --since 7d --limit 200.")
    if references:
        return Selection.of(references, whole_conversations=conversations)
    given = sorted((name, str(value)) for name, value in vars(filters).items() if value)
    picker = partial(
        pick, filters=filters, limit=limit, default_limit=_DEFAULT_LIMIT, reruns=False, conversations=conversations
    )
    return Selection(repr((given, conversations, limit)), picker)


def _announce(running: ExperimentRun, *, dry_run: bool, as_json: bool) -> None:
    from spanreplay.wording.experiments import skipped_by_cause

    report, estimate = running.report(), running.estimate
    if dry_run and as_json:
        expected = {"reruns": running.reruns_to_make} | estimate_json(estimate)
        so_far = {"spending": report.spending, "skipped": report.skipped}
        print_json({"name": report.name, "dry_run": True, "items": report.counts.items} | expected | so_far)
        return
    lines = []
    if running.reruns_to_make:
        items = counted(sum(bool(item.missing(report.repeat, with_retries=True)) for item in running.items), "item")
        lines.append(f"{counted(running.reruns_to_make, 'rerun')} of {items} will make {estimate_in_words(estimate)}.")
    lines += (f"{count}, such as {first.original}: {first.reason}" for count, first in skipped_by_cause(report))
    announce(lines, estimate, running.ledger, dry_run=dry_run)


def _print_and_exit(report: Report, markdown: bool, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        from spanreplay.cli.views.experiments import as_markdown, print_report

        if markdown:
            print(as_markdown(report))
        else:
            print_report(report)
    raise typer.Exit(_EXIT_STATUS[report.conclusion])
