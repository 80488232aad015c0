"""Ollama, through its OpenAI-compatible API."""

from __future__ import annotations

from spanreplay.messages import Api
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.service import ProviderService, setting


class Ollama(ProviderService):
    name = option = "ollama"
    aliases = ("ollama_chat",)
    apis = ("openai_chat", "openai_responses")
    url_variables = ("OLLAMA_BASE_URL", "OLLAMA_HOST")
    key_variables = ("OLLAMA_API_KEY",)
    default_url = "http://localhost:11434"

    def configured_endpoint(self) -> BaseUrl | None:
        found = setting(*self.url_variables)
        if found is None or "://" in found[1]:
            return super().configured_endpoint()
        source, host = found  # Ollama's own variable is usually a bare host
        return BaseUrl(f"http://{host}" if ":" in host.rpartition("]")[2] else f"http://{host}:11434", source)

    def path(self, endpoint: BaseUrl, api: Api, model: str) -> str:
        return ("" if endpoint.path.endswith("/v1") else "/v1") + super().path(endpoint, api, model)
