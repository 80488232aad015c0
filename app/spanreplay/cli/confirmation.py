"""Asking before a command spends money or does something that cannot be undone, and showing the estimate."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import Status
from spanreplay.errors import UsageError
from spanreplay.text.counting import counted
from spanreplay.text.inert import inert, tell

if TYPE_CHECKING:
    from spanreplay.experiments.estimate import Consent, Estimate
    from spanreplay.experiments.ledger import Ledger

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say how many calls it expects, and their cost.")]


def confirm(question: str, *, yes: bool, instead: str = "--yes") -> None:
    """Return if the user agrees. `instead` names what stands for an answer where there is no terminal to ask at."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError(f"Nothing was done, since there is no terminal to ask at. Give {instead} to go ahead.")
    sys.stdout.flush()
    tell(f"{question} [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("Nothing was done.")


def consent(*, yes: bool) -> Consent:
    """Return a consent that asks at the terminal, unless there is a cap or --yes."""
    from spanreplay.experiments.estimate import Consent

    instead = "--max-cost, --max-calls or --yes"
    return Consent(yes, partial(confirm, "Go ahead with no cap?", yes=False, instead=instead))


def estimate_in_words(estimate: Estimate) -> str:
    """Describe an estimate: `about 1,600 model calls, which may cost about $0.21`."""
    from spanreplay.wording.figures import dollars

    calls = f"about {counted(estimate.calls, 'model call')}"
    if not estimate.unpriced:
        return f"{calls}, which may cost about {dollars(estimate.cost)}"
    known = f"; the others may cost about {dollars(estimate.cost)}" if estimate.cost else ""
    return f"{calls}. The price of {' and '.join(sorted(estimate.unpriced))} is unknown (--price gives it){known}"


def estimate_json(estimate: Estimate) -> dict[str, object]:
    cost = None if estimate.unpriced else estimate.cost
    return {"calls": estimate.calls, "cost": cost, "unpriced": sorted(estimate.unpriced)}


def announce(lines: Sequence[str], estimate: Estimate, ledger: Ledger, *, dry_run: bool) -> None:
    """Print the estimate, the spending so far and whether the cap will last. A dry run prints to standard output."""
    from spanreplay.wording.experiments import spending_words

    said, budget = list(lines), ledger.budget
    if ledger.goes_on:
        said.insert(0, f"Going on with {ledger.name}: {spending_words(ledger.stored.spending)} so far.")
    over_cost = budget.limit is not None and budget.spent + estimate.cost > budget.limit
    over_calls = budget.max_calls is not None and budget.calls + estimate.calls > budget.max_calls
    if estimate.calls and (over_cost or over_calls):
        said.append("That is more than the cap, so it will probably stop early.")
    print(inert("\n".join(said)), file=sys.stdout if dry_run else sys.stderr, flush=True)


@contextmanager
def rerunning(total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show progress, keep what the user's code prints out of the report, and say how to go on after Ctrl-C."""
    from spanreplay.cli.views.reruns import progress

    try:
        with redirect_stdout(sys.stderr), progress("Rerunning", total) as done:
            yield done
    except KeyboardInterrupt:
        tell("Interrupted. The same command goes on where it was.")
        raise typer.Exit(Status.INTERRUPTED) from None
