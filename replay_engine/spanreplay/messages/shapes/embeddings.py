"""Embedding requests and replies, in the shapes of OpenAI, Gemini and Bedrock's Titan models."""

from __future__ import annotations

import base64
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.wire import Body


@dataclass(frozen=True)
class EmbeddingRequest:
    operation: str  # the end of its path
    model: str | None
    inputs: tuple[object, ...]  # each a text, or else token ids or an image
    dimensions: int | None
    body: Body

    @classmethod
    def read(cls, operation: str, model: str | None, body: Body) -> EmbeddingRequest | None:
        """Return None if the request is for something else. `model` is the one that the path names."""
        inputs: list[object]
        match operation:
            case "embeddings":
                given = wire.one_or_many(body.get("input"))
                inputs = [given] if given and isinstance(given[0], int) else given
                return cls(
                    operation, wire.word(body.get("model")), (*inputs,), wire.whole(body.get("dimensions")), body
                )
            case "embedContent" | "batchEmbedContents":
                requests = [wire.section(item) for item in wire.one_or_many(body.get("requests", body))]
                inputs = [_gemini_text(wire.section(request.get("content"))) for request in requests]
                dimensions = wire.whole(requests[0].get("outputDimensionality")) if requests else None
                return cls(operation, model, (*inputs,), dimensions, body)
            case "invoke" if "inputText" in body:
                only = body if "inputImage" in body else body["inputText"]
                return cls(operation, model, (only,), wire.whole(body.get("dimensions")), body)
        return None

    def write_reply(self, vectors: Sequence[Sequence[float]]) -> Body:
        match self.operation:
            case "embedContent":
                return {"embedding": {"values": vectors[0]}}
            case "batchEmbedContents":
                return {"embeddings": [{"values": vector} for vector in vectors]}
            case "invoke":
                return {"embedding": vectors[0], "embeddingsByType": {"float": vectors[0]}, "inputTextTokenCount": 0}
        packed = self.body.get("encoding_format") == "base64"
        data = [
            {"object": "embedding", "index": index, "embedding": _as_base64(vector) if packed else vector}
            for index, vector in enumerate(vectors)
        ]
        return {"object": "list", "model": self.model, "data": data, "usage": {"prompt_tokens": 0, "total_tokens": 0}}


def read_vectors(reply: Body) -> list[tuple[float, ...]]:
    items = wire.one_or_many(wire.first(reply, "data", "embeddings") or reply)
    return [_vector(item) for item in items]


def _vector(value: object) -> tuple[float, ...]:
    while isinstance(value, dict):
        value = wire.first(value, "embedding", "values")
    if isinstance(value, str):
        return tuple(number for (number,) in struct.iter_unpack("<f", base64.b64decode(value)))
    return tuple(wire.one_or_many(value))


def input_tokens_of(reply: Body) -> int:
    """Return 0 where the reply does not say, as Gemini's does not."""
    return wire.count(wire.section(reply.get("usage")), "prompt_tokens") or wire.count(reply, "inputTextTokenCount")


def _gemini_text(content: Body) -> object:
    texts = [wire.section(part).get("text") for part in wire.one_or_many(content.get("parts"))]
    return texts[0] if len(texts) == 1 and isinstance(texts[0], str) else content


def _as_base64(vector: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
