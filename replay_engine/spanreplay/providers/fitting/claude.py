"""Adapt thinking, effort and forced tool choice to what each generation of Claude takes."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from spanreplay.messages import Reasoning, Request
from spanreplay.providers.fitting.target import Adjustments, Target, turn_start, without_parts

_FROM_5_5 = r"(5[-.][5-9]|[6-9])(?!\d)"
_FROM_5_1 = r"(5[-.][1-9]|[6-9])(?!\d)"
ONLY_ADAPTIVE = r"claude-(opus-4[-.][78](?!\d)|(opus|sonnet|haiku|fable|mythos)-[5-9])"
_NOT_ADAPTIVE = r"claude-(3|(opus|sonnet|haiku)-4([-.][015](?!\d)|[-@]\d{8}|$))"
_ALWAYS_THINKS = rf"claude-(fable|mythos|opus-{_FROM_5_5})"
_OFF_IS_BETWEEN_TOOLS = rf"claude-sonnet-{_FROM_5_5}"
_NEEDS_THINKING_FOR_TOP_EFFORT = rf"claude-(opus-5|(sonnet|haiku)-{_FROM_5_5})"
_REFUSES_FORCED_TOOLS = rf"claude-((opus|sonnet)-{_FROM_5_5}|(fable|mythos)-{_FROM_5_1})"
_BINDS_THINKING = rf"claude-((opus|sonnet|haiku)-{_FROM_5_5}|(fable|mythos)-{_FROM_5_1})"


def without_recorded_thinking(
    request: Request, target: Target, recorded: Collection[Reasoning], notes: Adjustments
) -> Request:
    """Leave out the recorded thinking for models that bind it to the exact prompt, tools and messages before it.

    It is left out even where nothing was changed: a control must get what the changed run gets, and a request that
    was rebuilt from a trace is seldom the same to the byte.
    """
    if not target.is_like(_BINDS_THINKING):
        return request
    messages = without_parts(request.messages, lambda part: isinstance(part, Reasoning) and part in recorded)
    if messages != request.messages:
        notes.add(f"Recorded thinking was left out: {target.model} takes it back only in an unchanged conversation.")
    return replace(request, messages=messages)


def fit_claude(request: Request, target: Target, notes: Adjustments) -> Request:
    if not target.is_like("claude-") or target.api not in ("anthropic_messages", "bedrock_converse"):
        return request
    request = _fit_thinking(request, target, notes)
    given = request.parameters
    if given.reasoning_effort and target.is_like(_NOT_ADAPTIVE) and not target.is_like(r"claude-opus-4[-.]5"):
        given = notes.change(given, "reasoning_effort", None, f"{target.model} does not take it")
    is_top_effort = given.reasoning_effort in ("xhigh", "max")
    if is_top_effort and given.thinking_budget == 0 and target.is_like(_NEEDS_THINKING_FOR_TOP_EFFORT):
        given = notes.change(given, "reasoning_effort", "high", f"{target.model} takes no more without thinking")
    if given.tool_choice not in (None, "auto", "none"):
        if target.is_like(_REFUSES_FORCED_TOOLS):
            given = notes.change(given, "tool_choice", "auto", f"{target.model} cannot be made to call a tool")
        elif (given.thinking_budget or 0) > 0:
            given = notes.change(given, "tool_choice", "auto", "a tool cannot be forced beside a thinking budget")
    return replace(request, parameters=given)


def _fit_thinking(request: Request, target: Target, notes: Adjustments) -> Request:
    given, model = request.parameters, target.model
    budget = given.thinking_budget
    if budget is None:
        return request
    if budget > 0 and target.is_like(ONLY_ADAPTIVE):
        given = notes.change(given, "thinking_budget", -1, f"{model} takes no budget, and chooses how long to think")
    elif budget > 0 and _lacks_thinking(request):
        given = notes.change(given, "thinking_budget", None, "the signed thinking that opened this turn is not at hand")
    elif budget < 0 and target.is_like(_NOT_ADAPTIVE):
        given = notes.change(given, "thinking_budget", None, f"{model} thinks only with a budget of tokens")
    elif budget == 0 and target.is_like(_ALWAYS_THINKS):
        given = notes.change(given, "thinking_budget", None, f"{model} always thinks")
    elif budget == 0:
        return _with_thinking_off(request, target, notes)
    return replace(request, parameters=given)


def _with_thinking_off(request: Request, target: Target, notes: Adjustments) -> Request:
    extras = dict(request.extras or {})
    recorded = extras.pop("thinking.type", None) or "disabled"
    wanted = "between_tools" if target.is_like(_OFF_IS_BETWEEN_TOOLS) else "disabled"
    if wanted == "between_tools":
        extras["thinking.type"] = wanted
    if wanted != recorded:
        notes.add(f"Thinking was switched off as {wanted}: {target.model} does not take {recorded}.")
    return replace(request, extras=extras or None)


def _lacks_thinking(request: Request) -> bool:
    """Whether the current turn began without signed thinking, in which case Claude cannot think in it."""
    turn = request.messages[turn_start(request.messages) :]
    return bool(turn and turn[0].tool_calls) and not any(isinstance(part, Reasoning) for part in turn[0].parts)
