"""What a trace holds about a step beyond the step itself: retrievals and evaluations. They take no step number."""

from __future__ import annotations

from typing import Any, Literal

from spanreplay.messages.parts import Frozen


class RetrievedDocument(Frozen, frozen=True, kw_only=True):
    """A document that was found or ranked, or a text that was embedded."""

    content: str | None = None
    id: str | None = None
    score: float | None = None
    metadata: dict[str, Any] | None = None
    vector: tuple[float, ...] | None = None


class Retrieval(Frozen, frozen=True, kw_only=True):
    """One retrieval, reranking or embedding span."""

    kind: Literal["retrieval", "reranking", "embedding"]
    name: str
    step: int = 0  # the tool step that it ran in, or else its agent step
    span_id: str | None = None
    start_ns: int = 0
    end_ns: int = 0
    model: str | None = None
    query: str | None = None
    documents: tuple[RetrievedDocument, ...] = ()
    output: str | None = None  # what a retriever or reranker returned, as its span recorded it
    input_tokens: int | None = None
    error: str | None = None


class Evaluation(Frozen, frozen=True, kw_only=True):
    """A score that the application, or a person, gave to a step."""

    name: str
    step: int = 0
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
