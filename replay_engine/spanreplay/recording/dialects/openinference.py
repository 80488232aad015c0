"""OpenInference: messages flattened into indexed attributes, beside the raw input and output."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from spanreplay.messages import Media, Message, Part, Reasoning, Text, ToolCall, ToolDefinition
from spanreplay.messages.jsontext import same_text
from spanreplay.messages.shapes import detect, extras, normal, normalize, wire
from spanreplay.recording.completeness import is_fuller_conversation, is_fuller_tool_list
from spanreplay.recording.observation import Observation, SpanKind
from spanreplay.recording.parsing import bodies, fragments
from spanreplay.recording.parsing.attributes import (
    Fields,
    SpanSource,
    indexed,
    json_object,
    note_dropped,
    note_holes,
    parsed,
    parsed_once,
    take_history,
    take_output,
    text,
    usage,
)
from spanreplay.recording.parsing.damage import note_damage

_KINDS: dict[str, SpanKind] = {"LLM": "model", "TOOL": "tool", "AGENT": "agent", "GUARDRAIL": "guardrail"}
_TOOLS_AS_TEXT = {"tool-call": "assistant", "tool-response": "user"}  # smolagents' roles, and what it sends for them
_SIGNS_OF_A_CALL = ("llm.input_messages.", "llm.output_messages.", "llm.prompts", "llm.token_count.")
_MESSAGES = ("llm.input_messages.", "llm.output_messages.")
_METHOD = re.compile(r"(?<=.)\.(_\w+|a?(run|kickoff|chat|execute|forward)(_\w+)?)$")  # as in `support.run`


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    told = text(fields, "openinference.span.kind")
    if told in (None, "UNKNOWN") and "llm" in source.namespaces and any(key.startswith(_MESSAGES) for key in fields):
        told = "LLM"  # the kind itself can be lost to the attribute limit
    elif told is None and "tool.name" in fields and "input.value" in fields:
        told = "TOOL"
    elif told == "CHAIN" and "llm.model_name" in fields and "llm.output_messages.0.message.role" in fields:
        told = "LLM"
    if told is None:
        return None
    if told == "LLM" and _only_prepares(source):
        return Observation(kind="other", convention="openinference")
    metadata = json_object(fields.get("metadata"))
    seen = Observation(kind=_KINDS.get(told.upper(), "other"), convention="openinference")
    seen.agent_name = text(fields, "agent.name") or text(metadata, "lc_agent_name")
    if seen.kind == "model":
        _read_model_call(seen, source)
    elif seen.kind == "tool":
        seen.name = text(fields, "tool.name") or _METHOD.sub("", source.span.name)
        seen.call_id = text(fields, "tool.id", "tool_call.id") or text(metadata, "lc_tool_call_id")
        bodies.take_tool_run(seen, fields.get("input.value"), fields.get("output.value"))
        schema = json_object(fields.get("tool.parameters"))
        is_schema = schema.get("type") == "object" and "properties" in schema  # some put the arguments there
        seen.definition = ToolDefinition(seen.name, text(fields, "tool.description"), schema if is_schema else None)
    else:
        if seen.kind == "agent" and metadata.get("langgraph_node") == source.span.name:
            seen.kind = "other"  # a graph's node that merely has "agent" in its name
        seen.name = text(fields, "agent.name", "graph.node.name") or seen.agent_name
        seen.name = seen.name or _METHOD.sub("", source.span.name)
        seen.payload = bodies.payload(fields, "input.value", "output.value")
    return seen


def _only_prepares(source: SpanSource) -> bool:
    """Whether the span is a model class's private method that sends nothing, although it is of kind LLM."""
    span = source.span
    method = span.name.rpartition(".")[2]
    if not method.startswith("_") or method.endswith("__") or span.dropped_attributes or span.failed:
        return False
    return not any(key.startswith(_SIGNS_OF_A_CALL) for key in span.attributes)


def _read_model_call(seen: Observation, source: SpanSource) -> None:
    fields = source.attributes
    seen.provider = text(fields, "llm.provider", "llm.system")
    seen.model = text(fields, "llm.request.model_name")
    seen.served_model = text(fields, "llm.response.model_name", "llm.model_name")
    seen.finish_reason = detect.finish_reason(fields.get("llm.finish_reason"))
    seen.usage = usage(
        fields,
        total=["llm.token_count.total"],
        input_tokens=["llm.token_count.prompt"],
        output_tokens=["llm.token_count.completion"],
        cache_read_tokens=["llm.token_count.prompt_details.cache_read"],
        cache_write_tokens=["llm.token_count.prompt_details.cache_write"],
        reasoning_tokens=["llm.token_count.completion_details.reasoning"],
    )
    definitions = [tool.get("tool.json_schema") for tool in indexed(fields, "llm.tools")]
    seen.tools = parsed_once(seen, "tools", detect.read_tools, definitions or None, source.cache)
    inputs, outputs = _listed(fields, "llm.input_messages"), _listed(fields, "llm.output_messages")
    take_history(seen, _read_messages, inputs or None, source.cache)
    pieces = take_output(seen, parsed(seen, "reply", _read_output, outputs or None))
    seen.reply = None if pieces is None else fragments.reply_of(pieces)
    if any(item == {"message.role": "tool"} for item in inputs):  # a result was left out, which is not an empty one
        seen.losses["messages"] = "absent"
    note_holes(seen, fields, messages="llm.input_messages.", tools="llm.tools.")
    note_dropped(seen, source.span, reply="llm.output_messages.", tools="llm.tools.")
    note_damage(seen, source.cache.checked_length(seen.messages or ()))

    settings = source.cache.unless_same(_read_settings, fields.get("llm.invocation_parameters"))
    raw = replace(settings, losses={})
    bodies.take_request(raw, fields.get("input.value"), source.cache)
    bodies.take_response(raw, fields.get("output.value"))
    note_damage(raw, source.cache.checked_length(raw.messages or ()))
    _prefer_raw(seen, raw)
    seen.absorb(raw)
    if seen.usage and raw.usage and raw.usage.input_tokens >= seen.usage.input_tokens:
        seen.usage = raw.usage  # the provider's own also has what is priced apart, such as searches
    if seen.messages is None and len(prompts := _prompts(fields)) == 1:
        seen.messages, seen.bare_prompt = (Message.user(prompts[0]),), True
        seen.losses.pop("messages", None)
        note_damage(seen)
    if seen.reply is None and (choices := indexed(fields, "llm.choices")):
        seen.reply = Message.assistant(text(choices[0], "completion.text") or "")
        seen.losses.pop("reply", None)


def _listed(fields: Fields, key: str) -> list[dict[str, Any]]:
    """Return the flattened messages. Code that writes them by hand may give the list whole, or leave `message.` out."""
    whole = [*map(wire.section, wire.one_or_many(wire.decoded(fields.get(key))))]
    items = indexed(fields, key) or [item for item in whole if "message.role" in item]
    return [{f"message.{name}": value for name, value in item.items()} if "role" in item else item for item in items]


def _prompts(fields: Fields) -> list[str]:
    """Return a text completion's prompts, from a list or from numbered attributes."""
    given = fields.get("llm.prompts")
    listed = wire.one_or_many(wire.decoded(given) if isinstance(given, str) and given.startswith('["') else given)
    listed = listed or [item.get("prompt.text") for item in indexed(fields, "llm.prompts")]
    return [prompt for prompt in listed if isinstance(prompt, str)]


def _read_settings(value: object) -> Observation:
    seen, settings = Observation(), json_object(value)
    bodies.take_settings(seen, settings)
    if "created_at" in settings or settings.get("object") == "response":  # the response's echo of the request
        seen.served_model, seen.model = seen.model, None
        seen.parameters = seen.parameters and fragments.without_defaults(seen.parameters)
        seen.system = text(settings, "instructions")
        seen.api = "openai_responses"
        # It has every setting at its default too, and the response's own fields.
        of_the_request = {*extras.HELD_BY_PROVIDER, *extras.sendable(seen.extras, seen.api)} - {
            "prompt_cache_retention"
        }
        seen.extras = {path: value for path, value in (seen.extras or {}).items() if path in of_the_request} or None
    return seen


def _prefer_raw(seen: Observation, raw: Observation) -> None:
    """Prefer the raw bodies where they say as much, since flattening loses signatures and error flags."""
    if seen.messages and raw.holds("messages") and _says_as_much(raw.messages or (), seen.messages):
        seen.messages = None
    if seen.reply and raw.reply and raw.holds("reply") and _says_as_much([raw.reply], [seen.reply]):
        seen.reply = None
    if raw.served_model:
        if seen.served_model and raw.served_model.startswith(f"{seen.served_model}-"):
            seen.model = seen.model or raw.model or seen.served_model  # that was the name asked for
        seen.served_model = raw.served_model
    if raw.tools and (len(raw.tools) > len(seen.tools or ()) or is_fuller_tool_list(raw.tools, seen.tools or ())):
        seen.tools = None


def _says_as_much(raw: Sequence[Message], flattened: Sequence[Message]) -> bool:
    if raw == flattened:
        return True
    raw_tools, flat_tools = (sum(len(m.tool_calls) + len(m.tool_results) for m in side) for side in (raw, flattened))
    if raw_tools > flat_tools or (len(raw) == len(flattened) and all(map(_same_words, raw, flattened))):
        return True
    return is_fuller_conversation(raw, flattened)


def _same_words(one: Message, other: Message) -> bool:
    """Whether two messages say the same, allowing for the new spacing that flattening gives a JSON result."""
    if (one.role, one.text, len(one.tool_calls)) != (other.role, other.text, len(other.tool_calls)):
        return False
    results, others = ([result.content for result in message.tool_results] for message in (one, other))
    return len(results) == len(others) and all(map(same_text, results, others))


def _read_output(items: Sequence[Fields]) -> list[Message]:
    return [message for item in items for message in _read_message(item, "assistant")]


def _read_messages(items: Sequence[Fields]) -> tuple[Message, ...]:
    messages: list[Message] = []
    for item in items:
        role = "assistant" if "message.tool_calls.0.tool_call.function.name" in item else text(item, "message.role")
        messages += _read_message(item, fragments.role_of(role, messages, len(items) > 1))
    as_text = any(text(item, "message.role") in _TOOLS_AS_TEXT for item in items)
    return fragments.joined(fragments.alternating(messages) if as_text else messages)


def _read_message(item: Fields, role: str) -> list[Message]:
    role = _TOOLS_AS_TEXT.get(role, role)
    content, call_id = item.get("message.content"), item.get("message.tool_call_id")
    parts = [part for piece in indexed(item, "message.contents") if (part := _read_part(piece))]
    written = "".join(part.text for part in parts if isinstance(part, Text))
    if role in ("tool", "function") or call_id:
        return fragments.message(
            "tool", written if content is None else content, (), call_id, text(item, "message.name")
        )
    if not written:
        parts.append(Text(wire.json_text(content)))
    listed = {part.id for part in parts if isinstance(part, ToolCall)}
    calls = (_read_call(call) for call in indexed(item, "message.tool_calls") if "tool_call.function.name" in call)
    parts += (call for call in calls if call.id is None or call.id not in listed)
    if name := text(item, "message.function_call_name"):
        parts.append(fragments.call(name, item.get("message.function_call_arguments_json"), None))
    return normalize(normal.read_role(role), parts)


def _read_call(call: Fields) -> ToolCall:
    asked = fragments.call(
        call["tool_call.function.name"], call.get("tool_call.function.arguments"), call.get("tool_call.id")
    )
    return replace(asked, signature=text(call, "tool_call.reasoning_signature"))


def _read_part(piece: Fields) -> Part | None:
    if "tool_call.function.name" in piece:
        return _read_call(piece)
    kind, words = text(piece, "message_content.type"), text(piece, "message_content.text") or ""
    signature = text(piece, "message_content.signature")
    if kind == "reasoning":
        encrypted = text(piece, "message_content.encrypted_content", "message_content.data")
        return Reasoning(words, signature, encrypted, text(piece, "message_content.id"))
    if kind in ("image", "audio", "video"):
        return normal.inlined(Media(kind, uri=text(piece, f"message_content.{kind}.{kind}.url")))
    if kind == "document":
        return _read_document(piece)
    return Text(words, signature) if words else None


def _read_document(piece: Fields) -> Part:
    def leaf(name: str) -> str | None:
        return text(piece, f"message_content.document.document.{name}")

    if content := leaf("content"):  # plain text, which every API takes as such
        return Text(content)
    return normal.inlined(Media("document", leaf("mime_type"), None, leaf("url"), leaf("id"), leaf("name")))
