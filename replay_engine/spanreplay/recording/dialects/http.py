"""Where a request went and its error status, from a model span or from the HTTP client span beneath it."""

from __future__ import annotations

from urllib.parse import urlsplit

from spanreplay.messages import Api
from spanreplay.messages.shapes import wire
from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.attributes import SpanSource, text

_PATHS: dict[str, Api] = {
    "/chat/completions": "openai_chat",
    "/responses": "openai_responses",
    "/v1/messages": "anthropic_messages",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    "/converse": "bedrock_converse",
    "/converse-stream": "bedrock_converse",
}
_STATUS_KEYS = ("http.response.status_code", "http.status_code", "error.code", "error.type")
_URL_KEYS = ("url.full", "http.url", "gen_ai.openai.api_base", "openai.api_base")
_KEYS = (*_URL_KEYS, "server.address", *_STATUS_KEYS)
_DEFAULT_PORTS = (None, 80, 443)


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    if fields.keys().isdisjoint(_KEYS):
        return None
    url = text(fields, *_URL_KEYS)
    host = host_of(url)
    if host is None and (address := text(fields, "server.address")):
        host = host_of(address) if "://" in address else _with_port(address, wire.whole(fields.get("server.port")))
    status = wire.whole(wire.first(fields, *_STATUS_KEYS))
    if host is None and status is None:
        return None
    path = (url or "").partition("?")[0]
    api = next((api for ending, api in _PATHS.items() if path.endswith(ending)), None)
    return Observation(host=host, api=api, http_status=status if status and 400 <= status < 600 else None)


def host_of(url: str | None) -> str | None:
    if not url:
        return None
    try:
        parts = urlsplit(url)
        return _with_port(parts.hostname, parts.port) if parts.hostname else None
    except ValueError:
        return None


def _with_port(name: str, port: int | None) -> str:
    name = f"[{name}]" if name.count(":") > 1 and not name.startswith("[") else name
    return name.lower() if port in _DEFAULT_PORTS else f"{name.lower()}:{port}"
