"""What a suite's cases are run against, and running one of them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from spanreplay.cases import Case, CaseFile
from spanreplay.cases.case import merged
from spanreplay.errors import UsageError
from spanreplay.recording import ToolStep
from spanreplay.regression.judging import judged
from spanreplay.regression.outcomes import Outcome
from spanreplay.regression.updating import updated
from spanreplay.replay import Fork, Replay, RerunResult
from spanreplay.replay.drivers.gateway import CommandDriver, FunctionDriver
from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Driver
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.plan import tool_names
from spanreplay.replay.repeat import require_repeatable


@dataclass(frozen=True, kw_only=True)
class Trial:
    change: Callable[[Replay], Fork] = Replay.fork
    options: OptionKeywords = field(default_factory=OptionKeywords)
    command: Sequence[str] = ()  # the user's own program
    function: Callable[[str], object] | None = None  # or the same in this process
    command_timeout: float | None = None
    strict: bool = False
    update: bool = False
    repeat: int | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.repeat is not None and self.repeat < 1:
            raise UsageError(f"A case can be run once or more, not {self.repeat} times.")
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"At least one case must run at a time, not {self.jobs}.")
        if self.repeat is not None and self.update:
            raise UsageError("--update accepts one run of each case. Update first, and then use --repeat.")
        if self.command and self.function:
            raise UsageError("Give either a command or a function.")
        if self.command_timeout is not None and not self.command:
            raise UsageError("--command-timeout is for a command: spanreplay suite run DIR -- COMMAND...")

    @property
    def driver(self) -> Driver:
        if self.function:
            return FunctionDriver(self.function)
        return CommandDriver(self.command, self.command_timeout) if self.command else REBUILT_AGENT


class CaseRunner:
    """One for a suite, whose cases share a budget. `all_tools` are the names that any of them knows."""

    def __init__(self, trial: Trial, budget: Budget | None, all_tools: set[str]) -> None:
        self._trial, self._all_tools = trial, all_tools
        self.scheduler = Scheduler.from_options(trial.driver, trial.options, budget=budget, jobs=trial.jobs)
        self.spent: float | None = 0.0

    async def outcome(self, file: CaseFile, case: Case) -> Outcome:
        started, trial = time.monotonic(), self._trial
        try:
            fork, options = self._fitted(trial.change(Replay(case.run)), case)
            runner = fork.runner(self.scheduler, ask_anew=trial.repeat is not None, **options)
            if trial.repeat is not None:  # repeating never makes a suite live
                require_repeatable(runner.plan, trial.repeat, code_may_vary=True)
            runs = []
            for _ in range(trial.repeat or 1):
                result = await runner.run()
                self._add_cost(result)
                runs.append(judged(file.path, case, result, strict=trial.strict))
            outcome = _worst(runs)
            if trial.update:
                outcome = updated(outcome, file, case, result, strict=trial.strict)
        except Exception as error:  # whatever is wrong with one case, the others still run
            outcome = Outcome.of_error(file.path, error)
        return replace(outcome, trace_id=case.run.trace_id, seconds=time.monotonic() - started)

    def _fitted(self, fork: Fork, case: Case) -> tuple[Fork, OptionKeywords]:
        """Without what concerns only the tools of other cases. A name that no case knows stays, and is refused."""
        changes, options, steps = fork.changes, self._trial.options.copy(), case.run.steps
        foreign = idle = self._all_tools - tool_names(steps) - fork.code.keys()
        if not changes.for_the_model and (options.get("mode") or fork.mode or "recorded") == "recorded":
            idle = self._all_tools - {step.name for step in steps if isinstance(step, ToolStep)}
        changes = structs.replace(
            changes,
            stubs={name: text for name, text in changes.stubs.items() if name not in idle},
            overrides=changes.overrides - idle,
            dropped_tools=changes.dropped_tools - foreign,
        )
        if not isinstance(allowed := options.get("allow_tools", ()), str):  # the plan refuses a lone text
            options["allow_tools"] = [name for name in allowed if name not in foreign]
        if not isinstance(ignore := options.get("ignore", ()), str):
            options["ignore"] = merged(ignore, case.ignore)
        return replace(fork, changes=changes), options

    def _add_cost(self, result: RerunResult) -> None:
        cost = result.comparison.spent
        self.spent = None if cost is None or self.spent is None else self.spent + cost


def _worst(runs: Sequence[Outcome]) -> Outcome:
    rank = {"failed": 0, "unchecked": 1, "passed": 2}
    worst = min(runs, key=lambda run: (rank[run.status], run.cause == "error", not run.answer_changed))
    return replace(worst, runs=len(runs), failed_runs=sum(run.failed_runs for run in runs))
