"""Each provider's wire shape, in both directions.

Readers give the normal form and raise `ShapeError` on a malformed body. Writers leave out what their shape has no
place for; `spanreplay.providers` reports that before it sends. Gemini and Bedrock name the model in the address.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from spanreplay.messages.exchange import Api, OutputFormat, Parameters, Request, Response, ToolDefinition, Usage
from spanreplay.messages.parts import Media, Message
from spanreplay.messages.shapes import anthropic_messages, bedrock_converse, gemini, openai_chat, openai_responses
from spanreplay.messages.shapes.normal import normalize as normalize
from spanreplay.messages.shapes.normal import split_system as split_system
from spanreplay.messages.shapes.wire import Body
from spanreplay.messages.shapes.wire import ShapeError as ShapeError


class Shape(Protocol):
    """The functions that each wire shape's module has."""

    def read_request(self, body: object) -> Request: ...
    def write_request(self, request: Request) -> Body: ...
    def read_response(self, body: object) -> Response: ...
    def write_response(self, response: Response) -> Body: ...

    def read_message(self, value: object) -> list[Message]: ...
    def read_tool(self, value: object) -> list[ToolDefinition]: ...
    def read_parameters(self, body: Body) -> Parameters: ...
    def read_output_format(self, body: Body) -> OutputFormat | None: ...
    def read_usage(self, value: object) -> Usage | None: ...

    def write_media(self, media: Media) -> Body | None:
        """Return the content block for a file, or None if the shape cannot carry it."""


SHAPES: Mapping[Api, Shape] = {
    "openai_chat": openai_chat,
    "openai_responses": openai_responses,
    "anthropic_messages": anthropic_messages,
    "gemini": gemini,
    "bedrock_converse": bedrock_converse,
}
