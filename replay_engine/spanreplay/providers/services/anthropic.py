"""Anthropic's own API."""

from __future__ import annotations

from spanreplay.messages import Api, Request
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.service import ProviderService


class Anthropic(ProviderService):
    name = option = "anthropic"
    aliases = ("anthropic.messages",)
    apis = ("anthropic_messages",)
    url_variables = ("ANTHROPIC_BASE_URL",)
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    default_url = "https://api.anthropic.com"
    hosts = r"api\.anthropic\.com"
    models = r"claude-[^@]*$"  # a name with @ is Vertex AI's

    def key_headers(self, key: str, source: str) -> dict[str, str]:
        return super().key_headers(key, source) if source == "ANTHROPIC_AUTH_TOKEN" else {"x-api-key": key}

    def headers(self, request: Request) -> dict[str, str]:
        given = request.parameters
        samples = (given.temperature, given.top_p, given.top_k) != (None, None, None)
        # The SDK of the newer version has no sampling parameters, so a request with them is of the older one.
        return {"anthropic-version": "2023-06-01" if samples else "2026-10-21"}

    def path(self, endpoint: BaseUrl, api: Api, model: str) -> str:
        return "/messages" if endpoint.path.endswith("/v1") else "/v1/messages"
