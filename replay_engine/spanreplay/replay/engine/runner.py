"""Carrying a plan out, once or many times: run, store, compare."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from spanreplay.recording import Recording
from spanreplay.replay.comparison import compare
from spanreplay.replay.drivers.rebuilt.driver import Rerun
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.coverage import untested, unused
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.live_model import LiveModel
from spanreplay.replay.engine.write_back import NotStoredError, write_back
from spanreplay.replay.plan import Plan
from spanreplay.replay.result import RerunResult
from spanreplay.store import Store


class Runner:
    """Making one raises whatever can be known to fail, before any request."""

    def __init__(self, plan: Plan, store: Store | None, budget: Budget | None) -> None:
        self._plan, self._store = plan, store
        self._model = LiveModel(plan, budget)
        if plan.live:
            self._model.check()
            if store:
                store.require_writable()

    async def run(self, watch: Callable[[Rerun], None] = lambda _: None) -> RerunResult:
        """`watch` is handed the rerun before it starts, to follow its steps."""
        plan, rerun = self._plan, Rerun(self._plan, self._model)
        watch(rerun)
        try:
            await rerun.run()
        except (asyncio.CancelledError, KeyboardInterrupt):
            if self._store and (partial := rerun.recording()).steps:
                refusal = _kept(partial, self._store)
                plan.options.say(f"Interrupted. {refusal or f'What ran is stored as {partial.trace_id}.'}")
            raise
        findings = rerun.findings
        recording = failed_if_untested(plan, rerun.recording(), findings)
        if recording.lineage and not recording.lineage.failure:
            findings.note(*unused(plan, recording.steps))
        if len(plan.recording.agents) > 1 and plan.fork.path:
            findings.note(
                f"The fork is in agent {plan.fork.holder.name} (step {plan.fork.holder.index}), and changes no other."
            )
        return concluded(plan, recording, findings, self._store)


def failed_if_untested(plan: Plan, recording: Recording, findings: Findings) -> Recording:
    """What ran, marked as failed where it is like the original only because a change never took effect."""
    if findings.failure or recording.lineage is None:
        return recording
    missed = [*untested(plan, findings, recording.steps)]
    if missed and compare(plan.recording, recording, ignore=plan.options.ignore).verdict == "identical":
        return replace(recording, lineage=replace(recording.lineage, failure=" ".join(missed)))
    findings.note(*missed)
    return recording


def concluded(plan: Plan, recording: Recording, findings: Findings, store: Store | None) -> RerunResult:
    """Store a finished rerun, and compare it with the original."""
    if refusal := _kept(recording, store) if store else None:
        findings.note(refusal)
    stored = store is not None and refusal is None
    comparison = compare(plan.recording, recording, ignore=plan.options.ignore)
    notices, drift = tuple(findings.notices), tuple(findings.drift)
    return RerunResult(plan.mode, comparison, notices, drift, stored, store if stored else None)


def _kept(recording: Recording, store: Store) -> str | None:
    """Store a rerun. If that is refused, gives a sentence on where it is instead."""
    try:
        write_back(recording, store)
    except NotStoredError as error:
        return str(error)
    return None
