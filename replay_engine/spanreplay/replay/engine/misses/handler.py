"""Trying the ways of `--on-miss` in order, and naming the one that would have gone on when none is left."""

from __future__ import annotations

import asyncio

from msgspec.structs import replace

from spanreplay.agent.tools import answered_call
from spanreplay.errors import SpanreplayError
from spanreplay.messages import Request, ToolCall
from spanreplay.recording import Source, ToolStep
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.misses.borrow import borrowed_read
from spanreplay.replay.engine.misses.similar import closest_read, repeated_read
from spanreplay.replay.engine.misses.simulate import Simulator, UnusableReplyError
from spanreplay.replay.engine.tool_history import ToolHistory
from spanreplay.replay.engine.tool_rules import (
    MissedCall,
    ReplaceResult,
    SubstituteResult,
    ToolDecision,
    ToolRules,
    run_if_permitted,
)
from spanreplay.replay.plan import Plan
from spanreplay.store import Store


class MissHandler:
    """The handler of one rerun's misses. Unlike the tool rules, it may read the store and call a model."""

    def __init__(
        self, plan: Plan, history: ToolHistory, findings: Findings, store: Store | None, simulator: Simulator | None
    ) -> None:
        self._plan = plan
        self._history = history
        self._findings = findings
        self._store = store
        self._simulator = simulator

    async def go_past(self, miss: MissedCall, rules: ToolRules, asked_in: Request | None) -> ToolDecision:
        """Return what the first way that can answer the call gives, or else the miss."""
        if (asked := miss.asked) is None:
            return miss
        call = asked.call
        for way in self._plan.options.miss_ways:
            match way:
                case "similar":
                    decision = self._similar(call)
                case "borrow":
                    decision = await self._borrow(call)
                case "simulate":
                    decision = await self._simulate(call, asked_in)
                case "live":
                    decision = run_if_permitted(rules, asked)
                case "error" | "stop":  # the miss itself says which
                    break
            if decision:
                return decision
        if miss.ends_the_run:
            await self._name_a_way(call)
        return miss

    def _similar(self, call: ToolCall) -> ToolDecision | None:
        plan, history = self._plan, self._history
        if not history.is_read_only(call.name):
            return None
        if repeated := repeated_read(plan, history, call):
            # Repeating a result makes it no more real than it was.
            return _substitute(repeated, "similar" if repeated.source == "recorded" else repeated.source)
        if (closest := closest_read(plan, history, call)) is None:
            return None
        if edit := history.use_edit_of(closest):
            return ReplaceResult(edit, None)
        outdated = history.has_new_effect or history.may_have_changed(closest)
        history.mark_served(closest)
        self._findings.note("similar_call", tool=call.name, step=history.address_of(closest))
        return _substitute(closest, "stale" if outdated else "similar")

    async def _borrow(self, call: ToolCall) -> ToolDecision | None:
        plan = self._plan
        if not self._history.is_read_only(call.name):
            return None
        for step, _ in self._history.edited:
            if plan.call_key(step.call) == plan.call_key(call) and (edit := self._history.use_edit_of(step)):
                return ReplaceResult(edit, None)
        if any(call.name == other.name for each in plan.changes.withheld for other in each.calls):
            return None  # another run may have been told the same in other words
        if self._store is None:
            self._findings.note("nothing_to_borrow_from")
            return None
        try:
            borrowed = await asyncio.to_thread(borrowed_read, plan, self._history, self._store, call)
        except SpanreplayError as error:
            self._findings.note("borrowing_failed", tool=call.name, error=str(error))
            return None
        if borrowed is None:
            return None
        self._findings.note("borrowed_call", tool=call.name, trace_id=borrowed.borrowed_from or "")
        return _substitute(borrowed, "stale" if self._history.has_new_effect else "borrowed")

    async def _simulate(self, call: ToolCall, asked_in: Request | None) -> ToolDecision | None:
        assert self._simulator is not None
        try:
            result = await self._simulator.result_of(call, asked_in, self._history, self._findings)
        except UnusableReplyError as error:
            self._findings.note("simulation_unusable", tool=call.name, why=str(error))
            return None
        return SubstituteResult(replace(answered_call(call, result), source="simulated"))

    async def _name_a_way(self, call: ToolCall) -> None:
        plan, history, note = self._plan, self._history, self._findings.note
        tried, read_only = plan.options.miss_ways, history.is_read_only(call.name)
        reworded = closest_read(plan, history, call) or repeated_read(plan, history, call)
        if read_only and "similar" not in tried and reworded:
            note("way_past_miss", tool=call.name, options="--on-miss similar")
        elif not read_only and reworded:
            note("way_past_miss_if_read_only", tool=call.name)
        elif read_only and "borrow" not in tried and await self._could_borrow(call):
            note("way_past_miss", tool=call.name, options="--on-miss borrow")
        elif "simulate" in tried:
            note("way_past_miss", tool=call.name, options="--on-miss simulate,error")
        else:
            options = "--on-miss simulate" if plan.live else "--mode live --on-miss simulate"
            note("way_past_miss", tool=call.name, options=options)

    async def _could_borrow(self, call: ToolCall) -> bool:
        if self._store is None:
            return False
        try:
            return bool(await asyncio.to_thread(borrowed_read, self._plan, self._history, self._store, call))
        except SpanreplayError:  # it is only advice
            return False


def _substitute(read: ToolStep, source: Source | None) -> SubstituteResult:
    return SubstituteResult(replace(read, source=source, handoff=False, resumes=None))
