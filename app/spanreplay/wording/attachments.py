"""Retrievals and evaluations in a few words."""

from __future__ import annotations

from spanreplay.recording.attachments import Evaluation, Retrieval, RetrievedDocument
from spanreplay.text.counting import counted
from spanreplay.wording.phrases import Phrase, Said, phrase
from spanreplay.wording.steps import failure


def retrieval_words(found: Retrieval) -> Phrase:
    """Describe a retrieval: `retrieval Index · “heat pumps” · 3 documents`."""
    count = counted(len(found.documents), "text" if found.kind == "embedding" else "document")
    return phrase(
        f"{found.kind} {found.model or found.name}",
        found.query and f"“{found.query}”",
        Said(count, "quiet") if found.error is None else failure(found.error),
    )


def document_label(document: RetrievedDocument) -> str:
    """Label a document with its id, its score and its vector's length, as far as the trace has them."""
    score = None if document.score is None else f"score {document.score:g}"
    size = counted(len(document.vector), "dimension") if document.vector else None
    return ", ".join(filter(None, (document.id, score, size)))


def evaluation_words(evaluation: Evaluation) -> Phrase:
    score = None if evaluation.score is None else f"{evaluation.score:g}"
    reason = Said(evaluation.explanation, "quiet") if evaluation.explanation else None
    return phrase(f"evaluation {evaluation.name}", score, evaluation.label, reason)
