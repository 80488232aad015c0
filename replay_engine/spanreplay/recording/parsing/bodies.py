"""Inputs and outputs that a convention leaves open: a provider's body, a framework's state, or plain text."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

from spanreplay.guard.literals import repr_as_json
from spanreplay.messages import Message, Parameters, Response
from spanreplay.messages.exchange import Extras
from spanreplay.messages.shapes import ShapeError, detect, extras, split_system, wire
from spanreplay.recording.observation import Observation, Payload
from spanreplay.recording.parsing import fragments, langchain
from spanreplay.recording.parsing.attributes import Fields, as_text, parsed, quietly, take_conversation, text
from spanreplay.recording.parsing.cache import ParseCache

_ENVELOPES = ("messages", "update", "inputs", "outputs", "kwargs", "args", "input", "output")
_DEEPEST_ENVELOPE = 4
_LOOP_HISTORY = ("automatic_function_calling_history", "automaticFunctionCallingHistory")  # of Google's SDKs


def read_conversation(value: object) -> tuple[Message, ...]:
    items = wire.one_or_many(value)
    if len(items) == 1 and isinstance(items[0], list):  # a batch of one
        items = items[0]
    messages: list[Message] = []
    for is_other, run in groupby(((langchain.fields_of(item), item) for item in items), lambda pair: pair[0] is None):
        if is_other:
            messages += detect.read_messages([item for _, item in run if not _is_definition(item)])
        else:
            messages += (message for fields, _ in run for message in langchain.read_message(fields or {}))
    return tuple(messages)


def _is_definition(item: object) -> bool:
    """Whether the item is a tool definition, which Langfuse lists among LangChain's messages."""
    message = wire.section(item)
    content = wire.section(message.get("content"))
    return (
        message.get("role") == "tool"
        and "tool_call_id" not in message
        and bool(content.keys() & {"function", "input_schema"})
    )


def take_request(seen: Observation, value: object, cache: ParseCache | None = None) -> None:
    """Read a model span's input into the observation."""
    if isinstance(value, str) and value.startswith('["') and isinstance(listed := wire.decoded(value), list):
        seen.lists_texts = all(isinstance(item, str) for item in listed) or None
    if request := parsed(seen, "messages", partial(_read_request, cache=cache or ParseCache()), value):
        seen.absorb(request)
        if request.extras:  # the settings alone lack the cache marks
            seen.extras = (seen.extras or {}) | request.extras


def _read_request(value: object, cache: ParseCache) -> Observation:
    seen = Observation()
    body = wire.section(value)
    keywords = wire.section(body.get("kwargs"))  # of a traced method
    body = keywords if body.keys() == {"args", "kwargs"} else keywords | body
    if "contents" in body:
        request = detect.read_request(body)
        seen.system, seen.messages, seen.tools = request.system, request.messages, request.tools or None
        seen.model, seen.parameters, seen.output_format = request.model, request.parameters, request.output_format
        seen.extras, seen.verbatim = request.extras, bool(request.model) or None
        return seen
    if isinstance(value, list) and len(value) > 1 and all(isinstance(item, str) for item in value):
        value = [*map(wire.decoded, value)]
        if any(isinstance(item, str) for item in value):
            raise ShapeError("an input holds its turns without their roles")
    if not body or "role" in body:
        listed = [wire.section(item)["content"] for item in wire.one_or_many(value) if _is_definition(item)]
        seen.tools = quietly(detect.read_tools, listed or None)
        take_conversation(seen, cache.conversation(read_conversation, value))
        seen.bare_prompt = _is_one_text(value) or None
        return seen
    if (
        turns := wire.first(body, "messages", "input", "prompt", "prompts") or _positional(wire.section(value))
    ) is None:
        raise ShapeError("an input holds no messages")
    if isinstance(body.get("messages"), list) and any(isinstance(turn, str) for turn in turns):
        seen.losses["messages"] = "unreadable"  # they were printed as text
    else:
        prompt = wire.first(body, "system", "instructions")
        messages = cache.conversation(read_conversation, turns)
        take_conversation(seen, [*(fragments.message("system", prompt) if prompt else ()), *messages])
        seen.bare_prompt = (_is_one_text(turns) and not prompt and "input" not in body) or None
    settings = cache.unless_same(_read_settings, {key: item for key, item in body.items() if item is not turns})
    seen.model, seen.whole_request, seen.tools = settings.model, settings.whole_request, settings.tools
    seen.parameters, seen.output_format = settings.parameters, settings.output_format
    seen.previous_response = settings.previous_response
    seen.extras = _extras_of(body)  # cache marks lie among the messages
    seen.api = detect.api_of(body) if seen.model else None
    seen.verbatim = (seen.whole_request and isinstance(turns, list) and "messages" not in seen.losses) or None
    return seen


def _is_one_text(value: object) -> bool:
    items = wire.one_or_many(value)
    return len(items) == 1 and isinstance(items[0], str)


def _read_settings(body: dict[str, Any]) -> Observation:
    seen = Observation()
    take_settings(seen, body)
    return seen


def _extras_of(body: dict[str, Any]) -> Extras | None:
    """Read a request's extra settings. A body that names no model is a framework's state, and has none."""
    return quietly(extras.read, body) if text(body, "model", "modelId", "model_name") else None


def _positional(body: dict[str, Any]) -> list[Any] | None:
    """The messages among a traced method's positional arguments."""
    return next(filter(None, map(_messages_in, wire.one_or_many(body.get("args")))), None)


def take_settings(seen: Observation, body: dict[str, Any]) -> None:
    """Read a request's settings into the observation, under any provider's names."""
    tools = wire.first(body, "tools", "functions") or wire.section(body.get("toolConfig")).get("tools")
    parameters = quietly(detect.read_parameters, body)
    seen.model = seen.model or text(body, "model", "modelId", "model_name", "model_id")
    seen.whole_request = seen.whole_request or bool(text(body, "model", "modelId")) or None
    seen.tools = seen.tools or quietly(detect.read_tools, tools or None)
    seen.parameters = seen.parameters or (parameters if parameters != Parameters() else None)
    seen.output_format = seen.output_format or quietly(detect.read_output_format, body)
    seen.extras = seen.extras or _extras_of(body)
    seen.previous_response = seen.previous_response or text(body, "previous_response_id")


def take_response(seen: Observation, value: object) -> None:
    """Read a model span's output into the observation."""
    if response := parsed(seen, "reply", partial(_read_response, written=value), value):
        seen.absorb(response)


def _read_response(value: object, written: object) -> Observation:
    if isinstance(completed := _completion_text(value), str):
        return Observation(reply=Message.assistant(completed), served_model=text(wire.section(value), "model"))
    response = quietly(langchain.read_response, value)
    api = None
    if response is None and (response := quietly(detect.read_response, value)):
        api = detect.api_of(value)
    if response is None:
        raw = wire.section(repr_as_json(wire.section(value).get("raw")))  # the provider's own response
        response = Response(message=_read_reply(value, written), model=text(raw, "model"), id=text(raw, "id"))
    return Observation(
        api=api,
        reply=response.message,
        served_model=response.model,
        response_id=response.id,
        finish_reason=response.finish_reason,
        usage=response.usage,
        inner_turns=quietly(detect.read_messages, wire.first(wire.section(value), *_LOOP_HISTORY)) or None,
    )


def _completion_text(value: object) -> object:
    """Return the text of OpenAI's, Ollama's or LlamaIndex's response to a text completion."""
    body = wire.section(value)
    if body.get("object") == "text_completion":
        return wire.section(next(iter(wire.one_or_many(body.get("choices"))), None)).get("text")
    if body.keys() >= {"response", "done"}:
        return body["response"]
    return body.get("text") if body.keys() >= {"text", "additional_kwargs"} else None


def _read_reply(value: object, written: object) -> Message:
    if isinstance(written, list | tuple) and len(written) == 1 and isinstance(written[0], str):
        return Message.assistant(written[0])  # an attribute that lists the text of each choice
    items = [wire.section(item) for item in wire.one_or_many(value)]
    if len(items) > 1 and all("role" in item and "type" not in item for item in items):
        value = items[0]  # several choices
    if items and all(item.keys() & {"role", "type", "content", "tool_calls", "message", "choices"} for item in items):
        return detect.read_reply(value)
    if isinstance(value, str):
        return Message.assistant(value.removeprefix("assistant: "))  # as LlamaIndex prints a reply
    return Message.assistant(wire.json_text(written))  # an answer in JSON


def take_tool_run(seen: Observation, given: object, returned: object) -> None:
    """Read a tool span's input and output into the observation."""
    seen.arguments, call_id = fragments.arguments_and_id(given)
    seen.call_id = seen.call_id or call_id
    value = wire.decoded(returned)
    if isinstance(value, dict) and _is_langchains_envelope(value):
        returned = value = value["output"]
    elif isinstance(value, dict) and value.keys() >= {"raw_input", "raw_output", "tool_name"}:  # LlamaIndex's wrapper
        failed, returned = value.get("is_error") is True, value["raw_output"]
        seen.error, value = (as_text(returned) or "failed") if failed else None, returned
    fields = langchain.fields_of(value)
    turns = quietly(langchain.read_message, fields) if fields and fields["role"] == "tool" else None
    if not turns:
        seen.result = as_text(returned)
        if (enveloped := fragments.enveloped_result(value)) and enveloped.is_error:
            seen.error = enveloped.content or "failed"
        return
    result = turns[0].tool_results[0]
    seen.result, seen.call_id = result.content, seen.call_id or result.call_id
    seen.error = result.content if result.is_error else None


def _is_langchains_envelope(value: dict[str, Any]) -> bool:
    if value.keys() == {"output"}:  # which a tool may well return itself
        return langchain.fields_of(value["output"]) is not None
    return value.keys() == {"output", "kwargs"}


def payload(
    fields: Fields, input_key: str, output_key: str, prepare: Callable[[object], object] = lambda value: value
) -> Callable[[], Payload] | None:
    """Return a lazy reader of an enclosing span's input and output, which may be huge."""
    if input_key not in fields and output_key not in fields:
        return None
    return lambda: _payload(prepare(fields.get(input_key)), prepare(fields.get(output_key)))


def _payload(given: object, returned: object) -> Payload:
    before, after = wire.decoded(given), wire.decoded(returned)
    inputs, outputs = _messages_in(before), _messages_in(after)
    asked, produced = (split_system(quietly(read_conversation, items) or ())[2] for items in (inputs, outputs))
    last = quietly(langchain.read_response, outputs[-1]) if outputs else None
    output = last_words(produced) if produced else as_text(returned)
    return Payload(asked, produced, output, last, pauses=langchain.pauses(after), resumes=langchain.resumes(before))


def last_words(messages: tuple[Message, ...]) -> str | None:
    last = messages[-1] if messages else Message("assistant")
    return last.text or next((result.content for result in last.tool_results), None)


def _messages_in(value: object, depth: int = 0) -> list[Any]:
    items = wire.one_or_many(value)
    if items and all(langchain.fields_of(item) or "role" in wire.section(item) for item in items):
        return items
    if depth < _DEEPEST_ENVELOPE and len(items) == 1:
        body = wire.section(items[0])
        inner = items if isinstance(items[0], list) else (body[key] for key in _ENVELOPES if key in body)
        return next(filter(None, (_messages_in(item, depth + 1) for item in inner)), [])
    return []
