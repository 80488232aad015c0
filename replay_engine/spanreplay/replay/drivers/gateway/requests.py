"""Comparing a request of the user's program with the recorded one, leaving out what the trace does not hold."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import regex
from msgspec.structs import asdict, replace

from spanreplay.agent.bounded import SECONDS
from spanreplay.errors import UsageError
from spanreplay.messages import Message, Request, Text, ToolDefinition
from spanreplay.messages.jsontext import as_text, parse_or_text
from spanreplay.messages.matching import RequestDifference, request_difference
from spanreplay.messages.revisions import is_revision
from spanreplay.recording import AgentStep, Gap, ModelStep
from spanreplay.redaction.stand_ins import STAND_IN
from spanreplay.replay.drivers.gateway.moved_files import with_files_in_results

# Some instrumentations record the provider's echo of the request, which has these filled in.
_DEFAULTS = {
    "temperature": 1,
    "top_p": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "verbosity": "medium",
}
_SAMPLING = ("temperature", "top_p")  # whatever records a parameter records these too,
_RECORDED_ALONE = {"max_tokens", "tool_choice", "parallel_tool_calls"}  # but for some frameworks that keep only these
_MODEL_PREFIX = "the start of the model's id"  # on Bedrock, its region and maker
_MASKED_VALUES = "masked values in the system prompt"
_ANY_VALUE = r"(?:\S+|[+(\d][\d ().-]+|[A-Z]{2}\d\d(?: [A-Z\d]{1,4})+)"  # a word, or a number or IBAN in groups
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_VOLATILE = {
    "dates": re.compile(
        r"\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day,? )?"
        rf"(?:\d{{4}}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH} \d{{4}})"
        r"(?:(?:T|,? | at )\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: [AP]M|Z|[+-]\d\d:?\d\d)?)?"
    ),
    "uuids": re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", re.IGNORECASE),
}


def same_model(step: ModelStep, asked: str | None) -> bool:
    recorded = step.request.model
    if recorded is None or asked is None or recorded == asked or recorded.endswith(f"/{asked}"):
        return True
    # Such a trace holds the revision that answered, and not the alias that was asked for.
    only_the_revision = step.response is None or step.response.model == recorded
    return only_the_revision and is_revision(recorded, of=asked)


def unrecorded(step: ModelStep, agent: AgentStep, request: Request, gaps: Sequence[Gap]) -> Iterator[str]:
    """Name the request's settings that the trace lacks, and would lack even if the original had sent them."""
    # A fix or an update can give what the original trace left out, and then it is compared in spite of the gap.
    not_traced = {gap.code for gap in gaps}
    if "system_prompt" in not_traced and step.request.system is None and request.system:
        yield "system prompt"
    if _only_masked(step.request.system, request.system):
        yield _MASKED_VALUES
    if "request_model" in not_traced and (request.model or "").endswith(f".{step.request.model}"):
        yield _MODEL_PREFIX
    recorded = asdict(step.request.parameters)
    held = {name for name, value in recorded.items() if value is not None}
    telling = _SAMPLING if held - _RECORDED_ALONE or (held and step.route.provider == "anthropic") else ()
    for name, value in asdict(request.parameters).items():
        may_be_left_out = name in not_traced or name not in telling
        if name not in held and value not in (None, _DEFAULTS.get(name)) and may_be_left_out:
            yield name
    answered_in_json = agent.output is None or isinstance(parse_or_text(agent.output), dict | list)
    if request.output_format and step.request.output_format is None and answered_in_json:
        yield "output schema"
    if _unfinished(request.tools, step.request.tools) != request.tools:
        yield "what the framework adds to the tools' schemas"


def difference(
    step: ModelStep, agent: AgentStep, request: Request, gaps: Sequence[Gap], ignored: Collection[str] = ()
) -> RequestDifference | None:
    recorded = with_files_in_results(step.request)
    skip = {*step.lacks, *ignored, *unrecorded(step, agent, request, gaps)}
    sent = asdict(request.parameters)
    excused = {
        name: value
        for name, value in asdict(recorded.parameters).items()
        if name in skip or (value in (None, _DEFAULTS.get(name)) and sent[name] in (None, _DEFAULTS.get(name)))
    }
    if same_model(step, request.model) or _MODEL_PREFIX in skip:
        skip.add("model")
    if "output schema" in skip:
        skip.add("output_format")
    if "system prompt" in skip or _MASKED_VALUES in skip:
        skip.add("system")
    tools = _unfinished(request.tools, recorded.tools)
    comparable = replace(request, parameters=replace(request.parameters, **excused), tools=tools)
    for kind in sorted(kind for kind in skip if kind in _VOLATILE or kind.startswith("/")):
        recorded, comparable = _masked(recorded, kind), _masked(comparable, kind)
    found = request_difference(recorded, comparable, skip)
    return found or (None if "tools" in ignored else _withdrawn_tool(step, request))


def _only_masked(recorded: str | None, sent: str | None) -> bool:
    """Whether the prompts differ only where the recorded one has stand-ins. The program still has the real values."""
    if not (recorded and sent) or recorded == sent or len(around := STAND_IN.split(recorded)) == 1:
        return False
    try:
        return bool(regex.fullmatch(_ANY_VALUE.join(map(regex.escape, around)), sent, timeout=SECONDS))
    except TimeoutError:
        return False


def _masked(request: Request, kind: str) -> Request:
    """`kind` is one of `_VOLATILE`, or the user's /REGEX/."""

    def masked(text: str) -> str:
        if kind in _VOLATILE:
            return _VOLATILE[kind].sub(f"<{kind}>", text)
        try:
            return regex.sub(kind[1:-1], "<ignored>", text, timeout=SECONDS)
        except TimeoutError:
            raise UsageError(f"--ignore request:{kind} took more than {SECONDS:g} s. Make it simpler.") from None

    def turn(message: Message) -> Message:
        parts = (replace(part, text=masked(part.text)) if isinstance(part, Text) else part for part in message.parts)
        return replace(message, parts=tuple(parts))

    return replace(request, system=masked(request.system or ""), messages=tuple(map(turn, request.messages)))


def _unfinished(sent: tuple[ToolDefinition, ...], recorded: tuple[ToolDefinition, ...]) -> tuple[ToolDefinition, ...]:
    """Remove from the sent schemas what the framework added after tracing them.

    Some frameworks trace a tool's schema, and only then close it and fill in its missing descriptions.
    """
    was = {tool.name: tool.parameters for tool in recorded}
    return tuple(replace(tool, parameters=_without_additions(tool.parameters, was.get(tool.name), "")) for tool in sent)


def _without_additions(sent: Any, recorded: object, name: str) -> Any:
    if not (isinstance(sent, dict) and isinstance(recorded, dict)):
        return sent
    finish = (("additionalProperties", False), ("description", f"Property {name}"))
    kept = ((key, value) for key, value in sent.items() if key in recorded or (key, value) not in finish)
    return {key: _without_additions(value, recorded.get(key), key) for key, value in kept}


def _withdrawn_tool(step: ModelStep, request: Request) -> RequestDifference | None:
    """Where the trace lacks the definitions, it still shows that the tools which were called were on offer."""
    offered = sorted(tool.name for tool in request.tools)
    reply = step.response.message if step.response and "tools" in step.lacks else Message("assistant")
    called = sorted({call.name for call in reply.tool_calls})
    return (
        None
        if set(called) <= set(offered)
        else RequestDifference("tools", f"at least {as_text(called)}", as_text(offered))
    )
