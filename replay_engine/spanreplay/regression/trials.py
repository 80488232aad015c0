"""What a suite's cases are run against, and running one of them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from spanreplay.cases import Case, CaseFile
from spanreplay.cases.case import merged
from spanreplay.errors import UsageError
from spanreplay.recording import ToolStep
from spanreplay.recording.cost import cost_of
from spanreplay.regression.judging import judged
from spanreplay.regression.outcomes import Outcome
from spanreplay.regression.updating import updated
from spanreplay.replay import Fork, Replay, RerunResult
from spanreplay.replay.drivers.gateway import arerun_callable, arerun_command
from spanreplay.replay.drivers.gateway.reruns import require_repeatable_command
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import tool_names
from spanreplay.replay.repeat import CONCURRENCY, require_repeatable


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
    def own_code(self) -> bool:
        return bool(self.command) or self.function is not None

    @property
    def at_a_time(self) -> int:
        """A function has the process's environment to itself, a program needs a core, and a model call only waits."""
        if self.function:
            return 1
        return self.jobs or (min(CONCURRENCY, os.cpu_count() or 1) if self.command else CONCURRENCY)


class CaseRunner:
    """One for a suite, whose cases share a budget. `all_tools` are the names that any of them knows."""

    def __init__(self, trial: Trial, budget: Budget | None, all_tools: set[str]) -> None:
        self._trial, self._all_tools = trial, all_tools
        limit = trial.options.get("max_cost")
        self._budget = budget or (None if limit is None else Budget(limit))
        self._said: set[str] = set()
        self.spent: float | None = 0.0

    async def outcome(self, file: CaseFile, case: Case) -> Outcome:
        started, trial = time.monotonic(), self._trial
        try:
            fork, options = self._fitted(trial.change(Replay(case.run)), case)
            if trial.repeat is not None:
                _require_repeatable(trial, fork, options, trial.repeat)
            runs = []
            for _ in range(trial.repeat or 1):
                result = await self._rerun(fork, options)
                runs.append(judged(file.path, case, fork, result, strict=trial.strict))
            outcome = _worst(runs)
            if trial.update:
                outcome = updated(outcome, file, case, fork, result, strict=trial.strict)
        except Exception as error:  # whatever is wrong with one case, the others still run
            outcome = Outcome.of_error(file.path, error)
        return replace(outcome, trace_id=case.run.trace_id, seconds=time.monotonic() - started)

    def _fitted(self, fork: Fork, case: Case) -> tuple[Fork, OptionKeywords]:
        """Without what concerns only the tools of other cases. A name that no case knows stays, and is refused."""
        changes, options, steps = fork.changes, self._trial.options.copy(), case.run.steps
        foreign = idle = self._all_tools - tool_names(steps) - fork.code.keys()
        if not changes.for_the_model and (options.get("mode") or fork.mode or "recorded") == "recorded":
            idle = self._all_tools - {step.name for step in steps if isinstance(step, ToolStep)}
        overrides = {name: override for name, override in changes.overrides.items() if name not in idle}
        changes = replace(changes, overrides=overrides, dropped_tools=changes.dropped_tools - foreign)
        if not isinstance(allowed := options.get("allow_tools", ()), str):  # the plan refuses a lone text
            options["allow_tools"] = [name for name in allowed if name not in foreign]
        if not isinstance(ignore := options.get("ignore", ()), str):
            options["ignore"] = merged(ignore, case.ignore)
        options["say"] = self._say_once
        return replace(fork, changes=changes), options

    def _say_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self._trial.options.get("say", Options().say)(sentence)

    async def _rerun(self, fork: Fork, options: OptionKeywords) -> RerunResult:
        if self._trial.own_code:
            result = await self._through_own_code(fork, options)
        else:
            result = await Runner(fork.plan(**options), None, self._budget).run()
        if live := result.comparison.live_calls:
            cost = cost_of(live)
            self.spent = None if cost is None or self.spent is None else self.spent + cost
        return result

    async def _through_own_code(self, fork: Fork, options: OptionKeywords) -> RerunResult:
        trial, budget, anew = self._trial, self._budget, self._trial.repeat is not None
        if trial.function:
            return await arerun_callable(fork, trial.function, budget=budget, ask_anew=anew, **options)
        return await arerun_command(
            fork, trial.command, budget=budget, command_timeout=trial.command_timeout, ask_anew=anew, **options
        )


def _require_repeatable(trial: Trial, fork: Fork, options: OptionKeywords, times: int) -> None:
    """Repeating never makes a suite live. Code may itself vary, so it is worth repeating on recorded answers too."""
    if trial.own_code:
        require_repeatable_command(fork, times, **options)
    else:
        plan = fork.plan(**options)
        require_repeatable(replace(plan, mode="live") if fork.code else plan, times)


def _worst(runs: Sequence[Outcome]) -> Outcome:
    rank = {"failed": 0, "unchecked": 1, "passed": 2}
    worst = min(runs, key=lambda run: (rank[run.status], run.cause == "error", not run.answer_changed))
    return replace(worst, runs=len(runs), failed_runs=sum(run.failed_runs for run in runs))
