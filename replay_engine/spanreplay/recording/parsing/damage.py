"""Signs that a recorded value is not what was sent: it was cut, redacted or left out, or is a placeholder."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from spanreplay.messages import Media, Message, Part, Text, ToolCall, ToolResult
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.otlp.trace import Span
from spanreplay.recording.observation import LossCause, Observation

_WHOLE_VALUES: dict[str, LossCause] = {
    **dict.fromkeys(
        ("__REDACTED__", "[REDACTED]", "<redacted>", "<fully masked due to failed mask function>"), "redacted"
    ),
    "<elided>": "content_off",
    "<not serializable>": "unreadable",
    "<truncated due to size exceeding limit>": "cut_short",
}
_BEGINNINGS: dict[str, LossCause] = {
    "[Scrubbed due to ": "redacted",
    "<inline_data: ": "elsewhere",
    "@@@langfuseMedia:": "elsewhere",
    "mlflow-attachment://": "elsewhere",
}
_ANY_BEGINNING = tuple(_BEGINNINGS)
_NOTHING = re.compile(r"None|null|nil|undefined|NOT_GIVEN|\[\]|<[\w.]+ object at 0x\w+>")
# The range that any API takes. A number outside it stands for a setting that was not sent.
_RANGES = {
    **dict.fromkeys(("max_tokens", "top_k"), (1, 10**8)),
    **dict.fromkeys(("temperature", "top_p"), (0, 100)),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), (-2, 2)),
}
_SHORTEST_LIMIT = 32
_SILENT_TOKENS = 8  # what a provider may count for a reply with nothing in it


def damage_in_text(text: str, limit: int | None = None) -> LossCause | None:
    if len(text) == limit:
        return "cut_short"
    if text.startswith(_ANY_BEGINNING):
        return next(cause for beginning, cause in _BEGINNINGS.items() if text.startswith(beginning))
    return _WHOLE_VALUES.get(text) if len(text) < 64 else None


def is_broken_json(text: str) -> bool:
    return text.startswith(('{"', '[{"', '["', '[[{"', "{\n", "[\n")) and isinstance(parse_or_text(text), str)


def length_limit(spans: Iterable[Span]) -> int | None:
    """Guess the length at which attribute values were cut. The only sign is several equally long longest values."""
    longest, values = _SHORTEST_LIMIT, set[str]()
    for span in spans:
        for attributes in (span.attributes, *(event.attributes for event in span.events)):
            for value in attributes.values():
                if isinstance(value, str) and len(value) >= longest:
                    if len(value) > longest:
                        longest, values = len(value), set()
                    values.add(value)
    is_round = longest % 100 == 0 or longest.bit_count() == 1 or (longest + 1).bit_count() == 1
    signs = is_round + (len(values) > 1)
    return longest if signs == 2 or (signs == 1 and any(map(is_broken_json, values))) else None


def note_damage(seen: Observation, known: int = 0) -> None:
    """Record as losses the marks that instrumentations leave in place of content. `known` messages have none."""
    found: dict[str, LossCause | None] = {}
    for fact, text in (("system", seen.system), ("arguments", seen.arguments), ("result", seen.result)):
        if text:
            found[fact] = damage_in_text(text, seen.limit)
    if seen.messages:
        new = seen.messages[known:]
        found["messages"] = _damage_in(new, seen.limit) if known else damage_in_messages(new, seen.limit)
    if seen.reply:
        hollow = found.get("messages") == "content_off" and not _has_content([seen.reply])
        found["reply"] = "content_off" if hollow else _damage_in([seen.reply], seen.limit)
    for fact, cause in found.items():
        if cause:
            seen.losses.setdefault(fact, cause)


def note_silence(seen: Observation, span: Span) -> None:
    """Say why a model span has no messages or no reply, and distrust an empty reply that something speaks against."""
    if seen.reply and not seen.reply.parts and "reply" not in seen.losses:
        spoken = seen.usage.output_tokens - seen.usage.reasoning_tokens if seen.usage else 0
        if seen.finish_reason in (None, "tool_call") or (seen.finish_reason == "stop" and spoken > _SILENT_TOKENS):
            seen.reply = None
    silent = seen.messages is None and seen.reply is None and seen.error is None
    cause: LossCause = (
        "dropped" if span.dropped_attributes or span.dropped_events else "content_off" if silent else "absent"
    )
    for fact in ("messages", "reply"):
        if getattr(seen, fact) is None:
            seen.losses.setdefault(fact, cause)


def drop_placeholders(seen: Observation) -> None:
    """Unset what an instrumentation wrote in place of a value that was not sent, such as -1 or `None`."""
    if _is_nothing(seen.system):
        seen.system = None
    for fact in ("model", "served_model"):
        if _is_nothing(name := getattr(seen, fact)) or name == "unknown":
            setattr(seen, fact, None)
    if (given := seen.parameters) is None:
        return
    unsent = [name for name in ("reasoning_effort", "tool_choice", "verbosity") if _is_nothing(getattr(given, name))]
    for name, (lowest, highest) in _RANGES.items():
        if (number := getattr(given, name)) is not None and not lowest <= number <= highest:
            unsent.append(name)
    if given.seed == -1:
        unsent.append("seed")
    if given.stop and all(map(_is_nothing, given.stop)):
        unsent.append("stop")
    if unsent:
        seen.parameters = replace(given, **dict.fromkeys(unsent))


def _is_nothing(value: object) -> bool:
    return isinstance(value, str) and _NOTHING.fullmatch(value) is not None


def damage_in_messages(messages: Sequence[Message], limit: int | None) -> LossCause | None:
    """Return the cause of any loss in the messages. Roles, ids and tool names alone mean that capture is off."""
    return _damage_in(messages, limit) if _has_content(messages) else "content_off"


def _has_content(messages: Sequence[Message]) -> bool:
    return any(_content_of(part) != "" for message in messages for part in message.parts)


def _content_of(part: Part) -> str | None:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, ToolResult):
        return part.content
    if isinstance(part, ToolCall):
        return part.arguments
    return part.data or part.uri or part.file_id or "" if isinstance(part, Media) else None


def _damage_in(messages: Sequence[Message], limit: int | None) -> LossCause | None:
    for message in messages:
        for part in message.parts:
            content = _content_of(part)
            if content and (cause := damage_in_text(content, limit)):
                return cause
            if content == "" and isinstance(part, Media):
                return "redacted"
    return None
