"""Running case files against a prompt, a model, tool code or the user's own program. No store is involved."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from spanreplay.agent.blocking import run_blocking
from spanreplay.cases.case import Case
from spanreplay.cases.discovery import case_paths, why_misnamed
from spanreplay.cases.files import CaseFile
from spanreplay.cases.yaml_subset import CaseError
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.regression.outcomes import Outcome, SuiteResult
from spanreplay.regression.running import CaseChange, CaseRunner, SuiteConfig, unchanged
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.plan import tool_names


def run_suite(
    path: str | Path,
    *,
    command: Sequence[str] = (),
    function: Callable[[str], object] | None = None,
    change: CaseChange = unchanged,
    strict: bool = False,
    update: bool = False,
    repeat: int | None = None,
    jobs: int | None = None,
    command_timeout: float | None = None,
    command_once: bool = False,
    **options: Unpack[OptionKeywords],
) -> SuiteResult:
    """Run the cases in a folder, or one case file, as `spanreplay suite run` does. The result's `ok` is the verdict.

    Your own code is a `command`, or a `function` of the input. `change` makes the fork to run from each case's replay,
    with another prompt, model or tool code. `options` are those of `Fork.rerun`, and `max_cost` is for all cases.
    """
    config = SuiteConfig(
        change=change,
        options=options,
        command=command,
        function=function,
        command_timeout=command_timeout,
        command_once=command_once,
        strict=strict,
        update=update,
        repeat=repeat,
        jobs=jobs,
    )
    result = Suite(path).run(config)
    if result.interrupted:
        raise KeyboardInterrupt
    return result


class Suite:
    """The cases in a folder, or one file. A file that cannot be read is a failed case."""

    def __init__(self, path: str | Path) -> None:
        path = Path(path)
        if not path.exists():
            raise UsageError(f"There is no {path}. Start a suite with: spanreplay suite add {path} ID")
        self.paths = case_paths(path) if path.is_dir() else [path]
        self.cases: dict[Path, tuple[CaseFile, Case]] = {}
        self.broken: dict[Path, CaseError] = {}
        for file_path in self.paths:
            try:
                if file_path != path and (why := why_misnamed(file_path)):
                    raise CaseError(why)
                self.cases[file_path] = (file := CaseFile.open(file_path)), file.case()
            except CaseError as error:
                self.broken[file_path] = error
        self.tool_names = tool_names(step for _, case in self.cases.values() for step in case.run.steps)

    def run(
        self, config: SuiteConfig, *, budget: Budget | None = None, done: Callable[[Outcome], None] = lambda _: None
    ) -> SuiteResult:
        """Run the cases. After Ctrl-C the result holds those that had finished, and the rest as failed."""
        started, interrupted = time.monotonic(), False
        runner = CaseRunner(config, budget, self.tool_names)
        outcomes = {path: Outcome.of_error(path, error) for path, error in self.broken.items()}

        async def run_case(opened: tuple[CaseFile, Case]) -> None:
            file, case = opened
            outcomes[file.path] = await runner.outcome(file, case)
            done(outcomes[file.path])

        try:
            run_blocking(runner.scheduler.each(self.cases.values(), run_case))
        except KeyboardInterrupt:
            interrupted = True
        unfinished = SpanreplayError("Interrupted before it finished.")
        ordered = tuple(outcomes.get(path) or Outcome.of_error(path, unfinished) for path in self.paths)
        if len(ordered) > 1 and all(o.cause == "invalid" and o.reasons == ordered[0].reasons for o in ordered):
            raise UsageError(ordered[0].explanation)  # the fault lies in the call, not in the cases
        return SuiteResult(ordered, runner.spent, interrupted, time.monotonic() - started)
