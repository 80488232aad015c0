"""Blame from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

from spanreplay.agent.blocking import run_blocking
from spanreplay.catalog.listing import opened
from spanreplay.errors import UsageError
from spanreplay.experiments.blame.records import stored_report
from spanreplay.experiments.blame.report import BlameReport
from spanreplay.experiments.blame.running import BlameRun
from spanreplay.experiments.estimate import Consent, Estimate
from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.replay import AnyReplay, Replay
from spanreplay.store import Store


class Blame:
    """A search for the step at which a bad run was decided, and for its cause. `checks` say what a good run is.

    `run` is a reference, a loaded replay, or its `fork()` with stubs or tool code. `options` are those of `Fork.rerun`.
    """

    def __init__(
        self,
        run: str | AnyReplay | AnyFork,
        *,
        name: str | None = None,
        command: Sequence[str] = (),
        function: Callable[[str], object] | None = None,
        command_timeout: float | None = None,
        command_once: bool = False,
        jobs: int | None = None,
        store: Store | str | Path | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        if not isinstance(run, str | AnyReplay | AnyFork):
            raise UsageError(f"Blame takes a trace id, conversation:ID, or what Replay.load gives, not {run!r:.80}.")
        self._run = run
        self._begin = partial(
            BlameRun,
            options=options,
            command=command,
            function=function,
            command_timeout=command_timeout,
            command_once=command_once,
            name=name,
            jobs=jobs,
        )
        self._store = store if isinstance(run, str) else store or run.store

    def estimate(self) -> Estimate:
        """Say what a search of this size usually takes. It sends and stores nothing."""
        with opened(self._store) as store:
            return self._prepared(store).estimate

    def run(self, *, yes: bool = False) -> BlameReport:
        """Search, or go on with a search that was stopped. That takes `max_cost` or `max_calls`, or else `yes`."""
        return run_blocking(self.arun(yes=yes))

    async def arun(self, *, yes: bool = False) -> BlameReport:
        with opened(self._store) as store:
            running = self._prepared(store)
            await running.refuse_if_good_for_free()
            Consent(yes).require(running.estimate, running.ledger.budget)
            return await running.run()

    def _prepared(self, store: Store) -> BlameRun:
        run = Replay.load(self._run, store) if isinstance(self._run, str) else self._run
        fork = run.fork() if isinstance(run, AnyReplay) else run
        return self._begin(fork, store)


def load_blame(name: str, store: Store | str | Path | None = None) -> BlameReport:
    """Read a stored blame's report, as far as it has come."""
    with opened(store) as source:
        return stored_report(source, source.experiments.get(name))
