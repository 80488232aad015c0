"""Running an experiment: plan every item, say what it may cost, and then run what is missing."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from spanreplay.checks import Checks
from spanreplay.errors import NotReplayableError, SpanreplayError, UsageError
from spanreplay.experiments.estimate import Estimate
from spanreplay.experiments.ledger import Ledger, with_defaults
from spanreplay.experiments.outcomes import LONGEST_QUOTE, record_of
from spanreplay.experiments.planning import Change, PlannedItem, Planner, fork_of
from spanreplay.experiments.records import KIND, ArmName, Definition, ItemRecord, as_json, definition_of, load_items
from spanreplay.experiments.report import Report, SkipCause
from spanreplay.experiments.reporting import make_report
from spanreplay.experiments.selection import ItemReader, Selection, checksum
from spanreplay.replay.comparison.phrases import shortened
from spanreplay.replay.drivers.choice import choose_driver
from spanreplay.replay.engine.runner import Driver
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import NotChangedError
from spanreplay.store import DamagedTraceError, Store, UnknownTraceError
from spanreplay.store.experiments import StoredExperiment, UnknownExperimentError, checked_name, name_taken

_OPTIONS_THAT_DECIDE = ("mode", "live_tools", "allow_tools", "miss_ways", "simulator_model", "pin", "max_steps")
_ITEM_ERRORS = (UsageError, NotReplayableError, DamagedTraceError)


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    selection: Selection | None  # None: those that the experiment has
    change: Change
    options: OptionKeywords = field(default_factory=OptionKeywords)
    command: Sequence[str] = ()
    function: Callable[[str], object] | None = None
    command_timeout: float | None = None
    command_once: bool = False
    repeat: int = 1
    control: bool = True
    jobs: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.repeat, int) or self.repeat < 1:
            raise UsageError(f"An item can be run once or more, not {self.repeat} times.")

    @property
    def driver(self) -> Driver:
        return choose_driver(self.command, self.command_timeout, self.function, once=self.command_once)

    @property
    def program(self) -> str | None:
        """A name for the user's code. Its other arguments may hold a secret, and are not stored."""
        if self.function:
            return str(getattr(self.function, "__qualname__", "a function"))
        words = list(dropwhile(lambda word: word == "env" or "=" in word, self.command))
        return " ".join(PurePath(word).name for word in words[:2] if "=" not in word) or None


class ExperimentRun:
    """An experiment as one process runs it.

    The constructor checks each item and estimates the cost; it writes nothing.
    """

    def __init__(
        self, store: Store, name: str, config: ExperimentConfig, *, planned: Callable[[], None] = lambda: None
    ) -> None:
        """`planned` is called for each item."""
        self._config = config
        self._options = Options(**(keywords := with_defaults(config.options)))
        earlier = _earlier(store, checked_name(name))
        if config.selection and not earlier:
            self.items = config.selection.items(store)
        elif earlier:
            self.items = load_items(store, name)
        else:
            raise UsageError(f"There is no experiment {name} to go on with. Say which runs it is to try.")
        definition = _definition(store, config, self._options, self.items, earlier)
        self.ledger = Ledger(
            store,
            name,
            kind=KIND,
            definition=as_json(definition),
            driver=config.driver,
            options=keywords,
            jobs=config.jobs,
        )
        self._planner = Planner(store, self.ledger.scheduler, config.change, keywords, control=config.control)
        self._unsaved = [] if earlier else list(self.items)
        self.estimate = self._plan_all(planned)

    @property
    def reruns_to_make(self) -> int:
        return sum(len(self._missing(item)) for item in self.items)

    def report(self) -> Report:
        return make_report(self.ledger.stored, self.items)

    async def run(self, done: Callable[[], None] = lambda: None) -> Report:
        """Run what is missing. `done` is called for each rerun. One with no item to run is reported, but not stored."""
        if not (self.ledger.goes_on or self.reruns_to_make):
            return self.report()
        with self.ledger as ledger:
            ledger.save(item.entry() for item in self._unsaved)
            if not self.ledger.goes_on:
                ledger.count_items(len(self.items))
            await ledger.scheduler.each(self._tasks(done), lambda task: task())
            if (report := self.report()).finished:
                ledger.finish(report.conclusion)
        return replace(report, spending=self.ledger.stored.spending)

    def _missing(self, item: ItemRecord) -> list[tuple[ArmName, int]]:
        return item.missing(self._config.repeat, with_retries=True)

    def _plan_all(self, planned: Callable[[], None]) -> Estimate:
        total = Estimate()
        refusal: SpanreplayError | None = None
        any_planned = False
        for item in self.items:
            before = item.facts
            try:
                plan = self._planner.plan(item)
            except _ITEM_ERRORS as error:
                if (cause := _cause(error)) == "refused":
                    refusal = refusal or error
                if not item.reruns:
                    item.skip(cause, shortened(str(error), LONGEST_QUOTE))
            else:
                any_planned = True
                self._record_plan(plan)
                total += plan.estimate(self._config.repeat)
            if self.ledger.goes_on and item.facts != before:
                self._unsaved.append(item)
            planned()
        if refusal and not any_planned:
            raise refusal  # the fault lies in the call, not in the runs
        self._planner.require_known_tools()
        return total

    def _record_plan(self, plan: PlannedItem) -> None:
        """Record an item's plan, and refuse a change other than the one that was run.

        Finished items are checked too.
        """
        item = plan.record
        if item.facts.change not in (None, plan.change_checksum):
            raise name_taken(self.ledger.name, "differs in its change")
        item.facts = replace(item.facts, change=plan.change_checksum, control=plan.control, skipped=None)
        if not item.reruns:
            item.quotes = {**item.quotes, **plan.quotes, "reason": ""}

    def _tasks(self, done: Callable[[], None]) -> Iterator[Callable[[], Awaitable[None]]]:
        """Yield the reruns to make. Items are read one at a time, so that any number of them fits in memory."""
        for item in self.items:
            for task in self._tasks_of(item, done):
                if self.ledger.stopped:
                    return
                yield task

    def _tasks_of(self, item: ItemRecord, done: Callable[[], None]) -> Iterator[Callable[[], Awaitable[None]]]:
        checks = self._options.checks
        lacks_original = checks is not None and item.original_checks is None and not item.facts.skipped
        if not (missing := self._missing(item)) and not lacks_original:
            return
        try:
            plan = self._planner.plan(item)
        except _ITEM_ERRORS as error:  # such as a run that a sweep has just taken
            item.skip(_cause(error), shortened(str(error), LONGEST_QUOTE))
            self.ledger.save([item.entry()])
            return
        if lacks_original:
            yield partial(self._check_original, plan)
        for arm, number in missing:
            yield partial(self._rerun, plan, arm, number, done)

    async def _check_original(self, plan: PlannedItem) -> None:
        options, budget = plan.options, self.ledger.budget
        assert options.checks is not None
        results = await options.checks.evaluate(
            plan.turns, plan.turns, budget=budget, options=options, ignore=plan.ignore
        )
        if not any(result.error and result.check.model_labelled for result in results):
            self.ledger.save([plan.record.add_original([result.value for result in results])])

    async def _rerun(self, plan: PlannedItem, arm: ArmName, number: int, done: Callable[[], None]) -> None:
        item = plan.record
        is_retry = (arm, number) in item.reruns
        result = await plan.runners[arm].run()
        rerun = record_of(result)
        if (rerun.facts.verdict == "failed" or rerun.facts.retry) and self.ledger.stop_if_out_of_budget():
            return
        self.ledger.save([item.add_rerun(arm, number, rerun)])
        done()
        if not rerun.facts.retry:
            self.ledger.count_outcome(None, arm)
        elif not is_retry:  # or the items that always fail would keep the others from ever being run
            why = result.error or next((check.reason for check in result.checks if check.error), "")
            self.ledger.count_outcome(why, arm)


def _cause(error: SpanreplayError) -> SkipCause:
    if isinstance(error, NotChangedError):
        return "not_changed"
    return "refused" if isinstance(error, UsageError) and not isinstance(error, UnknownTraceError) else "not_replayable"


def _earlier(store: Store, name: str) -> StoredExperiment | None:
    """Return the stored experiment to continue. One that stopped while its items were being stored starts over."""
    try:
        stored = store.experiments.get(name)
    except UnknownExperimentError:
        return None
    definition_of(stored)
    return stored if stored.item_count else None


def _definition(
    store: Store,
    config: ExperimentConfig,
    options: Options,
    items: Sequence[ItemRecord],
    earlier: StoredExperiment | None,
) -> Definition:
    before = definition_of(earlier) if earlier else None
    checks = options.checks if isinstance(options.checks, Checks) else Checks()
    deciding: dict[str, Any] = {name: getattr(options, name) for name in _OPTIONS_THAT_DECIDE}
    return Definition(
        runs=checksum(config.selection.words) if config.selection else before.runs if before else 0,
        changes=before.changes if before else _changes_in_words(store, items, config.change, options),
        program=config.program,
        arguments=checksum(repr([*config.command, config.command_once])) if config.command else None,
        repeat=config.repeat,
        control=config.control,
        by=options.by,
        read_only=(options.read_only,) if isinstance(options.read_only, str) else tuple(options.read_only),
        ignore=tuple(options.ignore),
        checks=checks.expect,
        judge_model=checks.judge_model,
        options=deciding,
    )


def _changes_in_words(store: Store, items: Sequence[ItemRecord], change: Change, options: Options) -> tuple[str, ...]:
    for item in items:
        try:
            fork = fork_of(ItemReader(store), item, change)
        except _ITEM_ERRORS:
            continue
        code = ["supplied tools"] if fork.code else []
        return (*fork.changes.described, *code, *([] if options.pin else ["the model's alias"]))
    return ()
