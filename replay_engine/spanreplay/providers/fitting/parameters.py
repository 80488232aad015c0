"""Leave out or fill in settings, according to what each API and model takes."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from spanreplay.messages import Api, Parameters, Request
from spanreplay.messages.shapes import caching, extras
from spanreplay.providers.fitting.claude import ONLY_ADAPTIVE
from spanreplay.providers.fitting.target import Adjustments, Target

_DEFAULT_MAX_TOKENS = 4096
_PENALTIES = ("frequency_penalty", "presence_penalty")
_ABSENT: dict[Api, tuple[str, ...]] = {
    "openai_chat": ("thinking_budget",),
    "openai_responses": ("seed", "stop", "top_k", "thinking_budget", *_PENALTIES),
    "anthropic_messages": ("seed", "verbosity", *_PENALTIES),
    "gemini": ("parallel_tool_calls", "verbosity"),
    "bedrock_converse": ("seed", "parallel_tool_calls", "verbosity", *_PENALTIES),
}
_EFFORTS: dict[Api, tuple[str, ...]] = {
    "anthropic_messages": ("low", "medium", "high", "xhigh", "max"),
    "bedrock_converse": ("low", "medium", "high", "xhigh", "max"),
    "gemini": ("minimal", "low", "medium", "high"),
}
# A model that refuses sampling parameters still takes these values, which are its defaults.
_SAMPLING_DEFAULTS = {"temperature": 1, "top_p": 1, "top_k": None, "frequency_penalty": 0, "presence_penalty": 0}

_ALWAYS_REASONS = (
    r"o\d+(-|:|$)|gpt-5(-(?!chat)|:|$)|gpt-5\.\d+-(codex|pro)|gpt-5\.[123]-chat|gpt-6(\.\d+)?-astra|gpt-6\.\d+-sol"
)
_REASONS_IF_ASKED = r"gpt-5\.[1-4](?!\d)"
_REASONS_UNLESS_ASKED = r"gpt-5\.[56](?!\d)|gpt-6"
GEMINI_3_OR_LATER = r"gemini-([3-9]|[a-z-]+-latest)"


def _why_no_sampling(given: Parameters, target: Target) -> str | None:
    if target.is_like(_ALWAYS_REASONS) or target.is_like(ONLY_ADAPTIVE):
        return f"{target.model} takes only its default"
    effort = given.reasoning_effort
    if (target.is_like(_REASONS_IF_ASKED) and effort not in (None, "none")) or (
        target.is_like(_REASONS_UNLESS_ASKED) and effort != "none"
    ):
        return f"{target.model} takes it only with reasoning_effort none"
    if target.is_like("claude-") and given.thinking_budget:
        return f"{target.model} takes only its default while thinking is on"
    return None


def _unfit_settings(request: Request, target: Target) -> Iterator[tuple[str, str]]:
    given = request.parameters
    for name in _ABSENT[target.api]:
        yield name, f"{target.title} has no such parameter"
    not_taken = f"{target.model} does not take it"
    if target.is_openai:
        yield "top_k", not_taken
    if target.is_like(r"(chat)?gpt-[34]"):
        yield "reasoning_effort", not_taken
        if given.verbosity != "medium":
            yield "verbosity", not_taken
    if target.api == "bedrock_converse" and not target.is_like("claude-|application-inference-profile"):
        yield from ((name, not_taken) for name in ("top_k", "thinking_budget"))
    efforts = _EFFORTS.get(target.api)
    if target.has_moved and efforts and given.reasoning_effort not in efforts:
        yield "reasoning_effort", f"{target.title} has no level {given.reasoning_effort}"
    if target.api == "gemini" and given.thinking_budget is not None:
        yield "reasoning_effort", "Gemini does not take it beside thinking_budget"


def _unfit_sampling(given: Parameters, target: Target, deterministic: bool) -> Iterator[tuple[str, str]]:
    if why := _why_no_sampling(given, target):
        for name, default in _SAMPLING_DEFAULTS.items():
            value = getattr(given, name)
            near_default = name == "top_p" and bool(given.thinking_budget) and (value or 0) >= 0.95
            if value != default and not near_default:
                yield name, why
    elif deterministic and target.is_like("claude-"):
        yield "top_p", "it has no effect at temperature 0, and some Claude models refuse the two together"


def _leave_out(given: Parameters, unfit: Iterator[tuple[str, str]], notes: Adjustments) -> Parameters:
    for name, why in unfit:
        given = notes.change(given, name, None, why)
    return given


def fit_extras(request: Request, target: Target, notes: Adjustments) -> Request:
    """Keep the extra settings that the target is sent, and name the others."""
    given = request.extras or {}
    is_same_maker = not target.has_moved or {target.api, target.recorded_api} == {"openai_chat", "openai_responses"}
    kept = extras.sendable(given, target.api) if is_same_maker else {}
    if target.has_moved:
        kept.pop(caching.MARKS, None)  # they count messages as the recorded API does
    if target.is_like(r"(chat)?gpt-[34]"):
        kept = {path: value for path, value in kept.items() if not path.startswith("reasoning.")}
    unsent = given.keys() - kept.keys()
    if target.api == "openai_responses" or given.get("store") is False:
        unsent -= {"store"}  # a replay is never stored, which is what this asks or is reported by itself
    if target.api == "openai_responses" and "store" in given and given["store"] is None:
        notes.add("store was set to false: a replay leaves no conversation at the provider.")
    if unsent:
        names = ", ".join("the cache marks" if path == caching.MARKS else path for path in sorted(unsent))
        notes.add(f"These recorded settings were not sent: {names}.")
    return replace(request, extras=kept or None)


def fit_parameters(request: Request, target: Target, notes: Adjustments, *, deterministic: bool) -> Request:
    given = replace(request.parameters, temperature=0, seed=42) if deterministic else request.parameters
    given = _leave_out(given, _unfit_settings(request, target), notes)
    given = _leave_out(given, _unfit_sampling(given, target, deterministic), notes)
    if deterministic and target.is_like(GEMINI_3_OR_LATER):
        notes.add(f"temperature 0 was sent, although Google advises 1 for {target.model}: it may loop.")
    if target.api == "anthropic_messages" and given.max_tokens is None:
        given = replace(given, max_tokens=_DEFAULT_MAX_TOKENS + max(given.thinking_budget or 0, 0))
        notes.add(f"max_tokens was set to {given.max_tokens}: {target.title} requires it.")
    return replace(request, parameters=given)
