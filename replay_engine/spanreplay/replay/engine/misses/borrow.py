"""The way `borrow`: answer a read with the very same call of another stored run."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from spanreplay.catalog.digests import call_key
from spanreplay.catalog.tools import same_calls
from spanreplay.messages import ToolCall
from spanreplay.recording import ToolStep
from spanreplay.recording.read import read_trace
from spanreplay.replay.engine.tool_history import ToolHistory
from spanreplay.replay.plan import Plan
from spanreplay.store import DamagedTraceError, Store, UnknownTraceError
from spanreplay.store.tools import StoredCall

_MOST_CALLS = 10_000  # that the index is asked for; with more, it is not known that no run disagrees
_MOST_LOADED = 8  # traces that are read for one call


def borrowed_read(plan: Plan, history: ToolHistory, store: Store, call: ToolCall) -> ToolStep | None:
    """Return the nearest such call in time whose result no other effect may have changed, marked with its trace."""
    spellings = {call_key(call.name, each.arguments): each for each in (call, plan.without_defaults(call))}
    for found in islice(_candidates(plan, store, list(spellings.values())), _MOST_LOADED):
        try:
            run = read_trace(store.load(found.trace_id))
        except (UnknownTraceError, DamagedTraceError):  # a sweep may have taken it meanwhile
            continue
        step = run.steps[found.step] if found.step < len(run.steps) else None
        if not isinstance(step, ToolStep) or call_key(step.name, step.arguments) not in spellings:
            continue  # the index is of an earlier reading of that trace
        if not history.may_have_changed(step, run):
            return replace(step, borrowed_from=run.trace_id)
    return None


def _candidates(plan: Plan, store: Store, spellings: list[ToolCall]) -> Iterator[StoredCall]:
    """Yield the same user's calls, and then the others' if at least two runs agree and none disagrees."""
    if (user_id := plan.recording.user_id) is not None:
        yield from _stored_calls(plan, store, spellings, user_id)
    everyones = _stored_calls(plan, store, spellings, None)
    agreed = len({found.result_key for found in everyones}) == 1 and len(everyones) < _MOST_CALLS
    if agreed and len({found.trace_id for found in everyones}) >= 2:
        yield from (found for found in everyones if user_id is None or found.user_id != user_id)


def _stored_calls(plan: Plan, store: Store, spellings: list[ToolCall], user_id: str | None) -> list[StoredCall]:
    original = plan.recording
    near = datetime.fromtimestamp(original.steps[0].start_ns / 1e9, UTC)
    found = [
        stored
        for call in spellings
        for stored in same_calls(
            store,
            service=original.service,
            name=call.name,
            arguments=call.arguments,
            near=near,
            user_id=user_id,
            exclude=original.trace_id,
            limit=_MOST_CALLS,
        )
    ]
    return sorted(found, key=lambda stored: abs(stored.started_at - near))
