"""A run's tools as the index keeps them: a key for each call, and the tools that it was offered."""

from __future__ import annotations

import json
from collections.abc import Iterator
from hashlib import blake2b

from spanreplay.messages.jsontext import Json, parse_or_text
from spanreplay.otlp import Trace
from spanreplay.recording import AgentStep, Recording, ToolStep
from spanreplay.store.tools import IndexedCall

_HINT_KEYS = ("readOnlyHint", "read_only_hint")
_MOST_SPANS_WITH_HINTS = 50  # tools are listed as a run begins
_DEEPEST = 12


def call_key(name: str, arguments: str) -> int:
    """Equal for the very same call, however its JSON is spaced or ordered."""
    try:
        spelt = json.dumps(_whole_numbers(parse_or_text(arguments.strip() or "{}")), sort_keys=True)
    except RecursionError:
        spelt = arguments
    return _hash(f"{name}\0{spelt}")


def indexed_calls(recording: Recording) -> list[IndexedCall]:
    return [
        IndexedCall(
            step=step.index,
            agent=recording.agent_of(step).name,
            tool=step.name,
            key=call_key(step.name, step.arguments),
            result_key=None if step.result is None else _hash(step.result),
            failed=step.error is not None,
        )
        for step in recording.steps
        if isinstance(step, ToolStep)
    ]


def offered_tools(recording: Recording, trace: Trace) -> dict[str, bool | None]:
    """Each with MCP's read-only hint. No convention has a place for that, so any attribute may hold it."""
    agents = (step for step in recording.steps if isinstance(step, AgentStep))
    names = [tool.name for agent in agents for tool in agent.blueprint.tools]
    if not names:
        return {}
    texts = {
        value
        for span in trace.spans[:_MOST_SPANS_WITH_HINTS]
        for value in span.attributes.values()
        if isinstance(value, str) and len(value) > len(_HINT_KEYS[0]) and _mentions_hint(value)
    }
    hints = {name: hint for text in texts for name, hint in _hints(parse_or_text(text), None, _DEEPEST) if name}
    return {name: hints.get(name) for name in names}


def _mentions_hint(text: str) -> bool:
    return _HINT_KEYS[0] in text or _HINT_KEYS[1] in text


def _hints(value: Json, name: str | None, depth: int) -> Iterator[tuple[str | None, bool]]:
    """Each hint, with the name of the nearest object around it that has one."""
    if depth and isinstance(value, list):
        for item in value:
            yield from _hints(item, name, depth - 1)
    elif depth and isinstance(value, dict):
        name = own if isinstance(own := value.get("name"), str) else name
        for key, item in value.items():
            if key in _HINT_KEYS and isinstance(item, bool):
                yield name, item
            yield from _hints(item, name, depth - 1)


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)
