"""Fill in a prompt, tool list or parameter that one call lacks and the calls beside it have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from spanreplay.messages import Parameters
from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft
from spanreplay.recording.completeness import is_fuller_tool_list
from spanreplay.recording.steps import Fact

# Frameworks change these two from call to call on purpose.
_STEADY_PARAMETERS = tuple(
    name for name in Parameters.__struct_fields__ if name not in ("tool_choice", "parallel_tool_calls")
)
_NOUNS: dict[Fact, str] = {"system": "system prompt", "tools": "tool definitions", "parameters": "parameters"}


def fill_from_neighbours(run: RunDraft) -> None:
    """Fill in each answered call's settings. `requests` completes failed calls, without a gap."""
    calls = run.calls
    for place, call in enumerate(calls):
        if (
            call.failed
            or call.seen.verbatim
            or call.nodes[0].span.dropped_attributes
            or not call.seen.holds("messages")
        ):
            continue
        around = [*calls[max(place - 1, 0) : place], *calls[place + 1 : place + 2]]
        around = [
            other
            for other in around
            if other.seen.model == call.seen.model or not (other.seen.model and call.seen.model)
        ]
        if around:
            _fill_system(call, around)
            _fill_tools(call, around)
            _fill_parameters(call, around)


def _take(call: ModelDraft, fact: Fact, value: Any) -> None:
    setattr(call.seen, fact, value)
    call.seen.losses.pop(fact, None)
    call.lacks.append(fact)
    call.gaps.append(PendingGap("request_recovered", subject=_NOUNS[fact]))


def _fill_system(call: ModelDraft, around: Sequence[ModelDraft]) -> None:
    donor = next((other for other in around if other.seen.holds("system")), None)
    if call.seen.system is None and donor:
        _take(call, "system", donor.seen.system)


def _fill_tools(call: ModelDraft, around: Sequence[ModelDraft]) -> None:
    own = call.seen.tools or ()
    donor = next((other for other in around if other.seen.holds("tools")), None)
    tools = donor.seen.tools if donor else None
    if not donor or not tools or tools is own or not is_fuller_tool_list(tools, own):
        return
    if not own:  # a framework may take the tools away to force an answer, which shrinks the request
        lost = bool(call.asks) or not _shrank(donor, call)
    else:  # the list may change in the course of a run, but hardly for a single call in its middle
        steady = len(around) == 2 and around[0].seen.tools == around[1].seen.tools
        lost = steady or len(own) == len(tools) or "tools" in call.seen.losses
    if lost:
        _take(call, "tools", tools)


def _shrank(before: ModelDraft, after: ModelDraft) -> bool:
    one, other = before.seen.usage, after.seen.usage
    return bool(one and other and 0 < other.input_tokens < one.input_tokens)


def _fill_parameters(call: ModelDraft, around: Sequence[ModelDraft]) -> None:
    own = call.seen.parameters or Parameters()
    others = [other.seen.parameters or Parameters() for other in around if other.seen.parameters or not other.failed]
    if all(other == own for other in others):
        return
    lost = {}
    for name in _STEADY_PARAMETERS:
        values = {getattr(other, name) for other in others}
        if getattr(own, name) is None and len(values) == 1 and None not in values:
            lost[name] = values.pop()
    if lost:
        _take(call, "parameters", replace(own, **lost))
