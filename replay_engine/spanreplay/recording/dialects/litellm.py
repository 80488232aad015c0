"""LiteLLM's span of the raw request, which holds the settings and tool calls that the span around it leaves out."""

from __future__ import annotations

from spanreplay.guard.literals import repr_as_json
from spanreplay.messages.shapes import detect
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import bodies
from spanreplay.recording.parsing.attributes import SpanSource, quietly

_HELD_ABOVE = {"messages", "input", "contents", "tools"}


def read(source: SpanSource) -> Observation | None:
    if source.span.name != "raw_gen_ai_request":
        return None
    # Request and response share the prefix `llm.<provider>.`, so `model` is the response's.
    fields = {key.split(".", 2)[-1]: value for key, value in source.attributes.items() if key.startswith("llm.")}
    body = {key: _literal(value) for key, value in fields.items() if key not in _HELD_ABOVE}
    seen = Observation(kind="model", convention="litellm", whole_request=True)
    bodies.take_settings(seen, body | {"model": None})
    if response := quietly(detect.read_response, body):
        seen.reply, seen.response_id = response.message, response.id
    return seen


def _literal(value: object) -> object:
    """Parse a list or an object, which LiteLLM writes as a Python repr."""
    return repr_as_json(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
