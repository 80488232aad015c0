"""fastaiagent's `agent.*`, `llm.*`, `tool.*` and `guardrail.*` spans."""

from __future__ import annotations

from functools import partial
from typing import Any, get_args

from msgspec.structs import replace

from spanreplay.messages import Message, Reasoning, Text, ToolCall
from spanreplay.messages.shapes import detect, normal, normalize, wire
from spanreplay.recording.blueprint import GuardrailSpec, Stage
from spanreplay.recording.dialects.http import host_of
from spanreplay.recording.observation import Observation, Payload
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import (
    Fields,
    SpanSource,
    as_text,
    json_object,
    parsed,
    parsed_once,
    quietly,
    take_history,
    text,
)

_STAGES: dict[str | None, Stage] = {stage: stage for stage in get_args(Stage)}
_MODEL_KEYS = ("gen_ai.request.messages", "gen_ai.response.content", "gen_ai.response.tool_calls")
_NAMESPACES = ("fastaiagent", "tool", "agent")


def read(source: SpanSource) -> Observation | None:
    fields, name = source.attributes, source.span.name
    if source.namespaces.isdisjoint(_NAMESPACES) and not name.startswith("llm.") and not _has_model_keys(fields):
        return None
    seen = Observation(convention="fastaiagent")
    if "fastaiagent.guardrail.name" in fields:
        _read_check(seen, fields)
    elif "tool.name" in fields and ("tool.status" in fields or "fastaiagent" in source.namespaces):
        _read_tool(seen, fields)
    elif "agent.name" in fields and name.startswith("agent.") and "openinference" not in source.namespaces:
        _read_agent(seen, fields)
    elif _has_model_keys(fields) or (name.startswith("llm.") and "gen_ai.system" in fields):
        _read_model_call(seen, source)
    elif (runner := text(fields, "fastaiagent.runner.type")) is not None:
        seen.kind, seen.name = "other", text(fields, f"{runner}.name")
        seen.payload = bodies.payload(fields, f"{runner}.input", f"{runner}.output")
    return seen if seen.kind else None


def _has_model_keys(fields: Fields) -> bool:
    return not fields.keys().isdisjoint(_MODEL_KEYS)


def _read_agent(seen: Observation, fields: Fields) -> None:
    seen.kind, seen.name = "agent", text(fields, "agent.name")
    seen.provider, seen.model = text(fields, "agent.llm.provider"), text(fields, "agent.llm.model")
    seen.system = text(fields, "agent.system_prompt")
    seen.host = host_of(text(json_object(fields.get("agent.llm.config")), "base_url"))
    seen.tools = quietly(detect.read_tools, fields.get("agent.tools")) or None
    listed = map(wire.section, wire.one_or_many(wire.decoded(fields.get("agent.guardrails"))))
    seen.guardrails = tuple(_read_guardrail(guardrail) for guardrail in listed if text(guardrail, "name"))
    given = (Message.user(words),) if (words := text(fields, "agent.input")) else ()
    seen.payload = partial(Payload, given, (), text(fields, "agent.output"))


def _read_guardrail(guardrail: dict[str, Any]) -> GuardrailSpec:
    """Only a rule that blocks or warns is rebuilt: one that masks or rewrites text has no declarative equal."""
    action, config = text(guardrail, "action") or "block", wire.section(guardrail.get("config"))
    spec = GuardrailSpec(
        name=guardrail["name"],
        stage=_STAGES.get(text(guardrail, "position"), "output"),
        kind="code",
        blocking=guardrail.get("blocking") is not False and action == "block",
    )
    kind = text(guardrail, "guardrail_type") if action in ("block", "warn") else None
    if kind == "regex" and (pattern := text(config, "pattern")):
        flags = "(?i)" if config.get("case_insensitive") else ""
        return replace(spec, kind="pattern", pattern=flags + pattern, must_match=bool(config.get("should_match")))
    if kind == "schema" and (schema := wire.section(wire.first(config, "schema", "json_schema"))):
        return replace(spec, kind="schema", schema=schema)
    return spec


def _read_check(seen: Observation, fields: Fields) -> None:
    seen.kind, seen.name = "guardrail", text(fields, "fastaiagent.guardrail.name")
    seen.stage = _STAGES.get(text(fields, "fastaiagent.guardrail.position"))
    seen.passed = wire.flag(fields.get("fastaiagent.guardrail.passed"))


def _read_tool(seen: Observation, fields: Fields) -> None:
    seen.kind, seen.name = "tool", text(fields, "tool.name")
    seen.arguments, seen.result = as_text(fields.get("tool.args")), as_text(fields.get("tool.result"))
    seen.replay_class = text(fields, "fastaiagent.tool.replay_class")
    if (status := text(fields, "tool.status")) in ("error", "unknown"):
        seen.error = text(fields, "tool.error") or ("unknown tool" if status == "unknown" else "failed")


def _read_model_call(seen: Observation, source: SpanSource) -> None:
    seen.kind, fields = "model", source.attributes
    take_history(seen, detect.read_messages, fields.get("gen_ai.request.messages"), source.cache)
    seen.tools = parsed_once(seen, "tools", detect.read_tools, fields.get("gen_ai.request.tools"), source.cache)
    seen.finish_reason = detect.finish_reason(fields.get("gen_ai.response.finish_reason"))
    calls = parsed(seen, "reply", _read_calls, fields.get("gen_ai.response.tool_calls"))
    words = as_text(fields.get("gen_ai.response.content"))
    if words is not None or calls or (seen.messages and seen.finish_reason):
        thought = [Reasoning(reasoning)] if (reasoning := text(fields, "gen_ai.response.reasoning")) else []
        seen.reply = normal.as_reply(normalize("assistant", [*thought, Text(words or ""), *(calls or ())]))


def _read_calls(value: object) -> list[ToolCall]:
    calls = (wire.mapping(call, "a tool call") for call in wire.sequence(value, "tool calls"))
    functions = ((wire.section(call.get("function")) or call, call.get("id")) for call in calls)
    return [fragments.call(function.get("name"), function.get("arguments"), call_id) for function, call_id in functions]
