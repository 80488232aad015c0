"""Google's Agent Development Kit, which keeps every model's request and response in Gemini's shape."""

from __future__ import annotations

from spanreplay.messages.shapes import SHAPES, wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.attributes import SpanSource, as_text, json_object, parsed, text

_PREFIX = "gcp.vertex.agent."
_WITHHELD = "{}"


def read(source: SpanSource) -> Observation | None:
    if "gcp" not in source.namespaces:
        return None
    fields = {key.removeprefix(_PREFIX): value for key, value in source.attributes.items() if key.startswith(_PREFIX)}
    seen = Observation(convention="adk" if "llm_request" in fields else None)
    if "tool_call_args" in fields:
        if fields["tool_call_args"] == "N/A":  # the span that sums up parallel calls
            return Observation(kind="other")
        seen.kind, seen.name = "tool", text(source.attributes, "gen_ai.tool.name")
        returned = fields.get("tool_response", _WITHHELD)
        if returned != _WITHHELD and json_object(returned) != {"result": "<not specified>"}:
            seen.result = as_text(returned)
        if seen.result is not None or fields["tool_call_args"] != _WITHHELD:
            seen.arguments = as_text(fields["tool_call_args"])
    elif "llm_request" in fields:
        seen.kind = "model"
        _read_model_call(seen, fields["llm_request"], fields.get("llm_response"))
    return seen


def _read_model_call(seen: Observation, sent: object, received: object) -> None:
    gemini = SHAPES["gemini"]
    if request := parsed(seen, "messages", gemini.read_request, None if sent == _WITHHELD else sent):
        seen.model, seen.system, seen.messages = request.model, request.system, request.messages
        seen.tools, seen.parameters, seen.output_format = request.tools, request.parameters, request.output_format
        seen.whole_request = True
        if request.output_format and request.output_format.schema is None:  # it leaves the schema out of the span
            seen.output_format = None
            seen.losses["output_format"] = "absent"
    body = parsed(seen, "reply", wire.section, None if received == _WITHHELD else received) or {}
    if "content" not in body:
        seen.error = text(body, "error_message", "error_code")
    elif response := parsed(seen, "reply", gemini.read_response, body):
        seen.reply, seen.finish_reason, seen.usage = response.message, response.finish_reason, response.usage
        seen.served_model = response.model
        if body.get("partial"):
            seen.losses["reply"] = "cut_short"
