"""`spanreplay suite add` and `spanreplay suite run`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.check_flags import CheckFlags, ExpectFlags, Texts, takes_check_flags, takes_expect_flags
from spanreplay.cli.filters import Filters, pick, takes_filters
from spanreplay.cli.options import CommandOnceOption, ConversationsOption, JsonOption, Status, StoreOption, option
from spanreplay.cli.output import print_json
from spanreplay.cli.replay_flags import (
    CommandArgument,
    CommandTimeoutOption,
    JobsOption,
    ReplayFlags,
    require_dashes,
    takes_replay_flags,
)
from spanreplay.cli.verdicts import ByOption, IgnoreOption, ReadOnlyOption, StrictOption
from spanreplay.errors import UsageError
from spanreplay.text.inert import tell

if TYPE_CHECKING:
    from collections.abc import Sequence

    from spanreplay.catalog.values import ConversationSummary
    from spanreplay.regression.outcomes import SuiteResult

app = typer.Typer()
suite = typer.Typer(help="Keep runs as regression cases, and run them.", no_args_is_help=True)
app.add_typer(suite, name="suite")

_DEFAULT_LIMIT = 20
_EXIT_STATUS = {
    "differs": Status.DIFFERS,
    "invalid": Status.WRONG_CALL,
    "not_replayable": Status.NOT_REPLAYABLE,
    "error": Status.FAILED,
}


@suite.command()
@takes_expect_flags
@takes_filters
def add(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The suite's folder. It is made if need be.")],
    ids: Annotated[
        Texts, typer.Argument(metavar="[ID]...", help="Traces or conversation:ID. Or pick by filters.")
    ] = None,
    *,
    expect: ExpectFlags,
    by: ByOption = None,
    read_only: ReadOnlyOption = None,
    ignore: IgnoreOption = None,
    redact: Annotated[Texts, option("--redact", "PATTERN", "Replace what this matches, throughout.")] = None,
    note: Annotated[str | None, option("--note", "TEXT", "Why the case is there.")] = None,
    experiment: Annotated[
        str | None, option("--experiment", "NAME", "Add the runs that went wrong in it, with its checks.")
    ] = None,
    filters: Filters,
    conversations: ConversationsOption = False,
    reruns: Annotated[bool | None, option("--reruns/--originals", None, "Pick reruns; by default originals.")] = None,
    limit: Annotated[int | None, option("--limit", "N", "Pick at most this many; 20 by default.", min=1)] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a case file for each run or conversation, and pin its traces.

    The case of a rerun expects the fix, and holds the original beside it. A run that already has a case keeps it, with
    your edits. A case copies the store's tool settings. Exits with 3 if a run cannot be replayed; the others are
    still added.
    """
    from spanreplay.cases.adding import add_cases
    from spanreplay.catalog.references import conversation_id_in
    from spanreplay.cli.views.suites import print_added
    from spanreplay.replay.comparison import ToolDeclarations
    from spanreplay.store import TraceSummary, open_store

    service = user = None
    if any(map(conversation_id_in, ids or ())):  # these two then say which conversation is meant
        service, user = filters.service, filters.user
        filters = replace(filters, service=None, user=None)
    filtered = filters.given or conversations or reruns is not None or (limit is not None and experiment is None)
    if [bool(ids), filtered, experiment is not None].count(True) != 1:
        raise UsageError("Give either trace ids, or filters such as --status ok --since 2d, or --experiment NAME.")
    expectations, declared = expect.expectations(), ToolDeclarations.of(read_only or (), ignore or ())
    references: Sequence[str | ConversationSummary] = ids or ()
    with open_store(store) as opened:
        if experiment is not None:
            from spanreplay.experiments.reporting import flagged_items

            flagged = flagged_items(opened, experiment)
            references = flagged.references[:limit]
            expectations = flagged.expect | expectations
            declared = flagged.declared | declared
            by = by or flagged.by
            note = note or f"Went wrong in the experiment {experiment}."
            if not references:
                tell(f"No item went wrong in {experiment}, so there is nothing to add.")
        elif not ids:
            picked = pick(
                opened, filters, limit, default_limit=_DEFAULT_LIMIT, reruns=bool(reruns), conversations=conversations
            )
            references = [each.trace_id if isinstance(each, TraceSummary) else each for each in picked]
            if filters.conversation and not conversations:
                tell("Each turn becomes a case on its recorded history. For one case of them all, add --conversations.")
        added = add_cases(
            opened,
            folder,
            references,
            expect=expectations,
            declared=declared,
            by=by,
            redact=redact or (),
            note=note,
            say=tell,
            service=service,
            user=user,
        )
    if as_json:
        print_json(added.to_dict())
    else:
        print_added(added)
    raise typer.Exit(Status.NOT_REPLAYABLE if added.refused else Status.DONE)


@suite.command()
@takes_check_flags
@takes_replay_flags
def run(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of cases, or one case file.")],
    flags: ReplayFlags,
    checks: CheckFlags,
    command: CommandArgument = None,
    strict: StrictOption = False,
    update: Annotated[bool, option("--update", None, "Rewrite the cases to expect what the runs now do.")] = False,
    junit: Annotated[Path | None, option("--junit", "FILE", "Also write the result as JUnit XML.")] = None,
    jobs: JobsOption = None,
    command_timeout: CommandTimeoutOption = None,
    command_once: CommandOnceOption = False,
    verbose: Annotated[bool, option("--verbose", None, "Show each failure's steps beside the case's.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Run the cases against your program, your tool code, or a changed prompt or model.

    A changed decision fails a case. One that tested nothing of yours is unchecked. --repeat runs every case N times,
    in the same mode and with no controls. --max-cost is for the whole suite. Exits with 0 only if no case failed and
    at least one passed.
    """
    from spanreplay.cli.views.suites import print_suite, suite_progress
    from spanreplay.regression.junit import write_junit
    from spanreplay.regression.running import SuiteConfig
    from spanreplay.regression.suite import Suite

    require_dashes("suite run", command, takes="folder or file")
    cases = Suite(path)
    with redirect_stdout(sys.stderr), suite_progress(len(cases.cases)) as done:
        config = SuiteConfig(
            change=flags.for_many(cases.tool_names),
            options=flags.options() | {"checks": checks.load()},
            command=command or (),
            command_timeout=command_timeout,
            command_once=command_once,
            strict=strict,
            update=update,
            repeat=flags.repeat,
            jobs=jobs,
        )
        result = cases.run(config, done=done)
    if as_json:
        print_json(result.to_dict())
    else:
        print_suite(result, verbose=verbose)
    if junit:
        write_junit(result, str(path), junit)
    raise typer.Exit(_exit_status(result))


def _exit_status(result: SuiteResult) -> Status:
    if result.interrupted:
        return Status.INTERRUPTED
    statuses = (_EXIT_STATUS[outcome.cause] for outcome in result.outcomes if outcome.cause)
    if result.tested_nothing and any(outcome.result and outcome.result.shows_nothing for outcome in result.outcomes):
        return Status.FAILED
    return max(statuses, default=Status.DONE if result.ok else Status.DIFFERS)
