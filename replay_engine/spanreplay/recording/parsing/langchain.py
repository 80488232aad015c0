"""LangChain's serialised messages, which every instrumentation of it puts into free-form inputs and outputs."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from spanreplay.messages import Message, Response, ToolCall, Usage
from spanreplay.messages.shapes import detect, wire
from spanreplay.recording.parsing import fragments
from spanreplay.recording.parsing.attributes import text

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}
_CALL_BLOCKS = ("tool_call", "function_call", "tool_use", "tool_call_chunk")  # they repeat `tool_calls`
_RESPONSE_IDS = ("chatcmpl-", "resp_")  # a message's id is otherwise LangChain's own, or that of one output item


def fields_of(value: object) -> dict[str, Any] | None:
    """A message's fields with its `role`, from a constructor call, from `{type, data}` or from a plain dump."""
    outer = wire.section(value)
    fields = wire.section(outer.get("kwargs") if "lc" in outer else outer.get("data")) or outer
    if "content" not in fields or "role" in fields:
        return None
    path = outer.get("id") if "lc" in outer else None
    kind = text(fields, "type") or (path[-1] if isinstance(path, list) and path else text(outer, "type"))
    role = _ROLES.get(str(kind).lower().removesuffix("chunk").removesuffix("message"))
    return fields | {"role": role} if role else None


def read_message(fields: dict[str, Any]) -> list[Message]:
    content = fields["content"]
    if fields["role"] == "tool":
        result = fragments.result(content, fragments.identifier(fields.get("tool_call_id")), text(fields, "name"))
        return [Message.tool(replace(result, is_error=fields.get("status") == "error"))]
    calls = _calls(fields)
    if calls and isinstance(content, list):
        content = [block for block in content if wire.section(block).get("type") not in _CALL_BLOCKS]
    return fragments.message(fields["role"], content, calls)


def _calls(fields: dict[str, Any]) -> list[ToolCall]:
    listed = (*wire.one_or_many(fields.get("tool_calls")), *wire.one_or_many(fields.get("invalid_tool_calls")))
    return [fragments.call(call.get("name"), call.get("args"), call.get("id")) for call in map(wire.section, listed)]


def read_response(value: object) -> Response | None:
    """Read a response from an `LLMResult`, or from the reply alone."""
    generations = wire.one_or_many(wire.section(value).get("generations"))
    first = wire.section(next(iter(wire.one_or_many(generations[0])), None)) if generations else {}
    fields = fields_of(first.get("message") if generations else value)
    if fields is None and isinstance(first.get("text"), str):  # a text completion
        fields = {"role": "assistant", "content": first["text"]}
    if fields is None or fields["role"] != "assistant":
        return None
    told = wire.section(wire.first(first, "generation_info", "generationInfo"))  # all there is of a stream, for some
    told = told | wire.section(fields.get("response_metadata"))
    own_id = text(fields, "id") or ""
    return Response(
        message=fragments.reply_of(read_message(fields)),
        model=text(told, "model_name", "model"),
        id=text(told, "id") or (own_id if own_id.startswith(_RESPONSE_IDS) else None),
        finish_reason=detect.finish_reason(text(told, "finish_reason", "stop_reason", "stopReason", "status")),
        usage=read_usage(wire.section(fields.get("usage_metadata"))),
    )


def read_usage(counts: dict[str, Any]) -> Usage | None:
    if not counts or wire.is_uncounted(counts, "input_tokens", "output_tokens"):
        return None
    cached = wire.section(counts.get("input_token_details"))
    return Usage(
        wire.count(counts, "input_tokens"),
        wire.count(counts, "output_tokens"),
        wire.count(cached, "cache_read"),
        wire.count(cached, "cache_creation"),
        wire.count(wire.section(counts.get("output_token_details")), "reasoning"),
    )


def pauses(output: object) -> bool:
    """Whether a LangGraph graph's output says that it was interrupted."""
    state = wire.section(output)
    return "__interrupt__" in state or "__interrupt__" in wire.section(state.get("outputs"))


def resumes(given: object) -> bool:
    """Whether a graph's input is the command to go on after an interrupt, as fields or as it prints."""
    body = wire.section(given)
    command = wire.first(body, "inputs", "input") or given
    if isinstance(command, str):
        return command.startswith("Command(") and "resume=" in command
    return wire.section(command).get("resume") is not None and "goto" in wire.section(command)
