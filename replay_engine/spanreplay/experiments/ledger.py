"""An experiment while it runs: its place in the store, and the one budget that it keeps across restarts."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import islice
from typing import Any, Self

from msgspec.structs import replace

from spanreplay.errors import SpanreplayError
from spanreplay.messages import Response
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import ModelStep
from spanreplay.recording.cost import cost_of
from spanreplay.replay.engine.budget import Budget, BudgetError
from spanreplay.replay.engine.runner import Driver
from spanreplay.replay.engine.scheduler import CONCURRENCY, Scheduler
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.store import Store
from spanreplay.store.experiments import ExperimentEntry, ExperimentStart, ExperimentUpdate, Spending

_DEFAULTS: OptionKeywords = {"by": "effects", "on_miss": "similar,simulate"}
_ENTRIES_AT_ONCE = 200
_CALLS_AHEAD = 50
_SHARE_AHEAD = 0.01
_MOST_FAILURES_IN_A_ROW = 10


def with_defaults(options: OptionKeywords) -> OptionKeywords:
    """Add an experiment's defaults to the options: compare by effects, and go on past misses."""
    return _DEFAULTS | options


class StoredBudget(Budget):
    """A budget that is stored before it is spent, so that a crash cannot renew it.

    It is written a little ahead, to spare a write for each call. A crash forfeits that: 1% of each cap at the most,
    and the highest price of the calls that were under way.
    """

    def __init__(self, options: Options, so_far: Spending, save: Callable[[Spending], None]) -> None:
        super().__init__(options.max_cost, max_calls=options.max_calls)
        self.refusal: str | None = None  # why a call was not allowed
        self._save = save
        self.continue_from(so_far)

    def continue_from(self, so_far: Spending) -> None:
        self.calls, self.spent, self._unpriced_calls = so_far.calls, so_far.spent, so_far.unpriced_calls
        self._written = so_far

    @property
    def spending(self) -> Spending:
        return Spending(calls=self.calls, spent=round(self.spent, 12), unpriced_calls=self._unpriced_calls)

    @asynccontextmanager
    async def paying_for(self, call: ModelStep) -> AsyncIterator[Callable[[Response], None]]:
        with self._noting_refusal():
            async with super().paying_for(call) as charge:
                self._write_ahead()

                def answered(response: Response) -> None:
                    charge(response)
                    if not self.caps_cost:  # a cap may be given when the experiment goes on
                        self._add(cost_of([replace(call, response=response)]))

                yield answered

    def charge_lost_attempt(self, call: ModelStep) -> None:
        super().charge_lost_attempt(call)
        self._write_ahead()

    @contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except BudgetError as error:
            self.refusal = str(error)
            raise

    def _add(self, cost: float | None) -> None:
        with self._lock:
            self.spent += cost or 0.0
            self._unpriced_calls += cost is None

    def _write_ahead(self) -> None:
        with self._lock:
            committed = self.spent + sum(self._under_way)
            if self.calls <= self._written.calls and (not self.caps_cost or committed <= self._written.spent):
                return
            calls_ahead = _CALLS_AHEAD if self.max_calls is None else int(self.max_calls * _SHARE_AHEAD)
            ahead = replace(
                self.spending,
                calls=self.calls + min(calls_ahead, _CALLS_AHEAD),
                spent=committed + (self.limit or 0.0) * _SHARE_AHEAD,
            )
            self._save(ahead)
            self._written = ahead


class Ledger:
    """The stored progress and budget of a running experiment or blame.

    Making one writes nothing, so plans can be checked on `scheduler` and the user asked first. Entering it creates
    the experiment, or takes it over from an earlier process. Leaving it saves what was really spent.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        *,
        kind: str,
        definition: JsonObject,
        driver: Driver,
        options: OptionKeywords,
        jobs: int | None = None,
    ) -> None:
        self.store, self.name = store, name
        self._start = ExperimentStart(kind=kind, definition=definition, holder=secrets.token_hex(8))
        self.stored = store.experiments.begin(name, replace(self._start, dry_run=True))
        checked = Options(**options)
        self.budget = StoredBudget(checked, self.stored.spending, lambda spending: self._update(spending=spending))
        self.scheduler = Scheduler(driver, self.budget, jobs=jobs or CONCURRENCY, say=checked.say, experiment=name)
        self.goes_on = bool(self.stored.item_count)
        self.stopped: str | None = None  # why no more reruns are to be started
        self._failures_in_a_row: Counter[str] = Counter()

    def __enter__(self) -> Self:
        self.stored = self.store.experiments.begin(self.name, self._start)
        self.budget.continue_from(self.stored.spending)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After a fault the store may refuse this too. What was written ahead then stands.
        with suppress(*([SpanreplayError] if kind else [])):
            self._update(spending=self.budget.spending)

    def save(self, entries: Iterable[ExperimentEntry]) -> None:
        waiting = iter(entries)
        while some := tuple(islice(waiting, _ENTRIES_AT_ONCE)):
            self._update(entries=some)

    def stop_if_out_of_budget(self) -> bool:
        """Stop if the budget refused a call, and return whether it did.

        The rerun that it cut short is still to be made.
        """
        self.stopped = self.budget.refusal or self.stopped
        return self.budget.refusal is not None

    def count_outcome(self, failure: str | None, arm: str = "") -> None:
        """Stop once an arm keeps failing. `failure` says why a rerun tested nothing."""
        self._failures_in_a_row[arm] = 0 if failure is None else self._failures_in_a_row[arm] + 1
        if self._failures_in_a_row[arm] >= _MOST_FAILURES_IN_A_ROW:
            self.stopped = f"Stopped, since {_MOST_FAILURES_IN_A_ROW} reruns in a row failed. {failure}"

    def count_items(self, count: int) -> None:
        """Say that all the items have been stored."""
        self._update(item_count=count)

    def finish(self, conclusion: str) -> None:
        """Mark the experiment as finished. `conclusion` is one word, which lists show."""
        self._update(conclusion=conclusion, spending=self.budget.spending)

    def _update(self, **fields: Any) -> None:
        self.stored = self.store.experiments.save(self.name, ExperimentUpdate(holder=self._start.holder, **fields))
