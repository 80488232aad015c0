"""Learning from a 400 what a model does not take. No table of models is ever complete."""

from __future__ import annotations

import re

from msgspec.structs import replace

from spanreplay.messages import Reasoning, Request
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers.client import ProviderError
from spanreplay.providers.fitting.target import without_parts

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


def refused(error: ProviderError, request: Request, body: Body) -> set[str]:
    """What in this request the error objects to as such. A value out of range is the user's to correct."""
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


def without(refusals: frozenset[str], request: Request) -> tuple[Request, list[str]]:
    """The request without what its model has refused, and a sentence on each change."""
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
