"""Retrieval, reranking and embedding spans, in every convention that marks them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace

from spanreplay.messages.shapes import wire
from spanreplay.recording.attachments import Retrieval, RetrievedDocument
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.attributes import Fields, SpanSource, as_text, indexed, json_object, text

_KIND_KEYS = (
    *("openinference.span.kind", "gen_ai.operation.name", "llm.request.type", "langfuse.observation.type"),
    *("mlflow.spanType", "langsmith.span.kind", "ai.operationId", "span.type"),
)
_KINDS: dict[str, Literal["retrieval", "reranking", "embedding"]] = {
    **dict.fromkeys(("retriever", "retrieval", "retrieve", "vector_db_retrieve"), "retrieval"),
    **dict.fromkeys(("reranker", "rerank", "ai.rerank.dorerank"), "reranking"),
    **dict.fromkeys(("embedding", "embeddings", "ai.embed.doembed", "ai.embedmany.doembed"), "embedding"),
}
_INPUTS = (
    *("input.value", "langfuse.observation.input", "mlflow.spanInputs", "traceloop.entity.input", "gen_ai.prompt"),
    "ai.values",
)
_OUTPUTS = (
    *("output.value", "gen_ai.retrieval.documents", "langfuse.observation.output", "mlflow.spanOutputs"),
    *("traceloop.entity.output", "gen_ai.completion", "ai.embeddings", "ai.ranking"),
)
_MODELS = (
    *("embedding.model_name", "reranker.model_name", "gen_ai.request.model", "gen_ai.response.model", "ai.model.id"),
    "langfuse.observation.model.name",
)
_TOKENS = ("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "ai.usage.tokens")
_ENVELOPES = ("documents", "results", "nodes", "data", "embeddings", "output", "outputs")


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    kind = _kind_of(fields)
    if kind is None:
        return None
    given, returned = wire.first(fields, *_INPUTS), wire.first(fields, *_OUTPUTS)
    found = Retrieval(
        kind=kind,
        name=source.span.name,
        model=text(fields, *_MODELS),
        input_tokens=wire.whole(wire.first(fields, *_TOKENS)),
    )
    if kind == "embedding":
        found = replace(found, documents=_embedded(fields, given, returned))
    else:
        found = replace(
            found, query=_query(fields, given), documents=_ranked(fields, returned), output=as_text(returned)
        )
    return Observation(kind="other", retrieval=found)


def _kind_of(fields: Fields) -> Literal["retrieval", "reranking", "embedding"] | None:
    for key in _KIND_KEYS:
        if key in fields and (kind := _KINDS.get(str(fields[key]).strip('"').lower())):
            return kind
    return None


def _query(fields: Fields, given: object) -> str | None:
    value = wire.decoded(given)
    named = value if isinstance(value, str) else text(wire.section(value), "query", "query_str", "input", "question")
    return text(fields, "reranker.query", "gen_ai.retrieval.query.text") or named or as_text(given)


def _ranked(fields: Fields, returned: object) -> tuple[RetrievedDocument, ...]:
    flattened = indexed(fields, "retrieval.documents") or indexed(fields, "reranker.output_documents")
    items = [{key.removeprefix("document."): value for key, value in item.items()} for item in flattened]
    return tuple(map(_document, items or _items(returned)))


def _items(value: object) -> list[Any]:
    """The list in a span's output, which may lie under a key or two."""
    value = wire.decoded(value)
    for _ in range(2):
        if isinstance(value, dict):
            value = wire.first(value, *_ENVELOPES)
    return list(value) if isinstance(value, list | tuple) else []


def _document(item: object) -> RetrievedDocument:
    outer = wire.section(wire.decoded(item))
    if not outer:
        return RetrievedDocument(content=as_text(item))
    fields = outer | wire.section(wire.first(outer, "kwargs", "node", "document"))
    content = text(fields, "content", "page_content", "pageContent", "text", "document")
    metadata = json_object(fields.get("metadata"))
    own_id = None if "lc" in outer else wire.first(fields, "id", "id_")
    return RetrievedDocument(
        content=content or (None if fields.keys() <= {"id", "score", "metadata"} else as_text(outer)),
        id=as_text(metadata.get("id") if own_id is None else own_id),
        score=wire.number(wire.first(fields, "score", "relevance_score", "relevanceScore")),
        metadata=metadata or None,
    )


def _embedded(fields: Fields, given: object, returned: object) -> tuple[RetrievedDocument, ...]:
    flattened = indexed(fields, "embedding.embeddings")
    texts = [text(item, "embedding.text") for item in flattened]
    vectors = [_vector(item.get("embedding.vector")) for item in flattened]
    if not any(texts):
        texts = [text(item, "content") for item in indexed(fields, "gen_ai.prompt")] or _texts(given)
    if not any(vectors):
        items = _items(returned)
        vectors = [alone] if (alone := _vector(items)) else [_vector(item) for item in items]
    return tuple(
        RetrievedDocument(content=_at(texts, place), vector=_at(vectors, place))
        for place in range(max(len(texts), len(vectors)))
    )


def _at(items: Sequence[Any], place: int) -> Any:
    return items[place] if place < len(items) else None


def _texts(given: object) -> list[str | None]:
    value = wire.decoded(given)
    if isinstance(value, dict):
        value = wire.first(value, "input", "texts", "text")
    # The Vercel AI SDK writes each text as JSON.
    return [wire.word(wire.decoded(item)) or as_text(item) for item in wire.one_or_many(value)]


def _vector(value: object) -> tuple[float, ...] | None:
    value = wire.decoded(value)
    if isinstance(value, dict):
        value = wire.first(value, "embedding", "values")
    if isinstance(value, list | tuple) and value and all(type(number) in (int, float) for number in value):
        return tuple(value)
    return None
