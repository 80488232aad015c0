"""Experiments from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Unpack

from spanreplay.agent.blocking import run_blocking
from spanreplay.catalog.conversation_retention import retention_of
from spanreplay.catalog.listing import opened
from spanreplay.experiments.estimate import Consent, Estimate
from spanreplay.experiments.planning import Change
from spanreplay.experiments.records import load_items
from spanreplay.experiments.report import Report
from spanreplay.experiments.reporting import make_report
from spanreplay.experiments.running import ExperimentConfig, ExperimentRun
from spanreplay.experiments.selection import Pick, Selection
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.store import Store
from spanreplay.store.experiments import StoredExperiment


class Experiment:
    """One change, to be tried on many runs or conversations. Running it again goes on where it was.

    `change` makes the fork to run from each item's replay. `options` are those of `Fork.rerun`. Without `runs` it
    keeps those of the stored experiment.
    """

    def __init__(
        self,
        name: str,
        runs: Iterable[Pick] | None = None,
        *,
        change: Change = lambda replay: replay.fork(),
        command: Sequence[str] = (),
        function: Callable[[str], object] | None = None,
        command_timeout: float | None = None,
        command_once: bool = False,
        repeat: int = 1,
        control: bool = True,
        jobs: int | None = None,
        store: Store | str | Path | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        self.name = name
        self._store = store
        self._say = Options(**options).say
        self._config = ExperimentConfig(
            selection=None if runs is None else Selection.of(runs),
            change=change,
            options=options,
            command=command,
            function=function,
            command_timeout=command_timeout,
            command_once=command_once,
            repeat=repeat,
            control=control,
            jobs=jobs,
        )

    def estimate(self) -> Estimate:
        """Check every item, and say what running the rest is expected to take. It sends and stores nothing."""
        with opened(self._store) as store:
            return ExperimentRun(store, self.name, self._config).estimate

    def run(self, *, yes: bool = False) -> Report:
        """Run what is missing. That takes `max_cost` or `max_calls`, or else `yes`."""
        return run_blocking(self.arun(yes=yes))

    async def arun(self, *, yes: bool = False) -> Report:
        with opened(self._store) as store:
            running = ExperimentRun(store, self.name, self._config)
            Consent(yes).require(running.estimate, running.ledger.budget)
            report = await running.run()
        if running.ledger.stopped:
            self._say(running.ledger.stopped)
        return report


def load_report(name: str, store: Store | str | Path | None = None) -> Report:
    """Report on a stored experiment, as far as it has come."""
    with opened(store) as source:
        return make_report(source.experiments.get(name), load_items(source, name))


def list_experiments(store: Store | str | Path | None = None) -> list[StoredExperiment]:
    """List the stored experiments, newest first."""
    with opened(store) as source:
        return source.experiments.find()


def delete_experiment(name: str, store: Store | str | Path | None = None) -> int:
    """Delete an experiment and its reruns, and return their number. A rerun that is pinned or has reruns stays."""
    with opened(store) as source:
        return retention_of(source).delete_experiment(name).traces
