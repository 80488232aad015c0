"""MLflow Tracing, where every value is JSON and a model span holds the provider's own bodies."""

from __future__ import annotations

from spanreplay.messages.shapes import detect, wire
from spanreplay.recording.observation import Observation, SpanKind
from spanreplay.recording.parsing import bodies
from spanreplay.recording.parsing.attributes import SpanSource, json_object, parsed, text, usage

_KINDS: dict[str | None, SpanKind] = {
    "CHAT_MODEL": "model",
    "LLM": "model",
    "AGENT": "agent",
    "TOOL": "tool",
    "GUARDRAIL": "guardrail",
}


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    if "mlflow.spanType" not in fields:
        return None
    words = {key: wire.decoded(fields.get(f"mlflow.{key}")) for key in ("spanType", "llm.model", "llm.provider")}
    seen = Observation(kind=_KINDS.get(text(words, "spanType"), "other"), convention="mlflow", name=source.span.name)
    given, returned = fields.get("mlflow.spanInputs"), _unquoted(fields.get("mlflow.spanOutputs"))
    if seen.kind == "model":
        bodies.take_request(seen, given, source.cache)
        bodies.take_response(seen, returned)
        bodies.take_settings(seen, json_object(fields.get("invocation_params")))  # from its LangChain tracer
        seen.tools = seen.tools or parsed(seen, "tools", detect.read_tools, fields.get("mlflow.chat.tools"))
        seen.served_model, seen.provider = seen.served_model or text(words, "llm.model"), text(words, "llm.provider")
        seen.model = seen.model or wire.word(wire.decoded(fields.get("model")))
        seen.usage = seen.usage or usage(
            json_object(fields.get("mlflow.chat.tokenUsage")),
            input_tokens=["input_tokens"],
            output_tokens=["output_tokens"],
            cache_read_tokens=["cache_read_input_tokens"],
            cache_write_tokens=["cache_creation_input_tokens"],
        )
    elif seen.kind == "tool":
        bodies.take_tool_run(seen, _unquoted(given), returned)
    else:
        seen.payload = bodies.payload(fields, "mlflow.spanInputs", "mlflow.spanOutputs", _unquoted)
    return seen


def _unquoted(value: object) -> object:
    if not isinstance(value, str) or not value.startswith(('"', "null")):
        return value
    return wire.decoded(value)
