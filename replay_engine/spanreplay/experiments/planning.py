"""Planning one item: the rerun with the change, and its control."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec

from spanreplay.checks import Checks
from spanreplay.checks.expectations import Expectations
from spanreplay.errors import UsageError
from spanreplay.experiments.estimate import AnyRunner, Estimate, estimate_checks, estimate_rerun
from spanreplay.experiments.records import ArmName, ItemRecord
from spanreplay.experiments.report import ControlKind
from spanreplay.experiments.selection import ItemReader, checksum
from spanreplay.recording import Recording
from spanreplay.recording.changes import Changes
from spanreplay.recording.conversation import turns_of
from spanreplay.replay.comparison import Ignore
from spanreplay.replay.comparison.phrases import shortened
from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.foreign_tools import own_tools, without_changes_to
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import NotChangedError, require_tools
from spanreplay.replay.replay import replay_of
from spanreplay.store import Store

# It takes a `Replay` or a `ConversationReplay`, whichever the items are.
Change: TypeAlias = Callable[[Any], AnyFork]

_LONGEST_INPUT = 120


def fork_of(reader: ItemReader, item: ItemRecord, change: Change) -> AnyFork:
    fork = change(replay_of(reader.read(item), reader.store))
    if not isinstance(fork, AnyFork):
        raise UsageError(f"`change` must return a fork of the replay that it is given, not {fork!r:.80}.")
    return fork


@dataclass(frozen=True)
class PlannedItem:
    record: ItemRecord
    fork: AnyFork
    runners: dict[ArmName, AnyRunner]
    control: ControlKind | None

    @property
    def turns(self) -> Sequence[Recording]:
        return turns_of(self.fork.subject)

    @property
    def options(self) -> Options:
        return self.runners["change"].plan.options

    @property
    def ignore(self) -> Ignore:
        return self.runners["change"].plans[-1].ignore

    @property
    def change_checksum(self) -> int:
        plans = self.runners["change"].plans
        parts = [(plan.changes, plan.fork.at if plan.forked else None, sorted(plan.code)) for plan in plans]
        return checksum(repr(msgspec.to_builtins(parts, order="deterministic")))

    @property
    def quotes(self) -> dict[str, str]:
        return {"input": shortened(self.turns[0].input, _LONGEST_INPUT), "prompt": _prompt_in_words(self.fork.changes)}

    def estimate(self, repeat: int) -> Estimate:
        """Estimate what is still to be run."""
        each = {arm: estimate_rerun(runner) for arm, runner in self.runners.items()}
        total = sum((each[arm] for arm, _ in self.record.missing(repeat, with_retries=True)), Estimate())
        if self.record.original_checks is None:
            total += estimate_checks(self.options, self.turns, self.runners["change"].budget)
        return total


class Planner:
    """Plans the items of one experiment, on its scheduler."""

    def __init__(
        self, store: Store, scheduler: Scheduler, change: Change, options: OptionKeywords, *, control: bool
    ) -> None:
        self._reader = ItemReader(store)
        self._scheduler = scheduler
        self._change = change
        self._options = options
        self._wants_control = control
        self._tools_seen: set[str] = set()
        self._tools_named: set[str] = set()

    def plan(self, item: ItemRecord) -> PlannedItem:
        fork, options = self._without_foreign_tools(fork_of(self._reader, item, self._change))
        changed, *controls = fork.repeat_runners(self._scheduler, 1, control=self._wants_control, **options)
        runners: dict[ArmName, AnyRunner] = {"change": changed}
        control = self._control(fork, options, controls) if self._wants_control else None
        if control:
            runners["control"] = control[1]
        return PlannedItem(item, fork, runners, control[0] if control else None)

    def require_known_tools(self) -> None:
        """Refuse a tool's name, in a change or in a check, that none of the items so far has."""
        if self._tools_seen:
            require_tools(sorted(self._tools_named), self._tools_seen, "these runs")
        if isinstance(checks := self._options.get("checks"), Checks):
            checks.expect.require_sound(self._tools_seen)

    def _control(
        self, fork: AnyFork, options: OptionKeywords, unchanged: Sequence[AnyRunner]
    ) -> tuple[ControlKind, AnyRunner] | None:
        """Choose the control and its runner.

        Where the fork changes nothing, the change is the model's alias or the user's program, if anything.
        """
        if unchanged:
            return "unchanged", unchanged[0]
        if not options.get("pin", True):
            return "unchanged", fork.repeat_runners(self._scheduler, 1, **options | {"pin": True})[0]
        runs_tools = options.get("live_tools") or options.get("allow_tools") or "live" in str(options.get("on_miss"))
        if self._scheduler.driver.own_code and not runs_tools:  # the rebuilt agent has no tools to run
            return "rebuilt", fork.repeat_runners(self._scheduler.with_driver(REBUILT_AGENT), 1, **options)[0]
        return None

    def _without_foreign_tools(self, fork: AnyFork) -> tuple[AnyFork, OptionKeywords]:
        """Remove the changes to tools that this run lacks. Other runs may have them."""
        options, changes = self._options.copy(), fork.changes
        known = own_tools(fork)
        self._tools_seen |= known
        if isinstance(checks := options.get("checks"), Checks):
            options["checks"] = checks.with_expectations(Expectations(), checks.expect.not_called)
        foreign = changes.dropped_tools - known
        if not self._scheduler.driver.own_code:  # a program shows its tools only once it runs
            foreign |= changes.replaced_tools - known
            self._tools_named |= checks.expect.needed_tools if isinstance(checks, Checks) else set()
        self._tools_named |= foreign
        fitted = without_changes_to(fork, foreign)
        if foreign and not fitted.changes.described:
            raise NotChangedError(f"The run has no tool {min(foreign)}.")
        return fitted, options


def _prompt_in_words(changes: Changes) -> str:
    parts = [] if changes.prompt is None else [f"prompt {shortened(changes.prompt, 60)!r}"]
    for old, new in changes.prompt_replacements:
        parts.append(f"{shortened(new, 60)!r} for {shortened(old, 60)!r} in the prompt")
    parts += [f"{shortened(text, 60)!r} added to the prompt" for text in changes.prompt_additions]
    return ", ".join(parts)
