"""Pair each tool call with one result, under an id that the target takes, as every provider requires."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Message, Opaque, Part, Request, ToolCall, ToolResult
from spanreplay.messages.shapes import normalize
from spanreplay.providers.fitting.target import Adjustments, Target


@dataclass(eq=False)
class _PairedCall:
    call: ToolCall
    message: int
    part: int
    result: int | None = None  # the message that answers it


def _label(name: str | None, call_id: str | None) -> str:
    return " ".join(filter(None, (f"{name!r:.80}" if name else None, f"(id {call_id!r:.80})" if call_id else None)))


def _answered(result: ToolResult, waiting: Sequence[_PairedCall]) -> _PairedCall:
    if result.call_id and (same := [entry for entry in waiting if entry.call.id == result.call_id]):
        return same[0]
    by_name = [entry for entry in waiting if result.name in (None, entry.call.name)]
    fits = [entry for entry in by_name if not (entry.call.id and result.call_id)]
    # Where nothing has an id, as with Gemini, results come in the order of the calls.
    if len(fits) == 1 or (fits and not any(entry.call.id for entry in fits)):
        return fits[0]
    label = _label(result.name, result.call_id) or f"{result.content!r:.60}"
    problem = f"has no call id and fits {len(fits)} calls" if fits else "answers no tool call"
    raise UsageError(
        f"The tool result {label} {problem}, so the conversation cannot be sent. "
        "Fork at an earlier model call, or correct the history."
    )


def _match(messages: Sequence[Message]) -> list[_PairedCall]:
    calls: list[_PairedCall] = []
    waiting: list[_PairedCall] = []
    foreign: list[object] = []  # ids of calls that we carry as opaque parts
    for role, run in groupby(enumerate(messages), lambda pair: pair[1].role):
        parts = [(index, position, part) for index, message in run for position, part in enumerate(message.parts)]
        if role == "tool":  # those with ids first, which leaves fewer calls for the others to fit
            parts.sort(key=lambda found: not (isinstance(found[2], ToolResult) and found[2].call_id))
        for index, position, part in parts:
            if isinstance(part, ToolCall):
                calls.append(_PairedCall(part, index, position))
                waiting.append(calls[-1])
            elif isinstance(part, Opaque):
                foreign.append(part.payload.get("id"))
            elif isinstance(part, ToolResult) and not (part.call_id and part.call_id in foreign):
                entry = _answered(part, waiting)
                entry.result = index
                waiting.remove(entry)
    if waiting:
        raise UsageError(
            f"The tool call {_label(waiting[0].call.name, waiting[0].call.id)} has no result, so the conversation "
            "cannot be sent. Supply its result, or fork at the model call that made it."
        )
    return calls


def _takes_id(call_id: str | None, used: set[str | None], target: Target) -> bool:
    match target.api:
        case "gemini":
            return True
        case "anthropic_messages" if target.has_moved or target.is_like("claude-"):
            return call_id not in used and re.fullmatch(r"[\w-]+", call_id or "", re.ASCII) is not None
        case "bedrock_converse":
            return call_id not in used and re.fullmatch(r"[\w.:-]{1,64}", call_id or "", re.ASCII) is not None
        case "openai_responses":  # a result may stand anywhere, so only the id ties it to its call
            return bool(call_id) and call_id not in used and (len(call_id or "") <= 64 or not target.is_openai)
        case "openai_chat" if target.is_openai:
            return 0 < len(call_id or "") <= 40
    return bool(call_id)


def _with_part(message: Message, position: int, part: Part) -> Message:
    return replace(message, parts=(*message.parts[:position], part, *message.parts[position + 1 :]))


def _fit_ids(messages: list[Message], calls: Sequence[_PairedCall], target: Target, notes: Adjustments) -> None:
    used: set[str | None] = set()
    for number, entry in enumerate(calls):
        call_id = entry.call.id
        if not _takes_id(call_id, used, target):
            notes.add(f"Call ids that are missing, or that {target.title} would refuse, were replaced.")
            # The same at every step of a run, so that the provider's prompt cache holds.
            call_id = "call_" + hashlib.sha256(f"{number} {call_id!a}".encode()).hexdigest()[:24]
            messages[entry.message] = _with_part(messages[entry.message], entry.part, replace(entry.call, id=call_id))
        used.add(call_id)
        if entry.result is None:
            continue
        (result,) = messages[entry.result].tool_results
        if result.call_id != call_id:
            if call_id == entry.call.id:
                notes.add(f"A result of {entry.call.name} was paired with the one call that fits it.")
            messages[entry.result] = Message.tool(replace(result, call_id=call_id))
        if target.api == "gemini" and call_id is None and result.name is None:
            messages[entry.result] = Message.tool(replace(result, call_id=None, name=entry.call.name))


def _results_first(messages: Sequence[Message], calls: Sequence[_PairedCall]) -> list[Message]:
    """Move each tool result to directly after the message that called the tool."""
    owners = {entry.result: entry.message for entry in calls}
    behind: defaultdict[int, list[Message]] = defaultdict(list)
    for index, message in enumerate(messages):
        behind[owners.get(index, index)].append(message)
    return [message for index in sorted(behind) for message in behind[index]]


def pair_calls(request: Request, target: Target, notes: Adjustments) -> Request:
    messages = [
        single
        for message in request.messages
        for single in (
            normalize(message.role, message.parts) if message.tool_results or message.role == "tool" else [message]
        )
    ]
    calls = _match(messages)
    _fit_ids(messages, calls, target, notes)
    if target.api != "openai_responses" and (ordered := _results_first(messages, calls)) != messages:
        notes.add(f"Tool results were moved up to their calls: {target.title} wants nothing in between.")
        messages = ordered
    return replace(request, messages=tuple(messages))
