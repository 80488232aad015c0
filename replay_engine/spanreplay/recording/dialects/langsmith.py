"""LangSmith's export: a run's whole input and output under two GenAI keys, and its settings among the metadata."""

from __future__ import annotations

from spanreplay.messages.shapes import wire
from spanreplay.recording.observation import Observation, SpanKind
from spanreplay.recording.parsing import bodies, langchain
from spanreplay.recording.parsing.attributes import SpanSource, json_object, text

_METADATA = "langsmith.metadata."
_KINDS: dict[str, SpanKind] = {"llm": "model", "tool": "tool"}


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    if (kind := text(fields, "langsmith.span.kind")) is None:
        return None
    metadata = {key.removeprefix(_METADATA): value for key, value in fields.items() if key.startswith(_METADATA)}
    seen = Observation(kind=_KINDS.get(kind.lower(), "other"), convention="langsmith")
    seen.agent_name = text(metadata, "lc_agent_name")
    given, returned = (_unless_hidden(fields.get(key)) for key in ("gen_ai.prompt", "gen_ai.completion"))
    if seen.kind == "model":
        bodies.take_request(seen, given, source.cache)
        bodies.take_response(seen, _reply_in(returned))
        seen.usage = seen.usage or langchain.read_usage(json_object(metadata.get("usage_metadata")))
        named = {"temperature": metadata.get("ls_temperature"), "max_tokens": metadata.get("ls_max_tokens")}
        # The metadata is anybody's to fill, so it never stands for the whole request.
        bodies.take_settings(seen, named | metadata | {"model": None})
    elif seen.kind == "tool":
        seen.name = text(fields, "gen_ai.tool.name") or source.span.name
        bodies.take_tool_run(seen, given, _unwrapped(returned))
    else:
        seen.payload = bodies.payload(fields, "gen_ai.prompt", "gen_ai.completion", _unless_hidden)
    return seen


def _reply_in(returned: object) -> object:
    """Unwrap a model's output, which LangSmith also accepts as a list of `messages` or a pair of role and text."""
    output = wire.section(wire.decoded(returned))
    reply = next(iter(output.values())) if output.keys() in ({"messages"}, {"outputs"}) else _unwrapped(returned)
    pair = wire.decoded(reply)
    is_pair = isinstance(pair, list) and len(pair) == 2 and pair[0] in ("assistant", "ai")
    return {"role": "assistant", "content": wire.one_or_many(pair)[1]} if is_pair else reply


def _unwrapped(returned: object) -> object:
    """Unwrap a value that LangSmith filed under `output` because it was not a mapping."""
    output = wire.section(wire.decoded(returned))
    return output["output"] if output.keys() == {"output"} else returned


def _unless_hidden(value: object) -> object:
    written = value.decode("utf-8", "replace") if isinstance(value, bytes) else value
    return None if written == "{}" else written
