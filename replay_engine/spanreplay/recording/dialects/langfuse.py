"""The Langfuse SDK's observations, whose input and output are whatever the application or an integration gave."""

from __future__ import annotations

from typing import Any

from spanreplay.messages import Usage
from spanreplay.messages.shapes import detect, wire
from spanreplay.recording.observation import Observation, SpanKind
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import SpanSource, json_object, quietly, reconciled, text

_PREFIX = "langfuse.observation."
_KINDS: dict[str | None, SpanKind] = {"generation": "model", "agent": "agent", "tool": "tool", "guardrail": "guardrail"}


def read(source: SpanSource) -> Observation | None:
    if "langfuse" not in source.namespaces:
        return None
    fields = {key.removeprefix(_PREFIX): value for key, value in source.attributes.items() if key.startswith(_PREFIX)}
    if not fields:
        return None
    seen = Observation(kind=_KINDS.get(text(fields, "type"), "other"), convention="langfuse", name=source.span.name)
    given, returned = fields.get("input"), fields.get("output")
    if seen.kind == "model":
        settings = json_object(fields.get("model.parameters"))
        bodies.take_settings(seen, settings | {"response_format": _response_format(fields, settings)})
        if seen.parameters and {"temperature", "top_p"} <= settings.keys():  # its OpenAI wrapper fills these in
            seen.parameters, seen.whole_request = fragments.without_defaults(seen.parameters), True
        bodies.take_request(seen, given, source.cache)
        bodies.take_response(seen, returned)
        seen.served_model = seen.served_model or text(fields, "model.name")
        _take_usage(seen, json_object(fields.get("usage_details")))
    elif seen.kind == "tool":
        bodies.take_tool_run(seen, given, returned)
    else:
        if seen.kind == "agent" and fields.get("metadata.langgraph_node") == source.span.name:
            seen.kind = "other"  # a graph's node that merely has "agent" in its name
        seen.payload = bodies.payload(source.attributes, f"{_PREFIX}input", f"{_PREFIX}output")
    if fields.get("level") == "ERROR":
        seen.error = text(fields, "status_message") or "failed"
    return seen


def _response_format(fields: dict[str, Any], settings: dict[str, Any]) -> object:
    """Find the response format, which Langfuse's OpenAI wrapper files under the metadata."""
    filed = fields.get("metadata.response_format") or json_object(fields.get("metadata")).get("response_format")
    return wire.decoded(filed or settings.get("response_format"))


def _take_usage(seen: Observation, details: dict[str, Any]) -> None:
    """Read token counts. Langfuse's own do not overlap, but a provider's may; the total tells which these are."""
    if not details.keys() & {"input", "output", "promptTokens"}:
        seen.usage = quietly(detect.read_usage, details) or seen.usage
        return
    if wire.is_uncounted(details, "input", "output", "promptTokens", "completionTokens"):
        return
    read = wire.count(details, *(key for key in details if "cached" in key or "cache_read" in key))
    written = wire.count(details, "input_cache_creation", "cache_creation_input_tokens")
    reasoning = wire.count(details, "output_reasoning_tokens", "output_reasoning")
    given, produced = wire.count(details, "input", "promptTokens"), wire.count(details, "output", "completionTokens")
    in_response = seen.usage.input_tokens + seen.usage.output_tokens if seen.usage else 0
    total = wire.count(details, "total", "total_tokens", "totalTokens") or in_response
    seen.usage = reconciled(Usage(given, produced, read, written, reasoning), total)
    # OpenAI's own spelling, whose count of the prompt holds the cached tokens, needs no total.
    if seen.usage.input_tokens + seen.usage.output_tokens == total or (not total and "promptTokens" in details):
        return
    heard, spoken = (wire.count(details, f"{side}_audio_tokens", f"{side}_audio") for side in ("input", "output"))
    seen.usage = Usage(given + read + written + heard, produced + reasoning + spoken, read, written, reasoning)
    seen.cached_in_doubt = (not total and 0 < read + written <= given) or None
