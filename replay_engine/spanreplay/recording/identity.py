"""Find a trace's conversation id, its user id, and the attributes by which it can be searched."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from spanreplay.otlp.trace import Span
from spanreplay.recording.parsing.attributes import Fields, json_object
from spanreplay.recording.profiles import profile_of
from spanreplay.recording.recording import AttributeValue

_STANDARD_CONVERSATION = "gen_ai.conversation.id"
# Where an application's own metadata goes, a key each. Under these, any usual name for the id counts.
_METADATA_PREFIXES = (
    *("langsmith.metadata.", "traceloop.association.properties.", "ai.telemetry.metadata.", "ai.settings.context."),
    *("langfuse.trace.metadata.", "langfuse.observation.metadata.", "mastra.metadata.", "metadata.", ""),
)
# Attributes that hold all of the metadata as one JSON object.
_METADATA_OBJECTS = ("metadata", "langfuse.trace.metadata", "langfuse.observation.metadata")
_CONVERSATION_NAMES = (
    *("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "threadId", "chat_id", "chatId"),
    "langfuse_session_id",
)
_USER_NAMES = ("user_id", "userId", "langfuse_user_id")


def _ranked(keys: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    spellings = (*keys, *(prefix + name for name in names for prefix in _METADATA_PREFIXES))
    return {key: rank for rank, key in enumerate(spellings)}


# Not `thread.id`, the operating system's thread, nor `langsmith.trace.session_id`, which names a project.
_CONVERSATION_KEYS = _ranked(
    (
        *(_STANDARD_CONVERSATION, "session.id", "langfuse.session.id", "conversation.id", "gen_ai.session.id"),
        *("gen_ai.thread.id", "gcp.vertex.agent.session_id", "mlflow.trace.session", "agent.session_id"),
    ),
    _CONVERSATION_NAMES,
)
_USER_KEYS = _ranked(
    (
        *("user.id", "enduser.id", "langfuse.user.id", "gen_ai.user.id", "mlflow.trace.user", "enduser.pseudo.id"),
        *("gen_ai.request.user", "llm.user", "mastra.metadata.resourceId"),
    ),
    _USER_NAMES,
)
_ID_KEYS = frozenset((*_CONVERSATION_KEYS, *_USER_KEYS))
_ANY_NAME = re.compile("|".join(f'"{name}"' for name in (*_CONVERSATION_NAMES, *_USER_NAMES)))
_NO_ID = ("", "None", "null", "undefined", "NOT_GIVEN", "__REDACTED__", "[REDACTED]")
_UUID_7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")

_LONGEST_VALUE = 512
_CONTENT_PREFIXES = (
    *("input.", "output.", "llm.input_messages.", "llm.output_messages.", "llm.tools.", "spanreplay.", "logfire."),
    *("gen_ai.input.", "gen_ai.output.messages", "gen_ai.prompt", "gen_ai.completion", "gen_ai.system_instructions"),
    *("gen_ai.tool.", "gen_ai.usage.", "gen_ai.aggregated_usage.", "llm.token_count.", "pydantic_ai.", "final_result"),
    *("traceloop.entity.input", "traceloop.entity.output", "mlflow.spanInputs", "mlflow.spanOutputs", "ai.prompt"),
    *("langfuse.observation.input", "langfuse.observation.output", "ai.response.", "agent.input", "agent.output"),
)


def conversation_and_user(spans: Sequence[Span]) -> tuple[str | None, str | None]:
    """The ids in the most standard spelling, from the earliest span that has it, or else from a resource."""
    found: dict[str, str] = {}
    invented = None
    for span in spans:
        for key, value in _ids_in(span.attributes):
            if key == _STANDARD_CONVERSATION and _is_invented(value, span):
                invented = invented or value
            else:
                found.setdefault(key, value)
    inherited = {key: value for resource in _resources(spans) for key, value in _ids_in(resource)}
    conversation = _best(found, _CONVERSATION_KEYS) or _best(inherited, _CONVERSATION_KEYS) or invented
    return conversation, _best(found, _USER_KEYS) or _best(inherited, _USER_KEYS)


def _ids_in(attributes: Fields) -> Iterator[tuple[str, str]]:
    pairs = [(key, attributes[key]) for key in _ID_KEYS.intersection(attributes)]
    for key in _METADATA_OBJECTS:
        metadata = attributes.get(key)
        if isinstance(metadata, dict) or (isinstance(metadata, str) and _ANY_NAME.search(metadata)):
            pairs += ((name, value) for name, value in json_object(metadata).items() if name in _ID_KEYS)
    for key, value in pairs:
        text = str(value).strip('"') if type(value) in (str, int) else ""  # MLflow writes every value as JSON
        if text not in _NO_ID and not text.startswith("[Scrubbed due to"):
            yield key, text


def _is_invented(conversation_id: str, span: Span) -> bool:
    return profile_of([(span.scope, None)]).invents_conversation_id and bool(_UUID_7.fullmatch(conversation_id))


def _best(found: dict[str, str], ranks: dict[str, int]) -> str | None:
    key = min((key for key in found if key in ranks), key=ranks.__getitem__, default=None)
    return None if key is None else found[key]


def _resources(spans: Iterable[Span]) -> list[Fields]:
    return list({id(span.resource): span.resource for span in spans}.values())


def run_attributes(outer: Sequence[Span], spans: Sequence[Span]) -> tuple[tuple[str, AttributeValue], ...]:
    """The distinct short attributes of the root and agent spans, then of the resources. Content is left out."""
    pairs: dict[tuple[str, AttributeValue], None] = {}
    for attributes in (*(span.attributes for span in outer), *_resources(spans)):
        metadata = {f"metadata.{key}": value for key, value in json_object(attributes.get("metadata")).items()}
        for key, held in (*attributes.items(), *metadata.items()):
            if not key.startswith(_CONTENT_PREFIXES) and not (metadata and key == "metadata"):
                pairs.update(((key, value), None) for value in _scalars(held))
    return tuple(pairs)


def _scalars(held: object) -> Iterator[AttributeValue]:
    for value in held if isinstance(held, list | tuple) else (held,):
        short_text = isinstance(value, str) and len(value) <= _LONGEST_VALUE
        if short_text or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            yield value
