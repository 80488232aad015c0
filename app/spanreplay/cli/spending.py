"""The options and the question that come before a command makes many model calls."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.confirming import confirm
from spanreplay.cli.options import option
from spanreplay.text.counting import counted

if TYPE_CHECKING:
    from spanreplay.experiments.estimate import Consent, Estimate
    from spanreplay.replay.engine.budget import Budget

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say how many calls it expects, and their cost.")]
JobsOption = Annotated[int | None, option("--jobs", "N", "How many reruns go at a time.", min=1)]


def consent(*, yes: bool) -> Consent:
    """Asks at the terminal, unless there is a cap or --yes."""
    from spanreplay.experiments.estimate import Consent

    instead = "--max-cost, --max-calls or --yes"
    return Consent(yes, partial(confirm, "Go ahead with no cap?", yes=False, instead=instead))


def estimate_in_words(estimate: Estimate) -> str:
    """Such as `about 1,600 model calls, which may cost about $0.21`."""
    from spanreplay.wording.figures import dollars

    calls = f"about {counted(estimate.calls, 'model call')}"
    if not estimate.unpriced:
        return f"{calls}, which may cost about {dollars(estimate.cost)}"
    known = f"; the others may cost about {dollars(estimate.cost)}" if estimate.cost else ""
    return f"{calls}. The price of {' and '.join(sorted(estimate.unpriced))} is unknown (--price gives it){known}"


def estimate_json(estimate: Estimate) -> dict[str, object]:
    cost = None if estimate.unpriced else estimate.cost
    return {"calls": estimate.calls, "cost": cost, "unpriced": sorted(estimate.unpriced)}


def cap_warning(estimate: Estimate, budget: Budget) -> list[str]:
    over_cost = budget.limit is not None and budget.spent + estimate.cost > budget.limit
    if over_cost or (budget.max_calls is not None and budget.calls + estimate.calls > budget.max_calls):
        return ["That is more than the cap, so it will probably stop early."]
    return []
