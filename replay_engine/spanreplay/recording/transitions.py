"""How one model call's request follows from the one before, and what a framework changed in between."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import get_args

from msgspec.structs import replace

from spanreplay.messages import Message, Request, ToolCall, ToolResult
from spanreplay.messages.matching import MATCHERS, in_call_order, same_message
from spanreplay.recording.steps import AgentStep, Edit, Fact, ModelStep, Step, ToolStep, Transition

_SETTINGS: tuple[Fact, ...] = tuple(fact for fact in get_args(Fact) if fact != "messages")
_LONGEST_ALIGNED = 200  # past this many messages a rewrite is one edit, which keeps reading linear


def extended(request: Request, *messages: Message) -> Request:
    return replace(request, messages=(*request.messages, *messages))


def as_recorded(built: Request, step: ModelStep) -> Request:
    """The step's own request, with the loop's values for whatever the trace lacks of it."""
    return replace(step.request, **{fact: getattr(built, fact) for fact in step.lacks})


def with_transitions(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Mark every model step whose request is not simply the one before plus its reply and results."""
    built: dict[int | None, Request] = {}  # by agent step: what a plain loop would send next
    marked: list[Step] = []
    for step in steps:
        if isinstance(step, AgentStep):
            sender = steps[step.handoff_from].parent if step.handoff_from is not None else None
            built[step.index] = step.blueprint.request(built[sender].messages if sender in built else step.messages)
        elif isinstance(step, ModelStep) and step.parent in built:
            step = replace(step, transition=_transition(built[step.parent], step))
            sent = as_recorded(built[step.parent], step)
            built[step.parent] = extended(sent, step.response.message) if step.response else sent
        elif isinstance(step, ToolStep) and step.call_id is not None and step.parent in built:
            built[step.parent] = extended(built[step.parent], step.message)
        marked.append(step)
    return tuple(marked)


def reapplied(edits: Sequence[Edit], messages: Sequence[Message]) -> tuple[Message, ...] | None:
    """The conversation after the edits, or None if it no longer holds what they removed."""
    result = list(in_call_order(messages))
    for edit in reversed(edits):
        at = len(result) if edit.at is None else edit.at
        found = result[at : at + len(edit.removed)]
        if at > len(result) or len(found) != len(edit.removed) or not all(map(same_message, found, edit.removed)):
            return None
        ids = dict(zip(_call_ids(edit.removed), _call_ids(found), strict=True))
        result[at : at + len(found)] = (_with_ids(message, ids) for message in edit.inserted)
    return tuple(result)


def _call_ids(messages: Sequence[Message]) -> Iterator[str | None]:
    for message in messages:
        yield from (call.id for call in message.tool_calls)
        yield from (result.call_id for result in message.tool_results)


def _with_ids(message: Message, ids: Mapping[str | None, str | None]) -> Message:
    """Replace the ids of calls and results, since a live model gives its calls new ones."""
    parts = list(message.parts)
    for place, part in enumerate(parts):
        if isinstance(part, ToolCall):
            parts[place] = replace(part, id=ids.get(part.id, part.id))
        elif isinstance(part, ToolResult):
            parts[place] = replace(part, call_id=ids.get(part.call_id, part.call_id))
    return replace(message, parts=tuple(parts))


def _transition(built: Request, step: ModelStep) -> Transition | None:
    if built == step.request:
        return None
    changed = tuple(fact for fact in _SETTINGS if fact not in step.lacks and any(MATCHERS[fact](step.request, built)))
    edits = () if "messages" in step.lacks else tuple(_edits(built.messages, step.request.messages))
    return Transition(changed=changed, edits=edits) if changed or edits else None


def _edits(built: Sequence[Message], recorded: Sequence[Message]) -> Iterator[Edit]:
    if built == recorded:
        return
    before, after = in_call_order(built), in_call_order(recorded)
    head = _shared_length(before, after)
    tail = _shared_length(before[head:][::-1], after[head:][::-1])
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    for start, end, new_start, new_end in _unequal_ranges(old, new):
        at = None if head + start == len(before) else head + start
        yield Edit(at, old[start:end], new[new_start:new_end])


def _shared_length(left: Sequence[Message], right: Sequence[Message]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((place for place, pair in pairs if not same_message(*pair)), min(len(left), len(right)))


def _unequal_ranges(old: Sequence[Message], new: Sequence[Message]) -> Iterator[tuple[int, int, int, int]]:
    if max(len(old), len(new)) > _LONGEST_ALIGNED:
        yield 0, len(old), 0, len(new)
        return
    aligner = SequenceMatcher(None, [*map(_fingerprint, old)], [*map(_fingerprint, new)], autojunk=False)
    for tag, start, end, new_start, new_end in aligner.get_opcodes():
        if tag != "equal" or not all(map(same_message, old[start:end], new[new_start:new_end])):
            yield start, end, new_start, new_end


def _fingerprint(message: Message) -> tuple[str, ...]:
    calls, results = message.tool_calls, message.tool_results
    return message.role, message.text, *(call.name for call in calls), *(result.content for result in results)
