"""The providers' paths that the gateway answers, and how each wants its reply."""

from __future__ import annotations

import re
from dataclasses import dataclass

from starlette.responses import Response

from spanreplay.messages import Api
from spanreplay.messages.shapes.streams import stream_of
from spanreplay.messages.shapes.wire import Body
from spanreplay.replay.drivers.gateway.server import HttpRequest, json_reply

_GEMINI_MODEL = r"/(?:models/|(?=tunedModels/))(?P<model>(?:tunedModels/)?[^/]+)"
_PATHS: tuple[tuple[Api, str], ...] = (
    ("openai_chat", r"/(?P<operation>chat/completions|embeddings)"),
    ("openai_responses", r"/(?P<operation>responses)"),
    ("anthropic_messages", r"/(?P<operation>messages)"),
    ("gemini", rf"{_GEMINI_MODEL}:(?P<operation>(?:streamG|g)enerateContent|embedContent|batchEmbedContents)"),
    ("bedrock_converse", r"/model/(?P<model>.+)/(?P<operation>converse|converse-stream|invoke)"),
)


@dataclass(frozen=True)
class ProviderEndpoint:
    api: Api
    operation: str  # the end of the path
    model: str | None  # Gemini and Bedrock name it in the path

    @classmethod
    def of(cls, request: HttpRequest) -> ProviderEndpoint | None:
        for api, pattern in _PATHS:
            if request.method == "POST" and (found := re.search(f"{pattern}$", request.path)):
                return cls(api, found["operation"], found.groupdict().get("model"))
        return None

    def reply(self, whole: Body, body: Body, request: HttpRequest) -> Response:
        """Return a written response, whole or as the stream that the request asks for."""
        if self.operation == "streamGenerateContent" and "alt=sse" not in request.query:
            return json_reply([whole])
        if self.operation in ("streamGenerateContent", "converse-stream") or body.get("stream"):
            kind = "application/vnd.amazon.eventstream" if self.api == "bedrock_converse" else "text/event-stream"
            return Response(b"".join(stream_of(self.api, whole, body)), media_type=kind)
        return json_reply(whole)
