"""OpenLLMetry's own keys: its spans for tasks and tools, and up to version 0.54 its indexed prompts."""

from __future__ import annotations

from collections.abc import Sequence

from spanreplay.messages import Message, Parameters, Reasoning, ToolDefinition
from spanreplay.messages.shapes import detect, wire
from spanreplay.recording.observation import Observation, SpanKind
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import (
    Fields,
    SpanSource,
    indexed,
    note_dropped,
    note_holes,
    parsed,
    parsed_once,
    quietly,
    take_history,
    text,
)

_KINDS: dict[str, SpanKind] = {"agent": "agent", "tool": "tool"}


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    has_prompts = "gen_ai" in source.namespaces and source.has_keys("gen_ai.prompt.")
    if not has_prompts and source.namespaces.isdisjoint(("traceloop", "llm")):
        return None
    prompts = indexed(fields, "gen_ai.prompt") or indexed(fields, "llm.prompts")
    if any("prompt.text" in prompt for prompt in prompts):  # OpenInference's, under the same prefix
        return None
    request_type, kind = text(fields, "llm.request.type"), text(fields, "traceloop.span.kind")
    if request_type in ("embedding", "rerank"):
        return Observation(kind="other")
    if request_type or (prompts and kind not in _KINDS):
        return _read_model_call(source, prompts)
    if kind is None:
        agent_name = text(fields, "traceloop.association.properties.lc_agent_name")
        return Observation(agent_name=agent_name) if agent_name else None

    seen = Observation(kind=_KINDS.get(kind, "other"), convention="openllmetry")
    seen.name = text(fields, "traceloop.entity.name")
    given, returned = fields.get("traceloop.entity.input"), fields.get("traceloop.entity.output")
    if seen.kind == "tool":
        seen.name = seen.name or source.span.name.removesuffix(".tool")
        bodies.take_tool_run(seen, given, returned)
        if isinstance(unquoted := wire.decoded(seen.result), str):
            seen.result = unquoted
    else:
        seen.payload = bodies.payload(fields, "traceloop.entity.input", "traceloop.entity.output")
    return seen


def _read_model_call(source: SpanSource, prompts: Sequence[Fields]) -> Observation:
    fields = source.attributes
    seen = Observation(kind="model", convention="openllmetry")
    completions = indexed(fields, "gen_ai.completion") or indexed(fields, "llm.completions")
    take_history(seen, _read_prompts, prompts or None, source.cache)
    seen.reply = parsed(seen, "reply", _read_completions, completions or None)
    seen.finish_reason = next(filter(None, (detect.finish_reason(c.get("finish_reason")) for c in completions)), None)
    seen.tools = parsed_once(
        seen, "tools", _read_functions, indexed(fields, "llm.request.functions") or None, source.cache
    )
    settings = {name: fields.get(f"llm.{name}") for name in ("frequency_penalty", "presence_penalty", "top_k")}
    settings["stop"] = wire.decoded(fields.get("llm.chat.stop_sequences"))
    settings["reasoning_effort"] = fields.get("llm.request.reasoning_effort")
    parameters = quietly(detect.read_parameters, settings)
    seen.parameters = parameters if parameters != Parameters() else None
    if prompts:
        note_holes(seen, fields, messages="gen_ai.prompt.", tools="llm.request.functions.")
        note_dropped(seen, source.span, reply="gen_ai.completion.", tools="llm.request.functions.")
    return seen


def _read_prompts(items: Sequence[Fields]) -> tuple[Message, ...]:
    messages: list[Message] = []
    for item in items:
        role = "assistant" if "tool_calls.0.name" in item else "user" if "user" in item else text(item, "role")
        messages += _read_turn(item, fragments.role_of(role, messages, len(items) > 1))
    return fragments.joined(messages)


def _read_completions(items: Sequence[Fields]) -> Message:
    pieces: list[Message] = []
    for item in items:
        if item.get("role") == "thinking":
            pieces.append(Message("assistant", (Reasoning(text(item, "content") or ""),)))
        elif not (text(item, "content") and any(piece.text for piece in pieces)):  # a second text is another choice
            pieces += _read_turn(item, "assistant")
    return fragments.reply_of(pieces)


def _read_turn(item: Fields, role: str) -> list[Message]:
    listed = [call for call in indexed(item, "tool_calls") if "name" in call]
    calls = [fragments.call(call["name"], call.get("arguments"), call.get("id")) for call in listed]
    if name := text(item, "function_call.name"):
        calls.append(fragments.call(name, item.get("function_call.arguments"), None))
    content = wire.first(item, "content", "refusal", "user")
    if calls and content in ("null", "None", '""'):
        content = None
    is_result = role == "tool" or "tool_call_id" in item
    return fragments.message(
        role, content if is_result else fragments.blocks_or_text(content), calls, item.get("tool_call_id")
    )


def _read_functions(items: Sequence[Fields]) -> tuple[ToolDefinition, ...]:
    return tuple(
        ToolDefinition(
            wire.string(item.get("name"), "a tool's name"),
            text(item, "description"),
            wire.schema(wire.first(item, "parameters", "input_schema")),
        )
        for item in items
    )
