"""Putting back the content that AWS's OpenTelemetry distribution, as on AgentCore, moves off a span.

It takes the messages out of the attributes and events of any convention, and logs them as one record of roles and
contents. The keys are lost, but what is left on the span tells which they were.
"""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from spanreplay.messages.shapes import wire
from spanreplay.otlp.trace import Event, LogRecord, Span
from spanreplay.recording.parsing.attributes import Fields

# By an attribute that marks a convention: its keys for the whole input and output.
_WHOLE_KEYS = {
    "openinference.span.kind": ("input.value", "output.value"),
    "traceloop.span.kind": ("traceloop.entity.input", "traceloop.entity.output"),
    "langsmith.span.kind": ("gen_ai.prompt", "gen_ai.completion"),
}
# For each side, the lists of messages that keep their other keys on the span, and the role under which they are logged.
_LISTS = {
    "input": {"user": "llm.input_messages.", "unknown": "gen_ai.prompt."},
    "output": {"assistant": "llm.output_messages.", "unknown": "gen_ai.completion."},
}
_LISTED_ROLE = re.compile(r"(\d{1,9})\.(message\.)?role")
_EVENT_ORDER = ("system", "user", "assistant", "tool")


def with_moved_content(span: Span, logs: list[LogRecord]) -> Span:
    """Put the content back, and take its record out of `logs`, or a dialect would read it again as plain turns."""
    record = next((record for record in logs if record.event_name == span.scope), None)
    if record is None or (restored := _restored(span, wire.section(record.body))) == span:
        return span
    logs.remove(record)
    return restored


def _restored(span: Span, body: dict[str, Any]) -> Span:
    logged = [
        (side, str(message.get("role")), message.get("content"))
        for side in _LISTS
        for message in map(wire.section, wire.one_or_many(wire.section(body.get(side)).get("messages")))
    ]
    if not logged:
        return span
    attributes = dict(span.attributes)
    events: dict[str, list[Event]] = {role: [] for role in _EVENT_ORDER}
    unplaced: dict[tuple[str, str], list[Any]] = {}
    for side, role, content in logged:
        if isinstance(content, dict) and role in events:  # an event's attributes
            name = "gen_ai.choice" if "message" in content else f"gen_ai.{role}.message"
            events[role].append(Event(name, span.start_ns, content))
        elif role == "system":
            attributes.setdefault("gen_ai.system_instructions", content)
        elif _has_parts(content):
            attributes.setdefault(f"gen_ai.{side}.messages", content)
        else:
            unplaced.setdefault((side, role), []).append(content)
    if unplaced and attributes.get("gen_ai.operation.name") == "chat" and not _has_places(attributes):
        return span  # the record is read as plain turns
    for (side, role), contents in unplaced.items():
        _place(attributes, side, role, contents)
    restored = [event for role in _EVENT_ORDER for event in events[role]]
    # Only the last event of each name is kept, so a request with a reply in it may have had more.
    may_lack_turns = any(event.name == "gen_ai.assistant.message" for event in restored)
    if may_lack_turns and attributes.get("gen_ai.operation.name") != "chat":  # or its turns would fill a call's gap
        restored = [event for event in restored if event.name in ("gen_ai.system.message", "gen_ai.choice")]
    dropped = span.dropped_events or int(may_lack_turns)
    return replace(span, attributes=attributes, events=(*restored, *span.events), dropped_events=dropped)


def _has_places(attributes: Fields) -> bool:
    prefixes = tuple(prefix for lists in _LISTS.values() for prefix in lists.values())
    return any(key in _WHOLE_KEYS or key.startswith(prefixes) for key in attributes)


def _has_parts(content: object) -> bool:
    listed = wire.decoded(content)
    return isinstance(listed, list) and any("parts" in wire.section(message) for message in listed)


def _place(attributes: dict[str, Any], side: str, role: str, contents: list[Any]) -> None:
    """Put contents back under their keys: first any whole input or output, then the listed messages in order."""
    whole = next((keys[side == "output"] for marker, keys in _WHOLE_KEYS.items() if marker in attributes), None)
    first = [whole] if whole and role != "unknown" else []
    surely_first = first if f"{side}.mime_type" in attributes or side == "output" else []
    prefix = _LISTS[side].get(role)
    certain, possible = _listed_keys(attributes, prefix) if prefix else ([], [])
    layouts = [[*surely_first, *possible], [*surely_first, *certain], [*first, *certain], [*first, *possible]]
    if side == "output":
        layouts.append(possible)
    keys = next((layout for layout in layouts if len(layout) == len(contents)), None)
    if keys is None:  # a guess could give one turn another's words, and roles alone would pass for empty turns
        keys = surely_first
        for key in [key for key in attributes if prefix and key.startswith(prefix)]:
            del attributes[key]
    attributes.update(zip(keys, contents, strict=False))


def _listed_keys(fields: Fields, prefix: str) -> tuple[list[str], list[str]]:
    """The content keys of the listed messages that surely had a content, and of all that may have had one."""
    keys = [key.removeprefix(prefix) for key in fields if key.startswith(prefix)]
    with_blocks = {key.partition(".")[0] for key in keys if ".contents." in key}
    with_calls = {key.partition(".")[0] for key in keys if ".tool_calls." in key}
    certain, possible = [], []
    for found in sorted(filter(None, map(_LISTED_ROLE.fullmatch, keys)), key=lambda found: int(found[1])):
        if found[1] not in with_blocks:
            possible.append(f"{prefix}{found[0].removesuffix('role')}content")
            if found[1] not in with_calls:
                certain.append(possible[-1])
    return certain, possible
