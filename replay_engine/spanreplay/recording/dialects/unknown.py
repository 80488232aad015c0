"""A span that no convention gives a kind may still plainly be a model call, and must then not be passed over."""

from __future__ import annotations

import re

from spanreplay.messages.shapes import wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing import bodies
from spanreplay.recording.parsing.attributes import SpanSource, text

_MODEL = re.compile(r"(^|[._])model([._](name|id))?$")
_OUTPUT_TOKENS = re.compile(
    r"(?<!max)(?<!max_)(completion|output)[._]?tokens$|tokens?[._](completion|output)$", re.IGNORECASE
)


def recognise(source: SpanSource, seen: Observation) -> None:
    fields = source.attributes
    if seen.model:  # the GenAI keys from before spans had an operation name, and those of LangSmith and Logfire
        bodies.take_request(seen, wire.first(fields, "gen_ai.prompt", "request_data"))
        bodies.take_response(seen, wire.first(fields, "gen_ai.completion", "response_data"))
    if seen.messages or seen.reply or (seen.model and seen.usage and seen.usage.output_tokens):
        seen.kind = "model"
    elif any(_OUTPUT_TOKENS.search(key[-24:]) and wire.whole(value) for key, value in fields.items()):
        seen.model = text(fields, *(key for key in fields if _MODEL.search(key[-24:])))
        if seen.model:
            seen.kind, seen.convention = "model", "unknown"
            seen.losses.update(messages="absent", reply="absent")
