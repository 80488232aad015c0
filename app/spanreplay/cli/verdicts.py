"""The options and the exit status that the commands which compare runs share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from spanreplay.cli.options import Status

if TYPE_CHECKING:
    from spanreplay.replay.check_results import CheckResult
    from spanreplay.replay.comparison.conversation import AnyComparison

IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore",
        metavar="FIELD",
        help="What does not count: KEY, PATH.TO.KEY, TOOL:FIELD or request:/REGEX/. Can be given several times.",
    ),
]
ReadOnlyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--read-only",
        metavar="PATTERN",
        help="Tools whose calls are no effects, as a name or a glob. It lets no code run. Can be given several times.",
    ),
]
ByOption = Annotated[
    Literal["steps", "effects"] | None,
    typer.Option("--by", show_default=False, help="Judge by every step (default), or only by what the agent did."),
]
StrictOption = Annotated[bool, typer.Option("--strict", help="A changed answer or a substituted result fails too.")]

EXIT_STATUS = {
    "identical": Status.DONE,
    "answer_changed": Status.DIFFERS,
    "diverged": Status.DIFFERS,
    "failed": Status.FAILED,
}
_BY_EFFECTS = {"same": Status.DONE, "changed": Status.DIFFERS, "unknown": Status.FAILED}


def exit_status(comparison: AnyComparison, checks: Sequence[CheckResult] = (), *, strict: bool = False) -> Status:
    """Return 1 for a difference or a failed check, or else 4 if anything is undecided."""
    values = [check.value for check in checks]
    status = EXIT_STATUS[comparison.verdict] if comparison.by == "steps" else _BY_EFFECTS[comparison.effects]
    if False in values or (strict and status == Status.DONE and comparison.strict_failures):
        return Status.DIFFERS
    undecided = None in values or (comparison.shows_nothing and not checks)
    return Status.FAILED if status == Status.DONE and undecided else status
