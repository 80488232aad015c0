"""Interpret a provider's reply: whether a 200 holds an answer, and which setting a 400 rejects.

A filtered or empty reply that was taken for an answer would read as a decision to call no tool, and pass a test. New
finish reasons keep appearing, so only the good ones are listed. No table of models is complete either, so what a model
does not take is also learned from its errors.
"""

from __future__ import annotations

import re

from msgspec.structs import replace

from spanreplay.messages import Api, Media, Message, Reasoning, Request, Response, ToolCall
from spanreplay.messages.shapes.anthropic_messages import PAUSES
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers.client import ProviderError
from spanreplay.providers.fitting.target import without_parts

_GOOD_REASONS = ("stop", "tool_call", "length", "refusal")
REMARKS: dict[str | None, str] = {
    "length": "A reply was cut off at its limit of tokens; --set max_tokens=N allows more.",
    "refusal": "The model refused to answer.",
}
CAP_SPELLING = "the spelling of the output cap"
ENCRYPTED_REASONING = "reasoning.encrypted_content"
_THINKING = "reasoning_content"
_EFFORT = "tools while reasoning"
_PARAMETERS = {
    "temperature": r"\btemperature\b",
    "top_p": r"\btop[_ ]?p\b",
    "top_k": r"\btop[_ ]?k\b",
    "seed": r"\bseed\b",
    "frequency_penalty": r"\bfrequency[_ ]?penalty\b|^penalty\b",
    "presence_penalty": r"\bpresence[_ ]?penalty\b|^penalty\b",
    "stop": r"""['"`(.]stop\b|^stop\b|\bstop[_ ]?sequences\b|(parameter|argument|supplied):? stop\b""",
}
_CAPS = ("max_completion_tokens", "max_tokens")
_BAD_VALUE = r"between|range|m(ax|in)imum|(less|greater|more) than|at (least|most)|too (large|long|many)|exceed|[<>]="
_BAD_NAME = r"support|permitted|allowed|unknown|unrecogni[sz]ed|unexpected|deprecated|instead|extra"


def why_no_answer(response: Response, api: Api, *, may_pause: bool = False) -> str | None:
    """Return why the reply counts as a failed call, or None if it stands. `may_pause`: the caller resumes a turn."""
    reason, message = response.finish_reason, response.message
    if may_pause and reason in PAUSES:
        return None
    if reason == "content_filter":
        return "its content filter withheld the reply (content_filter)"
    if reason is None and not api.startswith("openai"):  # some servers that imitate OpenAI never give a reason
        return "it ended without a finish reason"
    if reason is not None and reason not in _GOOD_REASONS:
        return f"it ended as {reason}"
    if reason == "length" and (_is_empty(message) or _last_call_is_cut(message)):
        return "it reached its limit of tokens before an answer or a whole tool call; --set max_tokens=N allows more"
    if reason == "tool_call" and not message.tool_calls:
        return "it ended for a tool call, but holds none that can be read"
    return "it is empty" if _is_empty(message) else None


def _is_empty(message: Message) -> bool:
    return not (message.text.strip() or message.tool_calls or any(isinstance(part, Media) for part in message.parts))


def _last_call_is_cut(message: Message) -> bool:
    """Whether a reply that hit its limit ends in a call. Anthropic closes cut arguments, so they may parse."""
    return isinstance(message.parts[-1], ToolCall)


def rejected_settings(error: ProviderError, request: Request, body: Body) -> set[str]:
    """Return the settings that the error says the model does not take. A value out of range is not among them."""
    words = error.words.lower()
    if error.status not in (400, 422) or re.search(_BAD_VALUE, words):
        return set()
    given = (name for name in _PARAMETERS if getattr(request.parameters, name) is not None)
    found = {name for name in given if re.search(_PARAMETERS[name], words)}
    if found == {"temperature", "top_p"} and re.search(r"\bboth\b|only one|together", words):
        found = {"top_p"}
    if re.search(_BAD_NAME, words) and any(cap in body and cap in words for cap in _CAPS):
        found.add(CAP_SPELLING)
    if (_THINKING in words and re.search(_BAD_NAME, words)) or "bound to a different conversation" in words:
        found.add(_THINKING)
    if "include" in body and re.search(r"encrypted[_ ]content", words) and re.search(_BAD_NAME, words):
        found.add(ENCRYPTED_REASONING)
    if (
        request.tools
        and re.search(r"tools.*reasoning_effort.*\bnone\b", words)
        and not request.parameters.reasoning_effort
    ):
        found.add(_EFFORT)
    return found


def without_rejected(refusals: frozenset[str], request: Request) -> tuple[Request, list[str]]:
    """Return the request without the settings that its model rejected, and a sentence on each change."""
    names = [name for name in _PARAMETERS if name in refusals and getattr(request.parameters, name) is not None]
    notes = [f"{name} was left out: {request.model} refused it." for name in names]
    parameters = replace(request.parameters, **dict.fromkeys(names))
    if _EFFORT in refusals and request.tools and parameters.reasoning_effort is None:
        parameters = replace(parameters, reasoning_effort="none")
        notes.append(f"reasoning_effort was set to none: {request.model} refused tools otherwise.")
    messages = request.messages
    if _THINKING in refusals:
        messages = without_parts(messages, lambda part: isinstance(part, Reasoning))
    if messages != request.messages:
        notes.append(f"Earlier reasoning was left out: {request.model} refused it.")
    return replace(request, parameters=parameters, messages=messages), notes
