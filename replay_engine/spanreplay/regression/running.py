"""A suite's configuration, and running one case under it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from spanreplay.cases.case import Case
from spanreplay.cases.files import CaseFile
from spanreplay.checks import Checks
from spanreplay.errors import UsageError
from spanreplay.recording import ToolStep
from spanreplay.regression.grading import grade
from spanreplay.regression.outcomes import Outcome
from spanreplay.regression.updating import updated
from spanreplay.replay.comparison import ToolDeclarations
from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.conversations.result import AnyResult
from spanreplay.replay.drivers.choice import choose_driver
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Driver
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.foreign_tools import own_tools, without_changes_to
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import NotChangedError
from spanreplay.replay.repeat import require_repeatable
from spanreplay.replay.replay import AnyReplay, replay_of

# It is given a `Replay` or a `ConversationReplay`. With Any, typed code for single runs need not take both.
CaseChange: TypeAlias = Callable[[Any], AnyFork]


def unchanged(replay: AnyReplay) -> AnyFork:
    return replay.fork()


@dataclass(frozen=True, kw_only=True)
class SuiteConfig:
    change: CaseChange = unchanged
    options: OptionKeywords = field(default_factory=OptionKeywords)
    command: Sequence[str] = ()  # the user's own program
    function: Callable[[str], object] | None = None  # or the same in this process
    command_timeout: float | None = None
    command_once: bool = False  # for all turns of a conversation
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
        _ = self.driver  # refuses what does not go together

    @property
    def driver(self) -> Driver:
        return choose_driver(self.command, self.command_timeout, self.function, once=self.command_once)


class CaseRunner:
    """The runner of one suite's cases, which share a budget. `all_tools` are the tool names of all the cases."""

    def __init__(self, config: SuiteConfig, budget: Budget | None, all_tools: set[str]) -> None:
        self._config, self._all_tools = config, all_tools
        self.scheduler = Scheduler.from_options(config.driver, config.options, budget=budget, jobs=config.jobs)
        self.spent: float | None = 0.0

    async def outcome(self, file: CaseFile, case: Case) -> Outcome:
        started, config = time.monotonic(), self._config
        try:
            fork, options = self._without_foreign_tools(config.change(replay_of(case.run)), case)
            runner = fork.runner(self.scheduler, ask_anew=config.repeat is not None, **options)
            if config.repeat is not None:  # repeating never makes a suite live
                require_repeatable(runner.plans[-1], config.repeat, code_may_vary=True)
            runs = []
            for _ in range(config.repeat or 1):
                result: AnyResult = await runner.run()
                self._add_cost(result)
                runs.append(grade(file.path, case, result, strict=config.strict))
            outcome = _worst(runs)
            if config.update:
                outcome = updated(outcome, file, case, result, strict=config.strict)
        except NotChangedError as error:
            outcome = Outcome(path=file.path, status="unchecked", reasons=(f"Not changed. {error}",))
        except Exception as error:  # whatever is wrong with one case, the others still run
            outcome = Outcome.of_error(file.path, error)
        return replace(
            outcome, trace_id=case.trace_id, conversation_id=case.conversation_id, seconds=time.monotonic() - started
        )

    def _without_foreign_tools(self, fork: AnyFork, case: Case) -> tuple[AnyFork, OptionKeywords]:
        """Remove the changes to tools that only other cases have. A name that no case knows stays, and is refused."""
        options = options_for(case, self._config.options, self._all_tools)
        foreign = self._all_tools - own_tools(fork)
        if not isinstance(allowed := options.get("allow_tools", ()), str):  # the plan refuses a lone text
            options["allow_tools"] = [name for name in allowed if name not in foreign]
        if not fork.changes.for_the_model and (options.get("mode") or fork.mode or "recorded") == "recorded":
            # Recorded replies call no tool that was only offered.
            called = {step.name for step in case.run.steps if isinstance(step, ToolStep)}
            return without_changes_to(fork, self._all_tools - called), options
        return without_changes_to(fork, foreign), options

    def _add_cost(self, result: AnyResult) -> None:
        cost = result.spent
        self.spent = None if cost is None or self.spent is None else self.spent + cost


def options_for(case: Case, given: OptionKeywords, other_tools: Iterable[str] = ()) -> OptionKeywords:
    """Add a case's own settings and checks to the given options. Where both say what to judge by, the options win."""
    checked = Options(**given)
    assert checked.checks is None or isinstance(checked.checks, Checks)
    declared = ToolDeclarations.of(checked.read_only, checked.ignore) | case.declarations
    return given | {
        "by": given.get("by") or case.by or "steps",
        "read_only": declared.read_only,
        "ignore": declared.ignore,
        "checks": (checked.checks or Checks()).with_expectations(case.expect, case.known_tools.union(other_tools)),
    }


def _worst(runs: Sequence[Outcome]) -> Outcome:
    rank = {"failed": 0, "unchecked": 1, "passed": 2}
    worst = min(runs, key=lambda run: (rank[run.status], run.cause == "error", not run.answer_changed))
    return replace(worst, runs=len(runs), failed_runs=sum(run.failed_runs for run in runs))
